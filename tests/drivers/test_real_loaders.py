"""Each boot driver against its loader: a QEMU guest and dnsmasq, in a network namespace."""

import shutil
from ipaddress import IPv4Address
from pathlib import Path

import pytest
from support import tiny_images
from support.netboot_guest import CONSOLE, DNSMASQ, MAC, command_line, install_loader

from cobaltlike.admin.netboot.loaders import LOADERS, place
from cobaltlike.agent.image_root.grub_script import write_script
from cobaltlike.agent.image_root.root_folder import RootFolder
from cobaltlike.agent.protocol import script_name
from cobaltlike.drivers.boot.grub import Grub
from cobaltlike.drivers.boot.ipxe import Ipxe
from cobaltlike.drivers.boot.pxelinux import Pxelinux
from cobaltlike.lab.vm.parts import LDLINUX, Part, Parts
from cobaltlike.model.deploys import DiskBoot
from cobaltlike.ramdisk.build import build_ramdisk

pytestmark = [pytest.mark.real, pytest.mark.timeout(900)]

OPTIONS = "--first a=1,b:c/d+e@f%g"
SIGNED_GRUB = Part(
    "usr/lib/grub/x86_64-efi-signed/grubnetx64.efi.signed", ("grub-efi-amd64-signed",)
)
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


LABELS = "".join(f"LABEL {name}\n  KERNEL vmlinuz\n  APPEND {CONSOLE} {name}\n" for name in "ab")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("head", "has_menu", "label"),
    [
        ("DEFAULT menu\nONTIMEOUT b", False, "b"),
        ("DEFAULT menu\nONTIMEOUT b", True, "b"),
        ("DEFAULT menu", True, "a"),
        ("UI menu.c32\nDEFAULT b", True, "b"),
        ("UI menu.c32\nDEFAULT a\nONTIMEOUT b", True, "b"),
        ("DEFAULT a\nPROMPT 1\nONTIMEOUT b", False, "b"),
        ("DEFAULT a\nONTIMEOUT b", False, "a"),
        ("DEFAULT a\nINCLUDE more", False, "b"),
    ],
)
def test_options_reach_what_pxelinux_boots_unattended(
    head, has_menu, label, parts, program, tmp_path
):
    shutil.copy(parts.kernel().image, tmp_path / "vmlinuz")
    folder = install_loader(tmp_path, "pxelinux", "bios", parts, program)
    for module in ("menu.c32", "libutil.c32") * has_menu:
        shutil.copy(parts.file(LDLINUX).with_name(module), tmp_path)
    (tmp_path / "more").write_text("DEFAULT b\n")
    (folder / "boot-a").write_text(f"{head}\nTIMEOUT 1\n{LABELS}")
    Pxelinux(Pxelinux.Settings(folder), None).select(MAC, "boot-a", OPTIONS)
    assert command_line(tmp_path, "bios", program).endswith(f"{CONSOLE} {label} {OPTIONS}")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("is_signed", "entry", "ending"),
    [
        (True, "linux /vmlinuz {} own\nboot", f"own {OPTIONS}"),
        (True, "set timeout=0\nmenuentry a {{ linux /vmlinuz {} own }}", f"own {OPTIONS}"),
        (True, None, "default"),
        (False, None, "default"),
    ],
    ids=["plain", "menu", "no-node", "no-node-own-grub"],
)
def test_debians_signed_grub_finds_the_nodes_file(
    is_signed, entry, ending, parts, program, tmp_path
):
    shutil.copy(parts.kernel().image, tmp_path / "vmlinuz")
    (folder := tmp_path / "grub").mkdir()
    (folder / "default").write_text(f"linux /vmlinuz {CONSOLE} default\nboot\n")
    if is_signed:
        file = Path(shutil.copy(parts.file(SIGNED_GRUB), tmp_path / "grubx64.efi"))
    else:  # That of `setup --netboot` needs the same file for a machine that is no node.
        (file,) = place(tmp_path, {"grub": LOADERS["grub"]}, IPv4Address("10.1.0.1"))
    (tmp_path / "dnsmasq.conf").write_text(f"{DNSMASQ}dhcp-boot={file.relative_to(tmp_path)}\n")
    (folder / "boot-a").write_text(f"{(entry or 'linux {}').format(CONSOLE)}\n")
    mac = MAC if entry else "02:00:00:00:00:99"
    Grub(Grub.Settings(folder), None).select(mac, "boot-a", OPTIONS)
    assert command_line(tmp_path, "uefi", program).endswith(f"{CONSOLE} {ending}")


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
