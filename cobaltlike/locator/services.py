"""The daemons that have said where they are."""

from operator import attrgetter

from cobaltlike.component.store.store import Store
from cobaltlike.faults import Code, Fault
from cobaltlike.locator.state import Registration
from cobaltlike.parsing import fields
from cobaltlike.parsing.queries import Spec, View
from cobaltlike.parsing.urls import split_url, url_of
from cobaltlike.timing.waiting import Clock

LAPSE_S = 180
MAX_SERVICES = 100

SERVICES: View[Registration] = View(
    "name",
    {
        "tag": lambda service: "service",
        **{name: attrgetter(name) for name in Registration.__struct_fields__},
    },
)

_READERS: fields.Readers = {
    "name": ("name", fields.name),
    "location": ("location", lambda url: url_of(*split_url(url))),
}


class ServiceRegistry:
    """The daemons' addresses. They are stored, so that clients get answers after a restart."""

    def __init__(self, store: Store, clock: Clock) -> None:
        self._table = store.table("services", Registration)
        self._clock = clock

    def select(self, specs: list[Spec]) -> list[Registration]:
        return sorted(SERVICES.select(self.current(), specs), key=attrgetter("name"))

    def current(self) -> dict[str, Registration]:
        since = self._clock.seconds() - LAPSE_S
        return {name: service for name, service in self._table.items() if service.stamp > since}

    def register(self, name: str, location: str) -> None:
        """A transaction."""
        values = fields.read({"name": name, "location": location}, _READERS, Code.GENERAL, _READERS)
        for lapsed in self._table.keys() - self.current().keys():
            self._table.delete(lapsed)
        if name not in self._table and len(self._table) >= MAX_SERVICES:
            raise Fault(f"the limit of {MAX_SERVICES} services is reached")
        self._table.put(name, Registration(**values, stamp=self._clock.seconds()))

    def unregister(self, name: str) -> None:
        """A transaction."""
        if name in self._table:
            self._table.delete(name)
