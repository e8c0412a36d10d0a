"""All that touches RADICAL-Pilot. For a holder alone, as importing it changes the process."""

import json
import math
import os
import re
import sys
import sysconfig
import time
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from cobaltlike.parsing.text import counted, quoted, suggestion
from cobaltlike.providers import Refused
from cobaltlike.providers.pilot.request import PilotRequest

#: Our folder in the pilot's sandbox.
OURS = "cobaltlike"

_CANCEL_WAIT_S = 120
# The bootstrap looks up a public time server and pings it, to no purpose. It unquotes this once.
_STAY_HOME = "'ping() { :; }; dig() { :; }'"
_WAITS = {
    "NEW": "being submitted",
    "PMGR_LAUNCHING_PENDING": "being submitted",
    "PMGR_LAUNCHING": "being submitted",
    "PMGR_ACTIVE_PENDING": "queued, or its agent is starting",
}


class Client:
    """A RADICAL-Pilot session with its managers, in the current folder. Raises Refused."""

    def __init__(self, request: PilotRequest, session: str) -> None:
        self._request = request
        _prepare_environment(request)
        import radical.pilot

        self._rp = radical.pilot
        self._is_size_known = bool(_prepare_resource(request).get("cores_per_node"))
        self._session = self._rp.Session(uid=session)
        self._pilots = self._rp.PilotManager(self._session)
        self._tasks = self._rp.TaskManager(self._session)
        self._pilot: Any = None

    def submit(self) -> Path:
        """Returns the pilot's sandbox. Service N is to be the script `service.N` in our folder."""
        request = self._request
        settings = self._request.settings
        services = [self._script(f"service.{number}") for number in range(len(request.services))]
        for service in services:
            service.named_env = "rp"  # Where the agent's wrapper for services is on PATH.
        description = {
            "resource": settings.resource,
            "access_schema": settings.access_schema,
            "sandbox": settings.sandbox,
            "runtime": request.runtime_min,
            "cores": request.cpus,
            "gpus": request.gpus,
            "memory": request.memory_mb,
            "project": request.project,
            "queue": request.queue,
            "job_name": request.name,
            "services": services,
            "exit_on_error": False,
        }
        self._pilot = self._pilots.submit_pilots(self._rp.PilotDescription(description))
        self._tasks.add_pilots(self._pilot)
        return self._sandbox

    @property
    def is_over(self) -> bool:
        return self._pilot.state in self._rp.FINAL

    def hosts(self) -> list[str]:
        """Empty unless the pilot is active."""
        if self._pilot.state != self._rp.PMGR_ACTIVE:
            return []
        names = [node["name"] for node in (self._pilot.resource_details or {}).get("node_list", ())]
        if 0 < len(names) < self._request.nodes and not self._is_size_known:
            raise Refused(
                f"the pilot has {counted(len(names), 'node')}, not {self._request.nodes};"
                " a node has more cpus than the setting cpus_per_node says"
            )
        return names

    def state(self) -> str:
        state = self._pilot.state
        if state in _WAITS:
            return f"the pilot is {_WAITS[state]} ({state})"
        detail = self._last_error() if state == self._rp.FAILED else ""
        return f"the pilot is {state}: {detail}" if detail else f"the pilot is {state}"

    def run(self, script: str) -> Any:
        """A task with its share of one node. The script's path is within our folder."""
        request = self._request
        node = self._pilot.resource_details
        description = self._script(script)
        free = node["cores_per_node"] - len(request.services)
        description.cores_per_rank = max(min(request.cpus, free), 1)
        description.gpus_per_rank = min(request.gpus, node["gpus_per_node"])
        return self._tasks.submit_tasks(description)

    def failure(self, task: Any) -> str | None:
        """Why a task is over, if it is."""
        if task.state not in self._rp.FINAL:
            return None
        return f"its task is {task.state} ({task.exception_detail or task.exception})"

    def close(self) -> None:
        """Try to cancel the pilot. The session's own processes are left to the shepherd."""
        if self._request.profile and self.hosts():
            self._pilots.cancel_pilots(_timeout=30)  # The agent ends itself, and its profiles.
        # A request to kill is lost while the pilot is being submitted.
        deadline = time.monotonic() + _CANCEL_WAIT_S
        while not self.is_over and time.monotonic() < deadline:
            self._pilots.kill_pilots(_timeout=2)
        if self._request.profile:
            self._session.close()

    @property
    def _sandbox(self) -> Path:
        return Path(urlsplit(self._pilot.pilot_sandbox).path)

    def _script(self, name: str) -> Any:
        script = f"$RP_PILOT_SANDBOX/{OURS}/{name}"
        return self._rp.TaskDescription({"executable": "/bin/bash", "arguments": [script]})

    def _last_error(self) -> str:
        logs = [*Path(self._session.path).glob("pmgr_launching.*.log")]
        logs += [self._sandbox / f"{name}.err" for name in ("agent_0", "bootstrap_0")]
        for log in filter(Path.exists, logs):
            for line in reversed(log.read_text(errors="replace").splitlines()):
                if re.match(r"[\w.]*(Error|Exception):", line):
                    return line
        return f"see {self._sandbox}"


