"""Users who reserve nodes in a World."""

import math

HOUR = 3600
_SHOWN = ["name", "start", "duration", "partitions", "users", "owner", "project", "kernel"]


def allowing(**bounds):
    """The scheduler's settings for a site whose users may reserve."""
    pairs = ", ".join(f"{key}: {value}" for key, value in ({"max_nodes": "all"} | bounds).items())
    return f"user_reservations: {{{pairs}}}"


class Reserver:
    """Times are given and returned as seconds from `zero`, which is the next whole minute."""

    def __init__(self, world, name):
        self.world, self.name = world, name
        self.scheduler = world.called_by(name, "scheduler")
        self.zero = 60 * math.ceil(world.clock.seconds() / 60)

    def reserve(self, name="r", nodes=2, at=HOUR, duration=HOUR, **fields):
        spec = {"name": name, "start": self.zero + at, "duration": duration, "timezone": "UTC"}
        spec |= {} if "partitions" in fields else {"nodecount": nodes}
        self.scheduler.add_reservations([spec | fields])
        return self.shown(name)

    def change(self, name="r", **updates):
        self.scheduler.set_reservations([{"name": name}], updates)
        return self.shown(name)

    def release(self, name="r"):
        self.scheduler.release_reservations([{"name": name}])

    def shown(self, name="r"):
        found = self.scheduler.get_reservations([dict.fromkeys(_SHOWN, "*") | {"name": name}])
        return found[0] if found else None

    def free(self, nodes=2, duration=HOUR, **fields):
        spec = {"nodecount": nodes, "duration": duration, "start": self.zero, **fields}
        reply = self.scheduler.get_free_times(spec)
        assert reply["refusal"] is None
        return [(one["first"] - self.zero, one["last"] - self.zero) for one in reply["starts"]]

    def notices(self):
        return [notice["text"] for notice in self.scheduler.get_reservation_notices()]
