"""Saving a node, with the real agent's files, the real scripts, and both kinds of tar."""

import os
import pwd
import socket
import stat
import struct
import subprocess
import tempfile
import textwrap
from pathlib import Path

import pytest
from support.chroot_node import MAC, UUID, ChrootNode, configured
from support.conversions import archive_of, contents_of, files_of, member, tar_of

from cobaltlike.agent.image_root.ssh_servers import dropbear_key
from cobaltlike.agent.linux import _TAR as AGENTS_TAR
from cobaltlike.agent.protocol import SCRIPT_PREFIX
from cobaltlike.faults import Fault
from cobaltlike.imaging import limits, node_archive
from cobaltlike.imaging.key_copies import PrivateKey, holds_any
from cobaltlike.imaging.limits import BadImage
from cobaltlike.imaging.snapshot import snapshot
from cobaltlike.system.access.key_generation import new_run_keys

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can enter the node's folder")
with_both_tars = pytest.mark.parametrize("node", ["gnu", "busybox"], indirect=True)

CAPABILITY = struct.pack("<5I", 0x02000001, 1 << 13, 0, 0, 0)
_ENTRIES = [(1, 7, -1), (4, 5, -1), (8, 5, 4242), (16, 5, -1), (32, 0, -1)]
ACL = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in _ENTRIES)


@pytest.fixture
def node(tmp_path, program, request):
    return ChrootNode(tmp_path, program, getattr(request, "param", "gnu"))


def save(node, source=None, progress=lambda *_: None):
    scratch = Path(tempfile.mkdtemp(dir=node.top.parent))
    keys = node.keys
    return snapshot(source or node.source(), keys.login, keys.host_public, scratch, progress)


def deployed(image):
    (top := image.path.with_name("deployed")).mkdir()
    subprocess.run([*AGENTS_TAR, "-C", top], input=contents_of(image), check=True)
    return top


def left_out(image):
    return [text.partition(" is left out")[0] for text in image.warnings if " is left out" in text]


@with_both_tars
def test_nothing_of_the_run_is_saved(node):
    keys = node.keys
    machine_id = (node.top / "etc/machine-id").read_text().strip()
    node.add(
        {
            "var/tmp/cobaltlike.abc/job": "the-environment",
            "tmp/cobaltlike-key-node01/work/file": "the-environment",
            "home/ann/.cobaltlike-tag-job.sh": "the-environment",
            f"{SCRIPT_PREFIX}1": "the-options",
            f"boot/{SCRIPT_PREFIX}1": "the-options",
            "run/state": "the-environment",
            "var/lib/cloud/instances/the-instance/user-data.txt": "the-user-data",
            "var/log/cloud-init-output.log": "the-user-data",
            f"var/log/journal/{machine_id}/system.journal": "entries",
            "var/lib/systemd/random-seed": "the-seed",
            "etc/netplan/50-cloud-init.yaml": MAC,
            "root/.ssh/known_hosts": f"localhost {keys.host_public}\nother ssh-rsa AAAA\n",
            "root/.ssh/id_ed25519.pub": keys.login_public,
        }
    )
    traces = [
        *(key.split()[1] for key in (keys.login_public, keys.host_public)),
        *(key.splitlines()[4] for key in (keys.login, keys.host)),
        *(machine_id, MAC, UUID, "node01", "192.0.2.12", '"ann" ALL'),
        *("the-instance", "the-user-data", "the-environment", "the-seed", "the-options"),
    ]
    traces = [*map(str.encode, traces), dropbear_key(keys.host)]
    before = b"".join(path.read_bytes() for path in node.top.rglob("*") if path.is_file())
    assert [trace for trace in traces if trace not in before] == []
    image = save(node)
    after = contents_of(image)
    assert [trace for trace in traces if trace in after] == []
    files = files_of(image)
    assert files["etc/machine-id"] == b""
    assert files["etc/hosts"] == b"127.0.0.1 localhost\n::1 localhost\n"
    assert files["root/.ssh/known_hosts"] == b"other ssh-rsa AAAA\n"
    assert left_out(image) == []


