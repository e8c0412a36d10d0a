"""Saving a node of lab up --vm."""

import os
import tarfile
from io import BytesIO

import pytest
from support.guest_lab import ANN, BOB, PATIENCE_S, UNTIL_TOLD, add_tiny, on_node

from cobaltlike.agent.image_file import decode
from cobaltlike.agent.image_root.ssh_servers import dropbear_key

pytestmark = [pytest.mark.real, pytest.mark.slow, pytest.mark.timeout(6 * PATIENCE_S)]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other users")
def test_a_saved_node_runs_on_the_other_without_the_first_runs_keys(guest_lab):
    lab = guest_lab()
    add_tiny(lab, ANN, "tar")
    first = lab.qsub(ANN, "tar", UNTIL_TOLD, *on_node(lab, "node01"))
    keys = lab.keys(ANN, first)
    host_key = lab.ssh(keys, "node01", "cat /etc/ssh/cobaltlike_host_key")
    machine_id = lab.ssh(keys, "node01", "cat /etc/machine-id")
    customise = (
        "echo installed >/etc/tool && cp .ssh/id_ed25519 /etc/copy && mkdir /data && "
        "mke2fs /dev/vdb 1024 >/dev/null && mount -t ext4 /dev/vdb /data && touch /data/file && "
        "echo done"
    )
    assert lab.ssh(keys, "node01", customise) == "done"

    assert lab.command(ANN, "cobaltlike", "images", "save", first, "node01", "saved") == "saved@1\n"
    lab.ssh(keys, "node01", "touch /tmp/end")
    (stored,) = lab.folder.rglob("saved@1.*.image")
    with stored.open("rb") as file:
        contents = b"".join(frame.unpacked() for frame in decode(file.read))
    private = (keys["login_key"], host_key)
    traces = [machine_id, keys["host_public"].split()[1], *(key.split("\n")[4] for key in private)]
    for trace in (*map(str.encode, traces), *(dropbear_key(key)[-64:] for key in private)):
        assert trace not in contents
    names = set(tarfile.TarFile(fileobj=BytesIO(contents)).getnames())
    assert names & {"etc/tool", "etc/copy", "data", "data/file"} == {"etc/tool", "data"}

    report = "cat /etc/tool /etc/hostname; id -un"
    again = lab.qsub(ANN, "saved", report, *on_node(lab, "node02"))
    lab.command(ANN, "cobaltlike", "images", "share", "saved", "--user", BOB)
    assert lab.output(again) == ["installed", "node02", ANN]
    other = lab.qsub(BOB, "saved", report, *on_node(lab, "node01"))
    assert lab.output(other) == ["installed", "node01", BOB]
