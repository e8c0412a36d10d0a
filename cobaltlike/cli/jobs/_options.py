"""The flags that describe a job: on qsub's and qalter's command lines, and on #COBALT lines."""

import argparse
import re
import time
from collections.abc import Callable
from typing import Any

from cobaltlike.cli.common.arguments import checked, count, minutes
from cobaltlike.cli.jobs.flags import roles
from cobaltlike.model.arrays import JobName, job_names, parse_array
from cobaltlike.parsing.durations import as_minutes
from cobaltlike.parsing.text import quoted


def add_alterable(parser: argparse.ArgumentParser) -> None:
    """Those that qsub and qalter share."""
    add = _adder(parser)
    add("-n --nodecount", "N", "whole nodes", count)
    text = "the image that the nodes get: NAME or NAME@VERSION"
    add("-k --kernel --image", "IMAGE", text, action=roles.SetForRole)
    add("-K --kerneloptions", "OPTIONS", "added to the command line of the image's kernel")
    text = "attributes that each node must have; also min_nodes=N"
    add("--attrs", "K=V:...", text, attribute_pairs, action="extend")
    text = "what each node must meet, as in 'memory >= 64G and name != node07'"
    add("--where", "EXPRESSION", text, action=roles.SetForRole)
    text = "an attribute in which all nodes must agree; repeatable"
    add("--alike", "KEY", text, roles.names, action="extend")
    text = "so many nodes, with the --where, --image and --network that follow; repeatable"
    add("--role", "NAME:COUNT", text, roles.role, action=roles.AddRole, dest="roles")
    text = "a private network that the nodes join; repeatable"
    add("--network", "NAME", text, roles.names, action=roles.SetForRole, dest="networks")
    add("--begin", "TIME", "start no sooner: now+1h, 14:30 or '2027-03-01 14:30'", _moment)
    text = "let it give way to other jobs; it is then requeued, unless --attrs on_preempt=end"
    parser.add_argument("--preemptable", action=argparse.BooleanOptionalAction, help=text)
    for flag, text in (
        ("--dependencies", "start when these jobs or arrays have succeeded; or none"),
        ("--after-any", "start when these have ended in any way"),
        ("--after-failure", "start when these have ended, if none of them succeeded"),
    ):
        add(flag, "ID:...", text, _parents, action="extend")
    parser.add_argument("-h", "--held", action="store_true", help="wait for qrls before starting")
    add("--jobname", "NAME", "a name for listings")
    add("-A --project", "PROJECT", "the project to charge (your default project)")
    add("-M --notify", "ADDRESS:...", "who gets mail when the job starts and ends")
    add("--proccount", "N", "COBALT_JOBSIZE (default: the number of nodes)", count)
    add("--mode", "MODE", "interactive is as qsub -I; head runs the script on the head node")
    add("-o --output", "FILE", "standard output")
    add("-e --error", "FILE", "standard error")
    text = "copy files to each node's working folder first; or 'SOURCE > TARGET'; repeatable"
    add("--put", "SOURCE", text, action="append")
    text = "fetch files from each node however the job ends; or 'PATTERN > FOLDER'; repeatable"
    add("--get", "PATTERN", text, action="append")
    add("--user_list --run_users", "USER:...", "others who may hold, release or delete the job")
    # These are sent on, so that the queue-manager says why it does not support them.
    for flag in ("--geometry", "--ion_kernel", "--ion_kerneloptions"):
        add(flag, "VALUE", argparse.SUPPRESS)
    for flag in ("--run_project", "--disable_preboot", "--enable_preboot"):
        parser.add_argument(flag, action="store_true", help=argparse.SUPPRESS)


