"""Builds the disk loaders, which drivers/boot/disk_loaders.py describes, from Debian's GRUB."""

from collections.abc import Callable
from pathlib import Path

from cobaltlike.agent.protocol import SCRIPT_PREFIX
from cobaltlike.drivers.boot.disk_loaders import BLANK_NAME, FILES, NAME_ADDRESS

PACKAGES = ("grub-common", "grub-pc-bin", "grub-efi-amd64-bin")
#: What grub-mkimage needs to run.
LIBRARIES = ("libdevmapper1.02.1", "liblzma5")

_MODULES = (
    *("part_gpt", "part_msdos", "ext2", "xfs", "btrfs", "search", "configfile", "linux", "boot"),
    *("echo", "sleep", "reboot"),
)
_PLATFORMS = {"bios": ("i386-pc", "biosdisk", "memrw"), "uefi": ("x86_64-efi", "efi_gop")}
_NAMES = {
    "bios": "".join(f"read_dword -v n{n} {NAME_ADDRESS + 4 * n:#x}\n" for n in range(4))
    + "set name=${n0}${n1}${n2}${n3}\n",
    "uefi": f"set name={BLANK_NAME}\n",
}
# GRUB goes on after a command that has failed.
_COMMANDS = f"""\
search --no-floppy --set=root --file /{SCRIPT_PREFIX}${{name}}
source /{SCRIPT_PREFIX}${{name}}
echo cobaltlike: GRUB cannot start the image from any disk that the firmware shows
sleep 30
reboot
"""
_MULTIBOOT_MAGIC = (0x1BADB002).to_bytes(4, "little")
_NO_PREFIX = "(none)"  # So that it takes no module and no grub.cfg from a disk.


def make_disk_loaders(packages: Path, mkimage: Callable[..., bytes], folder: Path) -> None:
    """`packages` is where PACKAGES are unpacked, and `mkimage` runs their grub-mkimage."""
    commands, core = packages / "commands.cfg", packages / "core.img"
    for firmware, (platform, *modules) in _PLATFORMS.items():
        parts = packages / "usr/lib/grub" / platform
        commands.write_text(_NAMES[firmware] + _COMMANDS)
        options = ("-O", platform, "-d", parts, "-p", _NO_PREFIX, "-c", commands, "-o", core)
        mkimage(*options, *modules, *_MODULES)
        loader = _like_linux(core.read_bytes(), parts) if firmware == "bios" else core.read_bytes()
        (folder / FILES[firmware]).write_bytes(loader)


def _like_linux(core: bytes, parts: Path) -> bytes:
    """iPXE would rather load it by Multiboot, and skip the sector that has the script's name.

    So that header loses its checksum. Its magic number stays, since lnxboot.img looks for it.
    """
    checksum_at = core.index(_MULTIBOOT_MAGIC) + 8
    core = core[:checksum_at] + bytes(4) + core[checksum_at + 4 :]
    return (parts / "lnxboot.img").read_bytes() + core
