"""Submit a job, and print its id.

Any flag that describes the job may also stand on a '#COBALT' line before the script's
first command. The command line wins. A job has one node, the site's walltime and its
queue's image, unless it asks for others. It runs the script as it is now, whatever
becomes of the file.

examples:
  qsub -n 2 -t 30 --kernel experimental job.sh
  qsub -n 4 -t 2:00:00 --attrs rack=r1 --env SIZE=1000 job.sh input.dat
  qsub -t 20 --dependencies 1000:1001 -O 'report-$jobid' report.sh
  qsub --image debian --put input.dat --get 'out/*.csv > results/{host}' job.sh
  qsub --where 'memory >= 64G' --alike cpu -n 4 --begin 22:00 --export ALL job.sh
  qsub --network lan --role server:1 --image db --role client:3 --where 'gpus > 0' job.sh
  qsub --array 1-100%4 --wait sweep.sh
  qsub -I -n 2 -t 60
"""

import argparse
import os
import sys
import time
from typing import Any, NoReturn

from cobaltlike.cli.common.arguments import Parser, checked
from cobaltlike.cli.jobs._directives import read_directives
from cobaltlike.cli.jobs._foreign_directives import require_translated
from cobaltlike.cli.jobs._log_heading import begin_log
from cobaltlike.cli.jobs._options import add_job_options, alterable_fields
from cobaltlike.cli.jobs.flags import roles
from cobaltlike.client import _submitted_files, _submitted_inputs
from cobaltlike.client._connection import Connection, new_submit_key
from cobaltlike.faults import Fault
from cobaltlike.model.arrays import array_name
from cobaltlike.parsing.durations import parse_duration
from cobaltlike.parsing.text import printable

_POLL_S = 0.05
_PARENTS = ("dependencies", "after_any", "after_failure")
_OVERRULED = "its queue makes every job pre-emptable, in spite of --no-preemptable"
_FILES = {"output": ".output", "error": ".error", "debuglog": ".cobaltlog"}


class _DirectiveParser(Parser):
    def error(self, message: str) -> NoReturn:
        raise Fault(f"{self.prog}: {message}")


def main(program: str, arguments: list[str]) -> int:
    parser = _parser(program)
    options = parser.parse_args(["--help"] if arguments == ["-h"] else arguments)
    words = options.words[1:] if options.words[:1] == ["--"] else options.words
    script = _locate(words[0], options.cwd) if words and not _is_interactive(options) else None
    if script:
        options = _with_directives(parser, script, arguments, options)
        require_translated(script, options)
    _check_usage(parser, options, words)
    spec = _spec(options, script, words[1:])
    if options.export:
        from cobaltlike.cli.jobs.flags.environment import exported

        spec["envs"] = exported(options.export, parser.warn) | spec["envs"]
    if options.kernel and options.roles and all(role.get("kernel") for role in options.roles):
        parser.warn(f"warning: each role has its own image, so {options.kernel} is not used")
    contents = _submitted_files.read_script(script) if script else None
    _require_files(spec, contents)
    if options.test_only:
        print(printable(Connection("scheduler").call("test_job", spec)["reason"]))
        return 0
    spec["script"] = _submitted_files.on_the_wire(contents)
    if _is_interactive(options):
        from cobaltlike.cli.jobs._interactive import InteractiveSession, default_keepalive_s

        spec["keepalive"] = options.keepalive or default_keepalive_s(_for_first_node(spec))
        return InteractiveSession(parser, spec).run(lambda: _submit(parser, spec, None))
    if options.follow:
        return _submit_and_follow(parser, spec, contents)
    job = _submit(parser, spec, contents)
    print(array_name(job["jobid"]) if options.array else job["jobid"], flush=True)
    if options.wait:
        from cobaltlike.cli.jobs._watch import JobWatch

        watch = JobWatch(parser)
        jobids = list(range(job["jobid"], job["jobid"] + (job["array_size"] or 1)))
        watch.wait(jobids, {})
        return watch.status(watch.results(jobids))
    return 0


