"""Who can read and write the settings, the secrets, and the run and state folders."""

import os
import stat
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import cobaltlike
from cobaltlike.admin.account import Account
from cobaltlike.admin.doctor import Finding, shell
from cobaltlike.config.network import DAEMONS
from cobaltlike.config.secrets import Secret
from cobaltlike.config.settings import Settings
from cobaltlike.host.locks import RESTORE_MARK
from cobaltlike.host.ownership import exposure
from cobaltlike.parsing.urls import CONSOLE, IMAGE_STORE

_found = partial(Finding, "permissions")

_PASSED = Path("/run/credentials/cobaltlike-system.service")


def check(settings: Settings, file: Path, account: Account) -> Iterator[Finding]:
    if not account.may(file, os.R_OK):
        yield _found(f"{account.name} cannot read {file}", shell("chmod", "644", file))
    for folder in (settings.run_dir, settings.state_dir):
        yield from _check_folder(folder, settings, account)
    yield from _check_own_files(settings, account)
    if settings.account and account.uid != os.geteuid():
        yield from _check_ways_to_root(settings, file)
    if (settings.state_dir / RESTORE_MARK).exists():
        yield Finding("state", "a restore was cut short", "Run 'cobaltlike restore' again.")


def check_secret(secret: Secret, account: Account, passed: Path = _PASSED) -> Iterator[Finding]:
    path = secret.path
    if path.stat().st_mode & (stat.S_IROTH | stat.S_IWOTH) and _is_open(path.resolve().parent):
        yield _found(f"every user can get at the secret in {path}", shell("chmod", "o=", path))
    if not (secret.is_credential or account.may(path, os.R_OK)):
        remedy = "Move it to the folder 'secrets' beside the settings, and name it credential:NAME."
        yield _found(f"{account.name} cannot read the secret in {path}", remedy)
    with suppress(OSError):
        if (
            secret.is_credential
            and (passed / f"secrets_{path.name}").read_bytes() != path.read_bytes()
        ):
            problem = f"{path} has changed since the system daemon was given it"
            yield _found(problem, "systemctl try-restart cobaltlike-system cobaltlike-console")


def _is_open(folder: Path) -> bool:
    return all(step.stat().st_mode & stat.S_IXOTH for step in (folder, *folder.parents))


def _check_folder(folder: Path, settings: Settings, account: Account) -> Iterator[Finding]:
    owner, mode = ("root", "1775") if settings.account else (account.uid, "755")
    remedy = shell("install", "-d", "-o", owner, "-g", account.gid, "-m", mode, folder)
    if not folder.is_dir():
        if settings.account:  # Otherwise the daemons make it.
            yield _found(f"there is no folder {folder}", remedy)
    elif not account.may(folder, os.W_OK | os.X_OK):
        yield _found(f"{account.name} cannot write to {folder}", remedy)
    elif folder.stat().st_mode & stat.S_IWOTH:
        yield _found(f"every user can write to {folder}", remedy)
    elif not folder.stat().st_mode & stat.S_IXOTH:
        yield _found(f"users cannot enter {folder}, for the sockets or their node files", remedy)
    elif account.uid != os.geteuid() and settings.account and (how := exposure(folder, True)):
        yield _found(f"the forker refuses {folder}: {how}", f"{remedy} # and so the folders above")


def _check_own_files(settings: Settings, account: Account) -> Iterator[Finding]:
    for name in (*DAEMONS, IMAGE_STORE, CONSOLE):
        databases = sorted(settings.state_dir.glob(f"{name}.db*"))
        locks = [settings.state_dir / f"{name}.lock", *settings.run_dir.glob(f"{name}.*")]
        for path in filter(os.path.exists, [*databases, *locks]):
            if path.stat().st_uid != account.uid:
                remedy = shell("chown", "-h", account.name, path)
                yield _found(f"{path} does not belong to {account.name}", remedy)
            elif path in databases and path.stat().st_mode & 0o077:
                problem = f"others can get at {path}, where jobs' environments are kept"
                yield _found(problem, shell("chmod", "600", path))


def _check_ways_to_root(settings: Settings, file: Path) -> Iterator[Finding]:
    code = [Path(sys.executable), Path(cobaltlike.__file__)]
    for path in filter(os.path.exists, [file, settings.state_dir / "spool", *code]):
        if how := exposure(path):
            remedy = "Give that to root, and take away the others' right to write (chmod go-w)."
            yield _found(f"the forker, which is root, relies on {path}, but {how}", remedy)
