"""What the loaders share: a folder of entries, and one file for each MAC address.

That file is a link to an entry or, for a job with kernel options, a copy that has them. Either
way one rename replaces it. For a boot from the disk it names a second file, which is the node's own
copy of a disk loader.
"""

import hashlib
import os
import re
import stat
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import ClassVar, NamedTuple

from cobaltlike.drivers.boot import BootError, disk_loaders
from cobaltlike.model.deploys import AGENT, DISK, DiskBoot
from cobaltlike.parsing.text import is_name, natural_key

# It comes last, because an iPXE script must start with its own mark.
_TRAILER = "\n# cobaltlike made this from {entry}, adding: {options}\n"
_FOR_DISK = "# cobaltlike wrote this for one boot from the disk: "
_INSTALLED = "# cobaltlike writes this file from its settings.\n"
#: A word that may name a file, without the server or the device that a loader puts in front.
_PATH = re.compile(r"(?:\w+://[^/\s]*|\([^)\s]*\))?([\w./+@%-]+)")


class Selection(NamedTuple):
    """The entry that a node will boot, and the kernel options that were added to it."""

    entry: str
    options: str = ""


class Insertion(NamedTuple):
    """Where in an entry's text the options go, and what the loader needs in front of them."""

    offset: int
    prefix: str = " "


