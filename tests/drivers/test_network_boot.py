"""When the boot device is set, and what a failure causes, on a fake clock."""

import pytest
from support.fakes import finish
from twisted.internet.defer import Deferred

from cobaltlike.drivers.power import PowerError, Unreachable
from cobaltlike.drivers.power.ipmi_boot import set_boot_flags
from cobaltlike.drivers.power.manager import PowerManager
from cobaltlike.drivers.power.pacing import BmcPacing, Pacing
from cobaltlike.model.health import power_failures
from cobaltlike.model.nodes import Node
from cobaltlike.timing.waiting import sleep, together

NODE = Node("n", {"power": "bmc", "firmware": "UEFI"})


class Pdu:
    batch_size, device_per_outlet = 1, False

    def __init__(self, clock):
        self.clock, self.on_at, self.dead = clock, {}, False

    def outlet(self, text):
        return text

    async def switch(self, outlets, on):
        if self.dead:
            raise Unreachable("is dead")
        self.on_at[outlets[0]] = self.clock.seconds() if on else None

    async def read(self, outlets):
        return {outlet: self.on_at.get(outlet) is not None for outlet in outlets}


class Bmc(Pdu):
    device_per_outlet = network_boot = True

    def __init__(self, clock):
        super().__init__(clock)
        self.set_at, self.firmwares, self.fault = {}, [], None

    async def set_network_boot(self, outlet, firmware, pause):
        if self.fault == "hangs":
            await Deferred()
        if self.fault:
            raise PowerError(self.fault)
        await pause()
        self.set_at[outlet] = self.clock.seconds()
        self.firmwares.append(firmware)


@pytest.fixture
def bmc(clock):
    return Bmc(clock)


@pytest.fixture
def board(clock, bmc):
    pacing = BmcPacing(parallel=1, settle_time_s=0)
    return PowerManager({"bmc": (bmc, pacing), "pdu": (Pdu(clock), Pacing())}, clock)


def test_power_on_follows_after_one_pause_however_many_nodes_wait(clock, bmc, board):
    nodes = [Node(f"n{number}", {"power": "bmc"}) for number in range(70)]
    finish(clock, together(board.set(node, True) for node in nodes), 1000)
    assert {bmc.on_at[node.name] - bmc.set_at[node.name] for node in nodes} == {1}


@pytest.mark.parametrize("power", ["bmc", "bmc,pdu:1", "pdu:1,bmc"])
def test_the_bmc_is_asked_on_any_route_and_only_for_power_on(clock, bmc, board, power):
    node = Node("n", NODE.attributes | {"power": power})
    for on in (False, True):
        finish(clock, board.set(node, on), 100)
    assert bmc.firmwares == ["uefi"]


@pytest.mark.parametrize(("fault", "words"), [("refused", "refused"), ("hangs", "no answer")])
def test_a_failure_stops_no_power_on_and_is_reported_once(clock, bmc, board, logged, fault, words):
    before = power_failures["bmc"]
    for now, warnings in [(fault, 1), (fault, 1), (None, 1), (fault, 2)]:
        bmc.fault, bmc.on_at = now, {}
        finish(clock, board.set(NODE, True), 100)
        assert "n" in bmc.on_at
        assert len(logged) == power_failures["bmc"] - before == warnings
    assert words in logged[0]
    assert "system.power.bmc.network_boot" in logged[0]


def test_a_dead_bmc_is_only_a_failed_power_on(clock, bmc, board, logged):
    bmc.fault, bmc.dead = "hangs", True
    with pytest.raises(PowerError, match="is dead"):
        finish(clock, board.set(NODE, True), 100)
    assert logged == []


class Flags:
    """IPMI boot flags with the options that ipmi_sim does not keep."""

    def __init__(self, clock, options=0, refuses=0, drops=0):
        self.clock, self.options, self.device = clock, options, 0
        self.refuses, self.drops, self.times = refuses, drops, []

    async def send(self, request):
        self.times.append(self.clock.seconds())
        if request[1] == 0x09:
            return f" 01 05 {self.options:02x} {self.device:02x} 00 00 00\n"
        if request[2] != 0x05 or request[3] & self.refuses:
            raise PowerError("refused")
        self.options, self.device = request[3] & ~self.drops, request[4]
        return "\n"

    def set(self, firmware):
        finish(self.clock, set_boot_flags(self.send, firmware, lambda: sleep(self.clock, 1)), 10)


@pytest.mark.parametrize(("before", "after"), [(0x20, 0xE0), (0xA0, 0xE0), (0x80, 0xC0)])
def test_ipmi_keeps_the_mode_that_is_reported(clock, before, after):
    (flags := Flags(clock, before)).set(None)
    assert (flags.options, flags.device) == (after, 0x04)


@pytest.mark.parametrize(
    ("quirk", "options", "words"),
    [
        ({"refuses": 0x40}, 0xA0, "next boot only"),
        ({"drops": 0x40}, 0xA0, "next boot only"),
        ({"drops": 0x20}, 0xC0, "reports bios and not uefi"),
    ],
)
def test_ipmi_says_what_the_bmc_did_not_take(clock, quirk, options, words):
    flags = Flags(clock, **quirk)
    with pytest.raises(PowerError, match=words):
        flags.set("uefi")
    assert (flags.options, flags.device) == (options, 0x04)
    assert len(set(flags.times)) == len(flags.times)
