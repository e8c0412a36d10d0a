"""Takes failed nodes out of service, and tests them until they may come back."""

from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from cobaltlike.config.settings import SystemSettings
from cobaltlike.model.deploys import AGENT, FailureKind
from cobaltlike.model.nodes import DEPLOYING, Node, Phase, Quarantine
from cobaltlike.system.deploy import deploy_steps
from cobaltlike.system.deploy.deploy_steps import deploy_of
from cobaltlike.system.healing.outages import Outages
from cobaltlike.system.images.catalog import ImageCatalog
from cobaltlike.system.images.stats import ImageStats
from cobaltlike.system.nodes import transitions
from cobaltlike.system.state import SystemState
from cobaltlike.system.updates import Updates
from cobaltlike.timing.deadlines import Deadlines
from cobaltlike.timing.waiting import Clock


@dataclass
class Quarantines:
    """Puts a node in quarantine, or makes it unavailable where an outage explains its failure."""

    db: SystemState
    updates: Updates
    catalog: ImageCatalog
    image_stats: ImageStats
    outages: Outages
    settings: SystemSettings
    deadlines: Deadlines
    clock: Clock

    def taken_out(
        self, node: Node, kind: FailureKind | None, reason: str, in_doubt: bool = False
    ) -> Node:
        """A node that has failed for good. With `in_doubt`, something else may be the cause."""
        pool, now = self.settings.pool(node.pool), self.clock.seconds()
        if kind and node.quarantine and node.is_witness:
            since = node.quarantine.since
            if not self.outages.has_succeeded_since(node, kind, since):
                return transitions.unavailable(node, FailureKind.SILENCE, reason, pool, now)
        met_outage = node.deploy is not None and node.deploy.met_outage
        if kind and (met_outage or self.outages.covers(node, kind)):
            return transitions.unavailable(node, kind, reason, pool, now)
        in_doubt |= self.outages.has_shared_trouble(node, kind)
        return transitions.quarantined(node, kind, reason, pool, now, in_doubt)

    async def take_out(self, seen: Node, kind: FailureKind | None, reason: str) -> None:
        """Store that a node has failed at something that is known to work."""

        def failed(node: Node, now: float) -> Node:
            if kind:
                node = self.outages.note_failure(node, kind, reason)
            return self.taken_out(node, kind, reason)

        await self.updates.node(seen, failed)

    def call_witness(self, among: list[Node], purpose: str) -> None:
        """Have one of these nodes tested if one is free, to see whether the site works for them."""
        now = self.clock.seconds()
        for node in sorted(among, key=lambda node: (node.phase is not Phase.OFF, node.unused)):
            pool = self.settings.pool(node.pool)
            ends = now + pool.build_timeout_s + pool.boot_timeout_s
            is_free = node.at_rest and node.in_service and node.phase is not Phase.ON
            is_predeployed = node.unused and node.phase is not Phase.STANDBY
            may_switch = node.may_switch_at(now) and node.may_switch_at(ends)
            if is_free and may_switch and not is_predeployed:
                reason = f"is booted to see whether {purpose}"
                self.db.save(transitions.unavailable(node, FailureKind.SILENCE, reason, pool, now))
                return

    def call_witnesses(self) -> None:
        """A transaction. Each outage that has lasted for a build's time gets one witness."""
        for began, nodes in list(self.outages.extents()):
            patience_s = self.settings.pool(nodes[0].pool).build_timeout_s if nodes else 0
            is_long = self.deadlines.after_pause(began, patience_s).has_passed
            if is_long and not any(node.is_witness and node.enabled for node in nodes):
                self.call_witness(nodes, "the outage is real")

    async def await_test(self, seen: Node) -> float | None:
        """The step for a node in quarantine: start its test when that is due."""
        assert seen.quarantine is not None
        pool = self.settings.pool(seen.pool)
        if seen.allocation or not seen.may_switch_at(self.clock.seconds()):
            return None
        longest_s = transitions.LONGEST_PAUSE * pool.retest_after_s
        if not self.deadlines.is_due(seen.quarantine.test_due, longest_s):
            return seen.quarantine.test_due
        image = self._test_image(seen, await self.catalog.names())
        if image is None:
            return self.clock.seconds() + pool.retest_after_s

        def on_test(node: Node, now: float) -> Node:
            return node if node.is_switching else deploy_steps.started_test(node, image, pool, now)

        await self.updates.node(seen, on_test)
        return None

    def is_test_over(self, node: Node) -> bool:
        """A test also ends when an admin takes the node down, and may be working on it."""
        if node.quarantine is None or (node.deploy and node.deploy.purpose):
            return False
        is_given_up = node.phase in DEPLOYING and not node.may_switch_at(self.clock.seconds())
        return is_given_up or node.phase in (Phase.READY, Phase.FAILED)

    async def end_test(self, seen: Node) -> None:
        def judged(node: Node, now: float) -> Node:
            assert node.quarantine is not None
            if node.phase is Phase.FAILED:
                return self.taken_out(node, deploy_of(node).failure_kind, node.reason)
            record = replace(node.quarantine, passed=node.phase is Phase.READY)
            pool = self.settings.pool(node.pool)
            return transitions.released(replace(node, quarantine=record), pool, now)

        await self.updates.node(seen, judged)

    def _test_image(self, node: Node, installed: list[str]) -> str | None:
        """Two images take turns, so that a broken one cannot keep every node out."""
        assert node.quarantine is not None
        test_image = self.settings.pool(node.pool).test_image
        installed = [image for image in installed if self.catalog.suits(image, node)]
        images = self.image_stats.test_images(node.pool, test_image, installed) or installed
        if not images:
            return "" if AGENT in node.boot_methods else None  # The agent alone is the test.
        if node.is_unavailable:
            return self._test_image_in_outage(node.pool, node.quarantine, images + installed)
        images = sorted(images, key=lambda image: image != test_image)[:2]
        return images[max(node.failure_count - 1, 0) % len(images)]

    def _test_image_in_outage(self, pool: str, record: Quarantine, images: list[str]) -> str:
        """The one that worked last. While no node comes up, the rest share every other turn."""
        worked = partial(self.image_stats.last_worked, pool)
        best, *rest = sorted(dict.fromkeys(images), key=worked, reverse=True)
        if rest and record.kind is FailureKind.DEADLINE and record.tests % 2:
            return rest[record.tests // 2 % len(rest)]
        return best
