"""The caller's private folder for each running job, which outlasts the command that made it."""

import hashlib
import os
import re
import shutil
import stat
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from cobaltlike.client._connection import Connection
from cobaltlike.faults import Fault, Unavailable
from cobaltlike.host.sockets import DEFAULT_FOLDER
from cobaltlike.parsing.text import quoted

_SPECIAL_TO_SSH = re.compile(r'[%$"\\]')


class JobFolders:
    """One folder for each job of one site, under $TMPDIR or /var/tmp.

    It holds the key that an inventory names, and in a simulated lab the folders that are nodes.
    """

    def __init__(self, server: str | None = None) -> None:
        self._server = server
        site = server or os.environ.get("COBALTLIKE_SERVER") or DEFAULT_FOLDER
        site = site if "://" in site else os.path.realpath(site)
        scratch = os.path.abspath(os.environ.get("TMPDIR") or "/var/tmp")
        self._top = Path(scratch, f"cobaltlike-jobs.{os.geteuid()}")
        self._site = hashlib.sha256(os.fsencode(site)).hexdigest()[:12]

    def of(self, jobid: int) -> Path:
        """Makes it, if need be."""
        make_private(self._top)
        (folder := self._path(jobid)).mkdir(0o700, exist_ok=True)
        return folder

    def write_keys(self, jobid: int, files: Mapping[str, str]) -> dict[str, str]:
        """Returns each file's path. An ssh that reads one meanwhile finds it whole."""
        if files and (_SPECIAL_TO_SSH.search(str(self._top)) or not str(self._top).isprintable()):
            raise Fault(f"ssh would misread the path {quoted(str(self._top))}; change TMPDIR")
        paths = {name: self.of(jobid) / name for name in files}
        for name, path in paths.items():
            with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as file:
                file.write(files[name])
            os.replace(file.name, path)
        return {name: str(path) for name, path in paths.items()}

    def remove_key(self, jobid: int) -> None:
        if is_private(self._top):
            (self._path(jobid) / "key").unlink(missing_ok=True)

    def adopt(self, jobid: int, other: Path) -> None:
        """Have another folder of ours removed along with the job's."""
        with suppress(FileExistsError):
            (self.of(jobid) / other.name).symlink_to(other)

    def remove_ended(self) -> None:
        """Remove the folders of the jobs that have no nodes any more."""
        found = self._top.glob(f"{self._site}.*") if is_private(self._top) else ()
        jobids = {int(path.suffix[1:]) for path in found if path.suffix[1:].isdecimal()}
        if not jobids:
            return
        specs = [{"jobid": jobid, "is_active": True} for jobid in jobids]
        try:
            active = Connection("queue-manager", self._server, 0).call("get_jobs", specs)
        except Unavailable:
            return
        for folder in map(self._path, jobids - {job["jobid"] for job in active}):
            with suppress(FileNotFoundError):  # Another command may be at it too.
                for link in filter(Path.is_symlink, folder.iterdir()):
                    if is_private(link.readlink()):
                        shutil.rmtree(link.readlink(), ignore_errors=True)
            shutil.rmtree(folder, ignore_errors=True)

    def _path(self, jobid: int) -> Path:
        return self._top / f"{self._site}.{jobid}"


def make_private(folder: Path) -> bool:
    """Returns whether it is new. Raises if what has that name is not a private folder of ours."""
    with suppress(FileExistsError):
        folder.mkdir(0o700)
        return True
    if not is_private(folder):
        raise Fault(f"{folder} is not a folder that is yours alone; remove it, or change TMPDIR")
    return False


def is_private(folder: Path) -> bool:
    try:
        status = folder.lstat()
    except OSError:
        return False
    is_closed = stat.S_ISDIR(status.st_mode) and not status.st_mode & 0o077
    return is_closed and status.st_uid == os.geteuid()
