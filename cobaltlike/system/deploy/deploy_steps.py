"""How a node begins a deploy, and goes from one of its steps to the next. Nothing here acts."""

from msgspec.structs import replace

from cobaltlike.config.imaging import StartBy
from cobaltlike.config.settings import Pool, Rebuild
from cobaltlike.model.deploys import (
    AGENT,
    AGENT_STEPS,
    NODE_FAILURES,
    BootEntry,
    Deploy,
    DeployStep,
    FailureKind,
    Purpose,
    Stage,
)
from cobaltlike.model.managed_images import is_managed
from cobaltlike.model.nodes import ANYONE, DEPLOYING, Node, Phase
from cobaltlike.parsing.durations import as_words
from cobaltlike.system.deploy.step_choice import (
    COME_UP,
    CYCLE,
    INTO_AGENT,
    THROUGH_ERASE,
    has_forbidden_image,
    is_erased_between_users,
    may_write,
    needs_build,
    needs_erase,
    steps_for,
)

#: The fields of a deploy that describe one boot of the agent.
_OF_THE_AGENT = ("agent", "cycled", "woke", "erase_s", "from_standby", "replaces_lost_agent")

#: Another attempt would end in the same way.
_FINAL = (NODE_FAILURES - {FailureKind.AGENT}) | {FailureKind.IMAGE, FailureKind.FIT}

#: What users see of each step.
_PHASES = {
    DeployStep.CHECK: Phase.CHECKING,
    DeployStep.POWER_OFF: Phase.CYCLING,
    DeployStep.POWER_ON: Phase.POWERING,
    **dict.fromkeys([*AGENT_STEPS, DeployStep.BUILD], Phase.BUILDING),
    DeployStep.BOOT: Phase.BOOTING,
    DeployStep.PROLOGUE: Phase.PREPARING,
}


def deploy_of(node: Node) -> Deploy:
    assert node.deploy is not None, f"{node.name} is {node.phase} for no reason"
    return node.deploy


def present_step(node: Node) -> DeployStep:
    deploy = deploy_of(node)
    return deploy.steps[deploy.step]


def awaits_callback(node: Node) -> bool:
    """Whether it has been powered on to run a build entry, which has not called back yet."""
    is_powered = node.phase in (Phase.POWERING, Phase.BUILDING)
    return is_powered and node.entry is not None and node.entry.stage is Stage.BUILD


def starts_by_reboot(node: Node, pool: Pool) -> bool:
    return pool.start_by is StartBy.REBOOT or deploy_of(node).by_reboot


def without_disk_boot(node: Node) -> Node:
    """The node with its link due to go back to the agent, if it is at the disk loader."""
    if deploy_of(node).disk_boot is None:
        return node
    return replace(node, deploy=replace(deploy_of(node), disk_boot=None), link_owed=True)


def is_outdated(node: Node, pool: Pool) -> bool:
    """Whether its deploy has a step left that its pool or the settings no longer allow."""
    if node.deploy is None or node.phase not in DEPLOYING:
        return False
    left = node.deploy.steps[node.deploy.step :]
    erases_all = is_erased_between_users(node, pool)
    if DeployStep.ERASE in left and erases_all == node.deploy.erases_images_only:
        return True
    writes = not {DeployStep.ERASE, DeployStep.WRITE, DeployStep.CONFIGURE}.isdisjoint(left)
    return writes and not may_write(node, pool)


def replanned(node: Node, pool: Pool, now: float) -> Node:
    """A node whose deploy is outdated, at the start of one that is allowed, or failed."""
    deploy = deploy_of(node)
    if is_managed(deploy.image) and not may_write(node, pool):
        reason = "may no longer be written with a managed image"
        return retried_or_failed(node, FailureKind.FIT, reason, pool, now)
    return started(node, deploy, pool, now, "starts over, since its settings have changed")


