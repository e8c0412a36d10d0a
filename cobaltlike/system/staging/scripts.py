"""The commands that copy a job's files to and from its hosts. They run on the head, as its user.

Each can be run again from the start. One that fails gives its reason as a relay does, with the
cause "node" if a host could not be reached.

The work is in the shell files beside this one. They travel as text, because the job's user may be
unable to read this package. Nothing of the user's is run on the head: no variable of the job is
set there, and its paths are only ever quoted words.
"""

import os
import posixpath
import re
import shlex
from collections.abc import Collection, Iterable, Sequence
from functools import cache
from importlib.resources import files

from cobaltlike.drivers.launch import Login, Place, Script
from cobaltlike.drivers.launch.ssh import SshLauncher
from cobaltlike.drivers.ssh import SshSettings
from cobaltlike.host import ssh_folder
from cobaltlike.host.ssh_folder import NOTICE_SILENCE, site_config_only
from cobaltlike.model.failure_policy import OnPreempt
from cobaltlike.model.process_groups import Cause
from cobaltlike.parsing import staged_files
from cobaltlike.parsing.hostlists import some_of
from cobaltlike.system.execution.forker_tasks import is_placeholder
from cobaltlike.system.execution.host_source import Host, ssh_access
from cobaltlike.system.state import ProcessGroup

#: The hosts that one job copies to or from at a time.
MAX_AT_ONCE = 16

_TILDE = re.compile(r"~(?:\w[\w.-]*)?(?=/|\Z)", re.ASCII)


def working_folder(group: ProcessGroup, host: Host) -> str:
    """The same one that the Python client works in."""
    return f"{_top(group, host)}/work"


def put_script(group: ProcessGroup, hosts: Sequence[Host], on_head: Collection[str]) -> Script:
    """Makes each host's working folder, and copies the inputs there."""
    folders: dict[str, int] = {}
    offers = []
    for number, text in enumerate(group.put, start=1):
        source, target = staged_files.source_and_target(text)
        folder, name = staged_files.folder_and_name(target)
        for_one, for_matches = (folders.setdefault(f, len(folders)) for f in (folder, target))
        start, rest = _start_and_rest(source, group)
        path = _as_path(start, rest, group)
        matches = start + staged_files.as_glob(rest) if staged_files.is_pattern(rest) else ""
        offers.append(
            f"offer {number} {path} {for_one} {shlex.quote(name)} {for_matches} {matches}"
        )
    unpacking = {
        number: _calls(f"make_folder; receive {staged_files.as_folder(folder)}")
        for folder, number in folders.items()
    }
    lines = [
        *_variables(folders=_numbers(unpacking)),
        _selector("folder", unpacking),
        "\n".join(["offer_all() {", *offers, ":; }"]),
    ]
    # The client makes the folder itself, and may have a way to its hosts that the head lacks.
    is_left_to_client = group.has_working_folder and is_placeholder(group) and not group.put
    return _script(group, [] if is_left_to_client else hosts, on_head, "put", lines)


def get_script(group: ProcessGroup, hosts: Sequence[Host], on_head: Collection[str]) -> Script:
    """Fetches the outputs, and removes each working folder whose outputs are safe."""
    texts = group.get if group.fetches else ()
    outputs = {number: _output(group, text) for number, text in enumerate(texts, start=1)}
    down = set(group.location) - {host.name for host in hosts}
    variables = _variables(
        outputs=_numbers(outputs),
        task=group.task,
        jobid=group.jobid or group.id,
        since_ms=int(1000 * (group.array_submitted or group.events[0].time)),
        in_array=group.array_submitted is not None,
        set_aside=_suffix(group),
        is_allocation=group.mode == "interactive",
        is_first_attempt=group.fetch_attempt == 1,
        down=f"{some_of(down)} {'is' if len(down) == 1 else 'are'}" if down else "",
    )
    return _script(group, hosts, on_head, "get", [*variables, _selector("output", outputs)])


def _suffix(group: ProcessGroup) -> str:
    """What keeps the outputs of a run out of the way of its job's next one, if anything should."""
    if not group.may_run_again:
        return ""
    if group.cause is not Cause.REQUEUED:
        return f".failed-{group.jobid or group.id}"
    resumes = group.failure_policy.on_preempt is OnPreempt.RESUME
    return "" if resumes else f".preempted-{group.jobid}-{group.restarts + 1}"


def in_working_folder(group: ProcessGroup, script: Script, first: Host, on_head: bool) -> Script:
    """The script of a job that stages files. One that runs `on_head` keeps its own folder."""
    folder = working_folder(group, first)
    env = script.env | {"COBALTLIKE_FOLDER": folder}
    return script._replace(env=env, cwd=script.cwd if on_head else folder)


def _top(group: ProcessGroup, host: Host) -> str:
    return staged_files.job_folder(host.login.scratch, group.task, host.name)


