"""What pages may ask of the daemons, as in /ask/usage?since=7d. Each answer is JSON."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

import msgspec

from cobaltlike.dashboard import hardware
from cobaltlike.dashboard.daemon_monitor import DaemonMonitor
from cobaltlike.dashboard.nodes import NodeTracker
from cobaltlike.dashboard.pacing import Pacer
from cobaltlike.faults import Fault
from cobaltlike.model.managed_images import PRIVATE, ListedImage, is_managed
from cobaltlike.model.quotas import EVERY_USER
from cobaltlike.parsing.local_time import parse_past_moment, zone_named
from cobaltlike.parsing.text import quoted
from cobaltlike.timing.waiting import Clock

Row = dict[str, Any]

_USAGE_GROUPS = ("user", "project", "queue", "node")
_USAGE_TIMEOUT_S = 120
_DAY_S = 86400


class Questions:
    """Each kind of question has its own Pacer, so that a slow one holds up no other."""

    def __init__(
        self, clock: Clock, monitors: Mapping[str, DaemonMonitor], nodes: NodeTracker
    ) -> None:
        self._clock = clock
        self._system = monitors["system"]
        self._queue_manager = monitors["queue-manager"]
        self._image_store = monitors.get("image-store")
        self.kinds: dict[str, Callable[..., Awaitable[Any]]] = {
            "usage": self._usage,
            "hardware": partial(hardware.kinds, self._system),
            "free": partial(hardware.when_free, self._system, monitors["scheduler"], clock),
            "images": self._images,
            "projects": self._projects,
            "history": lambda *, name: nodes.history(name),
        }
        self._pacers = {kind: Pacer(clock) for kind in self.kinds}

    async def ask(self, kind: str, arguments: Mapping[str, str]) -> Any:
        """Raises Fault for a question that is refused, and Unavailable if it may be asked later."""
        answer = self.kinds[kind]
        try:
            bound = inspect.signature(answer).bind(**arguments)
        except TypeError as error:
            raise Fault(f"{kind}: {error}") from None
        question = frozenset(arguments.items())
        return await self._pacers[kind].ask(question, partial(answer, **bound.kwargs))

    async def _usage(
        self, *, since: str = "30d", until: str = "now", by: str = "user", zone: str = ""
    ) -> Row:
        """What `cobaltlike usage` prints, and the same by `period`: an hour, a day or a month."""
        if by not in _USAGE_GROUPS:
            raise Fault(f"by: {quoted(by)} is none of {', '.join(_USAGE_GROUPS)}")
        now = self._clock.seconds()
        try:
            first, last = (parse_past_moment(one, now, zone_named(zone)) for one in (since, until))
        except ValueError as error:
            raise Fault(str(error)) from None
        if first >= now:
            raise Fault("the period has not begun")
        last = min(last, now)
        days = round((last - first) / _DAY_S)
        period = "hour" if days <= 7 else "day" if days <= 183 else "month"
        ask = partial(
            self._queue_manager.call, "get_usage", first, last, timeout_s=_USAGE_TIMEOUT_S
        )
        *rows, total = await ask([by], zone or None)
        *series, _ = await ask([period], zone or None)
        extent = {"since": first, "until": last, "by": by, "period": period}
        return extent | {"rows": rows, "total": total, "series": series}

    async def _images(self) -> Row:
        """The images that every user may have, each with its times in the pools that have tried it.

        Without the image store there are only the entry images, and a `problem`.
        """
        records: dict[str, list[Row]] = {}
        for record in await self._system.call("get_images"):
            records.setdefault(record["name"], []).append(record)
        entry_images = (name for name in records if not is_managed(name) and name != PRIVATE)
        images: list[Row] = [{"name": name, "label": name} for name in entry_images]
        problem = None
        try:
            images += await self._public_images()
        except Fault as fault:
            problem = str(fault)
        for image in images:
            image["pools"] = [one for one in records.get(image["label"], ()) if one["pool"]]
        return {"images": images, "problem": problem}

    async def _public_images(self) -> list[Row]:
        """The image store takes us for an admin, and lists the private ones too."""
        listed = await self._image_store.call("get_managed_images") if self._image_store else []
        shown = ("name", "label", "version", "owner", "size", "added")
        return [
            {key: getattr(image, key) for key in shown}
            for image in msgspec.convert(listed, list[ListedImage])
            if image.all
        ]

    async def _projects(self) -> list[Row]:
        """Each project, with what `cobaltlike quota` says of it as `use`."""
        projects = await self._queue_manager.call("get_projects")
        reports = await self._queue_manager.call("get_quotas", EVERY_USER.name)
        use = {one["name"]: one for one in reports if one["kind"] == "project"}
        shown = ("name", "members", "groups", "leads", "ends", "has_ended")
        return [
            {key: project[key] for key in shown} | {"use": use[project["name"]]}
            for project in projects
            if project["name"] in use
        ]
