"""What a sweep asks of the daemons. Every call is safe to repeat."""

import os
import sys
from collections.abc import Iterable
from typing import Any

from cobaltlike.client._connection import PATIENCE_S, Connection
from cobaltlike.client._jobs import own_umask
from cobaltlike.faults import Fault, FaultCause, Unavailable
from cobaltlike.model import failure_policy
from cobaltlike.parsing.fields import attribute_text
from cobaltlike.parsing.text import natural_key, printable
from cobaltlike.sweep._journal import Journal, Record
from cobaltlike.sweep._plan import Plan

Job = dict[str, Any]

_JOB = dict.fromkeys(
    ["jobid", "args", "state", "outcome", "exit_status", "reason", "deleted_by", "location"], "*"
)
_NODE = dict.fromkeys(["name", "attributes", "queue"], "*")
#: Parameters that would change how the job's own Python and ssh work. Only the steps get these.
_FOR_STEPS_ALONE = ("LD_", "PYTHON", "SSH_", "SSL_", "XDG_", "TMPDIR", "LC_", "LANG")
#: The host that runs the job may have cobaltlike in another place than the one that submits it.
_SCRIPT = """\
if [ ! -e "$1" ]; then
    echo "$(uname -n), where the job's script runs, does not see the sweep's folder"
    exit 127
fi
[ -x "$0" ] && exec "$0" -P -m cobaltlike sweep --job "$@"
command -v cobaltlike >/dev/null && exec cobaltlike sweep --job "$@"
echo "cobaltlike is not installed on $(uname -n), where the job's script runs"
exit 127"""


class Daemons:
    """The sweep's calls to the queue-manager, the system daemon and the scheduler."""

    def __init__(self, server: str | None) -> None:
        self._server = server
        self._manager = Connection("queue-manager", server)
        self._system = Connection("system", server)
        self._scheduler = Connection("scheduler", server)
        self._known_nodes: list[dict[str, Any]] | None = None

    def attributes(self, queue: str | None) -> dict[str, list[str]]:
        """The values of each attribute on the queue's nodes, or on all nodes if it has none."""
        values: dict[str, set[str]] = {}
        for node in self._nodes_of(queue):
            for key, value in _as_text(node["attributes"]).items():
                values.setdefault(key, set()).add(value)
        return {key: sorted(found, key=natural_key) for key, found in values.items()}

    def queue_images(self) -> dict[str, str | None]:
        """The image that each queue gives a job which names none."""
        queues = self._manager.call("get_queues", [{"name": "*", "kernel": "*"}])
        return {queue["name"]: queue["kernel"] for queue in queues}

    def managed_images(self, patient: bool) -> list[dict[str, Any]]:
        """Those that we may use. With `patient`, it waits for an image store that is away."""
        store = Connection("image-store", self._server, PATIENCE_S if patient else 0)
        return list(store.call("get_managed_images"))

    def check(self, plan: Plan) -> None:
        """Raises if such a job would be refused, unless for a reason that passes by itself."""
        try:
            self._scheduler.call("test_job", plan.pinned_request | {"command": "sh", "cwd": "/"})
        except Unavailable:
            pass  # Jobs can be submitted without the scheduler.
        except Fault as fault:
            if not is_queue_limit(fault):
                raise

    def submit(self, name: str, journal: Journal, record: Record, begin: float | None) -> Job:
        plan = record.plan
        spec = plan.pinned_request | {
            "submit_key": f"sweep {record.key}",
            "jobname": printable("-".join([name, *plan.parameters.values()]))[:100],
            "mode": "head",  # An image need have nothing of ours.
            "command": "/bin/sh",
            "args": ["-c", _SCRIPT, sys.executable, str(journal.file_of(plan)), record.key],
            "envs": self._environment(plan),
            "path": os.environ.get("PATH"),
            "umask": own_umask(),
            "cwd": str(journal.folder.parent),
            "outputdir": str(journal.logs),
            **dict.fromkeys(["outputpath", "errorpath"], journal.log_of("$jobid").name),
            "cobalt_log_file": os.devnull,
            "submithost": os.uname().nodename,
        }
        spec |= {"begin": begin} if begin else {}
        job: Job = self._manager.call("add_jobs", [_JOB | spec])[0]
        return job

    def jobs(self, jobids: Iterable[int]) -> dict[str, Job]:
        """These jobs, by their records' keys. An id alone may be that of another site's job."""
        specs = [_JOB | {"jobid": jobid} for jobid in jobids]
        return _by_key(self._manager.call("get_history", specs) if specs else [])

    def live_jobs(self, journal: Journal) -> dict[str, Job]:
        """The sweep's jobs that have not ended, even if the journal never got their ids."""
        return _by_key(self._manager.call("get_jobs", [_JOB | {"outputdir": str(journal.logs)}]))

    def delete(self, jobids: Iterable[int]) -> None:
        if specs := [{"jobid": jobid} for jobid in jobids]:
            self._manager.call("del_jobs", specs)

    def _environment(self, plan: Plan) -> dict[str, str]:
        return {k: v for k, v in plan.parameters.items() if not k.startswith(_FOR_STEPS_ALONE)}

    def _nodes_of(self, queue: str | None) -> list[dict[str, Any]]:
        if self._known_nodes is None:
            self._known_nodes = self._system.call("get_resources", [_NODE])
        nodes = self._known_nodes
        return [node for node in nodes if queue in node["queue"].split(":")] or nodes


def is_queue_limit(fault: Fault) -> bool:
    return fault.cause == FaultCause.QUEUE_FULL


def _by_key(jobs: list[Job]) -> dict[str, Job]:
    return {job["args"][-1]: job for job in jobs if job["args"]}


def _as_text(attributes: dict[str, Any]) -> dict[str, str]:
    return {key: attribute_text(attributes[key]) for key in attributes.keys() - failure_policy.KEYS}
