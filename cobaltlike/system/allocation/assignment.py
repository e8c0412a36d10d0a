"""Nodes joining and leaving a process group. Changes are for a transaction."""

from collections.abc import Sequence

from msgspec.structs import replace

from cobaltlike.model.failure_policy import OnLoss
from cobaltlike.model.nodes import RESTING, Allocation, Deploy, Node, Phase
from cobaltlike.planner.machine import Machine
from cobaltlike.system.nodes import transitions
from cobaltlike.system.nodes.bench import Bench
from cobaltlike.system.nodes.hooks import Hooks
from cobaltlike.system.state import ProcessGroup


class Assignment:
    def __init__(self, bench: Bench, hooks: Hooks) -> None:
        self._bench = bench
        self._db = bench.db
        self._hooks = hooks

    def enlist(self, group: ProcessGroup, names: Sequence[str]) -> None:
        self.start_over(group, names)
        self._hooks.tell("allocate", group, names)

    def start_over(
        self, group: ProcessGroup, names: Sequence[str], last_attempt: bool = False
    ) -> None:
        now, jobid = self._bench.clock.seconds(), "" if group.jobid is None else str(group.jobid)
        allocation = Allocation(
            jobid, now + group.walltime_s, None, group.id, group.user, group.image
        )
        watched = group.tolerance.on_loss is not OnLoss.CONTINUE
        deploy = Deploy(group.image, now, group.options, jobid, group.user, watched)
        for node in (self._db.nodes[name] for name in names):
            pool = self._bench.pool(node)
            attempt = pool.attempts if last_attempt else 1
            node = transitions.begun(node, replace(deploy, attempt=attempt), pool, now)
            self._db.save(replace(node, allocation=allocation, quarantine=None, failure=None))

    def dismiss(self, group: ProcessGroup, names: Sequence[str]) -> None:
        for node in (self._db.nodes[name] for name in names):
            now = self._bench.clock.seconds()
            node = self._bench.record.note_rest(
                transitions.released(node, self._bench.pool(node), now), now
            )
            self._db.save(replace(node, allocation=None))
        self._hooks.tell("release", group, names)

    def spare_for(self, group: ProcessGroup, lost: Node) -> str | None:
        """A free node that the job could have had. Faults cluster, so a distant one."""
        resting = [node for phase in RESTING for node in self._db.nodes_in[phase]]
        machine = Machine(node for node in resting if node.name not in group.replaced)
        allowed = (node.name for node in machine.nodes if self._may_join(node, group, lost))
        fit = machine.free & machine.having(group.attrs) & machine.mask(allowed)

        def cost(name: str) -> tuple[int, bool]:
            node = self._db.nodes[name]
            return node.failure_count, not (node.phase is Phase.WARM and node.image == group.image)

        return min(reversed(machine.names(fit)), key=cost, default=None)

    def _may_join(self, node: Node, group: ProcessGroup, lost: Node) -> bool:
        now, booking, pool = self._bench.clock.seconds(), node.booking, self._bench.pool(node)
        is_open = booking and booking.start <= now and booking.is_for(group.queue, group.user)
        if booking and is_open and group.resid and now + group.walltime_s <= booking.end:
            return True
        ends = now + pool.build_timeout_s + pool.boot_timeout_s + group.walltime_s
        is_clear = booking is None or booking.end <= now or ends <= booking.begins
        return is_clear and set([group.queue] if group.queue else lost.queues) <= set(node.queues)