def started(node: Node, deploy: Deploy, pool: Pool, now: float, reason: str = "") -> Node:
    """The node at the first step of a deploy, which is as short as its pool allows.

    A deploy that finds the node on standby, or in the erase after a job, goes on from there.
    """
    is_for_nobody = node.is_being_erased or node.is_on_standby
    takes_over = is_for_nobody and not (deploy.purpose or is_outdated(node, pool))
    if not (takes_over and node.image_ahead == deploy.image):
        node = without_image_ahead(node)
    is_forbidden = has_forbidden_image(node, deploy, pool)
    builds = is_forbidden or (bool(deploy.image) and needs_build(node, deploy, pool))
    erases = (takes_over and _is_erase_left(node)) or needs_erase(node, deploy, pool, builds)
    never_erases = not is_erased_between_users(node, pool)
    deploy = replace(deploy, erases_images_only=is_forbidden and never_erases)
    erases |= is_forbidden
    deploy = replace(deploy, steps=steps_for(node, deploy, builds, erases), from_scratch=builds)
    if deploy.user_action and (last := node.deploy):
        deploy = replace(deploy, disk=last.disk, by_reboot=last.by_reboot)
    if builds or erases:
        deploy = replace(deploy, disk="")
        node = replace(node, image=None, stale=False)
    elif deploy.image and pool.rebuild is Rebuild.NEVER and DeployStep.BOOT in deploy.steps:
        deploy = replace(deploy, from_scratch=True)
        node = replace(node, stale=True)
    if deploy.user and (never_erases or not erases):
        owner = deploy.user if node.data_owner in (None, deploy.user) else ANYONE
        node = replace(node, data_owner=owner)
    if deploy.user and never_erases and not erases:  # Such a pool hands on what a job has had.
        node = replace(node, written_images=(), written_disks=())
    writes_ahead = 0 if deploy.user else node.writes_ahead
    node = replace(node, unused=False, returned=None, link_owed=False, writes_ahead=writes_ahead)
    if takes_over and deploy.steps[: len(INTO_AGENT)] == INTO_AGENT:
        return taken_over(node, deploy, pool, now)
    return _at_step(replace(node, deploy=deploy), 0, pool, now, reason)


def started_test(node: Node, image: str, pool: Pool, now: float, reason: str = "") -> Node:
    """The node at the first step of a deploy that is for no job, to see whether it works."""
    return started(node, Deploy(image, now, watched=bool(image)), pool, now, reason)


def with_erase_if_due(node: Node, pool: Pool, now: float) -> Node:
    """A node that is off after a job, on its way to be erased unless its pool keeps disks."""
    is_due = node.data_owner not in (None, ANYONE) and pool.rebuild is Rebuild.ALWAYS
    is_ours = node.phase is Phase.OFF and node.in_service and node.may_switch_at(now)
    if not (is_due and is_ours and is_erased_between_users(node, pool)):
        return node
    return started(node, Deploy("", now, purpose=Purpose.ERASE), pool, now, "is to be erased")


def taken_over(node: Node, deploy: Deploy, pool: Pool, now: float) -> Node:
    """The node with this deploy in place of its own, and with the same boot of the agent.

    A step that both have, and that is under way, keeps its revision, so the agent goes on with it.
    """
    earlier = deploy_of(node)
    deploy = replace(deploy, **{field: getattr(earlier, field) for field in _OF_THE_AGENT})
    if DeployStep.WRITE in deploy.steps:
        deploy = replace(deploy, replaces=earlier.disk or earlier.replaces)
    elif earlier.image:
        deploy = replace(deploy, disk=earlier.disk, from_scratch=True)
    step = earlier.steps[earlier.step]
    is_write_in_vain = earlier.image != deploy.image or DeployStep.ERASE in deploy.steps
    is_same_work = not (step is DeployStep.WRITE and is_write_in_vain)
    if node.phase is not Phase.STANDBY and is_same_work and step in deploy.steps:
        reason = _what_is_awaited(step, deploy, pool) or node.reason
        return replace(node, deploy=replace(deploy, step=deploy.steps.index(step)), reason=reason)
    return _at_step(replace(node, deploy=deploy), len(INTO_AGENT), pool, now)


def without_image_ahead(node: Node) -> Node:
    """The node with no image ahead to offer. It stays among the `written_images`."""
    if node.deploy is None or node.deploy.purpose is not Purpose.STANDBY or not node.deploy.image:
        return node
    earlier = node.deploy
    deploy = replace(earlier, image="", disk="", is_private=False)
    deploy = replace(deploy, replaces=earlier.disk or earlier.replaces)
    return replace(node, deploy=deploy, image=None, unused=False)


def with_written_disk(node: Node, disk: str) -> Node:
    """A node whose agent has said to which disk it writes an image."""
    if not (disk and node.written_images) or disk in node.written_disks:
        return node
    return replace(node, written_disks=(*node.written_disks, disk))


def with_unknown_disk(node: Node, pool: Pool) -> Node:
    """A node whose agent has just found a disk that no erase has seen."""
    node, deploy = replace(node, data_owner=ANYONE), deploy_of(node)
    writes_later = DeployStep.WRITE in deploy.steps or deploy.purpose is Purpose.STANDBY
    if not writes_later or DeployStep.ERASE in deploy.steps:
        return node
    if not needs_erase(node, deploy, pool, builds=True):
        return node
    return replace(
        node, deploy=replace(deploy, steps=(*THROUGH_ERASE, *deploy.steps[len(INTO_AGENT) :]))
    )


