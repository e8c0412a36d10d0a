"""What the guests that boot by UEFI need: OVMF, GRUB, and GRUB's entries for the lab's images."""

from collections.abc import Mapping
from pathlib import Path

from cobaltlike.config.settings import SystemSettings
from cobaltlike.drivers.boot.grub import Grub
from cobaltlike.faults import Fault
from cobaltlike.lab.layout import HEAD_FOR_GUESTS, Folder
from cobaltlike.lab.vm.settings import KERNEL_OPTIONS
from cobaltlike.ramdisk.debian import output, which

FIRMWARE = Path("/usr/share/ovmf/OVMF.fd")
BOOT_FILE = "grub/x86_64-efi/core.efi"

_MODULES = Path("/usr/lib/grub/x86_64-efi")


def has_grub(settings: SystemSettings) -> bool:
    """Without that driver, as in a lab made by 0.1.0, every guest has a BIOS."""
    drivers = (section.entries().get("driver") for section in settings.boot)
    return any(driver and driver.node.value == "grub" for driver in drivers)


def install_grub(folder: Folder, images: Mapping[str, str]) -> None:
    """`images` has each one's extra options for its build. Entries that exist are kept."""
    if not (FIRMWARE.exists() and _MODULES.exists() and which("grub-mknetdir")):
        raise Fault("--vm needs OVMF and GRUB: apt install ovmf grub-efi-amd64-bin")
    place = (f"--net-directory={folder.tftp}", "--subdir=grub")
    output("grub-mknetdir", *place, "--locales=", "--fonts=", "-d", _MODULES)
    for image, extra in images.items():
        building = f" lab.build={image} cobaltlike.head={HEAD_FOR_GUESTS}{extra}"
        for stage, options in (("build", KERNEL_OPTIONS + building), ("boot", KERNEL_OPTIONS)):
            if not (entry := folder.tftp / f"grub/{stage}-{image}").exists():
                entry.write_text(
                    Grub.template.format(kernel="/vm/vmlinuz", initrd="/vm/initrd", options=options)
                )
