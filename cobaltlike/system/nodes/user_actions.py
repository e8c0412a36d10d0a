"""A running job's power commands and new builds for its own nodes."""

from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace

from cobaltlike.component.auth.identity import Caller
from cobaltlike.config.settings import SystemSettings
from cobaltlike.faults import Code, Fault
from cobaltlike.model.deploys import Deploy, UserAction
from cobaltlike.model.failure_policy import OnReboot
from cobaltlike.model.managed_images import is_managed
from cobaltlike.model.nodes import DEPLOYING, Node, Phase, PowerCommand
from cobaltlike.model.process_groups import GroupState
from cobaltlike.parsing.hostlists import fold
from cobaltlike.parsing.text import quoted
from cobaltlike.system.deploy import deploy_steps
from cobaltlike.system.deploy.deploy_steps import deploy_of
from cobaltlike.system.drivers import Drivers
from cobaltlike.system.execution import forker_tasks
from cobaltlike.system.execution.process_groups import ProcessGroups
from cobaltlike.system.images.catalog import ImageCatalog
from cobaltlike.system.nodes.admin_power import read_action
from cobaltlike.system.state import ProcessGroup, SystemState
from cobaltlike.timing.waiting import Clock
from cobaltlike.validation.privileges import why_withheld


@dataclass
class UserActions:
    """Starts what a job asks of its nodes. One that fails stays the job's, and is not blamed."""

    db: SystemState
    groups: ProcessGroups
    catalog: ImageCatalog
    drivers: Drivers
    settings: SystemSettings
    clock: Clock

    async def switch(self, jobid: int, names: list[str], action: str, caller: Caller) -> None:
        action = read_action(action)

        def switched(node: Node, reason: str) -> Node:
            if action == "off":
                return self._paused(node, reason, caller.name)
            if action == "on" and node.phase in (*DEPLOYING, Phase.READY):
                return node
            return self._redeployed(node, UserAction.BOOT, None, reason)

        await self._change(jobid, names, caller, f"power {action}", switched, action != "off")

    async def reimage(
        self, jobid: int, names: list[str], image: str | None, caller: Caller
    ) -> None:
        group = self.groups.running(jobid, caller)
        if image is not None:
            image = (await self.catalog.pin(image, "", group.user)).image
            if is_managed(image) != is_managed(group.image):
                problem = "one is a managed image and the other is not, so their keys differ"
                raise Fault(f"image {image} cannot replace {group.image}: {problem}", Code.JOB)
        for name in set(names).intersection(group.nodes):
            await self._require_privileges(group, self.db.nodes[name], image)

        def rebuilt(node: Node, reason: str) -> Node:
            return self._redeployed(node, UserAction.REIMAGE, image, reason)

        what = f"new build with image {image}" if image else "new build"
        await self._change(jobid, names, caller, what, rebuilt)

    async def _require_privileges(self, group: ProcessGroup, node: Node, image: str | None) -> None:
        """The pool may have begun to withhold them since the job started."""
        if node.withheld and node.deploy:
            pinned = await self.catalog.require(image or node.deploy.image, "")
            if problem := why_withheld(node, group.privileges, pinned):
                raise Fault(f"{node.name}: {problem}", Code.JOB)

    async def _change(
        self,
        jobid: int,
        names: list[str],
        caller: Caller,
        what: str,
        change: Callable[[Node, str], Node],
        is_boot: bool = False,
    ) -> None:
        def transaction() -> None:
            group = self.groups.running(jobid, caller)
            if not group.nodes:
                raise Fault(f"job {jobid} has leased hosts, which keep their own system", Code.JOB)
            changed = []
            for node in [self._own(group, name, is_boot) for name in dict.fromkeys(names)]:
                new = change(node, f"{what} by {caller.name}")
                if new is not node:
                    changed.append(self.db.save(new).name)
            if changed and group.phase is GroupState.RUNNING:
                news = f"{what} of {fold(changed)} by {caller.name}"
                self.db.groups.put(group.id, group.moved(group.phase, self.clock.seconds(), news))

        await self.db.write(transaction)

    def _own(self, group: ProcessGroup, name: str, is_boot: bool) -> Node:
        if name not in group.nodes:
            raise Fault(f"job {group.jobid} has no node {quoted(name)}", Code.RESOURCES)
        node = self.db.nodes[name]
        if node.deploy is None or node.quarantine:
            raise Fault(f"{name} is lost, and out of service", Code.RESOURCES)
        runs_on_head = self.drivers.launcher(node).runs_on_head(forker_tasks.place_of(group))
        restarts = is_boot and group.failure_policy.on_reboot is OnReboot.RESTART
        if name == group.nodes[0] and not (runs_on_head or restarts):
            hint = ", which was submitted without on_reboot=restart" if is_boot else ""
            raise Fault(f"{name} runs the script of job {group.jobid}{hint}", Code.RESOURCES)
        return node

    def _paused(self, node: Node, reason: str, user: str) -> Node:
        if node.is_switching:  # Its step is about to store how that went, over any new command.
            if node.phase is Phase.PAUSED:
                return node
            raise Fault(f"{node.name} is being switched already", Code.RESOURCES)
        deploy = replace(deploy_of(node), user_action=UserAction.OFF)
        node = replace(node, switching=PowerCommand("off", user), deploy=deploy)
        return node.moved(Phase.PAUSED, self.clock.seconds(), reason)

    def _redeployed(self, node: Node, action: UserAction, image: str | None, reason: str) -> Node:
        last = deploy_of(node)
        image = image or last.image
        if node.phase in DEPLOYING and (last.user_action, last.image) == (action, image):
            return node  # A repeated call.
        now = self.clock.seconds()
        options = last.options if image == last.image else ""
        deploy = Deploy(image, now, options, last.jobid, last.user, last.watched)
        deploy = replace(deploy, keeps_failed=last.keeps_failed, user_action=action)
        if not (is_managed(image) or self.catalog.suits(image, node)):
            raise Fault(f"image {image} has no entries for the loader of {node.name}", Code.JOB)
        new = deploy_steps.started(node, deploy, self.settings.pool(node.pool), now, reason)
        # A boot that succeeds proves nothing about a disk whose build never ended.
        is_in_doubt = action is UserAction.BOOT and node.image is None
        allocation = node.allocation and replace(node.allocation, image=image)
        return replace(new, allocation=allocation, stale=new.stale or is_in_doubt)
