"""How many nodes to keep on standby, and which image to write ahead on one.

The system daemon and the simulator both decide by these functions.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from cobaltlike.model.demand import ImageUse

#: So many of the latest jobs make up a pool's recent demand.
KEPT_USES = 200
#: Between two of its jobs, a node is written for a guess and then for the plan, at most.
MOST_WRITES_AHEAD = 2


def with_use(uses: tuple[ImageUse, ...], use: ImageUse) -> tuple[ImageUse, ...]:
    return (*uses, use)[-KEPT_USES:]


def nodes_wanted(uses: Iterable[ImageUse], since: float) -> int:
    """As many as jobs with managed images have given back since then."""
    return sum(use.nodes for use in uses if use.time > since)


def likeliest_image(
    waiting: Iterable[ImageUse], uses: Sequence[ImageUse], held: Mapping[str, int]
) -> str | None:
    """The image for one more standby node, where `held` says how many have each already."""
    spare = Counter(held)
    for job in waiting:
        spare[job.image] -= job.nodes
        if spare[job.image] < 0:
            return job.image
    asked: Counter[str] = Counter()
    for use in reversed(uses):
        asked[use.image] += use.nodes
    return max(asked, key=lambda image: asked[image] / (spare[image] + 0.5), default=None)
