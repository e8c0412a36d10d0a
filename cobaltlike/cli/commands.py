"""The table of commands. To add one, write cli/FOLDER/NAME.py with a `main`, and list it here."""

from importlib import import_module
from types import ModuleType

#: Under each heading of the overview: a command's name, its folder in cli/, and its summary.
COMMANDS = {
    "Try it": {
        "demo": ("lab", "watch jobs run on a simulated rack"),
        "simulate": ("lab", "replay a log of jobs under the scheduling policies"),
        "lab": ("lab", "run the daemons with a simulated rack"),
    },
    "Jobs": {
        "qsub": ("jobs", "submit a job"),
        "qstat": ("jobs", "list jobs or queues"),
        "qdel": ("jobs", "delete jobs"),
        "qhold": ("jobs", "keep jobs from starting"),
        "qrls": ("jobs", "release held jobs"),
        "qalter": ("jobs", "change jobs that have not started"),
        "qmove": ("jobs", "move jobs to another queue"),
        "qselect": ("jobs", "print the ids of the jobs that match"),
        "follow": ("jobs", "show a job's output as it is written"),
        "cqwait": ("jobs", "wait for jobs to end"),
        "why": ("jobs", "say what jobs wait for, and when they should start"),
        "resubmit": ("jobs", "run an ended job again, or the failed jobs of an array"),
        "extend": ("jobs", "give a running job more time"),
        "mpirun": ("jobs", "inside a job: run an MPI program on its nodes"),
        "sweep": ("jobs", "run a job for each combination of some parameters"),
        "history": ("reports", "show how jobs went"),
        "cqhist": ("reports", "list the jobs that have ended, in Cobalt's columns"),
        "usage": ("reports", "add up node hours by user, project, node, time or image"),
        "quota": ("reports", "show what is left of your quotas; set users' quotas"),
    },
    "On your nodes": {
        "ssh": ("access", "open a shell, or run a command, on a node of a job"),
        "inventory": ("access", "print an ssh_config or an Ansible inventory for a job's nodes"),
        "console": ("access", "attach to a node's console, or print what it has shown"),
        "reimage": ("access", "write an image anew to nodes of your running job"),
        "invite": ("access", "let colleagues into your running job"),
        "keys": ("access", "list, add or remove your own SSH public keys"),
    },
    "The machine": {
        "top": ("reports", "watch the nodes and the queue"),
        "status": ("reports", "say how each daemon is, with an exit status for monitoring"),
        "nodelist": ("nodes", "list the nodes"),
        "partlist": ("nodes", "list the nodes that are in service, for workflow tools"),
        "nodeadm": ("nodes", "take nodes out of service, put them back, or assign them to queues"),
        "nodes": ("nodes", "import, export or inspect nodes, or list their kinds"),
        "images": ("nodes", "list, add, build, save, share and remove images"),
        "power": ("nodes", "switch nodes on or off, or ask whether they are"),
        "cqadm": ("admin", "add, change or delete queues; hold, change or delete anyone's jobs"),
        "projects": ("admin", "list, add, change or remove projects, or choose your default"),
        "schedctl": ("admin", "stop or start scheduling, or change jobs' scores"),
        "delegate": ("admin", "run another scheduler in place of the built-in one"),
        "radm": ("nodes", "add, change or remove nodes and their attributes"),
        "rstat": ("nodes", "list the nodes, with their attributes"),
        "pstat": ("nodes", "list the process groups"),
        "leases": ("nodes", "list what is leased from outside allocators"),
    },
    "Reservations": {
        "free": ("reservations", "show when nodes are free to be reserved"),
        "setres": ("reservations", "make or change a reservation"),
        "showres": ("reservations", "list the reservations"),
        "releaseres": ("reservations", "end reservations"),
        "userres": ("reservations", "give back your reservation, or its next window"),
    },
    "Access": {
        "token": ("admin", "make, list or revoke tokens, for calls from other hosts"),
        "slpstat": ("admin", "list the daemons that service-location knows"),
        "call": ("admin", "make any RPC call"),
        "completion": ("admin", "print the script that completes these commands in a shell"),
    },
    "Running it": {
        "init": ("admin", "make settings, certificates and tokens, for daemons on a network"),
        "setup": ("admin", "write out the settings, the systemd units and their companions"),
        "ramdisk": ("admin", "build the kernel and ramdisk that erase nodes and write images"),
        "dnsmasq": ("admin", "serve DHCP and TFTP to the nodes; its unit runs this"),
        "doctor": ("admin", "check the settings, permissions, images and power controllers"),
        "serve": ("admin", "run a daemon"),
        "backup": ("admin", "copy the daemons' state while they run"),
        "restore": ("admin", "put a backup in place"),
    },
}
SUMMARIES = {name: summary for group in COMMANDS.values() for name, (_, summary) in group.items()}


def module_of(name: str) -> ModuleType:
    """The module of a command. It is imported only now, so that each command starts quickly."""
    folder, _ = next(group[name] for group in COMMANDS.values() if name in group)
    return import_module(f"cobaltlike.cli.{folder}.{name}")
