"""How a node is released, goes into quarantine and comes out. Nothing here acts."""

from msgspec.structs import replace

from cobaltlike.config.settings import Pool, Rebuild
from cobaltlike.model.deploys import BootEntry, FailureKind, Stage, UserAction
from cobaltlike.model.managed_images import is_managed
from cobaltlike.model.nodes import Node, Phase, Quarantine
from cobaltlike.system.deploy.deploy_steps import deploy_of, without_image_ahead

# These are parts of `retest_after`. The pause before a test doubles with each failure.
LONGEST_PAUSE = 4
_FIRST_PAUSE_FOR_POWER = 1 / 16  # Power faults are often short, and cheap to test.
_LONGEST_PAUSE_IN_OUTAGE = 1 / 6


def released(node: Node, pool: Pool, now: float) -> Node:
    """The node on its way back from a process group or a test."""
    if node.phase in (Phase.RELEASING, Phase.QUARANTINED):
        return node
    if node.deploy and not node.deploy.image:  # Only the agent has run.
        return shut_down(node, now)
    if node.phase is Phase.READY and not deploy_of(node).is_test:
        node = replace(node, failure_count=0, returned=(deploy_of(node).image, now))
    if node.phase is Phase.PREPARING:
        node = replace(node, image=None)  # Half a prologue is not a state to hand on.
    if node.deploy and node.deploy.user_action and node.phase is not Phase.READY:
        node = replace(node, image=None)  # Nor is one that no epilogue has seen.
    if pool.epilogue and node.phase in (Phase.PREPARING, Phase.READY):
        return node.moved(Phase.CLEANING, now)
    return cleaned(node, pool, now) if node.phase is Phase.READY else shut_down(node, now)


def cleaned(node: Node, pool: Pool, now: float) -> Node:
    """The node after its epilogue: left up if another job could use it as it is.

    One with a managed image never is, since the run's keys would still let their holders in.
    """
    is_reusable = node.image and not is_managed(node.image) and pool.rebuild is not Rebuild.ALWAYS
    if node.in_service and is_reusable:
        return node.moved(Phase.WARM, now, deploy=None)
    return shut_down(node, now)


def failed_to_boot(node: Node, reason: str, now: float) -> Node:
    """A node whose job's system has not come up, with no blame. The job may be keeping it."""
    deploy = deploy_of(node)
    deploy = replace(deploy, user_action=UserAction.BOOT if deploy.keeps_failed else None)
    return node.moved(Phase.FAILED, now, reason, deploy=deploy, image=None)


def shut_down(node: Node, now: float, reason: str = "") -> Node:
    """The node on its way to being powered off."""
    return without_deploy(node).moved(Phase.RELEASING, now, reason)


def without_deploy(node: Node) -> Node:
    """The node with its deploy ended, and its link at an entry that writes no disk."""
    node = without_image_ahead(node)
    entry = (node.deploy and node.deploy.earlier_entry) or node.entry
    if entry and entry.stage is Stage.BUILD:  # It would reinstall itself whenever it got power.
        entry = BootEntry(entry.image, Stage.BOOT)
    failure = node.failure if node.quarantine else None
    return replace(node, deploy=None, entry=entry, options="", unused=False, failure=failure)


def powered_off(node: Node, now: float) -> Node:
    if node.quarantine and not node.quarantine.passed:
        return node.moved(Phase.QUARANTINED, now)
    return node.moved(Phase.OFF, now, quarantine=None, failure=None)


def quarantined(
    node: Node,
    kind: FailureKind | None,
    reason: str,
    pool: Pool,
    now: float,
    in_doubt: bool = False,
) -> Node:
    """The node in quarantine. With `in_doubt`, it may be healthy, and is tested at once."""
    first = _FIRST_PAUSE_FOR_POWER if kind is FailureKind.POWER else 1
    pause_s = pool.retest_after_s * min(first * 2 ** min(node.failure_count, 10), LONGEST_PAUSE)
    due = now if in_doubt and not node.failure_count else now + pause_s
    record = Quarantine(reason, due, kind=kind, since=now)
    if node.quarantine and not node.is_unavailable:
        is_on_test = node.deploy or node.quarantine.passed
        last_test = reason if is_on_test else node.quarantine.last_test
        record = replace(node.quarantine, test_due=due, last_test=last_test, passed=False)
    return _kept_from_jobs(replace(node, failure_count=node.failure_count + 1), record, now)


def unavailable(node: Node, kind: FailureKind, reason: str, pool: Pool, now: float) -> Node:
    """The node out of service for an outage. One that was in quarantine before stays there."""
    record = Quarantine(reason, now, kind=kind, since=now, outage=True)
    if node.quarantine and not node.is_unavailable:
        record = replace(node.quarantine, test_due=now + pool.retest_after_s, passed=False)
    elif node.quarantine and not (node.deploy and node.deploy.met_outage):
        tests = node.quarantine.tests
        pause_s = min(2 ** min(tests, 20), _LONGEST_PAUSE_IN_OUTAGE * pool.retest_after_s)
        record = replace(record, test_due=now + pause_s, tests=tests + 1)
    return _kept_from_jobs(node, record, now)


def pardoned(node: Node, now: float, reason: str) -> Node:
    """The node out of quarantine without a test. It takes no job before it has been seen off."""
    if node.quarantine is None:
        return node
    node = replace(node, quarantine=None, failure=None, failure_count=0)
    return node if node.phase is Phase.RELEASING else shut_down(node, now, reason)


def _kept_from_jobs(node: Node, record: Quarantine, now: float) -> Node:
    node = replace(node, quarantine=record, image=None, returned=None)
    if node.phase is Phase.RELEASING:
        return node.moved(Phase.QUARANTINED, now)
    return shut_down(node, now)