def _parser(program: str) -> Parser:
    usage = "%(prog)s [FLAG...] SCRIPT [ARGUMENT...]\n       %(prog)s [FLAG...] -I"
    parser = Parser(program, __doc__, add_help=False, usage=usage)
    parser.add_argument("--help", action="help", help="show this")
    parser.add_customary("-v", "--verbose")
    add_job_options(parser)
    manner = parser.add_mutually_exclusive_group()
    for flags, help in (
        ("-I --interactive", "open a shell, which has the nodes until it ends"),
        ("--wait", "wait for the job to end, and exit with its status"),
        ("--follow", "likewise, and show its output meanwhile"),
        ("--test-only", "say when it would start; submit nothing"),
    ):
        manner.add_argument(*flags.split(), action="store_true", help=help)
    help = "with -I: end the job if this qsub is lost for so long (default: 120; managed: 900)"
    parser.add_argument("--keepalive", metavar="SECONDS", type=checked(parse_duration), help=help)
    parser.add_argument("words", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    return parser


def _is_interactive(options: argparse.Namespace) -> bool:
    return bool(options.interactive or options.mode == "interactive")


def _check_usage(parser: Parser, options: argparse.Namespace, words: list[str]) -> None:
    if _is_interactive(options):
        if words or options.array or options.inputfile:
            parser.error("an interactive job takes no script, --array or --inputfile")
    elif not words:
        parser.error("name the script to run")
    elif options.keepalive is not None:
        parser.error("--keepalive goes with -I")
    if options.array and options.follow:
        parser.error("--follow shows one job; use --wait for an array")


def _require_files(spec: dict[str, Any], script: bytes | None) -> None:
    parents = spec["all_dependencies"] or spec["after_any"] or spec["after_failure"]
    spec = _for_first_node(spec) | {"all_dependencies": parents}  # Any of them may make a file.
    _submitted_files.require_input(spec)
    _submitted_inputs.require_inputs(spec)
    _submitted_files.require_interpreter(spec, script)


def _for_first_node(spec: dict[str, Any]) -> dict[str, Any]:
    """The spec with the image of the node that runs the script."""
    own = spec["roles"][0].get("kernel") if spec["roles"] else None
    return spec | {"kernel": own or spec["kernel"]}


def _submit(parser: Parser, spec: dict[str, Any], script: bytes | None) -> dict[str, Any]:
    job: dict[str, Any] = Connection("queue-manager").call("add_jobs", [spec])[0]
    begin_log(job)
    if spec["immediate"]:
        _await_start(job["jobid"])
    unstaged = _submitted_inputs.unstaged_warning(spec, job, script, "--")
    overruled = spec["preemptable"] is False and job["preemptable"] and _OVERRULED
    for warning in filter(None, [job["warning"], _unwritable(job), unstaged, overruled]):
        parser.warn(f"warning: {warning}")
    return job


def _submit_and_follow(parser: Parser, spec: dict[str, Any], script: bytes | None) -> int:
    from cobaltlike.cli.jobs.follow import follow

    paths = [os.path.join(spec["cwd"], spec[key] or "") for key in ("outputpath", "errorpath")]
    older = {path: os.path.getsize(path) for path in paths if os.path.isfile(path)}
    jobid = _submit(parser, spec, script)["jobid"]
    print(jobid, file=sys.stderr)  # Standard output is the job's alone.
    return follow(parser, jobid, older)


def _await_start(jobid: int) -> None:
    spec = {"jobid": jobid, "state": "*", "outcome": "*", "reason": "*"}
    while (job := Connection("queue-manager").call("get_history", [spec])[0])["state"] == "queued":
        time.sleep(_POLL_S)
    if job["outcome"] == "declined":
        raise Fault(f"the job {job['reason']}")


def _locate(command: str, cwd: str | None) -> str:
    searched = [] if "/" in command else os.get_exec_path()
    for folder in [".", *filter(None, [cwd]), *searched]:
        path = os.path.abspath(os.path.join(folder, command))
        if os.path.isfile(path):
            if not os.access(path, os.X_OK):
                raise Fault(f"{command} is not executable; run: chmod +x {path}")
            return path
    hint = "; to set a variable, use --env" if "=" in command else ""  # PBS has -v for that.
    problem = " is a folder" if os.path.isdir(command) else f": no such file{hint}"
    raise Fault(f"{command}{problem}")


def _with_directives(
    parser: Parser, script: str, arguments: list[str], given: argparse.Namespace
) -> argparse.Namespace:
    directives, late = read_directives(script)
    for line in late[:3]:
        parser.warn(f"warning: {script} line {line}: #COBALT after the first command is ignored")
    if not directives:
        return given
    reader = _DirectiveParser(script, add_help=False)
    options = argparse.Namespace()
    add_job_options(reader)
    reader.add_customary("-v", "--verbose")
    for directive in directives:
        reader.prog = f"{script} line {directive.line}"
        reader.parse_args(directive.words, options)
    for name in _PARENTS:
        if getattr(given, name) is not None:
            setattr(options, name, None)
    for name in _FILES if given.outputprefix else ():
        setattr(options, name, None)
    of_script = roles.set_aside(options)
    parser.parse_args(arguments, options)
    roles.put_back(options, of_script)
    return options


def _spec(options: argparse.Namespace, script: str | None, arguments: list[str]) -> dict[str, Any]:
    cwd = os.path.abspath(options.cwd or ".")
    if not os.path.isdir(cwd):
        raise Fault(f"--cwd: there is no folder {cwd}")
    umask = os.umask(0)
    os.umask(umask)
    files = {
        name: getattr(options, name) or (options.outputprefix and options.outputprefix + suffix)
        for name, suffix in _FILES.items()
    }
    spec = alterable_fields(options) | {
        "submit_key": new_submit_key(),
        "command": script,
        "args": arguments,
        "mode": "interactive" if options.interactive else options.mode,
        "nodes": options.nodecount or sum(role["nodes"] for role in options.roles or ()) or 1,
        "walltime": options.time,
        "queue": options.queue,
        "envs": dict(options.env or ()),
        "array": options.array,
        "array_size": "*",
        "immediate": options.now,
        "cwd": cwd,
        "outputdir": cwd,
        "inputfile": options.inputfile,
        "outputpath": files["output"],
        "errorpath": files["error"],
        "cobalt_log_file": files["debuglog"],
        "umask": umask if options.umask is None else options.umask,
        "path": os.environ.get("PATH"),
        "submithost": os.uname().nodename,
        "warning": "*",
        "image_digest": "*",
    }
    if options.user_data is not None:
        try:
            spec["user_data"] = _submitted_files.read_user_data(options.user_data)
        except ValueError as error:
            raise Fault(f"--user-data: {error}") from None
    return spec


def _unwritable(job: dict[str, Any]) -> str | None:
    for path in (job["outputpath"], job["errorpath"]):
        if not os.access(path if os.path.exists(path) else os.path.dirname(path), os.W_OK):
            return f"the job will fail unless you can write {path} by the time it starts"
    return None
