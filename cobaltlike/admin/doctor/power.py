"""Asks for the state of every outlet. Nothing is switched."""

import re
from collections import defaultdict

from msgspec.structs import replace

from cobaltlike.admin.doctor import Finding
from cobaltlike.drivers.power import PowerError
from cobaltlike.model.nodes import Node
from cobaltlike.parsing.hostlists import fold
from cobaltlike.system.drivers import Drivers
from cobaltlike.timing.waiting import together


async def check(hardware: Drivers, nodes: list[Node]) -> list[Finding]:
    """Each feed by itself, or a good first route would hide a fallback that is broken."""
    feeds = [(node, feed) for node in nodes for feed in _feeds(node)]
    problems = await together(_read(hardware, node, feed) for node, feed in feeds)
    affected: defaultdict[tuple[str, str], set[str]] = defaultdict(set)
    for (node, feed), problem in zip(feeds, problems, strict=True):
        if problem:
            affected[feed.partition(":")[0], problem].add(node.name)
    findings = []
    for (controller, problem), names in affected.items():
        remedy = (
            f"Check the address and the secret under system.power.{controller}, the device "
            "itself, and these nodes' 'power' attribute."
        )
        findings.append(Finding("power", f"{controller}, for {fold(names)}: {problem}", remedy))
    return findings


def _feeds(node: Node) -> list[str]:
    feeds = map(str.strip, re.split("[,+]", str(node.attributes.get("power", ""))))
    return list(dict.fromkeys(filter(None, feeds)))


async def _read(hardware: Drivers, node: Node, feed: str) -> str | None:
    """The problem, without the outlet's name, so that one dead device is one finding."""
    try:
        state = await hardware.power.read(
            replace(node, attributes=node.attributes | {"power": feed})
        )
    except PowerError as error:
        return re.sub(rf"^{re.escape(feed.partition(':')[0])}:\S+ ", "", str(error))
    return "the outlet's state is unknown" if state is None else None
