"""Each boot driver against its loader: a QEMU guest and dnsmasq, in a network namespace."""

import shutil

import pytest
from support import tiny_images
from support.netboot_guest import CONSOLE, MAC, command_line, install_loader

from cobaltlike.agent.image_root.grub_script import write_script
from cobaltlike.agent.image_root.root_folder import RootFolder
from cobaltlike.agent.protocol import script_name
from cobaltlike.drivers.boot.grub import Grub
from cobaltlike.drivers.boot.ipxe import Ipxe
from cobaltlike.drivers.boot.pxelinux import Pxelinux
from cobaltlike.lab.vm.parts import Parts
from cobaltlike.model.deploys import DiskBoot
from cobaltlike.ramdisk.build import build_ramdisk

pytestmark = [pytest.mark.real, pytest.mark.timeout(900)]

OPTIONS = "--first a=1,b:c/d+e@f%g"
DRIVERS = {"pxelinux": Pxelinux, "ipxe": Ipxe, "grub": Grub}


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    return Parts(tmp_path_factory.mktemp("packages"))


@pytest.fixture(scope="module")
def ramdisk(tmp_path_factory):
    build_ramdisk(folder := tmp_path_factory.mktemp("ramdisk"))
    return folder


@pytest.mark.parametrize(
    ("loader", "firmware", "entry"),
    [
        ("pxelinux", "bios", f"APPEND {CONSOLE}\nDEFAULT a\nLABEL a\n  KERNEL vmlinuz\n"),
        ("ipxe", "bios", f"#!ipxe\nkernel /vmlinuz {CONSOLE} && boot\n"),
        ("grub", "uefi", f"linux /vmlinuz {CONSOLE}\nboot\n"),
    ],
    ids=DRIVERS,
)
def test_an_entry_gets_its_options(loader, firmware, entry, parts, program, tmp_path):
    shutil.copy(parts.kernel().image, tmp_path / "vmlinuz")
    folder = install_loader(tmp_path, loader, firmware, parts, program)
    (folder / "boot-a").write_text(entry)
    DRIVERS[loader](DRIVERS[loader].Settings(folder), None).select(MAC, "boot-a", OPTIONS)
    assert command_line(tmp_path, firmware, program).endswith(f"{CONSOLE} {OPTIONS}")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("loader", "firmware"),
    [("pxelinux", "bios"), ("ipxe", "bios"), ("ipxe", "uefi"), ("grub", "bios"), ("grub", "uefi")],
)
def test_the_disk_loader_passes_over_an_older_script(
    loader, firmware, parts, program, ramdisk, tmp_path
):
    drives, kernel = [], "/it's a $kernel"
    for token, table in (("older", "gpt"), ("ours", "dos")):
        (root := tmp_path / token).mkdir()
        shutil.copy(parts.kernel().image, f"{root}{kernel}")
        line = f"{CONSOLE} {token} {OPTIONS}"
        write_script(RootFolder(root), script_name(token), kernel, "", line)
        tiny_images.disk(root, tmp_path / f"{token}.img", 32 << 20, table)
        drives += ["-drive", f"if=virtio,format=raw,file={token}.img"]
    shutil.copytree(ramdisk, tmp_path / "agent")
    folder = install_loader(tmp_path, loader, firmware, parts, program)
    driver = DRIVERS[loader](DRIVERS[loader].Settings(folder), None)
    driver.select_disk(MAC, DiskBoot(script_name("ours"), firmware, "agent", 0))
    assert command_line(tmp_path, firmware, program, *drives).endswith(f" {line}")
