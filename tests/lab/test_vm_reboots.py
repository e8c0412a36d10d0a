"""Scripts that reboot their nodes, in lab up --vm."""

import os
import shutil

import pytest
from support import tiny_images
from support.guest_lab import BOB, NODES, PATIENCE_S, on_node

from cobaltlike.lab.vm.parts import Parts
from cobaltlike.lab.vm.tiny_image import make_tiny_root

pytestmark = [
    pytest.mark.real,
    pytest.mark.slow,
    pytest.mark.timeout(6 * PATIENCE_S),
    pytest.mark.skipif(os.geteuid() != 0, reason="only root's jobs can reboot the tiny image"),
]

#: Its shutdown takes longer than the launcher's `reboot_wait`.
INITTAB = """\
::respawn:/bin/tiny-init
::shutdown:/bin/sleep 20
::shutdown:/bin/umount -a -r
"""
TWICE = """
echo "$COBALT_REBOOTS" "$(cat count 2>/dev/null || echo none)"
echo "after-$COBALT_REBOOTS" >count
case $COBALT_REBOOTS in
0) reboot ;;
1) reboot -f ;;
esac
"""


def restarting_on(lab, node):
    *size, seat = on_node(lab, node)
    return *size, f"{seat}:on_reboot=restart"


def is_any_quarantined(lab):
    return any(status == "quarantined" for _, status, _ in lab.system.get_node_status())


def test_a_job_reboots_its_node_twice_under_busyboxs_init(guest_lab):
    lab = guest_lab()
    make_tiny_root(root := lab.root / "root", Parts(lab.folder / "vm/packages"))
    (root / "sbin/init").rename(root / "bin/tiny-init")
    (root / "sbin/init").symlink_to("../bin/busybox")
    (root / "etc/inittab").write_text(INITTAB)
    lab.add("root", "tiny", tiny_images.source("tar", root, lab.work / "tar", 48 << 20))
    twice = lab.qsub("root", "tiny", TWICE, *restarting_on(lab, NODES[0]))
    once = lab.qsub("root", "tiny", "echo up; reboot; sleep 9999", *on_node(lab, NODES[1]))

    assert lab.output(twice) == ["0", "none", "1", "after-0", "2", "after-1"]
    assert (lab.work / f"{twice}.cobaltlog").read_text().count("rebooted; starting the") == 2
    job = lab.wait(once)
    assert (job["exit_status"], "on_reboot=restart" in job["reason"]) == (255, True), job
    assert (lab.work / f"{once}.output").read_text() == "up\n"
    assert not is_any_quarantined(lab)


def test_a_script_that_exits_after_systemds_reboot_is_started_again(debian, guest_lab):
    lab = guest_lab(BOB)
    lab.add(BOB, "debian", shutil.copyfile(debian, lab.work / "source"))
    body = 'echo "$COBALT_REBOOTS"; [ "$COBALT_REBOOTS" = 1 ] || sudo reboot'
    jobid = lab.qsub(BOB, "debian", body, *restarting_on(lab, NODES[0]))
    assert lab.output(jobid) == ["0", "1"]
    assert not is_any_quarantined(lab)
