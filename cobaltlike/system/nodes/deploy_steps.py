"""Which steps a deploy has, and how a node goes from one to the next. Nothing here acts."""

from msgspec.structs import replace

from cobaltlike.config.settings import Pool, Rebuild
from cobaltlike.model.deploys import BootEntry, Deploy, DeployStep, FailureKind, Stage, UserAction
from cobaltlike.model.nodes import Node, Phase
from cobaltlike.parsing.durations import as_words

#: The steps for an image that is a pair of boot entries.
ENTRY_IMAGE = (
    DeployStep.POWER_OFF,
    DeployStep.POWER_ON,
    DeployStep.BUILD,
    DeployStep.BOOT,
    DeployStep.PROLOGUE,
)
#: Its shortcuts: for a disk that has the image, and for a node that is also still up in it.
_BOOT_ONLY = tuple(step for step in ENTRY_IMAGE if step is not DeployStep.BUILD)
_ALREADY_UP = (DeployStep.CHECK, DeployStep.PROLOGUE)

#: What users see of each step.
_PHASES = {
    DeployStep.CHECK: Phase.CHECKING,
    DeployStep.POWER_OFF: Phase.CYCLING,
    DeployStep.POWER_ON: Phase.POWERING,
    DeployStep.BUILD: Phase.BUILDING,
    DeployStep.BOOT: Phase.BOOTING,
    DeployStep.PROLOGUE: Phase.PREPARING,
}


def deploy_of(node: Node) -> Deploy:
    assert node.deploy is not None, f"{node.name} is {node.phase} for no reason"
    return node.deploy


def present_step(node: Node) -> DeployStep:
    deploy = deploy_of(node)
    return deploy.steps[deploy.step]


def started(node: Node, deploy: Deploy, pool: Pool, now: float, reason: str = "") -> Node:
    """The node at the first step of a deploy, which is as short as its pool allows."""
    boot_entry = BootEntry(deploy.image, Stage.BOOT)
    is_up = node.phase is Phase.WARM and (node.entry, node.options) == (boot_entry, deploy.options)
    if _needs_build(pool.rebuild, node, deploy):
        deploy = replace(deploy, steps=ENTRY_IMAGE, from_scratch=True)
        entry = BootEntry(deploy.image, Stage.BUILD)
        node = replace(node, entry=entry, options="", image=None, stale=False)
    elif is_up:
        deploy = replace(deploy, steps=_ALREADY_UP)
    else:
        deploy = replace(deploy, steps=_BOOT_ONLY, from_scratch=pool.rebuild is Rebuild.NEVER)
        stale = node.stale or deploy.from_scratch
        node = replace(node, entry=boot_entry, options=deploy.options, stale=stale)
    node = replace(node, deploy=deploy, unused=False, returned=None, link_owed=False)
    return _at_step(node, 0, pool, now, reason)


def started_test(node: Node, image: str, pool: Pool, now: float, reason: str = "") -> Node:
    """The node at the first step of a deploy that is for no job, to see whether it works."""
    return started(node, Deploy(image, now), pool, now, reason)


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
    deploy = replace(deploy_of(node), steps=_BOOT_ONLY, awaiting_reboot=False)
    return _at_step(replace(node, deploy=deploy), 0, pool, now, reason)


def retried_or_failed(node: Node, kind: FailureKind, reason: str, pool: Pool, now: float) -> Node:
    """The node at the start of its next attempt, or failed if it has none left."""
    deploy = deploy_of(node)
    fresh = replace(deploy, awaiting_reboot=False, build_s=None)
    # Another attempt would overwrite the disk of a running job, which can ask again by itself.
    may_retry = node.enabled and not deploy.user_action and not node.quarantine
    if may_retry and deploy.met_outage:
        fresh = replace(fresh, began=now, attempt=1, met_outage=False, restarted=True)
        return started(replace(node, image=None), fresh, pool, now, reason)
    if may_retry and not deploy.is_test and deploy.attempt < pool.attempts:
        return started(node, replace(fresh, attempt=deploy.attempt + 1), pool, now, reason)
    deploy = replace(deploy, failure_kind=kind)
    return node.moved(Phase.FAILED, now, reason, deploy=deploy, image=None)


def _at_step(node: Node, index: int, pool: Pool, now: float, reason: str = "") -> Node:
    deploy = replace(deploy_of(node), step=index)
    step = deploy.steps[index]
    if step is DeployStep.BUILD:
        reason = f"has {as_words(pool.build_timeout_s)} to call back"
    elif step is DeployStep.BOOT:
        reason = f"has {as_words(pool.boot_timeout_s)} to answer the probe"
        node = replace(node, entry=BootEntry(deploy.image, Stage.BOOT), options=deploy.options)
    return node.moved(_PHASES[step], now, reason, deploy=deploy)


def _needs_build(policy: Rebuild, node: Node, deploy: Deploy) -> bool:
    if deploy.user_action:
        return deploy.user_action is UserAction.REIMAGE and policy is not Rebuild.NEVER
    if deploy.is_test or deploy.attempt > 1:
        return policy is not Rebuild.NEVER
    return policy.applies(node, deploy.image, deploy.user)
