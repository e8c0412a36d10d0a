"""What the facts in a run's folder mean for its job. node.sh lists the facts."""

import re
import signal
from collections.abc import Set

from cobaltlike.forker.remote.progress import Outcome
from cobaltlike.forker.task import FAILED, WALLTIME_RAN_OUT, describe_end

MAX_REBOOTS = 100
TOO_LATE_TO_START = Outcome(
    FAILED, "the head was down or cut off before the script started", "outage", is_unstarted=True
)

_RESULT = re.compile(r"exited\.([0-9]{1,3})|killed\.([1-9][0-9]?)")


def of_script(facts: Set[str], node: str) -> Outcome | None:
    """How the script itself has ended, if the node has recorded that."""
    if "unmarked" in facts:
        reason = f"on {node}: cannot raise the limit on file locks; make it unlimited"
        return Outcome(126, reason, "system")
    result = next(filter(None, map(_RESULT.fullmatch, sorted(facts))), None)
    if result is None:
        return None
    status, reason = describe_end(int(result[1]) % 256 if result[1] else -int(result[2]))
    if "walltime" in facts:
        return Outcome(status, f"{WALLTIME_RAN_OUT}; {reason}", "walltime", "lingering" in facts)
    return Outcome(status, reason, None, "lingering" in facts, "unsignalled" in facts)


def after_reboot(facts: Set[str], node: str, restarts: bool, is_ending: bool) -> Outcome | None:
    """For a script of the node's last boot. None if it is to be started again."""
    own = of_script(facts - {"lingering"}, node)
    is_ending |= "ending" in facts
    if own and ("over" in facts or is_ending or not (restarts or "cut" in facts)):
        return own
    if "walltime" in facts:
        return out_of_time(node)
    if is_ending:
        return Outcome(128 + signal.SIGTERM, f"{node} rebooted while the script was being ended")
    if restarts:
        return None
    if "stopping" in facts:
        advice = "to have it started again, submit it with --attrs on_reboot=restart"
        return Outcome(FAILED, f"{node} was rebooted while the script ran; {advice}", "system")
    return Outcome(FAILED, f"{node} restarted without warning while the script ran", "reboot")


def out_of_time(node: str) -> Outcome:
    return Outcome(128 + signal.SIGTERM, f"{WALLTIME_RAN_OUT} while {node} rebooted", "walltime")


def too_many_reboots(node: str) -> Outcome:
    return Outcome(FAILED, f"{node} rebooted more than the limit of {MAX_REBOOTS} times", "system")
