"""Managed images that are started by a reboot, in lab up --vm."""

import pytest
from support.guest_lab import BOB, FIRMWARE, NODES, PATIENCE_S, add_tiny, on_node
from support.lab import eventually

from cobaltlike.lab.vm.settings import KERNEL_OPTIONS

pytestmark = [pytest.mark.real, pytest.mark.slow, pytest.mark.timeout(6 * PATIENCE_S)]

INSTALL = "cd /boot; for f in vmlinuz initrd.img; do mv $f-* $f-99; done; sync"


def test_both_firmwares_start_the_image_and_then_a_newer_kernel(guest_lab):
    lab = guest_lab(BOB, "--set=system.pools.default.start_by=reboot")
    add_tiny(lab, BOB, "tar")
    options = ("-n", 2, "--kerneloptions", "answer=42", "--attrs", "on_reboot=restart")
    keys = lab.keys(BOB, lab.qsub(BOB, "tar", "sleep 3000", *options))
    for node, firmware in zip(NODES, ("bios", "uefi"), strict=True):
        shown, kernel, *words = lab.ssh(keys, node, f"{FIRMWARE}; cat /proc/cmdline").split()
        assert (shown, kernel[:24]) == (firmware, "BOOT_IMAGE=/boot/vmlinuz")
        assert {"rw", "rootwait", "console=ttyS0", "answer=42"} < set(words)
        lab.ssh(keys, node, f"{INSTALL}; (sleep 1; reboot -f) >/dev/null 2>&1 &")
    for node in NODES:
        eventually(lambda n=node: "vmlinuz-99" in lab.ssh(keys, n, "cat /proc/cmdline"), PATIENCE_S)
        assert lab.ssh(keys, node, "ls /cobaltlike-boot-* | wc -l") == "1"
    # The rack's log follows pxelinux's files, which a UEFI guest does not read.
    assert lab.story("node01") == ["on", "agent", "disk", "agent", "disk"]
    assert len(lab.story("node02")) == 5
    eventually(lambda: not list(lab.folder.glob("tftpboot/*/*.disk")))


def test_a_kernel_that_may_not_kexec_falls_back(guest_lab):
    options = f"{KERNEL_OPTIONS} sysctl.kernel.kexec_load_disabled=1"
    lab = guest_lab(BOB, f"--set=system.agent.options={options}")
    add_tiny(lab, BOB, "qcow2")
    jobid = lab.qsub(BOB, "qcow2", "cat /etc/image", *on_node(lab, "node01"))
    assert lab.output(jobid) == ["qcow2"]
    assert lab.story("node01")[:3] == ["on", "agent", "disk"]
    history = lab.command(BOB, "cobaltlike", "history", jobid)
    assert "operation not permitted; trying a reboot instead" in history
