"""Finds the command, runs it, and turns its failure into one line."""

import gc
import os
import sys
from importlib import import_module
from types import ModuleType

from cobaltlike import __version__
from cobaltlike.faults import Fault
from cobaltlike.parsing.text import printable, suggestion

COMMANDS = {
    "Try it": {
        "demo": "watch jobs run on a simulated rack",
        "simulate": "replay a log of jobs under the scheduling policies",
        "lab": "run the daemons with a simulated rack",
    },
    "Jobs": {
        "qsub": "submit a job",
        "qstat": "list jobs or queues",
        "qdel": "delete jobs",
        "qhold": "keep jobs from starting",
        "qrls": "release held jobs",
        "qalter": "change jobs that have not started",
        "qmove": "move jobs to another queue",
        "qselect": "print the ids of the jobs that match",
        "follow": "show a job's output as it is written",
        "cqwait": "wait for jobs to end",
        "why": "say what jobs wait for, and when they should start",
        "extend": "give a running job more time",
        "mpirun": "inside a job: run an MPI program on its nodes",
        "sweep": "run a job for each combination of some parameters",
        "history": "show how jobs went",
        "cqhist": "list the jobs that have ended, in Cobalt's columns",
        "usage": "add up node hours by user, project or node",
    },
    "The machine": {
        "top": "watch the nodes and the queue",
        "status": "say how each daemon is, with an exit status for monitoring",
        "nodelist": "list the nodes",
        "nodeadm": "take nodes out of service, put them back, or assign them to queues",
        "nodes": "import nodes from a file, or export them",
        "images": "list the images, and how long they take to build",
        "power": "switch nodes on or off, or ask whether they are",
        "cqadm": "add, change or delete queues; hold, change or delete anyone's jobs",
        "schedctl": "stop or start scheduling, or change jobs' scores",
        "radm": "add, change or remove nodes and their attributes",
        "rstat": "list the nodes, with their attributes",
        "pstat": "list the process groups",
        "leases": "list what is leased from outside allocators",
    },
    "Reservations": {
        "setres": "make or change a reservation",
        "showres": "list the reservations",
        "releaseres": "end reservations",
        "userres": "give back your reservation, or its next window",
    },
    "Access": {
        "token": "make, list or revoke tokens, for calls from other hosts",
        "slpstat": "list the daemons that service-location knows",
        "call": "make any RPC call",
        "completion": "print the script that completes these commands in a shell",
    },
    "Running it": {
        "init": "make settings, certificates and tokens, for daemons on a network",
        "setup": "write out the settings, the systemd units and their companions",
        "doctor": "check the settings, permissions, images and power controllers",
        "serve": "run a daemon",
        "backup": "copy the daemons' state while they run",
        "restore": "put a backup in place",
    },
}
_FOLDERS = {
    "lab": "demo simulate lab",
    "reports": "history cqhist usage status top",
    "nodes": "nodelist nodeadm nodes images power radm rstat pstat leases",
    "reservations": "setres showres releaseres userres",
    "admin": "cqadm schedctl token slpstat call completion init setup doctor serve backup restore",
}
SUMMARIES = {name: summary for group in COMMANDS.values() for name, summary in group.items()}

_YOUNG_OBJECTS = 100_000  # More than most commands ever make.


def main() -> int:
    """cobaltlike COMMAND [ARGUMENT...]"""
    match sys.argv[1:]:
        case [] | ["-h" | "--help" | "help"]:
            print(_overview())
        case ["--version"]:
            print(f"cobaltlike {__version__}")
        case ["help", name, *path] if name in SUMMARIES:
            from cobaltlike.cli.common.completing import subcommands

            path = [word for word in path[:1] if word in subcommands(name)]
            return run(name, f"cobaltlike {name}", [*path, "--help"])
        case [name, *arguments] if name in SUMMARIES:
            return run(name, f"cobaltlike {name}", arguments)
        case ["help", name, *_] | [name, *_]:
            print(f"cobaltlike: no command {name!r}{suggestion(name, SUMMARIES)}", file=sys.stderr)
            return 2
    return 0


def alias() -> int:
    """One of Cobalt's commands, called by its own name."""
    name = os.path.basename(sys.argv[0])
    gc.set_threshold(_YOUNG_OBJECTS)
    status = run(name, name, sys.argv[1:])
    gc.freeze()  # Or Python's last collection would take a tenth of the command's time.
    return status


def run(name: str, program: str, arguments: list[str]) -> int:
    if arguments == ["--version"]:
        print(f"cobaltlike {__version__}")
        return 0
    try:
        status = module_of(name).main(program, arguments)
        sys.stdout.flush()
        return int(status)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
    except Fault as fault:
        problem = str(fault)
    except OSError as error:
        problem = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    print(f"{program}: {printable(problem)}", file=sys.stderr)
    return 1


def module_of(name: str) -> ModuleType:
    """The module of a command. It is imported only now, so that each command starts quickly."""
    folder = next((one for one, names in _FOLDERS.items() if name in names.split()), "jobs")
    return import_module(f"cobaltlike.cli.{folder}.{name}")


def _overview() -> str:
    lines = [
        "usage: cobaltlike COMMAND [ARGUMENT...]",
        "",
        "A batch scheduler for bare-metal testbeds.",
    ]
    for title, group in COMMANDS.items():
        lines += ["", f"{title}:", *(f"  {name:12}{summary}" for name, summary in group.items())]
    return "\n".join([*lines, "", "'cobaltlike COMMAND --help' says more."])
