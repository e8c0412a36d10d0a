"""Counts how long the steps of deploys take, and how they fail, for the metrics."""

from cobaltlike.model.deploys import DeployStep
from cobaltlike.model.health import STEP_BOUNDS_S, Histogram, WorkCounts
from cobaltlike.model.nodes import DEPLOYING, Node, Phase
from cobaltlike.system.state import SystemState
from cobaltlike.timing.waiting import Clock

_SUCCEEDED = (Phase.READY, Phase.WARM, Phase.STANDBY)


def count_deploys(db: SystemState, counts: WorkCounts, clock: Clock) -> None:
    """A step that began before this daemon did is not timed."""
    began: dict[str, float] = {}

    def changed(name: str, old: Node | None, new: Node | None) -> None:
        step = old and old.deploy_step
        if step is (new and new.deploy_step) and not (old and new and _is_retried(old, new)):
            return
        since = began.pop(name, None)
        if new and new.deploy_step:
            began[name] = clock.monotonic()
        if not (old and new and step):
            return
        if new.phase is Phase.FAILED or _is_retried(old, new):
            failures = counts.step_failures.setdefault(new.pool, dict.fromkeys(DeployStep, 0))
            failures[step] += 1
        elif since is not None and _has_done_its_step(old, new):
            times = counts.step_times.setdefault(new.pool, {})
            times.setdefault(step, Histogram.empty(STEP_BOUNDS_S))
            times[step].observe(clock.monotonic() - since)

    db.nodes.watch(changed)


def _is_retried(old: Node, new: Node) -> bool:
    before, after = old.deploy, new.deploy
    return bool(before and after and after.attempt > before.attempt and after.began == before.began)


def _has_done_its_step(old: Node, new: Node) -> bool:
    if new.phase in DEPLOYING:
        return bool(old.deploy and new.deploy and new.deploy.step > old.deploy.step)
    return new.phase in _SUCCEEDED or (old.is_being_erased and new.quarantine is None)
