"""Finds an image's kernel, and makes its command line."""

from pathlib import Path

from cobaltlike.agent.image_root.root_folder import RootFolder
from cobaltlike.agent.protocol import Blame
from cobaltlike.agent.storage.file_systems import FileSystem
from cobaltlike.agent.work import TaskFailed
from cobaltlike.parsing.text import natural_key

_INHERITED = ("console=", "no_timer_check")  # These are about the machine, whatever it runs.
_INITRDS = ("initrd.img{}", "initramfs{}.img", "initrd{}", "initramfs{}", "initrd{}.img")


def newest_kernel(root: RootFolder) -> tuple[Path, Path | None]:
    """The kernel, and its initrd if it has one."""
    for folder in ("/boot", ""):
        names = [*root.names(folder, "vmlinuz"), *root.names(folder, "vmlinuz-*")]
        usable = [n for n in names if root.has(n) and "rescue" not in n and not n.endswith(".old")]
        if usable:
            kernel = max(usable, key=natural_key)
            version = kernel.removeprefix(f"{folder}/vmlinuz")
            initrds = (f"{folder}/{pattern.format(version)}" for pattern in _INITRDS)
            return root.path(kernel), next(map(root.path, filter(root.has, initrds)), None)
    raise TaskFailed(Blame.IMAGE, "the image has no kernel at /boot/vmlinuz*")


def require_linux(kernel: Path) -> None:
    """No loader can start a file that lacks the header of Linux's boot protocol."""
    with kernel.open("rb") as file:
        if not file.read(0x206).endswith(b"HdrS"):
            raise TaskFailed(Blame.IMAGE, f"{kernel.name} is not a Linux kernel for x86")


def command_line(
    root: FileSystem, subvolume: str, has_initrd: bool, ours: str, options: str
) -> str:
    """`ours` is the ramdisk's own. The kernel by itself knows only the ids of partitions."""
    words = [f"root=UUID={root.uuid}" if has_initrd else f"root=PARTUUID={root.partition.uuid}"]
    words += ["rw", "rootwait", *([f"rootflags=subvol={subvolume}"] if subvolume else [])]
    words += [word for word in ours.split() if word.startswith(_INHERITED)]
    return " ".join([*words, options]).strip()
