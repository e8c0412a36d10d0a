"""Open a shell, or run a command, on a node of a running job, and exit with its status.

It starts in the job's working folder if there is one, and has the job's COBALT_ variables. A
COMMAND of one word is a line for /bin/sh; several words are a program and its arguments. The
job's keepalive is renewed meanwhile, unless you are a guest.

No key is written to disk, and the status is 255 if ssh fails. A simulated node is a folder, where
commands run as their caller; each guest gets a separate one.

examples:
  cobaltlike ssh 1000
  cobaltlike ssh 1000 node02 -- uname -r
  cobaltlike ssh 1000 server
  cobaltlike ssh --root 1000 -- 'dmesg | tail'
  cobaltlike ssh --wait 1000
"""

import os
import shlex
import subprocess
import tempfile
import time
from contextlib import suppress
from dataclasses import replace

from cobaltlike.cli.access._attendance import Attendance, exit_status, node_of
from cobaltlike.cli.access._node_shell import SSH_FAILED, NodeShell
from cobaltlike.cli.common.arguments import Parser, checked, job_id
from cobaltlike.client._remote.logins import JobLogins
from cobaltlike.faults import Fault, Unavailable

_RETRY_S = 1
#: ssh's words for what no wait will mend.
_REFUSALS = ("Permission denied (", "Host key verification failed")


def main(program: str, arguments: list[str]) -> int:
    parser = _parser(program)
    end = arguments.index("--") if "--" in arguments else len(arguments)
    options, others = parser.parse_known_intermixed_args(arguments[:end])
    if others:
        parser.error(f"unrecognized arguments: {shlex.join(others)}; put -- before a command")
    if not (words := arguments[end + 1 :]) and end < len(arguments):
        parser.error("name a command after --")
    attendance = Attendance(parser, options.job)
    if options.wait:
        attendance.await_running()
    attendance.require_running("; --wait waits for it")
    logins = JobLogins(options.job)
    shell = NodeShell(logins, logins.host(options.node), as_root=options.root)
    if options.root:
        logins.require_root(shell.host)
    if options.wait:
        _await_node(attendance, shell)
    else:
        _check_node(attendance, shell)
    if words:
        shell.command = words[0] if len(words) == 1 else shlex.join(words)
    shell.has_terminal = options.tty or (not words and os.isatty(0))
    return exit_status(attendance.run(shell))


def _parser(program: str) -> Parser:
    usage = "%(prog)s [-h] [--root] [-t] [--wait] JOBID [NODE] [-- COMMAND...]"
    parser = Parser(program, __doc__, usage=usage)
    parser.add_argument("job", metavar="JOBID", type=checked(job_id), help="a running job")
    parser.add_argument(
        "node", metavar="NODE", nargs="?", help="or a role that has one node (default: its first)"
    )
    for flags, help in (
        ("--root", "log in as root, and not as the job's owner"),
        ("-t --tty", "give the command a terminal, as a shell gets one"),
        ("--wait", "wait until the job runs and the node answers, as after a reboot"),
    ):
        parser.add_argument(*flags.split(), action="store_true", help=help)
    return parser


def _check_node(attendance: Attendance, shell: NodeShell) -> None:
    phase, news = _phase(attendance, shell)
    if not _may_answer(phase, shell):
        raise Fault(f"{news}; --wait waits for it")
    if phase != "ready":
        attendance.say(f"{news}; trying it anyway")


def _await_node(attendance: Attendance, shell: NodeShell) -> None:
    while problem := _problem(attendance, shell):
        attendance.say(f"{problem}; still waiting")
        retry = time.monotonic() + _RETRY_S
        while time.monotonic() < retry:
            attendance.step()


def _problem(attendance: Attendance, shell: NodeShell) -> str | None:
    """Why a login would fail now, if it would."""
    with suppress(Unavailable):
        phase, news = _phase(attendance, shell)
        if not _may_answer(phase, shell):
            return news
    if shell.host.ssh is None:
        return None
    with tempfile.TemporaryFile("w+", errors="replace") as said:
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": said}
        with replace(shell, command="true").opened(**streams) as trial:
            status = attendance.attend(trial)
        said.seek(0)
        complaint = said.read()
    if status != SSH_FAILED or any(words in complaint for words in _REFUSALS):
        return None
    return f"{shell.host.name} does not answer"


def _phase(attendance: Attendance, shell: NodeShell) -> tuple[str, str]:
    node = node_of(attendance.job, shell.host.name)
    return node["phase"], f"{shell.host.name} is not up ({node['phase']}: {node['reason']})"


def _may_answer(phase: str, shell: NodeShell) -> bool:
    """A node that failed to boot may have been mended at its console."""
    return phase == "ready" or (phase == "failed" and shell.host.ssh is not None)
