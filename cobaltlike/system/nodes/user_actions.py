"""A running job's power commands and new builds for its own nodes."""

from collections.abc import Callable

from msgspec.structs import replace

from cobaltlike.component.auth.identity import Caller
from cobaltlike.faults import Code, Fault
from cobaltlike.model.nodes import COMING_UP, Errand, Node, Order, Phase, Switching
from cobaltlike.model.process_groups import GroupState
from cobaltlike.parsing.hostlists import fold
from cobaltlike.parsing.text import quoted
from cobaltlike.system.allocation.validation import Validator
from cobaltlike.system.execution import forker_tasks
from cobaltlike.system.execution.process_groups import Groups
from cobaltlike.system.nodes import transitions
from cobaltlike.system.nodes.admin_power import read_action
from cobaltlike.system.nodes.bench import Bench
from cobaltlike.system.state import Group


class Errands:
    """A node that then fails to come up stays the job's, and is not blamed: the user may be."""

    def __init__(self, bench: Bench, groups: Groups, validator: Validator) -> None:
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
            return self._sent(node, Errand.BOOT, None, reason)

        await self._change(jobid, names, caller, f"power {action}", switched)

    async def reimage(
        self, jobid: int, names: list[str], image: str | None, caller: Caller
    ) -> None:
        if image is not None:
            await self._validator.require_image(image, None)

        def rebuilt(node: Node, reason: str) -> Node:
            return self._sent(node, Errand.REIMAGE, image, reason)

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
        books = self._bench.books

        def transaction() -> None:
            group, changed = self._groups.running(jobid, caller), []
            if group.provider:
                raise Fault(f"job {jobid} has leased hosts, which keep their own system", Code.JOB)
            for node in [self._own(group, name) for name in dict.fromkeys(names)]:
                if (new := change(node, f"{what} by {caller.name}")) is not node:
                    changed.append(books.save(new).name)
            if changed and group.phase is GroupState.RUNNING:
                news = f"{what} of {fold(changed)} by {caller.name}"
                books.groups.put(group.id, group.moved(group.phase, self._now(), news))

        await books.write(transaction)

    def _own(self, group: Group, name: str) -> Node:
        if name not in group.nodes:
            raise Fault(f"job {group.jobid} has no node {quoted(name)}", Code.RESOURCES)
        node = self._bench.books.nodes[name]
        if node.order is None or node.quarantine:
            raise Fault(f"{name} is lost, and out of service", Code.RESOURCES)
        launcher = self._bench.hardware.launcher(node)
        if name == group.nodes[0] and not launcher.runs_on_head(forker_tasks.place_of(group)):
            raise Fault(f"{name} runs the script of job {group.jobid}", Code.RESOURCES)
        return node

    def _paused(self, node: Node, reason: str, user: str) -> Node:
        if node.is_switching:  # Its step is about to store how that went, over any new command.
            if node.phase is Phase.PAUSED:
                return node
            raise Fault(f"{node.name} is being switched already", Code.RESOURCES)
        changes = {"order": replace(transitions.order_of(node), errand=Errand.OFF)}
        return node.moved(
            Phase.PAUSED, self._now(), reason, switching=Switching("off", user), **changes
        )

    def _sent(self, node: Node, errand: Errand, image: str | None, reason: str) -> Node:
        last = transitions.order_of(node)
        image = image or last.image
        if node.phase in COMING_UP and (last.errand, last.image) == (errand, image):
            return node  # A repeated call.
        options, now = (last.options if image == last.image else ""), self._now()
        order = Order(image, now, options, last.jobid, last.user, last.watched, errand=errand)
        new = transitions.begun(node, order, self._bench.pool(node), now, reason)
        # A boot that succeeds proves nothing about a disk whose build never ended.
        in_doubt = errand is Errand.BOOT and (node.unbuilt or node.image is None)
        claim = node.claim and replace(node.claim, image=image)
        return replace(new, claim=claim, unbuilt=new.unbuilt or in_doubt)

    def _now(self) -> float:
        return self._bench.clock.seconds()
