"""Puts a backup in place of the present state, which is kept."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import NamedTuple

from cobaltlike.admin import accounting_logs, backups, databases, replaced_state
from cobaltlike.admin.account import Account
from cobaltlike.admin.restore_fixups import Fixups, RestoreFixer
from cobaltlike.admin.restore_images import ImageFixups, fix_images
from cobaltlike.config.settings import Settings
from cobaltlike.faults import Fault
from cobaltlike.forker import folders
from cobaltlike.forker.spool import spool_entries
from cobaltlike.host.disk import sync
from cobaltlike.host.locks import RESTORE_MARK, lock_instance
from cobaltlike.parsing.text import counted
from cobaltlike.parsing.urls import CONSOLE, IMAGE_STORE, LOCATOR

_SIDE_FILES = ("-wal", "-shm", "-journal")


class Restored(NamedTuple):
    """What a restore did, for the report to the admin."""

    taken: float
    amendments: Fixups
    gaps: list[str]  # Why the replaced state does not tell what admins have decided since.
    logs_mended: int
    kept_in: Path | None
    images: ImageFixups


def restore(
    settings: Settings, backup: Path, skip_ids: int, kill_jobs: bool, trust_tokens: bool = False
) -> Restored:
    account = Account.of(settings)
    state = settings.state_dir
    spool = _prepare(settings, account)
    with _daemons_locked_out(state, account), TemporaryDirectory(".restore", ".", state) as name:
        fresh = Path(name)
        manifest = backups.unpack(backup, fresh)
        tasks = {slot.name: slot for slot in spool_entries(spool)}
        latest = replaced_state.read(state, account, fresh, manifest.time)
        amender = RestoreFixer(
            latest, tasks, settings.system, manifest.time, time.time(), skip_ids, trust_tokens
        )
        amendments = amender.fix(fresh)
        strays = [name for name in tasks.keys() - amendments.tasks if tasks[name].tell(0)]
        if strays and not kill_jobs:
            raise Fault(
                f"{counted(len(strays), 'script')} that started after the backup would be killed; "
                "try again when they have ended, or add --kill-jobs"
            )
        images = fix_images(settings, account, fresh, skip_ids)
        files = [file for file in manifest.databases if file != databases.IMAGES]
        if images.is_replaced:
            files.append(databases.IMAGES)
        logs = [fresh / log for log in manifest.logs]
        mended = accounting_logs.put_back(logs, accounting_logs.folder_of(settings), account)
        kept_in = _swap(state, fresh, files, account)
        return Restored(manifest.time, amendments, latest.gaps, mended, kept_in, images)


def _prepare(settings: Settings, account: Account) -> Path:
    if os.geteuid() != 0 and (settings.account or os.geteuid() != account.uid):
        raise Fault("run this as root: it must see the forker's spool")
    if not settings.account:  # The forker runs as the state's owner, and so shall we.
        account.become()
    elif not settings.state_dir.is_dir():
        raise Fault(f"there is no {settings.state_dir}; run systemd-tmpfiles --create")
    return folders.prepare_spool(settings.state_dir, account.uid)


@contextmanager
def _daemons_locked_out(state: Path, account: Account) -> Iterator[None]:
    with ExitStack() as locks:
        try:
            with account.acting():
                for name in (*databases.DAEMONS, LOCATOR, IMAGE_STORE, CONSOLE):
                    locks.callback(os.close, lock_instance(state / f"{name}.lock", name))
            locks.callback(os.close, lock_instance(state / "forker.lock", "forker"))
        except Fault as fault:
            raise Fault(f"{fault}; a restore needs: systemctl stop 'cobaltlike*'") from None
        yield


def _swap(state: Path, fresh: Path, files: Sequence[str], account: Account) -> Path | None:
    """The mark keeps the daemons from starting on a mixture, should we die half-way."""
    for file in files:
        if os.geteuid() != account.uid:
            os.chown(fresh / file, account.uid, account.gid)
        sync(fresh / file)
    with suppress(FileExistsError):
        (state / RESTORE_MARK).touch(exist_ok=False)
    sync(state)
    kept_in = _set_aside(state, files)
    for file in files:
        (fresh / file).rename(state / file)
    sync(state)
    (state / RESTORE_MARK).unlink()
    sync(state)
    return kept_in


def _set_aside(state: Path, files: Sequence[str]) -> Path | None:
    names = [file + side for file in files for side in ("", *_SIDE_FILES)]
    if not (present := [name for name in names if os.path.lexists(state / name)]):
        return None
    folder = Path(mkdtemp(prefix=time.strftime("before-restore-%Y%m%d-%H%M%S-"), dir=state))
    for name in present:
        (state / name).rename(folder / name)
    sync(folder)
    return folder
