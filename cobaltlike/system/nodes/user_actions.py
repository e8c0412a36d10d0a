"""A running job's power commands and new builds for its own nodes."""

from collections.abc import Callable

from msgspec.structs import replace

from cobaltlike.component.auth.identity import Caller
from cobaltlike.faults import Code, Fault
from cobaltlike.model.nodes import COMING_UP, Deploy, Node, Phase, PowerCommand, UserAction
from cobaltlike.model.process_groups import GroupState
from cobaltlike.parsing.hostlists import fold
from cobaltlike.parsing.text import quoted
from cobaltlike.system.allocation.validation import Validator
from cobaltlike.system.execution import forker_tasks
from cobaltlike.system.execution.process_groups import ProcessGroups
from cobaltlike.system.nodes import transitions
from cobaltlike.system.nodes.admin_power import read_action
from cobaltlike.system.nodes.bench import Bench
from cobaltlike.system.state import ProcessGroup


class UserActions:
    """A node that then fails to come up stays the job's, and is not blamed: the user may be."""

    def __init__(self, bench: Bench, groups: ProcessGroups, validator: Validator) -> None:
        self._bench = bench
        self._groups = groups
        self._validator = validator

    async def switch(self, jobid: int, names: list[str], action: str, caller: Caller) -> None:
        action = read_action(action)

        def switched(node: Node, reason: str) -> Node:
            if action == "off":
                return self._paused(node, reason, caller.name)
            if action == "on" and node.phase in (*COMING_UP, Phase.READY):
                return node
            return self._sent(node, UserAction.BOOT, None, reason)

        await self._change(jobid, names, caller, f"power {action}", switched)

    async def reimage(
        self, jobid: int, names: list[str], image: str | None, caller: Caller
    ) -> None:
        if image is not None:
            await self._validator.require_image(image, None)

        def rebuilt(node: Node, reason: str) -> Node:
            return self._sent(node, UserAction.REIMAGE, image, reason)

        what = f"new build with image {image}" if image else "new build"
        await self._change(jobid, names, caller, what, rebuilt)

    async def _change(
        self,
        jobid: int,
        names: list[str],
        caller: Caller,
        what: str,
        change: Callable[[Node, str], Node],
    ) -> None:
        db = self._bench.db

        def transaction() -> None:
            group, changed = self._groups.running(jobid, caller), []
            if group.provider:
                raise Fault(f"job {jobid} has leased hosts, which keep their own system", Code.JOB)
            for node in [self._own(group, name) for name in dict.fromkeys(names)]:
                if (new := change(node, f"{what} by {caller.name}")) is not node:
                    changed.append(db.save(new).name)
            if changed and group.phase is GroupState.RUNNING:
                news = f"{what} of {fold(changed)} by {caller.name}"
                db.groups.put(group.id, group.moved(group.phase, self._now(), news))

        await db.write(transaction)

    def _own(self, group: ProcessGroup, name: str) -> Node:
        if name not in group.nodes:
            raise Fault(f"job {group.jobid} has no node {quoted(name)}", Code.RESOURCES)
        node = self._bench.db.nodes[name]
        if node.deploy is None or node.quarantine:
            raise Fault(f"{name} is lost, and out of service", Code.RESOURCES)
        launcher = self._bench.drivers.launcher(node)
        if name == group.nodes[0] and not launcher.runs_on_head(forker_tasks.place_of(group)):
            raise Fault(f"{name} runs the script of job {group.jobid}", Code.RESOURCES)
        return node

    def _paused(self, node: Node, reason: str, user: str) -> Node:
        if node.is_switching:  # Its step is about to store how that went, over any new command.
            if node.phase is Phase.PAUSED:
                return node
            raise Fault(f"{node.name} is being switched already", Code.RESOURCES)
        changes = {"deploy": replace(transitions.deploy_of(node), user_action=UserAction.OFF)}
        return node.moved(
            Phase.PAUSED, self._now(), reason, switching=PowerCommand("off", user), **changes
        )

    def _sent(self, node: Node, user_action: UserAction, image: str | None, reason: str) -> Node:
        last = transitions.deploy_of(node)
        image = image or last.image
        if node.phase in COMING_UP and (last.user_action, last.image) == (user_action, image):
            return node  # A repeated call.
        options, now = (last.options if image == last.image else ""), self._now()
        deploy = Deploy(
            image, now, options, last.jobid, last.user, last.watched, user_action=user_action
        )
        new = transitions.begun(node, deploy, self._bench.pool(node), now, reason)
        # A boot that succeeds proves nothing about a disk whose build never ended.
        in_doubt = user_action is UserAction.BOOT and (node.stale or node.image is None)
        allocation = node.allocation and replace(node.allocation, image=image)
        return replace(new, allocation=allocation, stale=new.stale or in_doubt)

    def _now(self) -> float:
        return self._bench.clock.seconds()
