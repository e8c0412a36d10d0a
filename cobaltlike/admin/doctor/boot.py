"""The boot folders: what the system daemon writes, and what the TFTP server reads."""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from cobaltlike.admin.account import Account
from cobaltlike.admin.boot_folders import boot_folders
from cobaltlike.admin.doctor import Finding, shell
from cobaltlike.admin.doctor.entries import files_named
from cobaltlike.config.settings import Settings
from cobaltlike.host.sockets import listener_pid
from cobaltlike.parsing.text import is_name

_found = partial(Finding, "boot")
_SIGNED_GRUB = b"(memdisk)/grub.cfg"
_UNREADABLE_TEXT = re.compile(rb"\A(\xef\xbb\xbf|\xff\xfe|\xfe\xff)|\r[^\r\n]")
_OTHER_STAGE = {"build": "boot", "boot": "build"}


def check(settings: Settings, account: Account) -> Iterator[Finding]:
    for loader, folder in boot_folders(settings):
        if not folder.is_dir():
            remedy = shell("install", "-d", "-g", account.gid, "-m", "775", folder)
            yield _found(f"there is no boot folder {folder}", remedy)
            continue
        if not account.may(folder, os.R_OK | os.W_OK | os.X_OK):
            remedy = f"{shell('chgrp', account.gid, folder)}; {shell('chmod', 'g+rwx', folder)}"
            yield _found(f"{account.name} cannot write to {folder}", remedy)
        if folder.stat().st_mode & stat.S_IWOTH:
            yield _found(f"every user can write to {folder}", shell("chmod", "o-w", folder))
        yield from _check_sandbox(folder, settings)
        # Many entries lead through one closed folder, or name one missing kernel.
        yield from dict.fromkeys(_check_entries(folder, loader))
        if loader == "grub":
            yield from _check_signed_grub(folder)
        if not any(folder.iterdir()):
            problem = f"{folder} is empty, so it is taken for a file system that is not mounted"
            yield _found(problem, f"Mount it, or: {shell('touch', folder / '.keep')}")


def _check_sandbox(folder: Path, settings: Settings) -> Iterator[Finding]:
    """The running daemon has mounts of its own."""
    try:
        pid = listener_pid(settings.run_dir, "system")
        view = f"/proc/{pid}/root{folder.resolve()}"
        usable = not pid or not os.statvfs(view).f_flag & os.ST_RDONLY
    except FileNotFoundError:
        usable = False
    except OSError:
        return
    if not usable:
        remedy = f"systemctl edit cobaltlike-system  # add BindPaths={folder}, and restart it"
        yield _found(f"to the system daemon, {folder} is hidden or read-only", remedy)


def _check_signed_grub(folder: Path) -> Iterator[Finding]:
    """It reads only grub.cfg, which the system daemon writes unless the site has its own."""
    config = folder / "grub.cfg"
    programs = (
        file for depth in ("", "*/", "*/*/") for file in folder.parent.glob(f"{depth}grub*.efi*")
    )
    with suppress(OSError):
        if b"net_default_mac" in config.read_bytes():
            return
        if signed := next((one for one in programs if _SIGNED_GRUB in one.read_bytes()), None):
            yield _found(
                f"{signed} reads only {config}, which does not lead to each node's own file",
                f"{shell('mv', config, folder / 'default')}  # for machines that are no nodes",
            )


def _check_entries(folder: Path, loader: str) -> Iterator[Finding]:
    paths = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    for path in paths:
        stage, _, image = path.name.partition("-")
        if path.is_symlink() and not path.exists():
            remedy = f"Put back what it points to, or: {shell('rm', path)}"
            yield _found(f"{path} points to {path.readlink()}, which does not exist", remedy)
        elif stage in _OTHER_STAGE and is_name(image) and path.is_file():
            other = folder / f"{_OTHER_STAGE[stage]}-{image}"
            if not other.is_file():
                remedy = f"Write {other}, or: {shell('rm', path)}"
                yield _found(f"the image {image} has {path.name}, but no {other.name}", remedy)
            yield from _check_entry(path, loader)


def _check_entry(entry: Path, loader: str) -> Iterator[Finding]:
    root = entry.parent.parent
    yield from _check_served(entry, root)
    if not os.access(entry, os.R_OK):
        return
    if _UNREADABLE_TEXT.search(entry.read_bytes()):
        problem = f"{entry} has a byte-order mark or old Mac line ends, which loaders cannot read"
        yield _found(problem, f"{shell('dos2unix', entry)}; {shell('mac2unix', entry)}")
    for file in files_named(entry, loader):
        if os.path.isfile(file):
            yield from _check_served(file, root)
        else:
            yield _found(
                f"{entry} names {file}, which is missing", "Put it there, or mend the entry."
            )


def _check_served(file: Path, root: Path) -> Iterator[Finding]:
    """TFTP servers run as a user of their own, and most serve only what anyone may read."""
    file = file.resolve()
    root = root.resolve()
    if not file.stat().st_mode & stat.S_IROTH:
        yield _found(f"a TFTP server cannot read {file}", shell("chmod", "o+r", file))
    for folder in file.parents:
        if folder not in root.parents and not folder.stat().st_mode & stat.S_IXOTH:
            yield _found(f"a TFTP server cannot enter {folder}", shell("chmod", "o+x", folder))