def add_job_options(parser: argparse.ArgumentParser) -> None:
    add = _adder(parser)
    text = "walltime: minutes, HH:MM:SS or 1h30m; 0 is the queue's longest"
    add("-t --time", "TIME", text, _walltime)
    add("-q --queue", "QUEUE", "the queue (default: default)")
    add_alterable(parser)
    add("--user-data", "FILE", "for cloud-init in a managed image; it is read now")
    add("--env", "K=V:...", "environment variables for the script", _variables, action="extend")
    text = "pass these variables of your environment on to the script; or ALL"
    add("--export", "NAME,...", text, _variable_names, action="extend")
    text = "a job for each index, as in 1-100, 0-90:10 or 1,5,7; 1-100%%4 runs 4 at a time"
    add("--array", "INDEXES", text, _array)
    parser.add_argument("--now", action="store_true", help="run now, or not at all")
    add("--cwd", "DIR", "where the script starts and its output goes (default: here)")
    text = "write PREFIX.output, .error and .cobaltlog; may hold $jobid"
    add("-O --outputprefix", "PREFIX", text)
    add("--debuglog", "FILE", "the job's log")
    add("-i --inputfile", "FILE", "standard input")
    add("-u --umask", "OCTAL", "for the script and its output files (default: yours)", _umask)


def alterable_fields(options: argparse.Namespace) -> dict[str, Any]:
    """What the flags of `add_alterable` say, by the names on the wire. Those not given are None."""
    return {
        "nodes": options.nodecount,
        "procs": options.proccount,
        "kernel": options.kernel,
        "kerneloptions": options.kerneloptions,
        "attrs": None if options.attrs is None else dict(options.attrs),
        "where": options.where,
        "alike": options.alike,
        "roles": options.roles,
        "networks": options.networks,
        "begin": options.begin,
        "all_dependencies": options.dependencies,
        "after_any": options.after_any,
        "after_failure": options.after_failure,
        "user_hold": options.held or None,
        "user_list": options.user_list,
        "jobname": options.jobname,
        "project": options.project,
        "notify": options.notify,
        "mode": options.mode,
        "outputpath": options.output,
        "errorpath": options.error,
        "put": options.put and list(filter(None, options.put)),
        "get": options.get and list(filter(None, options.get)),
        "geometry": options.geometry,
        "ion_kernel": options.ion_kernel,
        "ion_kerneloptions": options.ion_kerneloptions,
        "preemptable": options.preemptable,
        "run_project": options.run_project or None,
        "script_preboot": False if options.disable_preboot else options.enable_preboot or None,
    }


def _adder(parser: argparse.ArgumentParser) -> Callable[..., None]:
    def add(
        names: str, metavar: str, text: str, kind: Callable[[str], object] = str, **more: Any
    ) -> None:
        parser.add_argument(*names.split(), metavar=metavar, type=checked(kind), help=text, **more)

    return add


def _array(text: str) -> str:
    parse_array(text)
    return text


def _moment(text: str) -> float:
    from cobaltlike.parsing.local_time import parse_moment

    return parse_moment(text, time.time(), None)


def _parents(text: str) -> list[JobName]:
    if text.startswith("after"):  # As in Slurm and PBS.
        ours = (
            "--dependencies for afterok, --after-any for afterany, --after-failure for afternotok"
        )
        raise ValueError(f"name only the jobs, with {ours}")
    return job_names(text)


def _variable_names(text: str) -> list[str]:
    from cobaltlike.cli.jobs.flags.environment import variable_names

    return variable_names(text)


def _walltime(text: str) -> float | None:
    return as_minutes(minutes(text)) if text.strip() else None


def attribute_pairs(text: str) -> list[tuple[str, str]]:
    """A bare key means key=true, and no_key means key=false."""
    terms = (term.partition("=") for term in re.split(r"(?<!\\):", text) if term)
    return [(key, _unescaped(value)) if equals else _bare(key) for key, equals, value in terms]


def _bare(key: str) -> tuple[str, str]:
    return key.removeprefix("no_"), "false" if key.startswith("no_") else "true"


def _variables(text: str) -> list[tuple[str, str]]:
    """A colon starts a new variable only before NAME=, so that PATH=/a:/b is one."""
    pairs = []
    for term in re.split(r"(?<!\\):(?=[A-Za-z_]\w*=)", text):
        name, equals, value = term.partition("=")
        if not (name and equals):
            raise ValueError(f"{quoted(term)} is not NAME=VALUE")
        pairs.append((name, _unescaped(value)))
    return pairs


def _unescaped(value: str) -> str:
    return re.sub(r"\\([:=])", r"\1", value)


def _umask(text: str) -> int:
    if not re.fullmatch("0?[0-7]{1,3}", text):
        raise ValueError(f"{quoted(text)} is not an octal umask, such as 022")
    return int(text, 8)
