"""A build image's word that it has finished."""

from contextlib import suppress

from msgspec.structs import replace

from cobaltlike.component.auth.identity import Caller
from cobaltlike.component.log import log
from cobaltlike.drivers.boot import BootError
from cobaltlike.drivers.probe import ProbeError
from cobaltlike.faults import Fault, Unavailable
from cobaltlike.model.nodes import Node, Phase
from cobaltlike.parsing.text import quoted
from cobaltlike.system.nodes import transitions
from cobaltlike.system.nodes.bench import Bench


class Callbacks:
    def __init__(self, bench: Bench) -> None:
        self._db = bench.db
        self._drivers = bench.drivers
        self._clock = bench.clock
        self._pool = bench.pool

    async def done_building(self, name: str, caller: Caller) -> None:
        seen = self._db.nodes.get(name)
        if not caller.is_admin and not (
            seen and caller.name in await self._drivers.resolve(seen.address)
        ):
            raise Fault(f"permission denied: {caller.name} is not the address of {quoted(name)}")
        if not (seen and _is_building(seen) and await self._accept(seen)):
            log.info("ignored a callback for {name}, which is not building", name=quoted(name))
        node = self._db.nodes.get(name)
        if node and node.action and not transitions.is_build(node.action):
            try:
                await self._drivers.boot.link(node)  # Before answering: it may reboot at once.
            except BootError as error:
                raise Unavailable(str(error)) from None

    async def _accept(self, seen: Node) -> bool:
        # The node waits for our reply, so whatever answers the probe now is the build image.
        awaiting_reboot = True
        with suppress(ProbeError):
            awaiting_reboot = await self._drivers.answers(seen)
        return await self._db.write(lambda: self._note_built(seen, awaiting_reboot))

    def _note_built(self, seen: Node, awaiting_reboot: bool) -> bool:
        node, now = self._db.nodes.get(seen.name), self._clock.seconds()
        # Since the call came, the node may have gone from POWERING to BUILDING, but no further.
        if not (node and _is_building(node)):
            return False
        if node.revision > seen.revision + (0 if node.phase is seen.phase else 1):
            return False
        deploy = replace(
            transitions.deploy_of(node), awaiting_reboot=awaiting_reboot, build_s=now - node.since
        )
        entry = {"action": f"boot-{deploy.image}", "options": deploy.options}
        self._db.save(
            node.moved(
                Phase.BOOTING,
                now,
                transitions.awaiting_probe(self._pool(node)),
                deploy=deploy,
                **entry,
            )
        )
        return True


def _is_building(node: Node) -> bool:
    return node.phase in (Phase.POWERING, Phase.BUILDING) and transitions.is_build(node.action)
