"""A backup is a gzipped tar file: a manifest, the databases, and the accounting logs."""

import gzip
import hashlib
import os
import shutil
import tarfile
import time
import zlib
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

import msgspec

from cobaltlike import __version__
from cobaltlike.admin import accounting_logs, databases
from cobaltlike.admin.account import Account
from cobaltlike.config.settings import Settings
from cobaltlike.faults import Fault
from cobaltlike.host.disk import sync
from cobaltlike.host.locks import RESTORE_MARK

_MANIFEST = "manifest.json"
_DATABASES = (*databases.FILES, *databases.OPTIONAL)
_BLOCK = 2**20


class Manifest(msgspec.Struct, frozen=True):
    """A backup's table of contents: its version, its time, and each file's digest."""

    version: str
    time: float
    sha256: dict[str, str]  # By the name of each file.

    @property
    def databases(self) -> list[str]:
        return [name for name in _DATABASES if name in self.sha256]

    @property
    def logs(self) -> list[str]:
        return [name for name in self.sha256 if accounting_logs.NAME.fullmatch(name)]


def take(settings: Settings, target: Path) -> None:
    """The file appears whole or not at all, and is for its owner's eyes only."""
    if os.path.lexists(target):
        raise Fault(f"{target} exists; choose another name")
    if not target.parent.is_dir():
        raise Fault(f"there is no folder {target.parent}")
    with TemporaryDirectory(prefix=".backup-", dir=target.parent) as name:
        folder = Path(name)
        moment = _copy_state(settings, folder)
        digests = {path.name: _digest(path) for path in sorted(folder.iterdir())}
        manifest = Manifest(__version__, moment, digests)
        (folder / _MANIFEST).write_bytes(msgspec.json.encode(manifest))
        _pack(folder, manifest).rename(target)
    sync(target.parent)


def unpack(backup: Path, folder: Path) -> Manifest:
    """Put its files in a folder. Raises a Fault unless all of the backup is as it was made."""
    try:
        with gzip.open(backup) as stream, tarfile.open(fileobj=stream, mode="r|") as archive:
            for member in archive:
                is_log = accounting_logs.NAME.fullmatch(member.name)
                if member.isfile() and (is_log or member.name in (_MANIFEST, *_DATABASES)):
                    mode = (member.mode & 0o064 if is_log else 0) | 0o600
                    _extract(archive.extractfile(member), folder / member.name, mode)
            while stream.read(_BLOCK):  # gzip's own checksum comes last.
                pass
        return _verified(folder)
    except (gzip.BadGzipFile, zlib.error, EOFError, tarfile.TarError, ValueError) as error:
        raise Fault(f"{backup} is damaged, or is no backup ({error}); try another") from None


def _copy_state(settings: Settings, folder: Path) -> float:
    if (settings.state_dir / RESTORE_MARK).exists():
        raise Fault("a restore was cut short; run 'cobaltlike restore' again")
    paths = [settings.state_dir / file for file in databases.FILES]
    account = Account.of(settings)
    logs = dict[Path, os.stat_result]()

    def measure_logs() -> None:
        """A record that reaches its log any later is in an outbox, and would be restored twice."""
        logs.update(accounting_logs.measure(accounting_logs.folder_of(settings)))

    with account.acting():
        if missing := [path for path in paths if not path.exists()]:
            advice = "each daemon makes its own when it first starts, and a backup needs all three"
            raise Fault(f"there is no {missing[0]}; {advice}")
        optional = (settings.state_dir / file for file in databases.OPTIONAL)
        paths += [path for path in optional if path.exists()]
        snapshot = databases.DatabaseSnapshot(paths, measure_logs)
        moment = time.time()
    with closing(snapshot):
        snapshot.copy_to(folder)
    accounting_logs.copy(logs, folder, account)
    for path in paths:
        try:
            databases.verify(folder / path.name)
        except Fault:
            raise Fault(f"{path} is damaged, so no backup was made; restore one") from None
    return moment


def _pack(folder: Path, manifest: Manifest) -> Path:
    packed = folder / "packed"
    packed.touch(0o600)
    with tarfile.open(packed, "w:gz", compresslevel=3) as archive:
        for name in (_MANIFEST, *manifest.databases):
            (folder / name).chmod(0o600)
        for name in (_MANIFEST, *manifest.databases, *manifest.logs):
            archive.add(folder / name, name)
    sync(packed)
    return packed


def _extract(source: IO[bytes] | None, path: Path, mode: int) -> None:
    assert source is not None
    path.touch(0o600)
    with path.open("wb") as file:
        shutil.copyfileobj(source, file, _BLOCK)
    path.chmod(mode)


def _verified(folder: Path) -> Manifest:
    if not (folder / _MANIFEST).exists():
        raise ValueError(f"it has no {_MANIFEST}")
    try:
        manifest = msgspec.json.decode((folder / _MANIFEST).read_bytes(), type=Manifest)
    except msgspec.DecodeError as error:
        raise ValueError(f"{_MANIFEST}: {error}") from None
    unpacked = {path.name for path in folder.iterdir()} - {_MANIFEST}
    for name in sorted({*databases.FILES, *manifest.databases, *manifest.logs, *unpacked}):
        if name not in unpacked:
            raise ValueError(f"it has no {name}")
        if _digest(folder / name) != manifest.sha256.get(name):
            raise ValueError(f"{name} does not match its checksum")
    return manifest


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
