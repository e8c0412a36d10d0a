"""Where a node goes next. These only work out the new record."""

from msgspec.structs import replace

from cobaltlike.config.settings import Pool, Rebuild
from cobaltlike.model.nodes import Errand, Node, Obstacle, Order, Phase, Quarantine
from cobaltlike.parsing.durations import as_words

# The pause before a test doubles with each strike. Power faults are often short, and cheap to test.
LONGEST_PAUSE = 4
_FIRST_PAUSE_FOR_POWER = 1 / 16
# In an outage, the pause doubles from a second up to this part of `retest_after`.
_LONGEST_PAUSE_IN_OUTAGE = 1 / 6


def begun(node: Node, order: Order, pool: Pool, now: float, reason: str = "") -> Node:
    """On its way to ready, by the shortest way that its pool allows."""
    boot = {"action": f"boot-{order.image}", "options": order.options}
    needs_build = _needs_build(pool.rebuild, node, order)
    node = replace(node, pristine=False, returned=None)
    if needs_build:
        build = {"action": f"build-{order.image}", "options": "", "image": None, "unbuilt": False}
        order = replace(order, from_scratch=True)
        return node.moved(Phase.CYCLING, now, reason, order=order, **build)
    if node.phase is Phase.WARM and boot == {"action": node.action, "options": node.options}:
        return node.moved(Phase.CHECKING, now, reason, order=order)
    order = replace(order, from_scratch=pool.rebuild is Rebuild.NEVER)
    node = replace(node, unbuilt=order.from_scratch)
    return node.moved(Phase.CYCLING, now, reason, order=order, **boot)


def tested(node: Node, image: str, pool: Pool, now: float, reason: str = "") -> Node:
    return begun(node, Order(image, now), pool, now, reason)


def set_back(node: Node, obstacle: Obstacle, reason: str, pool: Pool, now: float) -> Node:
    """At the start of its next attempt, or failed if it has none left."""
    order = order_of(node)
    if order.met_outage and node.enabled and not (order.errand or node.quarantine):
        fresh = replace(order, began=now, attempt=1, met_outage=False, restarted=True)
        return begun(replace(node, image=None), _untried(fresh), pool, now, reason)
    is_final = order.is_test or not node.enabled
    # Another attempt would overwrite the disk of a running job, which can ask again by itself.
    if is_final or order.errand or order.attempt >= pool.attempts:
        order = replace(order, obstacle=obstacle)
        return node.moved(Phase.FAILED, now, reason, order=order, image=None)
    return begun(node, _untried(replace(order, attempt=order.attempt + 1)), pool, now, reason)


def released(node: Node, pool: Pool, now: float) -> Node:
    """On its way back from a process group or a test."""
    if node.phase in (Phase.RELEASING, Phase.QUARANTINED):
        return node
    if node.phase is Phase.READY and not order_of(node).is_test:
        node = replace(node, strikes=0, returned=(order_of(node).image, now))
    if node.phase is Phase.PREPARING:
        node = replace(node, image=None)  # Half a prologue is not a state to hand on.
    if node.order and node.order.errand and node.phase is not Phase.READY:
        node = replace(node, image=None)  # Nor is one that no epilogue has seen.
    if pool.epilogue and node.phase in (Phase.PREPARING, Phase.READY):
        return node.moved(Phase.CLEANING, now)
    return cleaned(node, pool, now) if node.phase is Phase.READY else shut_down(node, now)


def cleaned(node: Node, pool: Pool, now: float) -> Node:
    if node.in_service and node.image and pool.rebuild is not Rebuild.ALWAYS:
        return node.moved(Phase.WARM, now, order=None)
    return shut_down(node, now)


def shut_down(node: Node, now: float, reason: str = "") -> Node:
    return parked(node).moved(Phase.RELEASING, now, reason)


def parked(node: Node) -> Node:
    """A link left at a build entry would reinstall the node whenever it got power, for ever."""
    action = node.action
    if action and is_build(action):
        action = f"boot-{action.removeprefix('build-')}"
    failure = node.failure if node.quarantine else None
    return replace(node, order=None, action=action, options="", pristine=False, failure=failure)


def powered_off(node: Node, now: float) -> Node:
    if node.quarantine and not node.quarantine.passed:
        return node.moved(Phase.QUARANTINED, now)
    return node.moved(Phase.OFF, now, quarantine=None, failure=None)


def quarantined(
    node: Node, kind: Obstacle | None, reason: str, pool: Pool, now: float, in_doubt: bool = False
) -> Node:
    """Out of service. Where a job may be the cause, a first offender is tested at once."""
    first = _FIRST_PAUSE_FOR_POWER if kind is Obstacle.POWER else 1
    pause_s = pool.retest_after_s * min(first * 2 ** min(node.strikes, 10), LONGEST_PAUSE)
    due = now if in_doubt and not node.strikes else now + pause_s
    record = Quarantine(reason, due, kind=kind, since=now)
    if node.quarantine and not node.is_unavailable:
        on_test = node.order or node.quarantine.passed
        last_test = reason if on_test else node.quarantine.last_test
        record = replace(node.quarantine, test_due=due, last_test=last_test, passed=False)
    return _kept_from_jobs(replace(node, strikes=node.strikes + 1), record, now)


def set_aside(node: Node, kind: Obstacle, reason: str, pool: Pool, now: float) -> Node:
    """Unavailable for an outage. One that was in quarantine before that stays there."""
    record = Quarantine(reason, now, kind=kind, since=now, outage=True)
    if node.quarantine and not node.is_unavailable:
        record = replace(node.quarantine, test_due=now + pool.retest_after_s, passed=False)
    elif node.quarantine and not (node.order and node.order.met_outage):
        tests = node.quarantine.tests
        pause_s = min(2 ** min(tests, 20), _LONGEST_PAUSE_IN_OUTAGE * pool.retest_after_s)
        record = replace(record, test_due=now + pause_s, tests=tests + 1)
    return _kept_from_jobs(node, record, now)


def pardoned(node: Node, now: float, reason: str) -> Node:
    """Out of quarantine without a test. It takes no job before it has been seen off."""
    if node.quarantine is None:
        return node
    node = replace(node, quarantine=None, failure=None, strikes=0)
    return node if node.phase is Phase.RELEASING else shut_down(node, now, reason)


def awaiting_probe(pool: Pool) -> str:
    return f"has {as_words(pool.boot_timeout_s)} to answer the probe"


def order_of(node: Node) -> Order:
    assert node.order is not None, f"{node.name} is {node.phase} for no reason"
    return node.order


def is_build(entry: str | None) -> bool:
    return str(entry).startswith("build-")


def _untried(order: Order) -> Order:
    return replace(order, must_fall=False, build_s=None)


def _kept_from_jobs(node: Node, record: Quarantine, now: float) -> Node:
    node = replace(node, quarantine=record, image=None, returned=None)
    if node.phase is Phase.RELEASING:
        return node.moved(Phase.QUARANTINED, now)
    return shut_down(node, now)


def _needs_build(policy: Rebuild, node: Node, order: Order) -> bool:
    if order.errand:
        return order.errand is Errand.REIMAGE and policy is not Rebuild.NEVER
    if order.is_test or order.attempt > 1:
        return policy is not Rebuild.NEVER
    return policy.applies(node, order.image, order.user)
