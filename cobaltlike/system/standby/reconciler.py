"""Wakes the nodes that are being collected, writes images ahead, and powers down the surplus."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from cobaltlike.component.reconciler import Reconciler
from cobaltlike.config.settings import Pool, Rebuild, SystemSettings
from cobaltlike.faults import Unavailable
from cobaltlike.model.demand import QueueDemand
from cobaltlike.model.deploys import DeployStep
from cobaltlike.model.nodes import Node, Phase
from cobaltlike.planner.standby import MOST_WRITES_AHEAD
from cobaltlike.system.deploy.deploy_steps import deploy_of, present_step
from cobaltlike.system.images.managed import ManagedImages
from cobaltlike.system.images.stats import ImageStats
from cobaltlike.system.nodes import transitions
from cobaltlike.system.standby.demand import Claim, StandbyDemand
from cobaltlike.system.standby.guesses import Guesses, Images, suits
from cobaltlike.system.standby.transitions import woken, writing_ahead
from cobaltlike.system.state import SystemState
from cobaltlike.timing.deadlines import Deadlines
from cobaltlike.timing.waiting import Clock, sleep

#: A step looks at all of a pool's standby nodes, so this pause for each of them follows it.
_PAUSE_PER_NODE_S = 0.001


@dataclass
class StandbyReconciler:
    """Has one step for each pool, which looks at all of that pool's free nodes together."""

    db: SystemState
    demand: StandbyDemand
    managed: ManagedImages
    image_stats: ImageStats
    settings: SystemSettings
    deadlines: Deadlines
    clock: Clock

    def __post_init__(self) -> None:
        self.reconciler: Reconciler[str] = Reconciler("standby of pool", self.clock, self._step)
        self._booked = self.db.nodes.index(_booked_pool, needs="booking")
        self._left_after_loss: dict[str, float] = {}  # When each node was then powered off.
        self.db.nodes.watch(self._node_changed)

    def poke_all(self) -> None:
        for pool in self.demand.in_pool.labels() if self.settings.agent else ():
            self.reconciler.poke(pool)

    def take_queue(self, queue: QueueDemand) -> None:
        self.demand.note_queue(queue)
        self.poke_all()

    def _node_changed(self, name: str, old: Node | None, new: Node | None) -> None:
        if not (old and new and self.settings.agent):
            return
        has_left = old.is_on_standby and new.phase is Phase.RELEASING
        if has_left and deploy_of(old).replaces_lost_agent:
            self._left_after_loss[name] = new.since
        is_claimed = new.booking is not None or name in self.demand.queue.planned
        is_news = new.at_rest and (old.phase, old.booking) != (new.phase, new.booking)
        if is_news and (is_claimed or new.phase is Phase.STANDBY):
            self.reconciler.poke(new.pool)

    async def _step(self, pool: str) -> float | None:
        if self.demand.on_standby.count(pool) or self._claims(pool):
            await self.db.write(partial(self._resize, pool))
        if self._writable(pool, self._claims(pool)):
            with suppress(Unavailable):  # The periodic poke tries again.
                images = Images(await self.managed.all())
                await self.db.write(partial(self._write_ahead, pool, images))
        now = self.clock.seconds()
        await sleep(self.clock, _PAUSE_PER_NODE_S * self.demand.on_standby.count(pool))
        begins = (node.booking.begins for node in self._booked[pool] if node.booking)
        return min((time for time in begins if time > now), default=None)

    def _claims(self, pool: str) -> dict[str, Claim]:
        """By node, the most pressing first."""
        planned = filter(None, map(self.db.nodes.get, self.demand.queue.planned))
        claims = {
            node.name: claim
            for node in (*planned, *self._booked[pool])
            if node.pool == pool and self.demand.is_eligible(node)
            if (claim := self.demand.claim_on(node))
        }
        return dict(sorted(claims.items(), key=lambda pair: not pair[1].is_due))

    def _resize(self, pool: str) -> None:
        """A transaction. Claimed nodes come first, and then those that were released last."""
        now, settings = self.clock.seconds(), self.settings.pool(pool)
        room, wanted = self.demand.bound(pool), self.demand.wanted(pool)
        kept: set[str] = set()
        for name, claim in self._claims(pool).items():
            node = self.db.nodes[name]
            may_wake = self._may_wake(node, settings)
            if (may_wake or node.is_on_standby) and (claim.is_due or len(kept) < room):
                kept.add(name)
                if may_wake:
                    self.db.save(woken(node, settings, now, "is woken for a job"))
        others = [node for node in self.demand.on_standby[pool] if node.name not in kept]
        others.sort(key=lambda node: (_may_power_off(node), -node.since))
        for place, node in enumerate(others, len(kept)):
            is_idle = self.deadlines.after_pause(node.since, settings.idle_time_s).has_passed
            is_surplus = place >= room or (place >= wanted and is_idle)
            if _may_power_off(node) and (is_surplus or not self.demand.is_eligible(node)):
                self.db.save(transitions.shut_down(node, now, "is not needed on standby"))

    def _may_wake(self, node: Node, pool: Pool) -> bool:
        """A node that keeps losing its agent would otherwise be booted in a loop."""
        left = self._left_after_loss.get(node.name)
        if (
            left is not None
            and not self.deadlines.after_pause(left, pool.retest_after_s).has_passed
        ):
            return False
        return node.at_rest and node.phase in (Phase.OFF, Phase.WARM)

    def _writable(self, pool: str, claims: Mapping[str, Claim]) -> list[Node]:
        """The standby nodes that may be written now, the claimed ones first."""
        settings = self.settings.pool(pool)
        nodes = [
            node
            for node in self.demand.on_standby[pool]
            if node.at_rest and _may_be_written(node, claims.get(node.name), settings)
        ]
        return sorted(nodes, key=lambda node: node.name not in claims)

    def _write_ahead(self, pool: str, images: Images) -> None:
        """A transaction."""
        now, settings, claims = self.clock.seconds(), self.settings.pool(pool), self._claims(pool)
        good = (
            use for use in self.demand.uses(pool) if self.image_stats.is_known_good(pool, use.image)
        )
        unclaimed = (node for node in self.demand.on_standby[pool] if node.name not in claims)
        guesses = Guesses(images, self.demand.queue.waiting, good, unclaimed, settings)
        for node in self._writable(pool, claims):
            claim = claims.get(node.name)
            if claim and claim.window is not None:
                node = self.db.save(replace(node, prepared_for=(claim.window, claim.image)))
            image = images.named.get(claim.image) if claim else guesses.next_for(node)
            if image and suits(image, node, settings) and not _has(node, image.label, settings):
                self.db.save(writing_ahead(node, image.label, images.public, settings, now))


def _may_power_off(node: Node) -> bool:
    """A boot or an erase is let finish. A write ahead is not, since it may wait for any time."""
    is_writing = node.phase is Phase.BUILDING and present_step(node) is DeployStep.WRITE
    return node.at_rest or (is_writing and node.allocation is None)


def _may_be_written(node: Node, claim: Claim | None, pool: Pool) -> bool:
    """A disk that the pool keeps for its last user is overwritten only for a new claim."""
    if claim and claim.window is None:
        return node.writes_ahead < MOST_WRITES_AHEAD and not _has(node, claim.image, pool)
    if claim and node.prepared_for != (claim.window, claim.image):
        return True
    is_kept = node.image is not None and pool.rebuild is not Rebuild.ALWAYS
    return not (node.writes_ahead or is_kept)


def _has(node: Node, image: str, pool: Pool) -> bool:
    return not pool.rebuild.applies(node, image, node.last_user)


def _booked_pool(node: Node) -> list[str]:
    return [node.pool] if node.booking and node.booking.image else []
