"""Wakes the nodes that are being collected, writes images ahead, and powers down the surplus."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from cobaltlike.component.reconciler import Reconciler
from cobaltlike.config.settings import Pool, Rebuild, SystemSettings
from cobaltlike.faults import Unavailable
from cobaltlike.model.demand import ImageUse, QueueDemand
from cobaltlike.model.managed_images import ListedImage
from cobaltlike.model.nodes import Node, Phase
from cobaltlike.planner.costs import Costs
from cobaltlike.planner.standby import MOST_WRITES_AHEAD, likeliest_image
from cobaltlike.system.agents.progress import QUICK_ERASE_S
from cobaltlike.system.images.catalog import ImageCatalog
from cobaltlike.system.images.managed import ManagedImages
from cobaltlike.system.images.stats import ImageStats
from cobaltlike.system.nodes import deploy_steps, transitions
from cobaltlike.system.nodes.deploy_steps import deploy_of, is_erased_between_users
from cobaltlike.system.standby.demand import StandbyDemand
from cobaltlike.system.state import SystemState
from cobaltlike.timing.deadlines import Deadlines
from cobaltlike.timing.waiting import Clock


@dataclass(frozen=True)
class _Claim:
    """The waiting job or the reservation that a free node is kept for."""

    image: str
    is_due: bool  # It is so close that the node must be on, whatever the pool's bound.
    window: float | None = None  # The start of a reservation's.


class _Images:
    """The catalogue at one moment, by NAME@VERSION. A bare NAME stands for its newest version."""

    def __init__(self, images: Sequence[ListedImage]) -> None:
        oldest_first = sorted(images, key=lambda image: image.version)
        self.named = {name: one for one in oldest_first for name in (one.name, one.label)}

    def brought_up_to_date(self, use: ImageUse) -> ImageUse:
        """Whoever used an image will ask for the version that has been added since."""
        newest = self.named.get(use.image.partition("@")[0])
        return replace(use, image=newest.label) if newest and newest.added > use.time else use


@dataclass
class StandbyReconciler:
    """Has one step for each pool, which looks at all of that pool's free nodes together."""

    db: SystemState
    demand: StandbyDemand
    catalog: ImageCatalog
    managed: ManagedImages
    image_stats: ImageStats
    settings: SystemSettings
    deadlines: Deadlines
    clock: Clock

    def __post_init__(self) -> None:
        self.reconciler: Reconciler[str] = Reconciler("standby of pool", self.clock, self._step)
        self._booked = self.db.nodes.index(_booked_pool, needs="booking")
        self.db.nodes.watch(self._node_changed)

    def poke_all(self) -> None:
        for pool in self.demand.in_pool.labels() if self.settings.agent else ():
            self.reconciler.poke(pool)

    def take_queue(self, queue: QueueDemand) -> None:
        self.demand.note_queue(queue)
        self.poke_all()

    def _node_changed(self, name: str, old: Node | None, new: Node | None) -> None:
        if old and new and new.at_rest and (old.phase, old.booking) != (new.phase, new.booking):
            is_claimed = new.booking is not None or name in self.demand.queue.planned
            if self.settings.agent and (is_claimed or new.phase is Phase.STANDBY):
                self.reconciler.poke(new.pool)

    async def _step(self, pool: str) -> float | None:
        if self._claims(pool) or self.demand.on_standby.count(pool):
            await self.db.write(partial(self._resize, pool))
        if self._writable(pool, self._claims(pool)):
            try:
                images = _Images(await self.managed.all())
            except Unavailable:
                return None  # The periodic poke tries again.
            await self.db.write(partial(self._write_ahead, pool, images))
        begins = (node.booking.begins for node in self._booked[pool] if node.booking)
        return min((time for time in begins if time > self.clock.seconds()), default=None)

    def _claims(self, pool: str) -> dict[str, _Claim]:
        """By node, the most pressing first."""
        now, claims = self.clock.seconds(), {}
        planned = self.demand.queue.planned
        costs = Costs(self.settings, self.db.images.values() if planned else ())
        for name, one in planned.items():
            if name in self.db.nodes and self.db.nodes[name].pool == pool:
                claims[name] = _Claim(one.image, now >= one.start - costs.lead_s(pool, one.image))
        for node in self._booked[pool]:
            booking = node.booking
            is_near = booking is not None and booking.begins <= now < booking.end
            if (
                is_near
                and booking
                and not self.catalog.is_entry_image(image := booking.image or "")
            ):
                claims[node.name] = _Claim(image, True, booking.start)
        eligible = (name for name in claims if self.demand.is_eligible(self.db.nodes[name]))
        return {name: claims[name] for name in sorted(eligible, key=lambda n: not claims[n].is_due)}

    def _resize(self, pool: str) -> None:
        """A transaction. Claimed nodes come first, and then those that were released last."""
        now, settings, claims = self.clock.seconds(), self.settings.pool(pool), self._claims(pool)
        room = self.demand.bound(pool)
        kept: set[str] = set()
        for name, claim in claims.items():
            node = self.db.nodes[name]
            is_asleep = node.at_rest and node.phase in (Phase.OFF, Phase.WARM)
            if (is_asleep or node.is_on_standby) and (claim.is_due or len(kept) < room):
                kept.add(name)
                if is_asleep:
                    self.db.save(deploy_steps.woken(node, settings, now, "is woken for a job"))
        wanted = self.demand.wanted(pool)
        others = [node for node in self.demand.on_standby[pool] if node.name not in kept]
        others.sort(key=lambda node: (node.at_rest, -node.since))
        for place, node in enumerate(others, len(kept)):
            is_idle = self.deadlines.after_pause(node.since, settings.idle_time_s).has_passed
            is_surplus = place >= room or (place >= wanted and is_idle)
            if node.at_rest and (is_surplus or not self.demand.is_eligible(node)):
                self.db.save(transitions.shut_down(node, now, "is not needed on standby"))

    def _writable(self, pool: str, claims: Mapping[str, _Claim]) -> list[Node]:
        """The standby nodes that may be written now, the claimed ones first."""
        settings = self.settings.pool(pool)
        nodes = [
            node
            for node in self.demand.on_standby[pool]
            if node.at_rest and _may_be_written(node, claims.get(node.name), settings)
        ]
        return sorted(nodes, key=lambda node: node.name not in claims)

    def _write_ahead(self, pool: str, images: _Images) -> None:
        """A transaction."""
        now, settings, claims = self.clock.seconds(), self.settings.pool(pool), self._claims(pool)
        unclaimed = (node for node in self.demand.on_standby[pool] if node.name not in claims)
        held = Counter(filter(None, (node.image_ahead for node in unclaimed)))
        good = (
            use for use in self.demand.uses(pool) if self.image_stats.is_known_good(pool, use.image)
        )
        uses = [images.brought_up_to_date(use) for use in good]
        for node in self._writable(pool, claims):
            if claim := claims.get(node.name):
                image = images.named.get(claim.image)
                if claim.window is not None:
                    node = self.db.save(replace(node, prepared_for=(claim.window, claim.image)))
                if (
                    image is None
                    or _has(node, image.label, settings)
                    or not _suits(image, node, settings)
                ):
                    continue
            elif image := self._guess(node, settings, images, uses, held):
                held[image.label] += 1
            else:
                continue
            self.db.save(
                deploy_steps.writing_ahead(node, image.label, not image.all, settings, now)
            )

    def _guess(
        self,
        node: Node,
        pool: Pool,
        images: _Images,
        uses: Sequence[ImageUse],
        held: Mapping[str, int],
    ) -> ListedImage | None:
        """A wrong guess of a private image has to be erased, which must be quick."""
        erase_s = deploy_of(node).erase_s
        is_quick = erase_s is not None and erase_s <= QUICK_ERASE_S
        waiting = self.demand.queue.waiting
        asked = filter(None, map(images.named.get, {use.image for use in (*waiting, *uses)}))
        fit = {one.label for one in asked if (one.all or is_quick) and _suits(one, node, pool)}
        waiting, uses = (tuple(use for use in some if use.image in fit) for some in (waiting, uses))
        return images.named.get(likeliest_image(waiting, uses, held) or "")


def _may_be_written(node: Node, claim: _Claim | None, pool: Pool) -> bool:
    """A guess never overwrites a disk that the pool keeps for its last user."""
    if claim is None:
        is_kept = node.image is not None and pool.rebuild is not Rebuild.ALWAYS
        return not (node.writes_ahead or is_kept)
    if claim.window is not None:
        return node.prepared_for != (claim.window, claim.image)
    return node.writes_ahead < MOST_WRITES_AHEAD and not _has(node, claim.image, pool)


def _has(node: Node, image: str, pool: Pool) -> bool:
    return not pool.rebuild.applies(node, image, node.last_user)


def _suits(image: ListedImage, node: Node, pool: Pool) -> bool:
    """Where disks are never erased, the next user could read a private image."""
    is_safe = image.all or is_erased_between_users(node, pool)
    return is_safe and image.needs <= (node.disk_size or 0)


def _booked_pool(node: Node) -> list[str]:
    return [node.pool] if node.booking and node.booking.image else []
