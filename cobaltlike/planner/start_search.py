"""The earliest time at which a job has its nodes and VLAN ids, and its queue is open."""

import math

from cobaltlike.planner.placement import Request
from cobaltlike.planner.preemption import Victims
from cobaltlike.planner.timeline import Span, Timeline
from cobaltlike.planner.vlans import VlanTimeline

_OPENINGS_TRIED = 100


class StartSearch:
    """Searches the timelines of one plan, and changes neither."""

    def __init__(
        self, timeline: Timeline, vlans: VlanTimeline | None, victims: Victims | None
    ) -> None:
        self._timeline = timeline
        self._vlans = vlans
        self._victims = victims
        self.short_of_vlans: set[str] = set()  # VLAN ids set the last start found for these.
        self.claimed = 0  # The nodes that are emptied for the plan's claims.

    def earliest(self, request: Request, after: float) -> Span | None:
        """With all nodes that would do then, but those of pre-emptable jobs that can be spared."""
        for _ in range(_OPENINGS_TRIED):
            span = self._with_vlans(request, after)
            opens = span and (request.opens(span.start) if request.opens else span.start)
            if span is None or opens is None or opens == span.start:
                return None if opens is None else span
            after = opens
        return None

    def _with_vlans(self, request: Request, after: float) -> Span | None:
        span = self._with_nodes(request, after)
        if not (request.vlans and self._vlans):
            return span
        self.short_of_vlans.discard(request.id)
        while span:
            start = self._vlans.earliest(request.vlans, request.duration_s, span.start)
            if start is None or start == span.start:
                return None if start is None else span
            span = self._with_nodes(request, start)
            if span and span.start == start:
                self.short_of_vlans.add(request.id)
        return None

    def _with_nodes(self, request: Request, after: float) -> Span | None:
        """Of groups of alike nodes that are equally early, it takes the one with the least loss."""
        timeline, size = self._timeline, request.size
        suffice = request.fills_roles if request.roles else None
        best, least, before = None, math.inf, math.inf
        for group in request.alike or [-1]:
            nodes = request.eligible & group
            span = timeline.earliest(size, request.duration_s, nodes, after, suffice, before)
            if span is None:
                continue
            loss = 0.0
            if self._victims:
                doomed = self.claimed | timeline.taken_at(span.start)
                loss, nodes = self._victims.narrow(span, size, suffice, doomed)
                span = span._replace(nodes=nodes)
            if best is None or (span.start, loss) < (best.start, least):
                best, least = span, loss
                before = math.nextafter(span.start, math.inf) if loss else span.start
        return best
