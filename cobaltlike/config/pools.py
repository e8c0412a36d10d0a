"""Checks that the settings have each node's pool. Under another, its disk could be overwritten."""

from collections import defaultdict
from collections.abc import Collection, Iterable

from cobaltlike.config.reader import SettingsError
from cobaltlike.model.nodes import Node
from cobaltlike.parsing.hostlists import some_of
from cobaltlike.parsing.text import quoted

POOL_REMEDY = (
    "Add it under system.pools. To rename a pool, keep both names until its nodes are moved with: "
    "radm --setattr pool:NEW NODES"
)


def pool_names(defined: Collection[str]) -> set[str]:
    """The pools that nodes may be in. `default` is implied only if the settings define none."""
    return set(defined) or {"default"}


def pool_problems(defined: Collection[str], nodes: Iterable[Node]) -> list[str]:
    """One sentence for each pool that has nodes and is not in the settings."""
    members: defaultdict[str, list[str]] = defaultdict(list)
    for node in nodes:
        members[node.pool].append(node.name)
    return [
        f"the settings have no pool {quoted(pool)}, which is the pool of {some_of(members[pool])}"
        for pool in sorted(members.keys() - pool_names(defined))
    ]


def require_pools(defined: Collection[str], nodes: Iterable[Node]) -> None:
    if problems := pool_problems(defined, nodes):
        raise SettingsError(f"{problems[0]}. {POOL_REMEDY}")