class EntryFolder(ABC):
    """A boot driver for a loader that reads one file for each MAC address from a folder."""

    #: The name that the loader asks for, given a MAC address in lower case with dashes.
    node_file: ClassVar[str]
    #: An entry that starts a kernel, given its `kernel`, `initrd` and `options`. It adds
    #: BOOTIF, which names the interface that has booted.
    template: ClassVar[str]
    #: What the loader needs in front of a path that starts at the server's root.
    root: ClassVar[str] = "/"
    #: For each firmware on which the loader runs, an entry that starts the disk loader `file`,
    #: which is beside the entries, in the `folder` of that name.
    disk_templates: ClassVar[Mapping[str, str]] = {}
    #: The name and text of each file that the loader needs to find a node's own.
    shared_files: ClassVar[Mapping[str, str]] = {}

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @abstractmethod
    def insertions(self, text: str) -> list[Insertion]:
        """One for each kernel command line. None unless the entry starts a kernel unattended."""

    def has_image(self, image: str) -> bool:
        entries = (f"{self._folder}/{stage}-{image}" for stage in ("build", "boot"))
        return is_name(image) and all(map(os.path.isfile, entries))

    def images(self) -> list[str]:
        names = (path.name.removeprefix("build-") for path in self._folder.glob("build-*"))
        return sorted(filter(self.has_image, names), key=natural_key)

    def fingerprint(self, image: str) -> dict[str, str] | None:
        """The digest of each entry, and the size and date of each file that they name."""
        if not self.has_image(image):
            self._require_folder()
            return None
        parts = {}
        for entry in (self._folder / f"{stage}-{image}" for stage in ("build", "boot")):
            try:
                text = _read(entry)
            except OSError as error:
                raise BootError(f"cannot read {entry}: {error.strerror}") from None
            parts[str(entry)] = hashlib.sha256(ascii(text).encode()).hexdigest()
            parts.update(self._named_files(text))
        return parts

    def takes_options(self, image: str) -> bool:
        try:
            return is_name(image) and bool(self.insertions(_read(self._folder / f"boot-{image}")))
        except OSError:
            return False

    def install(self, entry: str, kernel: str, initrd: str, options: str) -> None:
        kernel, initrd = (
            self.root + path if path[0].isalnum() and "://" not in path else path
            for path in (kernel, initrd)
        )
        file = self._folder / entry
        text = self.template.format(kernel=kernel, initrd=initrd, options=options) + _INSTALLED
        try:
            old = _read(file) if file.exists() else _INSTALLED
            if not old.endswith(_INSTALLED):
                raise BootError(f"{file} is not ours; give it another name")
            if old != text:
                _replace(file, text.encode())
        except OSError as error:
            raise BootError(f"cannot write {file}: {error.strerror}") from None

    def select(self, mac: str, entry: str, options: str = "") -> None:
        file = self._file(mac)
        fresh = file.with_name(f".{file.name}.new")
        if not os.path.exists(self._folder / entry):
            self._require_folder()
        try:
            fresh.unlink(missing_ok=True)
            if options:
                _write(fresh, self._generated(entry, options).encode(errors="surrogateescape"))
            else:
                fresh.symlink_to(entry)
            self.prepare_folder()
            fresh.replace(file)
            self.disk_loader(mac).unlink(missing_ok=True)
        except OSError as error:
            raise BootError(f"cannot point {file} at {entry}: {error.strerror}") from None

    def forget(self, mac: str) -> None:
        self._require_folder()
        try:
            if self.selection(mac):  # Any other file is the site's own.
                self._file(mac).unlink()
            self.disk_loader(mac).unlink(missing_ok=True)
        except OSError as error:
            raise BootError(f"cannot remove {error.filename}: {error.strerror}") from None

    def prepare_folder(self) -> None:
        """Write the `shared_files` that the site does not have. Raises OSError."""
        for name, text in self.shared_files.items():
            if not os.path.lexists(self._folder / name):
                _replace(self._folder / name, text.encode())

    def has_disk_loaders(self, ramdisk: str) -> bool:
        files = (self._in_ramdisk(ramdisk, name) for name in disk_loaders.FILES.values())
        return all(os.access(file, os.R_OK) for file in files)

    def select_disk(self, mac: str, boot: DiskBoot) -> None:
        if boot.firmware not in self.disk_templates:  # The node reads another loader's file.
            return self.select(mac, AGENT)
        if self.is_disk_selected(mac, boot):
            return None
        source = self._in_ramdisk(boot.ramdisk, disk_loaders.FILES[boot.firmware])
        try:
            loader = disk_loaders.with_name(source.read_bytes(), boot.firmware, boot.name)
        except (OSError, ValueError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise BootError(f"cannot use {source}: {cause}; run cobaltlike ramdisk") from None
        try:
            self.prepare_folder()
            _replace(self.disk_loader(mac), loader)
            _replace(self._file(mac), self._disk_entry(mac, boot).encode())
        except OSError as error:
            raise BootError(f"cannot write {error.filename}: {error.strerror}") from None

    def is_disk_selected(self, mac: str, boot: DiskBoot) -> bool:
        if boot.firmware not in self.disk_templates:
            return self.is_selected(mac, AGENT)
        try:
            is_named = _read(self._file(mac)) == self._disk_entry(mac, boot)
            return is_named and self.disk_loader(mac).is_file()
        except OSError:
            return False

    def disk_loader(self, mac: str) -> Path:
        """Where the node's own copy is, while it has one."""
        return Path(f"{self._file(mac)}.disk")

    def is_selected(self, mac: str, entry: str, options: str = "") -> bool:
        file = self._file(mac)
        try:
            if options:
                return _read(file) == self._generated(entry, options)
            return os.readlink(file) == entry
        except (OSError, BootError):
            return False

    def selection(self, mac: str) -> Selection | None:
        """What the node would boot now, if that was our choice."""
        file = self._file(mac)
        try:
            return Selection(os.readlink(file))
        except OSError:
            pass
        try:
            text = _read(file)
        except OSError:
            return None
        if f"\n{_FOR_DISK}" in text:
            return Selection(DISK)
        found = re.search(_TRAILER.format(entry=r"(\S+)", options="(.+)") + r"\Z", text)
        return Selection(*found.groups()) if found else None

    def _require_folder(self) -> None:
        """An empty folder is what a file system leaves behind when it is not mounted."""
        try:
            with os.scandir(self._folder) as files:
                problem = None if next(files, None) else "it is empty"
        except OSError as error:
            problem = error.strerror
        if problem:
            raise BootError(f"the boot folder {self._folder} is away: {problem}")

    def _named_files(self, text: str) -> Iterator[tuple[str, str]]:
        """Loaders look for files beside their entries, or from the folder above."""
        for name in _PATH.findall(text):
            for root in (str(self._folder), os.path.dirname(self._folder)):
                file = f"{root}/{name.lstrip('/')}"
                with suppress(OSError):
                    if stat.S_ISREG((found := os.stat(file)).st_mode):
                        yield file, f"{found.st_size} {int(found.st_mtime)}"

    def _file(self, mac: str) -> Path:
        return self._folder / self.node_file.format(mac=mac.replace(":", "-"))

    def _in_ramdisk(self, ramdisk: str, name: str) -> Path:
        """The server's root is taken to be the folder above the entries."""
        return self._folder.parent / ramdisk.lstrip("/") / name

    def _disk_entry(self, mac: str, boot: DiskBoot) -> str:
        names = {"folder": self._folder.name, "file": self.disk_loader(mac).name}
        return f"{self.disk_templates[boot.firmware].format(**names)}{_FOR_DISK}{boot.name}\n"

    def _generated(self, entry: str, options: str) -> str:
        text = _read(path := self._folder / entry)
        if not (insertions := self.insertions(text)):
            raise BootError(f"{path} starts no kernel, so it cannot take kernel options")
        for offset, prefix in sorted(set(insertions), reverse=True):
            text = f"{text[:offset]}{prefix}{options}{text[offset:]}"
        return text + _TRAILER.format(entry=entry, options=options)


def after_kernel_words(words: Sequence[re.Match[str]]) -> Insertion:
    """The end of a command, or of its part before `--`: the kernel hands the rest to init."""
    rest = next((i for i, word in enumerate(words) if i and word[0] == "--"), len(words))
    return Insertion(words[rest - 1].end())


def _read(path: Path) -> str:
    return path.read_bytes().decode(errors="surrogateescape")


def _replace(path: Path, content: bytes) -> None:
    fresh = path.with_name(f".{path.name}.new")
    fresh.unlink(missing_ok=True)
    _write(fresh, content)
    fresh.replace(path)


def _write(path: Path, content: bytes) -> None:
    with path.open("xb") as file:
        os.fchmod(file.fileno(), 0o644)  # Whatever our umask, the TFTP server must read it.
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
