"""Nodes from OAR, held by a job that sleeps. Its commands run here, or on a front end.

The handle is OAR's job id. The tag is in the job's command, which OAR stores in the same write
as the job itself, and which leaves the name free for the user's.

OAR 3 lists a job without its nodes, its walltime and its events, so those are asked for apart.
"""

import json
import math
import re
import shlex
import subprocess
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any, ClassVar

from msgspec import Struct

from cobaltlike.config.reader import Duration
from cobaltlike.drivers.ssh import SshSettings
from cobaltlike.parsing import fields
from cobaltlike.parsing.durations import MAX_S, as_clock
from cobaltlike.parsing.text import printable, quoted, suggestion
from cobaltlike.providers import LeaseReport, LeaseRequest, LeaseStatus, Refused, Site, Unreachable
from cobaltlike.providers.attributes import comma_list, read_attributes

#: For all the commands of one call.
_PATIENCE_S = 60
_GRANT_WAIT_S = 30

_GROUP = r"(?:\{([^{}]+)\})?((?:/?\w+=(?:[0-9]+|\$nodes))+)"
_TAG = r"\bCOBALTLIKE_LEASE=(\S+)"
_HELD = ("Running", "Suspended", "Resuming")
_OVER = ("Finishing", "Terminated", "toError", "Error")
#: What OAR notes of a job that goes on, or as a result of whatever ended it.
_ROUTINE = r"^walltime change|\((SCHEDULER_PRIORITY_|SEND_KILL_JOB|SWITCH_INTO_)\w*\)$"
#: oarsub's own verdicts. Other failures end with an errno, and ssh's with 255.
_VERDICTS = {8, *range(240, 255)}
#: What oarsub says of a request that it cannot read, and OAR 3's verdicts, whose status is 1.
_REFUSAL = r"Cannot recognize|Unknown option|No such option|^# ADMISSION RULE>|^\(-[0-9]+, "


def _expression(text: str) -> str:
    if not re.fullmatch(rf"{_GROUP}(\+{_GROUP})*", text) or "=$nodes" not in text:
        raise ValueError(
            f"{quoted(text)} is not a resource expression with $nodes and no walltime,"
            " such as {gpu='YES'}/switch=1/nodes=$nodes"
        )
    return text