def test_name_servers_are_saved_only_if_they_are_the_users(node):
    assert "etc/resolv.conf" not in files_of(save(node))
    node.add({"etc/resolv.conf": "nameserver 192.0.2.53\n"})
    assert files_of(save(node))["etc/resolv.conf"] == b"nameserver 192.0.2.53\n"


@with_both_tars
def test_the_users_files_are_kept_as_they_are(node):
    names = [
        "opt/tool",
        "tmp/note",
        "-rf",
        "..odd",
        "var/a b\n*'",
        "var/\udcff",
        "opt/" + "n" * 200,
    ]
    own = dict.fromkeys(names, "mine") | {"root/.ssh/id_ed25519": new_run_keys().login}
    node.add(own | {"var/dangling": "-> nowhere"})
    os.chown(node.top / "opt/tool", 1234, 5678)
    os.chmod(node.top / "opt/tool", 0o4750)
    os.chmod(node.top / "tmp", 0o1777)
    os.link(node.top / "opt/tool", node.top / "var/same")
    os.mknod(node.top / "opt/null", stat.S_IFCHR | 0o600, os.makedev(1, 3))
    os.mkfifo(node.top / "opt/fifo")
    with socket.socket(socket.AF_UNIX) as listener:
        folder = os.open(node.top / "opt", os.O_PATH)
        listener.bind(f"/proc/self/fd/{folder}/socket")
        os.close(folder)
    top = deployed(save(node))
    assert {name: (top / name).read_text() for name in own} == own
    tool = (top / "opt/tool").stat()
    assert (tool.st_uid, tool.st_gid, stat.S_IMODE(tool.st_mode)) == (1234, 5678, 0o4750)
    assert (top / "var/same").samefile(top / "opt/tool")
    assert stat.S_IMODE((top / "tmp").stat().st_mode) == 0o1777
    assert (top / "opt/null").stat().st_rdev == os.makedev(1, 3)
    assert (top / "opt/fifo").is_fifo()
    assert os.readlink(top / "var/dangling") == "nowhere"


def test_gnu_tar_keeps_capabilities_and_acls(node):
    node.add({"opt/ping": "ping"})
    attributes = [
        ("opt/ping", "security.capability", CAPABILITY),
        ("opt/ping", "system.posix_acl_access", ACL),
        ("opt", "system.posix_acl_default", ACL),
    ]
    for name, key, value in attributes:
        os.setxattr(node.top / name, key, value)
    image = save(node)
    top = deployed(image)
    assert [(name, key, os.getxattr(top / name, key)) for name, key, _ in attributes] == attributes
    assert not any("capabilities" in text for text in image.warnings)


@pytest.mark.parametrize("node", ["busybox"], indirect=True)
def test_busybox_saves_more_names_than_one_command_takes_and_warns_of_attributes(node):
    many = {f"tmp/{number:0200}": "x" for number in range(1000)}
    node.add(many)
    image = save(node)
    assert many.keys() <= files_of(image).keys()
    assert any("file capabilities and ACLs are not saved" in text for text in image.warnings)


def test_copies_of_the_runs_private_keys_are_left_out_and_named(node):
    node.add({"opt/login\x1b": node.keys.login, "opt/public": node.keys.login_public})
    os.link(node.top / "home/ann/.ssh/id_ed25519", node.top / "opt/linked")
    (node.top / "opt/dropbear").write_bytes(dropbear_key(node.keys.host))
    (node.top / "opt/backup.tar").write_bytes(tar_of(member("key", node.keys.host.encode())))
    image = save(node)
    assert left_out(image) == ["/opt/backup.tar", "/opt/dropbear", "/opt/linked", "/opt/login\\x1b"]
    assert [name for name in files_of(image) if name.startswith("opt/")] == ["opt/public"]


def test_a_key_is_found_however_it_is_wrapped_or_read():
    text, other = new_run_keys().login, new_run_keys().login
    key = PrivateKey(text)
    for width in range(40, 100):
        wrapped = "\\n  ".join(textwrap.wrap("".join(text.splitlines()[1:-1]), width)).encode()
        assert holds_any((wrapped[at : at + 7] for at in range(0, len(wrapped), 7)), [key])
    assert not holds_any([other.encode(), key.public, key.public_line().encode()], [key])


