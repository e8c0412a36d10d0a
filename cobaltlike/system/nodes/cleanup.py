"""The steps that take a node back from a job, and out of quarantine."""

from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from cobaltlike.drivers.boot import BootError
from cobaltlike.model.nodes import COMING_UP, FailureKind, Node, Phase, Quarantine
from cobaltlike.system.nodes import transitions
from cobaltlike.system.nodes.bench import Bench, Step


class Aftercare:
    def __init__(self, bench: Bench) -> None:
        self._bench = bench
        self._drivers = bench.drivers
        self.steps: dict[Phase, Step] = {
            Phase.CLEANING: self._run_epilogue,
            Phase.WARM: self._await_idle_time,
            Phase.RELEASING: self._power_off,
            Phase.QUARANTINED: self._await_test,
        }

    def is_test_over(self, node: Node) -> bool:
        """An admin who takes a node down may have their hands in it, so that ends a test too."""
        if node.quarantine is None:
            return False
        given_up = node.phase in COMING_UP and not node.is_ours_at(self._bench.clock.seconds())
        return given_up or node.phase in (Phase.READY, Phase.FAILED)

    async def end_test(self, seen: Node) -> None:
        def judged(node: Node, now: float) -> Node:
            assert node.quarantine is not None
            pool = self._bench.pool(node)
            if node.phase is Phase.FAILED:
                kind = transitions.deploy_of(node).failure_kind or FailureKind.DEADLINE
                return self._bench.outages.taken_out(node, kind, node.reason)
            verdict = replace(node.quarantine, passed=node.phase is Phase.READY)
            return transitions.released(replace(node, quarantine=verdict), pool, now)

        await self._bench.move(seen, judged)

    async def _run_epilogue(self, seen: Node) -> None:
        epilogue = self._bench.pool(seen).epilogue
        problem = await self._bench.run_script(epilogue, seen) if epilogue else None
        if problem:
            await self._bench.take_out(
                seen, FailureKind.EPILOGUE, f"failed the epilogue: {problem}"
            )
        else:
            await self._bench.move(seen, self._cleaned)

    def _cleaned(self, node: Node, now: float) -> Node:
        node = self._bench.outages.note_success(node, FailureKind.EPILOGUE)
        return self._bench.record.note_rest(
            transitions.cleaned(node, self._bench.pool(node), now), now
        )

    async def _await_idle_time(self, seen: Node) -> float | None:
        if seen.allocation or not seen.enabled:
            return None
        is_ahead = seen.since > self._bench.clock.seconds()  # The clock was set back.
        since = self._bench.waited_since(seen) if is_ahead else seen.since
        end, booking = since + self._bench.pool(seen).idle_time_s, seen.booking
        if booking and seen.prepared_for == (booking.start, seen.image) and seen.in_service:
            end = booking.end
        if self._bench.clock.seconds() < end:
            return end
        await self._bench.move(seen, lambda node, now: transitions.shut_down(node, now, "was idle"))
        return None

    async def _power_off(self, node: Node) -> None:
        if node.action:
            with suppress(BootError):  # The audit follows up.
                await self._drivers.boot.link(node)
        await self._drivers.power.set(node, on=False)
        await self._bench.move(node, self._powered_off)

    def _powered_off(self, node: Node, now: float) -> Node:
        if node.returned:  # Any other may have been off already, which proves nothing.
            node = self._bench.outages.note_success(node, FailureKind.POWER)
        return self._bench.record.note_rest(transitions.powered_off(node, now), now)

    async def _await_test(self, seen: Node) -> float | None:
        assert seen.quarantine is not None
        pool, now = self._bench.pool(seen), self._bench.clock.seconds()
        if seen.allocation or not seen.is_ours_at(now):
            return None
        # One that is further off than any pause was set before the clock went back.
        if now < seen.quarantine.test_due <= now + transitions.LONGEST_PAUSE * pool.retest_after_s:
            return seen.quarantine.test_due
        if (image := self._test_image(seen, await self._bench.catalog.names())) is None:
            return now + pool.retest_after_s
        await self._bench.move(
            seen, lambda n, now: n if n.is_switching else transitions.tested(n, image, pool, now)
        )
        return None

    def _test_image(self, node: Node, installed: list[str]) -> str | None:
        """Two images take turns, so that a broken one cannot keep every node out."""
        assert node.quarantine is not None
        test_image = self._bench.pool(node).test_image
        images = self._bench.record.controls(node.pool, test_image, installed) or installed
        if not images:
            return None
        if node.is_unavailable:
            return self._test_image_in_outage(node.pool, node.quarantine, images + installed)
        images = sorted(images, key=lambda image: image != test_image)[:2]
        return images[max(node.failure_count - 1, 0) % len(images)]

    def _test_image_in_outage(self, pool: str, record: Quarantine, images: list[str]) -> str:
        """The one that worked last. While no node comes up, the rest share every other turn."""
        worked = partial(self._bench.record.last_worked, pool)
        best, *rest = sorted(dict.fromkeys(images), key=lambda image: -(worked(image) or 0))
        if rest and record.kind is FailureKind.DEADLINE and record.tests % 2:
            return rest[record.tests // 2 % len(rest)]
        return best
