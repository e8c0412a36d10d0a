"""Where a node goes next. These only work out the new record."""

from msgspec.structs import replace

from cobaltlike.config.settings import Pool, Rebuild
from cobaltlike.model.nodes import Deploy, FailureKind, Node, Phase, Quarantine, UserAction
from cobaltlike.parsing.durations import as_words

# The pause before a test doubles with each strike. Power faults are often short, and cheap to test.
LONGEST_PAUSE = 4
_FIRST_PAUSE_FOR_POWER = 1 / 16
# In an outage, the pause doubles from a second up to this part of `retest_after`.
_LONGEST_PAUSE_IN_OUTAGE = 1 / 6


def begun(node: Node, deploy: Deploy, pool: Pool, now: float, reason: str = "") -> Node:
    """On its way to ready, by the shortest way that its pool allows."""
    boot = {"action": f"boot-{deploy.image}", "options": deploy.options}
    needs_build = _needs_build(pool.rebuild, node, deploy)
    node = replace(node, unused=False, returned=None)
    if needs_build:
        build = {"action": f"build-{deploy.image}", "options": "", "image": None, "stale": False}
        deploy = replace(deploy, from_scratch=True)
        return node.moved(Phase.CYCLING, now, reason, deploy=deploy, **build)
    if node.phase is Phase.WARM and boot == {"action": node.action, "options": node.options}:
        return node.moved(Phase.CHECKING, now, reason, deploy=deploy)
    deploy = replace(deploy, from_scratch=pool.rebuild is Rebuild.NEVER)
    node = replace(node, stale=deploy.from_scratch)
    return node.moved(Phase.CYCLING, now, reason, deploy=deploy, **boot)


def tested(node: Node, image: str, pool: Pool, now: float, reason: str = "") -> Node:
    return begun(node, Deploy(image, now), pool, now, reason)


def set_back(node: Node, failure_kind: FailureKind, reason: str, pool: Pool, now: float) -> Node:
    """At the start of its next attempt, or failed if it has none left."""
    deploy = deploy_of(node)
    if deploy.met_outage and node.enabled and not (deploy.user_action or node.quarantine):
        fresh = replace(deploy, began=now, attempt=1, met_outage=False, restarted=True)
        return begun(replace(node, image=None), _untried(fresh), pool, now, reason)
    is_final = deploy.is_test or not node.enabled
    # Another attempt would overwrite the disk of a running job, which can ask again by itself.
    if is_final or deploy.user_action or deploy.attempt >= pool.attempts:
        deploy = replace(deploy, failure_kind=failure_kind)
        return node.moved(Phase.FAILED, now, reason, deploy=deploy, image=None)
    return begun(node, _untried(replace(deploy, attempt=deploy.attempt + 1)), pool, now, reason)


def released(node: Node, pool: Pool, now: float) -> Node:
    """On its way back from a process group or a test."""
    if node.phase in (Phase.RELEASING, Phase.QUARANTINED):
        return node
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
    if node.in_service and node.image and pool.rebuild is not Rebuild.ALWAYS:
        return node.moved(Phase.WARM, now, deploy=None)
    return shut_down(node, now)


def shut_down(node: Node, now: float, reason: str = "") -> Node:
    return parked(node).moved(Phase.RELEASING, now, reason)


def parked(node: Node) -> Node:
    """A link left at a build entry would reinstall the node whenever it got power, for ever."""
    action = node.action
    if action and is_build(action):
        action = f"boot-{action.removeprefix('build-')}"
    failure = node.failure if node.quarantine else None
    return replace(node, deploy=None, action=action, options="", unused=False, failure=failure)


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
    """Out of service. Where a job may be the cause, a first offender is tested at once."""
    first = _FIRST_PAUSE_FOR_POWER if kind is FailureKind.POWER else 1
    pause_s = pool.retest_after_s * min(first * 2 ** min(node.failure_count, 10), LONGEST_PAUSE)
    due = now if in_doubt and not node.failure_count else now + pause_s
    record = Quarantine(reason, due, kind=kind, since=now)
    if node.quarantine and not node.is_unavailable:
        on_test = node.deploy or node.quarantine.passed
        last_test = reason if on_test else node.quarantine.last_test
        record = replace(node.quarantine, test_due=due, last_test=last_test, passed=False)
    return _kept_from_jobs(replace(node, failure_count=node.failure_count + 1), record, now)


def set_aside(node: Node, kind: FailureKind, reason: str, pool: Pool, now: float) -> Node:
    """Unavailable for an outage. One that was in quarantine before that stays there."""
    record = Quarantine(reason, now, kind=kind, since=now, outage=True)
    if node.quarantine and not node.is_unavailable:
        record = replace(node.quarantine, test_due=now + pool.retest_after_s, passed=False)
    elif node.quarantine and not (node.deploy and node.deploy.met_outage):
        tests = node.quarantine.tests
        pause_s = min(2 ** min(tests, 20), _LONGEST_PAUSE_IN_OUTAGE * pool.retest_after_s)
        record = replace(record, test_due=now + pause_s, tests=tests + 1)
    return _kept_from_jobs(node, record, now)


def pardoned(node: Node, now: float, reason: str) -> Node:
    """Out of quarantine without a test. It takes no job before it has been seen off."""
    if node.quarantine is None:
        return node
    node = replace(node, quarantine=None, failure=None, failure_count=0)
    return node if node.phase is Phase.RELEASING else shut_down(node, now, reason)


def awaiting_probe(pool: Pool) -> str:
    return f"has {as_words(pool.boot_timeout_s)} to answer the probe"


def deploy_of(node: Node) -> Deploy:
    assert node.deploy is not None, f"{node.name} is {node.phase} for no reason"
    return node.deploy


def is_build(entry: str | None) -> bool:
    return str(entry).startswith("build-")


def _untried(deploy: Deploy) -> Deploy:
    return replace(deploy, awaiting_reboot=False, build_s=None)


def _kept_from_jobs(node: Node, record: Quarantine, now: float) -> Node:
    node = replace(node, quarantine=record, image=None, returned=None)
    if node.phase is Phase.RELEASING:
        return node.moved(Phase.QUARANTINED, now)
    return shut_down(node, now)


def _needs_build(policy: Rebuild, node: Node, deploy: Deploy) -> bool:
    if deploy.user_action:
        return deploy.user_action is UserAction.REIMAGE and policy is not Rebuild.NEVER
    if deploy.is_test or deploy.attempt > 1:
        return policy is not Rebuild.NEVER
    return policy.applies(node, deploy.image, deploy.user)