def test_a_node_without_its_host_key_is_refused(node):
    (node.top / "etc/ssh/cobaltlike_host_key").rename(node.top / "moved")
    assert left_out(save(node)) == ["/moved"]
    node.add({"etc/ssh/ssh_host_ed25519_key": new_run_keys().host})
    with pytest.raises(BadImage, match="host key is no longer in"):
        save(node)


@with_both_tars
def test_only_the_file_systems_of_the_roots_disk_are_saved(node):
    fstab = "UUID=b /boot ext4 defaults\nUUID=s none swap sw\nUUID=d /srv/it\\040s ext4 nofail\n"
    node.add(
        {
            "etc/fstab": (node.top / "etc/fstab").read_text() + fstab,
            "sys/disks/sda/sda1/partition": "1",
            "sys/disks/sda/sda2/partition": "2",
            "sys/disks/dm-0/slaves/sda2": "-> ../../sda/sda2",
            "sys/disks/sdb/size": "1",
            "srv/it s/hidden": "",
            "srv/beside": "",
            "sys/dev/block/none": "",
        }
    )
    node.mounts.write_text(
        """
        on() { ln -sfn "/sys/disks/$2" "sys/dev/block/$(stat -c %Hd:%Ld "$1")"; }
        on . sda/sda1
        mount -t tmpfs /dev/dm-0 boot; on boot dm-0; echo kernel >boot/vmlinuz-2
        mount -t tmpfs /dev/sdb "srv/it s"; on "srv/it s" sdb; echo data >"srv/it s/file"
        mount -t tmpfs none tmp; echo data >tmp/file
        """
    )
    image = save(node)
    names = archive_of(image).getnames()
    tops = ("boot", "proc", "srv", "sys", "tmp")
    assert [name for name in names if name.startswith(tops)] == [
        *("boot", "boot/vmlinuz-2", "proc", "srv", "srv/beside", "srv/it s", "sys", "tmp")
    ]
    assert left_out(image) == ["/srv/it s"]
    assert files_of(image)["etc/fstab"].decode().splitlines() == [
        "/dev/root / ext4 noatime 0 1",
        fstab.splitlines()[-1],
    ]


@pytest.mark.parametrize(("user", "uid"), [("ann", 1000), ("bob", 1000), ("ann", 7), ("old", 1000)])
def test_the_image_suits_the_next_owner(node, user, uid):
    node.add({"home/ann/work": "mine"})
    top = deployed(save(node))
    keys = configured(top, user, uid)
    rows = [pwd.struct_passwd(line.split(":")) for line in (top / "etc/passwd").read_text().split()]
    (own,) = (row for row in rows if row.pw_name == user)
    assert next(row for row in rows if row.pw_uid == own.pw_uid) == own
    authorized = top / f"home/{user}/.ssh/authorized_keys"
    assert set(top.rglob("authorized_keys")) == {authorized, top / "root/.ssh/authorized_keys"}
    assert authorized.read_text().strip() == keys.login_public
    assert authorized.stat().st_uid == int(own.pw_uid)
    assert (top / "home/ann/work").read_text() == "mine"
    assert (top / "etc/fstab").read_text() == f"UUID={UUID} / ext4 noatime 0 1\n"
    assert MAC in (top / "etc/systemd/network/90-cobaltlike.network").read_text()


@with_both_tars
def test_files_may_shrink_and_go_away_meanwhile(node):
    node.add({"a-log": "x" * (8 << 20), "z-gone": "x"})

    def change(step, done, total):
        """The pipe is far shorter than the first file, so tar is still reading that."""
        if step == "receiving" and done > 1 << 20:
            os.truncate(node.top / "a-log", 1)
            (node.top / "z-gone").unlink(missing_ok=True)

    files = files_of(save(node, progress=change))
    assert files["a-log"].startswith(b"x")
    assert "z-gone" not in files
    assert "sbin/init" in files