class Oar:
    """The provider that leases nodes from OAR."""

    requires: ClassVar[Mapping[str, str]] = {}

    class Settings(Struct, frozen=True):
        frontend: Annotated[str, fields.line] | None = None
        ssh: SshSettings = SshSettings()
        resources: Annotated[str, _expression] = "/nodes=$nodes"
        cluster: Annotated[str, fields.name] | None = None
        types: tuple[Annotated[str, fields.line], ...] = ()
        optional_types: tuple[Annotated[str, fields.line], ...] = ()
        options: tuple[Annotated[str, fields.line], ...] = ()
        margin_s: Duration = 60

    def __init__(self, settings: Settings, site: Site) -> None:
        self._settings = settings
        self._site = site

    @staticmethod
    def check(settings: Settings, request: LeaseRequest) -> int:
        submission(settings, request)
        return request.nodes

    def request(self, request: LeaseRequest) -> str:
        command = submission(self._settings, request)
        oar = _Commands(self._settings)
        # Looking first also spares us an oarsub that waits for its database, and that we
        # cannot kill, as it is setuid.
        for handle, tag in self._ours(oar.jobs("-f", "-u")).items():
            if tag == request.tag:
                return handle
        done = oar.run(*command)
        # With OAR's server down, oarsub fails, but the job is stored and will start later.
        if stored := re.search(r"^OAR_JOB_ID=([1-9][0-9]*)$", done.stdout, re.MULTILINE):
            return stored[1]
        misread = re.search(_REFUSAL, f"{done.stdout}\n{done.stderr}", re.MULTILINE)
        raise (Refused if done.returncode in _VERDICTS or misread else Unreachable)(_words(done))

    def poll(self, handle: str) -> LeaseReport:
        oar = _Commands(self._settings)
        if (job := self._job(oar, handle)) is None:
            return LeaseReport(LeaseStatus.GONE, f"OAR knows no job {handle} of ours")
        if job["state"] in _OVER:
            return LeaseReport(LeaseStatus.GONE, _ending(handle, oar.events(handle, job)))
        if job["state"] in _HELD:
            hosts = tuple(dict.fromkeys(oar.addresses(handle, job)))
            return LeaseReport(LeaseStatus.ACTIVE, hosts=hosts, env={"OAR_JOB_ID": handle})
        return LeaseReport(LeaseStatus.PENDING, _waiting(handle, job))

    def renew(self, handle: str) -> None:
        """OAR takes no signs of life. The walltime is what ends a job that we have lost."""

    def extend(self, handle: str, walltime_s: float) -> None:
        wanted_s = _walltime_s(self._settings, walltime_s)
        oar = _Commands(self._settings)
        if self._granted_s(oar, handle) >= wanted_s:
            return
        done = oar.run("oarwalltime", handle, as_clock(wanted_s))
        if done.returncode:
            verdict = re.search("(Not available|Forbidden|Bad request):", done.stdout + done.stderr)
            raise (Refused if verdict else Unreachable)(_words(done))
        deadline = time.monotonic() + _GRANT_WAIT_S
        while self._granted_s(oar, handle) < wanted_s:
            if time.monotonic() > deadline:
                raise Unreachable(
                    f"OAR has not granted the time within {_GRANT_WAIT_S} s;"
                    " another job may be due on the nodes"
                )
            time.sleep(1)

    def release(self, handle: str) -> None:
        oar = _Commands(self._settings)
        job = self._job(oar, handle)
        if job and job["state"] not in _OVER:
            done = oar.run("oardel", handle)
            if not re.search(
                "REGISTERED|will be deleted|already killed", done.stdout + done.stderr
            ):
                raise Unreachable(_words(done))

    def find_ours(self) -> dict[str, str]:
        return self._ours(_Commands(self._settings).jobs("-f", "-u"))

    def control(self, handle: str, action: str, arguments: list[str]) -> dict[str, Any]:
        raise Refused(f"an OAR lease has no action {quoted(action)}")

    def _ours(self, jobs: dict[str, Any]) -> dict[str, str]:
        tags = {handle: self._tag(job) for handle, job in jobs.items() if job["state"] not in _OVER}
        return {handle: tag for handle, tag in tags.items() if tag}

    def _tag(self, job: dict[str, Any]) -> str | None:
        found = re.search(_TAG, job["command"] or "")
        return found[1] if found and found[1].startswith(self._site.prefix) else None

    def _job(self, oar: "_Commands", handle: str) -> dict[str, Any] | None:
        """With a new database OAR counts from 1 again, so an id may be another job's by now."""
        if job := oar.jobs("-f", "-j", handle).get(handle):
            return job if self._tag(job) else None
        # Silence is how oarstat says "unknown", but also how a broken login says nothing.
        # OAR 3 has only the state of a job that was deleted before it had nodes.
        states = _json(oar.run("oarstat", "-J", "-s", "-j", handle))
        if states is None or any(state not in _OVER for state in states.values()):
            raise Unreachable(f"oarstat says nothing of job {handle}")
        return None

    def _granted_s(self, oar: "_Commands", handle: str) -> int:
        job = self._job(oar, handle)
        if job is None or job["state"] not in _HELD:
            raise Refused(f"OAR extends only a running job, and job {handle} is none")
        return oar.walltime_s(handle, job)


def submission(settings: Oar.Settings, request: LeaseRequest) -> list[str]:
    """The oarsub command. Raises Refused."""

    def offered(kind: Any) -> str:
        if kind not in settings.optional_types:
            hint = suggestion(kind, settings.optional_types)
            raise ValueError(f"{quoted(kind)} is not among this site's optional_types{hint}")
        return str(kind)

    chosen = read_attributes(request, {"cluster": fields.name, "types": comma_list(offered)})
    resources = _resources(settings.resources, chosen.get("cluster", settings.cluster))
    resources = resources.replace("$nodes", str(request.nodes))
    walltime = as_clock(_walltime_s(settings, request.walltime_s))
    types = dict.fromkeys([*settings.types, *chosen.get("types", ())])
    # OAR puts the name into SQL unquoted.
    name = re.sub(r"[^A-Za-z0-9_.-]", "_", request.name or request.tag)[:100]
    return [
        *("oarsub", f"--name={name}", "--directory=/", "--stdout=/dev/null", "--stderr=/dev/null"),
        f"--resource={resources},walltime={walltime}",
        *(f"--type={kind}" for kind in types),
        *settings.options,
        shlex.join(["env", f"COBALTLIKE_LEASE={request.tag}", "sleep", str(MAX_S)]),
    ]


