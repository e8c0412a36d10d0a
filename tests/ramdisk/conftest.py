import socket
import subprocess

import pytest
from support.agent_head import StandInHead

from cobaltlike.lab.vm.parts import QEMU
from cobaltlike.ramdisk.build import build_ramdisk

HEAD = "10.0.2.100:8261"


@pytest.fixture
def head(tmp_path):
    head = StandInHead(tmp_path, patience_s=600)
    head.address = HEAD
    yield head
    head.close()


@pytest.fixture
def ssh_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


@pytest.fixture
def start_guest(tmp_path, head, ssh_port, program):
    """It takes QEMU's options for the disks. The guest's console has the rescue shell."""
    guests = []

    def start(*disks, firmware=None, **process):
        build_ramdisk(folder := tmp_path / "agent", firmware)
        forward = f"guestfwd=tcp:{HEAD}-cmd:{program('busybox')} nc 127.0.0.1 {head.server_port}"
        options = f"console=ttyS0 quiet cobaltlike.agent={HEAD} cobaltlike.pin={head.pin}"
        command = [
            *(program(QEMU), "-nodefaults", "-no-reboot", "-display", "none", "-serial", "stdio"),
            *("-m", "512", "-accel", "tcg", "-cpu", "qemu64,+rdrand", *disks),
            *("-netdev", f"user,id=net,restrict=on,hostfwd=tcp:127.0.0.1:{ssh_port}-:22,{forward}"),
            *("-device", "virtio-net-pci,netdev=net,mac=52:54:00:00:00:07"),
            *("-kernel", folder / "vmlinuz", "-initrd", folder / "initrd"),
            *("-append", f"{options} cobaltlike.shell"),
        ]
        with (tmp_path / "console").open("wb") as console:
            qemu = subprocess.Popen(
                command, cwd=tmp_path, stdin=subprocess.PIPE, stdout=console, **process
            )
        guests.append(qemu)
        return qemu

    yield start
    for qemu in guests:
        qemu.kill()
        qemu.communicate()
        print((tmp_path / "console").read_text(errors="replace"))
