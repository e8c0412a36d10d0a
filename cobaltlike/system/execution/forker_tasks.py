"""A process group in the forker's terms, and the forker's report in ours."""

import os
import signal
from base64 import b64encode

from msgspec.structs import replace

from cobaltlike.drivers.launch import Launcher, Place, Script
from cobaltlike.forker.task import ForkerReport, ForkerTask
from cobaltlike.host.script_copy import new_tag
from cobaltlike.model.failure_policy import OnLoss, OnReboot
from cobaltlike.model.process_groups import EVICTIONS, SYSTEM_FAILURE, Cause
from cobaltlike.model.roles import nodes_by_role
from cobaltlike.parsing.durations import MAX_S
from cobaltlike.parsing.text import printable
from cobaltlike.system.leases.providers import ConfiguredProvider
from cobaltlike.system.state import ProcessGroup

#: More than a report takes to get here.
_DRIFT_S = 5
_SLEEP = "/bin/sleep"
#: The forker's causes for a script that lost its host.
_LOSSES = ("node", "reboot")


def variables_of(group: ProcessGroup, now: float) -> dict[str, str]:
    facts = {
        "JOBID": group.jobid,
        "RESTARTS": group.restarts,
        "RESID": group.resid,
        "PARTNAME": group.location[0] if group.location else None,
        "PARTSIZE": len(group.location),
        "JOBSIZE": group.size or len(group.location),
        "STARTTIME": int(now),
        "ENDTIME": int(now + group.walltime_s),
    }
    for role, names in nodes_by_role(group.roles, group.location).items():
        facts[f"ROLE_{role.upper().replace('-', '_')}"] = " ".join(names)
    return {f"COBALT_{key}": str(fact) for key, fact in facts.items() if fact is not None}


def script_of(group: ProcessGroup, now: float) -> Script:
    """A placeholder runs on the head even where users may not, so nothing in it is the user's."""
    nodes, place = list(group.location), place_of(group)
    if is_placeholder(group):
        argv = [_SLEEP, str(MAX_S)]
        return Script(argv, {}, None, None, group.umask, nodes, place, resumable=True)
    argv, env = [group.executable, *group.args], group.env | variables_of(group, now)
    script = Script(argv, env, group.cwd, group.stdin, group.umask, nodes, place, run=group.task)
    script = script._replace(restarts=group.failure_policy.on_reboot is OnReboot.RESTART)
    if group.script is None:
        return script
    path = os.path.join(group.cwd or "/", group.executable)
    return script._replace(argv=[path, *group.args], contents=group.script, tag=new_tag())


def is_placeholder(group: ProcessGroup) -> bool:
    """Whether its script only keeps the nodes, for somebody who works on them from elsewhere."""
    return group.skips_script or (group.mode == "interactive" and group.executable == _SLEEP)


def place_of(group: ProcessGroup) -> Place:
    if is_placeholder(group):
        return Place.HEAD
    return _place_for(group.mode)


def is_sure_to_run_on_head(
    mode: str, launchers: list[Launcher], provider: ConfiguredProvider | None
) -> bool:
    """For a job that may get nodes with any of these launchers, or a lease from this provider."""
    if provider:
        if getattr(provider.kind, "runs_scripts", False):
            return False
        launchers = [*launchers, provider.launcher]
    return all(launcher.runs_on_head(_place_for(mode)) for launcher in launchers)


def _place_for(mode: str) -> Place:
    return Place.HEAD_IF_ALLOWED if mode == "head" else Place.ANY


def task_of(group: ProcessGroup, script: Script) -> ForkerTask:
    alike = script._asdict()
    del alike["place"], alike["contents"]
    return ForkerTask(
        **alike,
        contents=None if script.contents is None else b64encode(script.contents).decode(),
        name=group.task,
        user=group.user,
        uid=group.uid,
        stdout=group.stdout,
        stderr=group.stderr,
        log=group.log,
        walltime_s=group.walltime_s,
        grace_s=max(group.grace_s, group.preempt_grace_s or 0),  # The forker's last resort.
    )


def start_of(started: float, report: ForkerReport, now: float) -> float:
    """A script's start, told by the clock as it is now if that has jumped since."""
    by_now = (report.ended or now) - report.ran_s
    return started if abs(by_now - started) < _DRIFT_S else by_now


def with_notes(group: ProcessGroup, report: ForkerReport, now: float) -> ProcessGroup:
    """The group with an event for each of the report's notes that is new."""
    for note in report.notes[group.notes_seen :]:
        news = printable(note)[:500]
        group = group.moved(group.phase, now, news, notes_seen=group.notes_seen + 1)
    return group


def ended(group: ProcessGroup, report: ForkerReport, loss_cause: Cause, now: float) -> ProcessGroup:
    """The group with its script's result. `loss_cause` is for a script that lost its host."""
    if report.is_unstarted and not group.provider:  # The job loses nothing by another try.
        loss_cause = Cause.NODE
    cause = None if _has_escaped_eviction(group, report) else group.cause
    if cause is None and report.cause == "head":  # No fault of a lease, so it may be had again.
        cause = Cause.NODE if group.failure_policy.on_loss is OnLoss.REQUEUE else Cause.SYSTEM
    elif cause is None and report.cause:
        cause = loss_cause if report.cause in _LOSSES else Cause(report.cause)
    reason, status = printable(report.reason), report.status
    if group.cause in (Cause.NODE, Cause.SYSTEM):
        reason, status = group.events[-1].reason, SYSTEM_FAILURE
    started = None if report.is_unstarted else group.starttime or report.started
    starttime = started and start_of(started, report, now)
    group = with_notes(group, report, report.ended or now)
    group = replace(group, exit_status=status, cause=cause, starttime=starttime)
    if news := news_of_guests(group):
        group = group.moved(group.phase, report.ended or now, news)
    return group.finished(report.ended or now, reason)


def _has_escaped_eviction(group: ProcessGroup, report: ForkerReport) -> bool:
    """Whether an evicted script's own result stands, as when it ended before the signal came."""
    is_own = group.cause in EVICTIONS and report.is_unsignalled
    return is_own or has_finished_in_grace(group, report)


def has_finished_in_grace(group: ProcessGroup, report: ForkerReport) -> bool:
    """Status 0 alone proves nothing, since a script that has only saved its work may exit so."""
    return group.cause in EVICTIONS and report.status == 0 and group.failure_policy.finish_in_grace


def news_of_guests(group: ProcessGroup) -> str | None:
    """What to tell the owner of a group that has ended, if the job may run again without them."""
    if not (group.guests and group.may_run_again):
        return None
    return f"the invitation of {', '.join(group.guests)} ends with this run"


def ended_unstarted(group: ProcessGroup, now: float) -> ProcessGroup:
    """The group when its shepherd had taken the script, and was gone before it could start it."""
    group = replace(group, starttime=None)
    if group.cause:
        return ended_unreported(group, now)
    reason = "its shepherd process was lost, or the head node restarted, before the script started"
    return group.finished(now, reason, exit_status=SYSTEM_FAILURE, cause=Cause.OUTAGE)


def ended_unreported(group: ProcessGroup, now: float) -> ProcessGroup:
    """The group when the forker knows nothing of its script."""
    if group.starttime is not None:
        reason = "the forker has lost its record of the script"
        return group.finished(now, reason, exit_status=SYSTEM_FAILURE, cause=Cause.SYSTEM)
    reason = f"{group.events[-1].reason} before the script started"
    status = 128 + (group.signals[-1] if group.signals else signal.SIGTERM)
    return group.finished(now, reason, exit_status=status)