def _prepare_environment(request: PilotRequest) -> None:
    os.environ["PATH"] = f"{sysconfig.get_path('scripts')}:{os.environ['PATH']}"
    if sys.prefix != sys.base_prefix:
        os.environ["VIRTUAL_ENV"] = sys.prefix
    os.environ["PWD"] = os.environ["TEMP"] = os.getcwd()  # It leaves temporary files behind.
    os.environ["RADICAL_REPORT"] = "FALSE"
    os.environ["RADICAL_PROFILE"] = str(request.profile).upper()
    # Not a name, so each profiler gives up at once, and sends nothing.
    os.environ["RADICAL_UTILS_NTPHOST"] = ".."


def _prepare_resource(request: PilotRequest) -> dict[str, Any]:
    """Have the session read our copy of the resource's definition, and return that."""
    import radical.utils

    settings = request.settings
    site, _, name = settings.resource.partition(".")
    try:
        if settings.resource_file:
            known = radical.utils.read_json(str(settings.resource_file))
        else:
            sites = radical.utils.Config("radical.pilot.resource", name="*", expand=False)
            known = sites.as_dict().get(site, {})
    except (OSError, ValueError) as error:
        raise Refused(f"cannot read the definition of {settings.resource}: {error}") from None
    if name not in known:
        hint = suggestion(settings.resource, [f"{site}.{other}" for other in known])
        raise Refused(f"RADICAL-Pilot knows no resource {quoted(settings.resource)}{hint}")
    _vet(request, resource := known[name])
    resource["pre_bootstrap_0"] = [_STAY_HOME, *resource.get("pre_bootstrap_0", ())]
    (folder := Path(".radical/pilot/configs")).mkdir(parents=True)
    (folder / f"resource_{site}.json").write_text(json.dumps({name: resource}))
    os.environ["RADICAL_CONFIG_USER_DIR"] = os.getcwd()
    return dict(resource)


def _vet(request: PilotRequest, resource: dict[str, Any]) -> None:
    label = request.settings.resource
    schemas = resource.get("schemas", {})
    schema = request.settings.access_schema or resource.get("default_schema", "")
    if schema not in schemas:
        raise Refused(f"{label} has no access schema {quoted(schema)}{suggestion(schema, schemas)}")
    if not schemas[schema].get("filesystem_endpoint", "").startswith("file:"):
        raise Refused(
            f"the access schema {quoted(schema)} of {label} is a remote one; the head node must"
            " see the pilot's sandbox, and have the batch system's commands"
        )
    for key in resource.get("mandatory_args", ()):
        if getattr(request, key, True) is None:
            raise Refused(f"{label} needs a {key}")
    _vet_size(request, resource)


def _vet_size(request: PilotRequest, resource: dict[str, Any]) -> None:
    """RADICAL-Pilot is asked for cores and GPUs, and these must come to the job's nodes."""
    label = request.settings.resource
    architecture = resource.get("system_architecture", {})
    cpus = resource.get("cores_per_node", 0) * (architecture.get("smt") or 1)
    cpus -= len(architecture.get("blocked_cores", ())) if cpus else 0
    gpus = resource.get("gpus_per_node", 0)
    gpus -= len(architecture.get("blocked_gpus", ())) if gpus else 0
    nodes = 0
    for kind, wanted, each in (("cpu", request.cpus, cpus), ("gpu", request.gpus, gpus)):
        if each and wanted > request.nodes * each:
            raise Refused(
                f"a node of {label} has {counted(each, kind)}, fewer than the setting"
                f" {kind}s_per_node says"
            )
        nodes = max(nodes, math.ceil(wanted / each) if each else 0)
    if cpus and nodes < request.nodes:
        raise Refused(
            f"{label} would give {counted(nodes, 'node')}, not {request.nodes}; the settings"
            f" cpus_per_node and gpus_per_node must be {cpus} and {gpus}"
        )
