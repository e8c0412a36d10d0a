"""What is done with a user's rights. Each function is for a forked process, and changes it."""

import errno
import fcntl
import json
import os
import pwd
import resource
import signal
import subprocess
import time
import warnings  # noqa: F401  os.execvpe imports it.
from binascii import a2b_base64
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from enum import Enum, auto
from typing import NoReturn, TypeVar

from cobaltlike.forker import accounts, copies, processes
from cobaltlike.forker.task import ForkerTask
from cobaltlike.host import job_log, ssh_folder

T = TypeVar("T")

_PATH = "/usr/local/bin:/usr/bin:/bin"
APPEND = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOCTTY
_NOTE_TIMEOUT_S = 10
_LIMITS = [number for name, number in vars(resource).items() if name.startswith("RLIMIT_")]
#: By Python, or by whoever started us. A script would inherit that, though it inherits no handler.
_IGNORED = [each for each in signal.valid_signals() if signal.getsignal(each) is signal.SIG_IGN]


class CannotStart(Exception):
    """A task's script could not be started."""

    def __init__(self, reason: str, status: int = 126) -> None:
        super().__init__(reason)
        self.status = status


class Ids(Enum):
    """How much of a user's ids a process takes on."""

    FOR_GOOD = auto()
    FOR_NOW = auto()  # It can go back. A program that it starts has them for good.
    FOR_FILES = auto()  # It can go back, and the user cannot signal it meanwhile.


class OwnRights:
    """What a process that serves several tasks had before it first became their user."""

    def __init__(self) -> None:
        self._is_root = os.geteuid() == 0
        self._gid = os.getgid()
        self._groups = os.getgroups()
        self._umask = os.umask(0o022)
        os.umask(self._umask)
        self._inherited = _inherited()

    def restore(self) -> None:
        if self._is_root:
            os.setresuid(0, 0, 0)
            os.setgid(self._gid)
            os.setgroups(self._groups)
        os.umask(self._umask)

    def is_unchanged(self) -> bool:
        """A user may renice, pin or limit a process with their id, and scripts inherit that."""
        return _inherited() == self._inherited


def _inherited() -> tuple[object, ...]:
    priority = os.getpriority(os.PRIO_PROCESS, 0)
    limits = map(resource.getrlimit, _LIMITS)
    return priority, os.sched_getscheduler(0), os.sched_getaffinity(0), *limits


def become(
    user: str, allow_root: bool, ids: Ids = Ids.FOR_GOOD, uid: int | None = None
) -> dict[str, str]:
    """Take on a user's ids. Returns the environment of a login."""
    try:
        entry = pwd.getpwnam(user)
    except KeyError:
        if user != str(os.geteuid()):
            raise CannotStart(f"the head node has no user {user!r}") from None
        entry = pwd.struct_passwd((user, "", os.geteuid(), os.getegid(), "", "/", "/bin/sh"))
    if uid not in (None, entry.pw_uid):
        raise CannotStart(f"the job is for an earlier account of the name {user}")
    if entry.pw_uid == 0 and not allow_root:
        raise CannotStart("jobs may not run as root; the setting forker.allow_root permits it")
    if os.geteuid() == 0:
        os.initgroups(user, entry.pw_gid)
        os.setgid(entry.pw_gid)
        real = 0 if ids is Ids.FOR_FILES else entry.pw_uid
        os.setresuid(real, entry.pw_uid, entry.pw_uid if ids is Ids.FOR_GOOD else 0)
    elif entry.pw_uid != os.geteuid():
        raise CannotStart(f"the forker is not root, so it cannot run a job as {user}")
    shell = entry.pw_shell or "/bin/sh"
    return {"HOME": entry.pw_dir, "USER": user, "LOGNAME": user, "SHELL": shell, "PATH": _PATH}


def log_in(
    task: ForkerTask, ssh: str, allow_root: bool, is_resumed: bool, ids: Ids = Ids.FOR_GOOD
) -> dict[str, str]:
    """Become the task's user, and return the environment of a login. Raises CannotStart."""
    expiry = None if is_resumed else accounts.expiry_of(task.user)  # Only root can read it.
    if expiry is not None and expiry <= time.time():
        raise CannotStart(f"the account {task.user} has expired")
    if task.ssh and os.geteuid() == 0:
        with suppress(KeyError):  # `become` says that there is no such user.
            owner = pwd.getpwnam(task.user).pw_uid if task.uid is None else task.uid
            os.chown(f"{ssh}/key", owner, -1)
    login = become(task.user, allow_root, ids, task.uid)
    os.umask(task.umask)
    if not is_resumed:
        log(task, f"starting {task.script} on {' '.join(task.nodes)}")
    return login


def execute(
    task: ForkerTask, login: dict[str, str], nodefile: str, ssh: str, complain: int, signals: int
) -> NoReturn:
    """Turn this process into the script. The pipes are for a relay. Raises CannotStart."""
    env = _enter(task, login, nodefile, ssh)
    argv = task.argv
    name = task.argv[0]
    if task.relay is not None:
        _hand_over({0: _in_memory(task.relay), 3: complain, 4: 0, 5: signals})
    elif task.through:
        job = {"argv": argv, "contents": task.contents, "tag": task.tag}
        _hand_over({3: _in_memory(json.dumps(job))})
        argv = list(task.through)
        name = task.through[0]
    else:
        argv = _with_copy(task, login)
    reset_signals()
    _run(lambda program, words: os.execvpe(program, words, env), argv, name)