@pytest.mark.parametrize(
    ("tar", "words"),
    [
        ('/bin/real/tar "$@" | head -c 30000', "it is cut short"),
        ('/bin/real/tar "$@"; kill -9 $$', "its tar failed"),
        ('/bin/real/tar "$@"; kill -9 $PPID', "its tar failed"),
        ('/bin/real/tar "$@"; printf "tar: \\033: I/O error\\n" >&2; exit 2', r"\\x1b: I/O error"),
        ('cat >/dev/null; echo "tar: short read" >&2', "in each of 3 tries a file shrank"),
        ("cat >/dev/null; yes | head -c 4096", "its tar data is damaged"),
        ("cat >/dev/null; cat /outside.tar", r"has \.\. in it"),
        ("cat >/dev/null; cat /sparse.tar", "unpacks to more than the limit"),
    ],
)
def test_a_stream_that_is_not_whole_and_sound_is_refused(node, tar, words):
    sparse = {"GNU.sparse.map": "0,0", "GNU.sparse.size": str(1 << 60)}
    (node.top / "sparse.tar").write_bytes(tar_of(member("etc/holes", pax_headers=sparse)))
    (node.top / "outside.tar").write_bytes(tar_of(member("../outside")))
    node.wrap_tar(tar)
    with pytest.raises(BadImage, match=words):
        save(node)


def test_a_node_that_dies_is_a_failure_even_after_whole_tar_data(node):
    source = node.source()
    lost = '"$@" | { dd bs=1M count=1 iflag=fullblock 2>&-; [ -z "$(cat)" ]; } || exit 255'
    with pytest.raises(BadImage, match="the connection failed or was cut short"):
        save(node, source._replace(shell=["sh", "-c", lost, "sh", *source.shell]))


def test_a_silent_node_is_given_up_when_its_job_ends(node, monkeypatch):
    def check():
        raise Fault("the job has ended")

    monkeypatch.setattr(node_archive, "_CHECK_S", 0.01)
    with pytest.raises(Fault, match="the job has ended"):
        save(node, node.source(check)._replace(shell=["sleep", "600"]))


@pytest.mark.limit("Silence of a node that is saved", "imaging.limits.MAX_SILENCE_S")
@pytest.mark.parametrize("script", ["exec sleep 600", "exec sleep 600 >&- 2>&-"])
def test_silence(node, monkeypatch, script):
    monkeypatch.setattr(node_archive, "_CHECK_S", 0.01)
    source = node.source()
    late = ["sh", "-c", 'sleep 0.1; exec "$@"', "sh", *source.shell]
    assert node_archive.survey(source._replace(shell=late)).emptied
    monkeypatch.setattr(limits, "MAX_SILENCE_S", 0.05)
    with pytest.raises(BadImage, match="it has sent nothing for the limit"):
        node_archive.survey(source._replace(shell=["sh", "-c", script]))


@pytest.mark.limit("Its mounts, greeting or messages", "imaging.limits.MAX_REPORT")
@pytest.mark.parametrize(
    ("script", "taken"),
    [("fill >&2; begin; root", 0), ("fill; begin; root", 0), ("begin; root; fill", 21)],
)
def test_reports(script, taken):
    def survey(size):
        functions = (
            'begin() { echo "@cobaltlike begins"; }; root() { echo mount 1 / / ext4 sda; }; '
            f'fill() {{ yes "" | head -c {size}; }}; '
        )
        shell = ["sh", "-c", functions + script]
        return node_archive.survey(node_archive.Node(shell, [], lambda: None))

    assert survey(limits.MAX_REPORT - taken).root_kind == "ext4"
    with pytest.raises(BadImage, match="over the limit of 1M"):
        survey(limits.MAX_REPORT - taken + 1)


def test_a_stream_without_an_end_is_stopped_at_the_limit(node, monkeypatch):
    monkeypatch.setattr(limits, "MAX_CONTENTS", 1 << 20)
    node.wrap_tar("exec yes")
    with pytest.raises(BadImage, match="more than the limit of 1M"):
        save(node)
