"""What jobs are expected to want, and so how many nodes of each pool may wait on standby."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from cobaltlike.config.settings import SystemSettings
from cobaltlike.model.demand import ImageUse, QueueDemand
from cobaltlike.model.deploys import AGENT
from cobaltlike.model.managed_images import is_managed
from cobaltlike.model.nodes import Node
from cobaltlike.planner.costs import Costs
from cobaltlike.planner.standby import nodes_wanted, with_use
from cobaltlike.system.state import SystemState
from cobaltlike.timing.waiting import Clock

#: A scheduler repeats itself more often than this, for as long as it means what it said.
_TRUSTED_S = 60


@dataclass(frozen=True)
class Claim:
    """The waiting job or the reservation that a free node is kept for."""

    image: str
    is_due: bool  # It is so close that the node must be on, whatever the pool's bound.
    window: float | None = None  # The start of a reservation's.


@dataclass
class StandbyDemand:
    """Recent demand is stored. What the queue wants is the scheduler's to say again."""

    db: SystemState
    settings: SystemSettings
    clock: Clock

    def __post_init__(self) -> None:
        self.in_pool = self.db.nodes.index(lambda node: [node.pool], reads="attributes")
        self.on_standby = self.db.nodes.index(_standby_pool, needs="deploy")
        self._queue = QueueDemand()
        self._queue_noted = 0.0
        self._leads_s: dict[tuple[str, str], float] = {}  # By pool and image, for that queue.

    @property
    def queue(self) -> QueueDemand:
        is_trusted = self.clock.monotonic() < self._queue_noted + _TRUSTED_S
        return self._queue if is_trusted else QueueDemand()

    def note_queue(self, queue: QueueDemand) -> None:
        self._queue = queue
        self._queue_noted = self.clock.monotonic()
        self._leads_s.clear()

    def note_release(self, nodes: Iterable[Node]) -> None:
        """Part of a transaction, in which a job gives these nodes back."""
        had = ((node.pool, node.allocation.image or "") for node in nodes if node.allocation)
        for (pool, image), count in Counter(had).items():
            if is_managed(image):
                use = ImageUse(image, count, self.clock.seconds())
                self.db.demand.put(pool, with_use(self.uses(pool), use))

    def uses(self, pool: str) -> tuple[ImageUse, ...]:
        return self.db.demand.get(pool, ())

    def bound(self, pool: str) -> int:
        return self.settings.pool(pool).standby.of(self.in_pool.count(pool))

    def wanted(self, pool: str) -> int:
        """How many nodes recent demand keeps on. A use dated far ahead is from a wrong clock."""
        now, window_s = self.clock.seconds(), self.settings.pool(pool).standby_time_s
        uses = (use for use in self.uses(pool) if use.time <= now + window_s)
        return min(nodes_wanted(uses, now - window_s), self.bound(pool))

    def is_eligible(self, node: Node) -> bool:
        is_ours = node.in_service and node.may_switch_at(self.clock.seconds())
        return is_ours and AGENT in node.boot_methods

    def claim_on(self, node: Node) -> Claim | None:
        """A reservation goes before the plan. One with an entry image needs no standby."""
        now, booking = self.clock.seconds(), node.booking
        is_near = booking is not None and booking.begins <= now < booking.end
        if booking and is_near and booking.image and booking.image not in self.db.fingerprints:
            return Claim(booking.image, True, booking.start)
        if planned := self.queue.planned.get(node.name):
            is_due = now >= planned.start - self._lead_s(node.pool, planned.image)
            return Claim(planned.image, is_due)
        return None

    def has_room(self, node: Node) -> bool:
        """Whether a node that has come back from a job should stay on."""
        claim = self.claim_on(node)
        most = self.bound(node.pool) if claim else self.wanted(node.pool)
        is_due = claim is not None and claim.is_due
        return self.is_eligible(node) and (is_due or self.on_standby.count(node.pool) < most)

    def _lead_s(self, pool: str, image: str) -> float:
        if (pool, image) not in self._leads_s:
            costs = Costs(self.settings, self.db.images.values())
            self._leads_s[pool, image] = costs.lead_s(pool, image)
        return self._leads_s[pool, image]


def _standby_pool(node: Node) -> list[str]:
    return [node.pool] if node.is_on_standby else []
