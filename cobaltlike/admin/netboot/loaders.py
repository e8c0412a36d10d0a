"""Puts pxelinux and GRUB from Debian's packages where the TFTP server finds them."""

import os
import tempfile
from collections.abc import Iterator
from ipaddress import IPv4Address
from pathlib import Path
from typing import NamedTuple

from cobaltlike.admin.boot_folders import boot_folders
from cobaltlike.config.settings import Settings
from cobaltlike.drivers.boot.grub import Grub
from cobaltlike.faults import Fault
from cobaltlike.host.disk import replace_file
from cobaltlike.model.deploys import AGENT
from cobaltlike.ramdisk.debian import output, which

_PXELINUX = Path("/usr/lib/PXELINUX/pxelinux.0")
_LDLINUX = Path("/usr/lib/syslinux/modules/bios/ldlinux.c32")
_GRUB = Path("/usr/lib/grub/x86_64-efi")
_GRUB_MODULES = (
    *("efinet", "tftp", "http", "normal", "configfile", "linux", "boot", "chain", "search"),
    *("part_gpt", "part_msdos", "fat", "ext2", "echo", "test", "minicmd", "regexp", "efi_gop"),
)


class Loader(NamedTuple):
    """One loader that dnsmasq hands out."""

    folder: str  # Of its entries, in the TFTP root.
    program: str
    fallback: str  # The entry that it reads for a machine that has none of its own.
    architectures: tuple[int, ...]  # As DHCP's option 93 numbers them.


LOADERS = {
    "pxelinux": Loader("pxelinux.cfg", "pxelinux.0", "default", (0,)),
    "grub": Loader("grub", "grub/cobaltlike.efi", "default", (7, 9)),
}


def served(settings: Settings) -> tuple[Path, dict[str, Loader]]:
    """The TFTP root, and the loaders that the settings have drivers for."""
    folders = {name: folder for name, folder in boot_folders(settings) if name in LOADERS}
    if not folders:
        raise Fault("system.netboot serves pxelinux and grub, and system.boot has neither")
    root = next(iter(folders.values())).parent
    for name, folder in folders.items():
        if folder != (wanted := root / LOADERS[name].folder):
            raise Fault(f"for system.netboot, the folder of {name} must be {wanted}, not {folder}")
    return root, {name: LOADERS[name] for name in folders}


def require_packages() -> None:
    present = {
        "dnsmasq-base": which("dnsmasq"),
        "pxelinux": _PXELINUX.exists(),
        "syslinux-common": _LDLINUX.exists(),
        "grub-efi-amd64-bin": _GRUB.exists(),
    }
    if missing := [package for package, found in present.items() if not found]:
        raise Fault(f"network boot needs more packages: apt install {' '.join(missing)}")


def place(root: Path, loaders: dict[str, Loader], head: IPv4Address) -> Iterator[Path]:
    """Yields what it wrote. A pxelinux that is there stays, since its modules must match it."""
    for name, loader in loaders.items():
        (root / loader.folder).mkdir(parents=True, exist_ok=True)
        if not os.path.lexists(fallback := root / loader.folder / loader.fallback):
            fallback.symlink_to(AGENT)
        program = root / loader.program
        if name == "grub":
            Grub(Grub.Settings(root / loader.folder), None).prepare_folder()
            replace_file(program, _grub(head))
            yield program
        elif not program.exists():
            replace_file(root / _LDLINUX.name, _LDLINUX.read_bytes())
            replace_file(program, _PXELINUX.read_bytes())
            yield program


def _grub(head: IPv4Address) -> bytes:
    """It has the head's address built in, since a site's own DHCP server does not name the head."""
    with tempfile.TemporaryDirectory() as scratch:
        image = Path(scratch, "image")
        options = ("-O", "x86_64-efi", "-d", _GRUB, "-p", f"(tftp,{head})/grub", "-o", image)
        output("grub-mkimage", *options, *_GRUB_MODULES)
        return image.read_bytes()
