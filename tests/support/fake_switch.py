"""A switch on the fake clock, for the World."""

from cobaltlike.drivers.switch import Rejected, SwitchDown
from cobaltlike.timing.waiting import sleep

CALL_S = 2
PORTS = [f"p{number}" for number in range(1, 201)]


def settings(vlans="100-199", ports="p[1-200]", switches=("sw",), more=""):
    """The World's `settings` for private networks."""
    listed = ", ".join(f"{name}: {{ports: '{ports}'}}" for name in switches)
    return f"networks: {{vlans: '{vlans}', switches: {{{listed}}}, {more}}}"


def stored(world, name):
    """A node's record in the system daemon."""
    return world.lives["system"].component._parts.db.nodes[name]


class FakeSwitch:
    """Its ports start in VLAN 1. It moves them one by one, and stops at one that it `rejects`."""

    def __init__(self):
        self.states = dict.fromkeys(PORTS, 1)
        self.down = False
        self.rejects = lambda port, state: False
        self.ignores = lambda port, state: False
        self.call_s = CALL_S
        self.sets = []

    def members(self, vlan):
        return [port for port, state in self.states.items() if state == vlan]

    def driver(self, clock):
        return _Driver(self, clock)


class _Driver:
    """Its calls die with the daemon whose clock it has."""

    def __init__(self, switch, clock):
        self.switch, self.clock, self.is_busy = switch, clock, False

    async def read(self, ports):
        await self._wait()
        return {port: self.switch.states[port] for port in ports if port in self.switch.states}

    async def set(self, wanted):
        await self._wait()
        self.switch.sets.append(dict(wanted))
        for port, state in wanted.items():
            if port not in self.switch.states or self.switch.rejects(port, state):
                raise Rejected("rejected a command: % Not now")
            if not self.switch.ignores(port, state):
                self.switch.states[port] = state
        return await self.read(list(wanted))

    async def _wait(self):
        assert not self.is_busy, "two calls to one switch overlap"
        self.is_busy = True
        await sleep(self.clock, self.switch.call_s / 2)
        self.is_busy = False
        if self.switch.down:
            raise SwitchDown("does not answer: no route to host")