def spawn(
    task: ForkerTask, login: dict[str, str], nodefile: str, ssh: str
) -> subprocess.Popen[bytes]:
    """Start a plain script as a child. We are left with its streams. Raises CannotStart."""
    env = _enter(task, login, nodefile, ssh)

    def start(program: str, words: list[str]) -> subprocess.Popen[bytes]:
        # With `user`, `group` or `preexec_fn`, this would be a fork and not a vfork.
        return subprocess.Popen(words, executable=program, env=env, start_new_session=True)

    return _run(start, _with_copy(task, login), task.argv[0])


def reset_signals() -> None:
    """Drop the handlers of the forker and the shepherd, and ignore no signal."""
    for number in (*processes.STOPPERS, signal.SIGCHLD, *_IGNORED):
        signal.signal(number, signal.SIG_DFL)


def _enter(task: ForkerTask, login: dict[str, str], nodefile: str, ssh: str) -> dict[str, str]:
    """Take the script's streams and working folder, and return its environment."""
    env = login | task.env | {"COBALT_NODEFILE": nodefile}
    if task.ssh:
        env |= ssh_folder.variables(ssh, env)
    _redirect(2, task.stderr, APPEND)
    _redirect(1, task.stdout, APPEND)
    _redirect(0, task.stdin, os.O_RDONLY | os.O_NOCTTY)
    env["PWD"] = task.cwd or "/"
    with explained(f"enter {env['PWD']}"):
        os.chdir(env["PWD"])
    return env


def _with_copy(task: ForkerTask, login: dict[str, str]) -> list[str]:
    if task.copy and task.contents is not None:
        return [_place(task.copy, task.contents, login), *task.argv[1:]]
    return task.argv


def _run(start: Callable[[str, list[str]], T], argv: list[str], name: str) -> T:
    try:
        return start(argv[0], argv)
    except OSError as error:
        if error.errno == errno.ENOEXEC:  # No #! line: do as a shell would.
            return start("/bin/sh", ["sh", *argv])
        problem = error.strerror
        if error.errno == errno.ENOENT and os.path.exists(argv[0]):
            problem = "the interpreter on its #! line does not exist"
        status = 127 if error.errno == errno.ENOENT else 126
        raise CannotStart(f"cannot run {name}: {problem}", status) from None


def note(task: ForkerTask, text: str, allow_root: bool) -> None:
    """Add a line to the job's log file. If that hangs, this process is killed."""
    if task.log not in (None, os.devnull):
        with suppress(CannotStart), _briefly_as(task.user, allow_root, task.uid):
            os.umask(task.umask)
            log(task, text)


def remove_beside(copy: copies.Copy) -> bool:
    """Remove a script's copy without a fork, if that can be done. If it hangs, we are killed."""
    with suppress(CannotStart), _briefly_as(copy.user, allow_root=True):
        return copies.remove_beside(copy)
    return False


@contextmanager
def _briefly_as(user: str, allow_root: bool, uid: int | None = None) -> Iterator[None]:
    own = OwnRights()
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(_NOTE_TIMEOUT_S)
    try:
        become(user, allow_root, Ids.FOR_FILES, uid)
        yield
    finally:
        signal.alarm(0)
        own.restore()


def start_removal(copy: copies.Copy) -> int:
    """Fork a process that removes a script's copy, and return its pid."""
    if (pid := os.fork()) == 0:
        try:
            os.closerange(3, os.sysconf("SC_OPEN_MAX"))
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            copies.remove(copy, become(copy.user, allow_root=True))
        finally:
            os._exit(1)
    return pid


def _place(copy: copies.Copy, contents: str, login: dict[str, str]) -> str:
    if path := copies.place(copy, a2b_base64(contents), login):
        return path
    raise CannotStart(
        f"cannot copy {copy.path}: its folder, /tmp and {login['HOME']} are full, "
        "read-only or allow no programs"
    )


def _in_memory(text: str) -> int:
    """A file for what is private to the job, and so goes neither on disk nor into arguments."""
    with open(os.memfd_create("job"), "w+b") as memory:
        memory.write(text.encode())
        memory.seek(0)
        return out_of_the_way(memory.fileno())


def _hand_over(sources: dict[int, int]) -> None:
    """Give each descriptor the number under which the program expects it."""
    moved = {target: out_of_the_way(source) for target, source in sources.items()}
    for target, descriptor in moved.items():
        os.dup2(descriptor, target)


def out_of_the_way(descriptor: int) -> int:
    """A copy whose number no relay is given."""
    return fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, 10)


def log(task: ForkerTask, text: str) -> None:
    """Add a line to the job's log file, with the rights that this process has."""
    if task.log and task.log != os.devnull:
        job_log.append(task.log, job_log.stamped(text))


def appender(path: str | None) -> int:
    """Open a job's output file. Raises CannotStart."""
    with explained(f"open {path}"):
        return os.open(path or os.devnull, APPEND, 0o666)


def _redirect(descriptor: int, path: str | None, flags: int) -> None:
    with explained(f"open {path}"):
        opened = os.open(path or os.devnull, flags, 0o666)
    os.dup2(opened, descriptor)
    os.close(opened)


@contextmanager
def explained(action: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CannotStart(f"cannot {action}: {error.strerror}") from None