def _output(group: ProcessGroup, text: str) -> str:
    """The commands that make one output the present one."""
    pattern, target = staged_files.source_and_target(text)
    folder, rest = staged_files.split(pattern)
    calls = ["require_folder"] if group.has_working_folder else []
    calls += [f"look_in {staged_files.as_folder(folder)}", staged_files.matching(rest), 'send "$@"']
    start, path = _start_and_rest(target, group)
    into = start + '"$name"'.join(map(shlex.quote, path.split("{host}")))
    own_part = '"/$name"' if "{host}" in path else ""
    first = f"./{rest.partition('/')[0]}"
    wanted = "*" if rest == "." else f"{staged_files.as_glob(first)} | {shlex.quote(first)}"
    return "\n".join(
        [
            _calls("\n".join(calls)),
            f"pattern={shlex.quote(pattern)} into={into} own_part={own_part}",
            f"is_wanted() {{ case ./$1 in {wanted}) return 0 ;; esac; return 1; }}",
        ]
    )


def _start_and_rest(path: str, group: ProcessGroup) -> tuple[str, str]:
    """A path on the head: a shell word for the folder that it starts from, and the plain rest."""
    if tilde := _TILDE.match(path):
        return f"{tilde[0]}/", path[tilde.end() + 1 :]
    return ("" if path.startswith("/") else shlex.quote(f"{group.cwd or ''}/")), path


def _as_path(start: str, rest: str, group: ProcessGroup) -> str:
    """A shell word that ends in the name of what it leads to."""
    if not start.startswith("~"):
        return shlex.quote(posixpath.normpath(posixpath.join(group.cwd or "/", rest)))
    rest = posixpath.normpath(rest)
    return start[:-1] if rest == "." else start + shlex.quote(rest)


def _script(
    group: ProcessGroup,
    hosts: Sequence[Host],
    on_head: Collection[str],
    direction: str,
    own_lines: list[str],
) -> Script:
    logins = {login: n for n, login in enumerate(dict.fromkeys(host.login for host in hosts))}
    facts = {
        number: " ".join(
            _variables(
                name=host.name,
                address=host.address,
                login="on_head" if host.name in on_head else f"login_{logins[host.login]}",
                opening=_encoded(f"umask {group.umask:04o}; top={shlex.quote(_top(group, host))}"),
            )
        )
        for number, host in enumerate(hosts)
    }
    log = group.log or os.devnull
    lines = [
        *_variables(
            hosts=_numbers(facts),
            at_once=MAX_AT_ONCE,
            log=log,
            see_log="" if log == os.devnull else " (see the job's log)",
            stderr=group.stderr if group.stderr and group.stderr != log else os.devnull,
            node_functions=_encoded(_text("node")),
        ),
        *(f"login_{n}() {{ over_ssh {_client(group, login)}; }}" for login, n in logins.items()),
        _selector("host", facts),
        *own_lines,
        _text("head"),
        _text("refusals"),
        _text(direction),
        "main </dev/null\n",
    ]
    return Script(
        ["/bin/sh", "-s", "--", direction],
        {"SHELL": "/bin/sh"},  # For a site's ProxyCommand. The user's shell reads their files.
        None,
        None,
        group.umask,
        list(group.location),
        Place.HEAD,
        relay="\n".join(lines),
        ssh=ssh_access(group, list(hosts)),
    )


def _client(group: ProcessGroup, login: Login) -> str:
    settings = login.ssh or SshSettings()
    if group.keys:
        config = f'"${{{ssh_folder.VARIABLE}%/*}}/unattended"'
        return f"{shlex.join(settings.run_client(*NOTICE_SILENCE))} -F {config}"
    words = settings.client(*NOTICE_SILENCE)
    # An output can be ~/.ssh/config, whose commands ssh would run.
    if isinstance(settings, SshLauncher.Settings) and not settings.allow_head:
        words += site_config_only()
    return shlex.join(words)


@cache
def _text(part: str) -> str:
    return (files(__package__) / f"{part}.sh").read_text()


def _calls(commands: str) -> str:
    return f"calls={shlex.quote(_encoded(commands))}"


def _encoded(commands: str) -> str:
    """Commands for a node as part of one line of ASCII, which `printf %b` turns back into them."""
    data = f"{commands}\n".encode()
    return re.sub(rb"[^ -~]|\\", lambda found: b"\\0%03o" % found[0][0], data).decode()


def _variables(**values: str | int) -> list[str]:
    """A false value is empty."""
    return [f"{name}={shlex.quote(str(value or ''))}" for name, value in values.items()]


def _numbers(numbers: Iterable[int]) -> str:
    return " ".join(map(str, numbers))


def _selector(name: str, cases: dict[int, str]) -> str:
    """A shell function that runs the commands which have its argument's number."""
    branches = "".join(f"{number}) {commands} ;;\n" for number, commands in cases.items())
    return f"{name}() {{ case $1 in\n{branches}esac; }}"