def advanced(node: Node, pool: Pool, now: float) -> Node | None:
    """The node at its next step, or None if it has done the last."""
    deploy = deploy_of(node)
    for index in range(deploy.step + 1, len(deploy.steps)):
        is_skipped = deploy.steps[index] is DeployStep.PROLOGUE and not pool.prologue
        if not is_skipped:
            return _at_step(node, index, pool, now)
    return None


def built(node: Node, pool: Pool, now: float) -> Node:
    """The node at the step after its build. It may call back before its power is seen to be on."""
    return _at_step(node, deploy_of(node).steps.index(DeployStep.BUILD) + 1, pool, now)


def rebooted(node: Node, pool: Pool, now: float, reason: str) -> Node:
    """The node on its way through a power cycle into the image that its disk has."""
    deploy = replace(deploy_of(node), steps=(*CYCLE, *COME_UP), awaiting_reboot=False)
    return _at_step(replace(node, deploy=deploy), 0, pool, now, reason)


def retried_or_failed(node: Node, kind: FailureKind, reason: str, pool: Pool, now: float) -> Node:
    """The node at the start of its next attempt, or failed if it has none left."""
    deploy = deploy_of(node)
    deploy = replace(deploy, failing_since=deploy.failing_since or node.since)
    fresh = replace(deploy, awaiting_reboot=False, build_s=None)
    if node.image_ahead:
        fresh = replace(fresh, image="", is_private=False)
    # Another attempt would overwrite the disk of a running job, which can ask again by itself.
    may_retry = node.enabled and not deploy.user_action and not node.quarantine
    was_only_reused = kind is FailureKind.IMAGE and not deploy.from_scratch
    may_retry &= kind not in _FINAL or was_only_reused
    if may_retry and deploy.met_outage:
        fresh = replace(fresh, began=now, attempt=1, failing_since=None)
        fresh = replace(fresh, met_outage=False, restarted=True)
        return started(replace(node, image=None), fresh, pool, now, reason)
    if may_retry and not deploy.is_test and deploy.attempt < pool.attempts:
        return started(node, replace(fresh, attempt=deploy.attempt + 1), pool, now, reason)
    deploy = replace(deploy, failure_kind=kind)
    return node.moved(Phase.FAILED, now, reason, deploy=deploy, image=None)


def _is_erase_left(node: Node) -> bool:
    deploy = deploy_of(node)
    return node.phase is not Phase.STANDBY and DeployStep.ERASE in deploy.steps[deploy.step :]


def _at_step(node: Node, index: int, pool: Pool, now: float, reason: str = "") -> Node:
    deploy = replace(deploy_of(node), step=index, fraction=None)
    step = deploy.steps[index]
    if step is DeployStep.POWER_OFF:
        deploy = replace(deploy, agent=None, cycled=now, woke=None, erase_s=None)
        deploy = replace(deploy, from_standby=False, disk_boot=None)
        node = _linked_for(deploy.steps[index + len(CYCLE)], node)
    elif step is DeployStep.BOOT:
        node = _linked_for(step, node)
    elif step is DeployStep.WRITE and (deploy.purpose or is_erased_between_users(node, pool)):
        node = replace(node, written_images=tuple(sorted({*node.written_images, deploy.image})))
    reason = _what_is_awaited(step, deploy, pool) or reason
    return node.moved(_PHASES[step], now, reason, deploy=deploy)


def _linked_for(step: DeployStep, node: Node) -> Node:
    """A node with a managed image always boots the agent, which then starts that image."""
    deploy = deploy_of(node)
    if step is DeployStep.AGENT or is_managed(deploy.image):
        return replace(node, entry=BootEntry(AGENT), options="")
    if step is DeployStep.BUILD:
        return replace(node, entry=BootEntry(deploy.image, Stage.BUILD), options="")
    return replace(node, entry=BootEntry(deploy.image, Stage.BOOT), options=deploy.options)


def _what_is_awaited(step: DeployStep, deploy: Deploy, pool: Pool) -> str | None:
    image = "an image ahead" if deploy.purpose else f"image {deploy.image}"
    return {
        DeployStep.AGENT: f"has {as_words(pool.boot_timeout_s)} to start the agent",
        DeployStep.ERASE: "is erasing its disks",
        DeployStep.WRITE: f"is writing {image}",
        DeployStep.CONFIGURE: "is getting its keys",
        DeployStep.BUILD: f"has {as_words(pool.build_timeout_s)} to call back",
        DeployStep.BOOT: f"has {as_words(pool.boot_timeout_s)} to answer the probe",
    }.get(step)
