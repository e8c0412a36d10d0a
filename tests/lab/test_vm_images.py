"""Managed images in lab up --vm."""

import os
import shutil
from contextlib import suppress

import pytest
from support import tiny_images
from support.guest_lab import (
    ANN,
    BOB,
    FIRMWARE,
    NODES,
    PATIENCE_S,
    UNTIL_TOLD,
    add_tiny,
    build_debian,
    on_node,
)
from support.lab import eventually

from cobaltlike.lab.layout import Folder
from cobaltlike.lab.vm.guest import DISK_BYTES, disks

MARK = "left-by-the-first-user"
#: The first, a middle and the last sector of a disk.
SECTORS = f"0 {DISK_BYTES // 1536} {DISK_BYTES // 512 - 1}"

pytestmark = [pytest.mark.real, pytest.mark.timeout(6 * PATIENCE_S)]


def has_mark(disk):
    """Reads all of a sparse file but its holes."""
    with disk.open("rb", buffering=0) as file, suppress(OSError):  # No data is left.
        while True:
            start = file.seek(file.tell(), os.SEEK_DATA)
            size = file.seek(start, os.SEEK_HOLE) - start
            if MARK.encode() in os.pread(file.fileno(), size, start):
                return True
    return False


def marked_disks(lab, node):
    return [has_mark(disk) for disk in disks(Folder(lab.folder), node)]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other users")
def test_a_second_user_finds_nothing_of_the_first(guest_lab):
    lab = guest_lab()
    add_tiny(lab, ANN, "tar")
    first = lab.qsub(ANN, "tar", UNTIL_TOLD, "-n", 2)
    add_tiny(lab, BOB, "filesystem", "qcow2")
    anns = lab.keys(ANN, first)
    formats = dict(zip(NODES, ("filesystem", "qcow2"), strict=True))
    later = {n: lab.qsub(BOB, formats[n], UNTIL_TOLD, *on_node(lab, n)) for n in NODES}
    assert [lab.ssh(anns, node, FIRMWARE) for node in NODES] == ["bios", "uefi"]
    write = f"for at in {SECTORS}; do echo {MARK} | dd of=/dev/vdb seek=$at; done"
    read = f"for at in {SECTORS}; do dd if=/dev/vdb skip=$at count=1; done; cat /mark"
    count = f"({read}) 2>/dev/null | tr -d '\\0' | grep -c {MARK}"
    for node in NODES:
        assert lab.ssh(anns, node, f"{write}; echo {MARK} >/mark; sync; {count}") == "4"
        assert marked_disks(lab, node) == [True, True]

    head, other = sorted(NODES, key=lab.job(first)["location"].index)
    lab.ssh(anns, other, "touch /tmp/before; (sleep 1; reboot -f) >/dev/null 2>&1 &")
    after = "[ -e /tmp/before ] || cat /etc/image /mark"
    eventually(lambda: lab.ssh(anns, other, after).split() == ["tar", MARK], PATIENCE_S)
    assert lab.story(other) == ["on", "agent", "agent"]
    lab.ssh(anns, head, "touch /tmp/end")
    assert lab.output(first) == ["tar", ANN]

    for node, jobid in later.items():
        bobs = lab.keys(BOB, jobid)
        assert (lab.ssh(bobs, node, count), marked_disks(lab, node)) == ("0", [False, False])
        with_anns_key = bobs | {"login_key": anns["login_key"]}
        for user in ("root", ANN, BOB):
            assert "Permission denied" in lab.ssh(with_anns_key, node, "true", user)
        lab.ssh(bobs, node, "touch /tmp/end")
        assert lab.output(jobid) == [formats[node], BOB]


def boot_one_on_each(lab, *images):
    jobs = [
        lab.qsub(BOB, image, f"cat /etc/image; {FIRMWARE}", *on_node(lab, node))
        for image, node in zip(images, NODES, strict=True)
    ]
    assert list(map(lab.output, jobs)) == [[images[0], "bios"], [images[1], "uefi"]]


def test_the_other_formats_boot_in_a_lab_without_root(guest_lab):
    lab = guest_lab(BOB)
    add_tiny(lab, BOB, "disk", "oci")
    boot_one_on_each(lab, "disk", "oci")


@pytest.mark.slow
def test_entry_images_follow_managed_ones(guest_lab):
    lab = guest_lab(BOB)
    add_tiny(lab, BOB, "tar")
    boot_one_on_each(lab, "tar", "tar")
    boot_one_on_each(lab, "default", "experimental")


@pytest.mark.slow
def test_cloud_init_gets_the_jobs_user_data(guest_lab, tmp_path):
    tarball = build_debian(tmp_path / "root.tar", "--packages", "cloud-init")
    lab = guest_lab(BOB)
    lab.add(BOB, "cloud", shutil.move(tarball, lab.work))
    (user_data := lab.work / "user-data").write_text(
        "#cloud-config\nruncmd: [echo seeded >/seen]\n"
    )
    body = "cat /seen; uname -n; cloud-id; sudo cloud-init status"
    jobid = lab.qsub(BOB, "cloud", body, "--user-data", user_data, *on_node(lab, "node01"))
    assert lab.output(jobid) == ["seeded", "node01", "nocloud", "status:", "done"]


@pytest.mark.slow
@pytest.mark.parametrize("format", tiny_images.FORMATS)
def test_debian_runs_a_two_node_job_without_root(debian, guest_lab, format):
    lab = guest_lab(BOB)
    source = lab.work / "source"
    if format == "tar":
        shutil.copyfile(debian, source)
    else:
        (root := lab.root / "debian").mkdir()
        tiny_images.run("tar", "-xpf", debian, "-C", root, "--exclude=./dev/*")
        tiny_images.source(format, root, source, 1200 << 20)
    lab.add(BOB, "debian", source)
    body = ". /etc/os-release; echo $ID; sudo id -un; until [ -e /tmp/end ]; do sleep 1; done"
    jobid = lab.qsub(BOB, "debian", body, "-n", 2)
    keys = lab.keys(BOB, jobid)
    for node, firmware in zip(NODES, ("bios", "uefi"), strict=True):
        facts = lab.ssh(keys, node, f"uname -n; cat /proc/1/comm; {FIRMWARE}")
        assert facts.split() == [node, "systemd", firmware]
    lab.ssh(keys, min(NODES, key=lab.job(jobid)["location"].index), "touch /tmp/end")
    assert lab.output(jobid) == ["debian", "root"]