def _resources(expression: str, cluster: str | None) -> str:
    """A cluster narrows each group of the expression, and never widens it."""
    if cluster is None:
        return expression
    groups = [
        (f"({condition}) AND " if condition else "", levels)
        for condition, levels in re.findall(_GROUP, expression)
    ]
    return "+".join(f"{{{before}cluster='{cluster}'}}{levels}" for before, levels in groups)


def _walltime_s(settings: Oar.Settings, walltime_s: float) -> int:
    return math.ceil(walltime_s + settings.margin_s)


def _waiting(handle: str, job: dict[str, Any]) -> str:
    reason = f"OAR job {handle} is {job['state']}"
    start = int(job.get("scheduledStart") or job.get("scheduled_start") or 0)
    if start and job["state"] == "Waiting":
        return f"{reason}, to start at {time.strftime('%Y-%m-%d %H:%M', time.localtime(start))}"
    return reason


def _ending(handle: str, events: list[dict[str, Any]]) -> str:
    """What happened to the job last. Where OAR ends one itself, it notes the cause and the kill."""
    notes = [f"{' '.join(event['description'].split())} ({event['type']})" for event in events]
    causes = [note for note in notes if not re.search(_ROUTINE, note)]
    return printable(f"OAR: {'; '.join(causes[-2:])}" if causes else f"OAR job {handle} has ended")


class _Commands:
    """OAR's commands, for the length of one call."""

    def __init__(self, settings: Oar.Settings) -> None:
        self._settings = settings
        self._deadline = time.monotonic() + _PATIENCE_S

    def jobs(self, *selection: str) -> dict[str, Any]:
        return _json(self.run("oarstat", "-J", *selection)) or {}

    def addresses(self, handle: str, job: dict[str, Any]) -> list[str]:
        if "assigned_network_address" in job:
            return list(job["assigned_network_address"])
        resources = self.jobs("-p", "-j", handle).get(handle)
        if not resources:
            raise Unreachable(f"oarstat lists no nodes for job {handle}")
        return [one["network_address"] for one in resources if one["network_address"]]

    def events(self, handle: str, job: dict[str, Any]) -> list[dict[str, Any]]:
        """The oldest first."""
        if "events" in job:
            return sorted(job["events"], key=lambda event: int(event["event_id"]))
        return list(self.jobs("-e", "-j", handle).get(handle, ()))

    def walltime_s(self, handle: str, job: dict[str, Any]) -> int:
        if "walltime" in job:
            return int(job["walltime"])
        done = self.run("oarstat", "-f", "-j", handle)
        if not (found := re.search(r"^ +walltime = ([0-9]+) *$", done.stdout, re.MULTILINE)):
            raise Unreachable(_words(done) if done.returncode else "oarstat shows no walltime")
        return int(found[1])

    def run(self, *command: str) -> subprocess.CompletedProcess[str]:
        words = list(command)
        if frontend := self._settings.frontend:
            words = [
                *self._settings.ssh.client("LogLevel=ERROR"),
                "--",
                frontend,
                shlex.join(words),
            ]
        try:
            process = subprocess.Popen(
                words,
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                errors="replace",
            )
        except OSError as error:
            hint = "" if frontend else "; install OAR's client here, or set frontend"
            raise Unreachable(f"cannot run {words[0]}: {error.strerror}{hint}") from None
        try:
            output = process.communicate(timeout=max(self._deadline - time.monotonic(), 0))
        except subprocess.TimeoutExpired:
            with suppress(PermissionError):  # It has become the user oar.
                process.kill()
            raise Unreachable(f"{command[0]} gave no answer in {_PATIENCE_S} s") from None
        return subprocess.CompletedProcess(command, process.returncode, *output)


def _json(done: subprocess.CompletedProcess[str]) -> Any:
    """What oarstat printed, if anything. A login may print before and after it."""
    if done.returncode:
        raise Unreachable(_words(done))
    if not (start := re.search(r"^\{", done.stdout, re.MULTILINE)):
        return None
    try:
        return json.JSONDecoder().raw_decode(done.stdout, start.start())[0]
    except ValueError as error:
        raise Unreachable(f"oarstat's answer is not JSON: {error}") from None


def _words(done: subprocess.CompletedProcess[str]) -> str:
    said = " ".join((done.stderr.strip() or done.stdout).split())
    return printable(f"{done.args[0]} failed with status {done.returncode}: {said[:500]}")
