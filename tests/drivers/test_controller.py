import pytest
from support.fakes import finish, run_clock
from twisted.internet.defer import CancelledError, Deferred

from cobaltlike.drivers.power import Busy, PowerError, Unreachable
from cobaltlike.drivers.power.manager import PowerManager
from cobaltlike.drivers.power.pacing import BmcPacing, Pacing
from cobaltlike.model.nodes import Node
from cobaltlike.timing.waiting import sleep, together


class Device:
    def __init__(self, clock, batch_size=8, device_per_outlet=False, lag_s=0):
        self.clock, self.lag_s = clock, lag_s
        self.batch_size, self.device_per_outlet = batch_size, device_per_outlet
        self.began = clock.seconds()
        self.state, self.commands, self.hung = {}, [], set()

    def outlet(self, text):
        return text

    async def switch(self, outlets, on):
        self.commands.append((self.clock.seconds() - self.began, on, *outlets))
        if self.hung.intersection(outlets):
            await Deferred()
        self.clock.callLater(self.lag_s, self.state.update, dict.fromkeys(outlets, on))
        if not self.lag_s:
            self.state.update(dict.fromkeys(outlets, on))

    async def read(self, outlets):
        return {outlet: self.state.get(outlet, False) for outlet in outlets}


def board(clock, **devices):
    return PowerManager({name: (device, Pacing()) for name, device in devices.items()}, clock)


def wired(power):
    return Node("n", {"power": power})


def test_power_ons_are_staggered_and_power_offs_are_merged(clock):
    switchboard = board(clock, pdu=(pdu := Device(clock)))
    orders = [("1", True), ("2", True), ("3", True), ("4", False), ("5", False)]
    finish(clock, together(switchboard.set(wired(f"pdu:{o}"), on) for o, on in orders), 10)
    assert pdu.commands == [(0, True, "1"), (0, False, "4", "5"), (0.5, True, "2"), (1, True, "3")]


def test_a_bmc_that_confirms_only_after_a_minute_is_waited_for(clock):
    bmc = Device(clock, lag_s=60)
    finish(clock, board(clock, bmc=bmc).set(wired("bmc"), True), 61)
    assert bmc.commands == [(0, True, "n")]


def test_a_command_without_effect_is_repeated_and_then_reported(clock):
    bmc = Device(clock, lag_s=10_000)
    with pytest.raises(PowerError, match="bmc:n took the command, but was not on 1m30s later"):
        finish(clock, board(clock, bmc=bmc).set(wired("bmc"), True), 200)
    assert len(bmc.commands) == 2


class BusyBmc(Device):
    """For `busy_s` after each change, it refuses the methods in `refused`."""

    network_boot = True

    def __init__(self, clock, refused, busy_s):
        super().__init__(clock, batch_size=1, device_per_outlet=True)
        self.refused, self.busy_s, self.boot_settings = refused, busy_s, 0

    def check(self, method):
        now_s = self.clock.seconds() - self.began
        if method in self.refused and now_s < max([(0,), *self.commands])[0] + self.busy_s:
            raise Busy("refused: not now")

    async def switch(self, outlets, on):
        self.check("switch")
        await super().switch(outlets, on)

    async def read(self, outlets):
        self.check("read")
        return await super().read(outlets)

    async def set_network_boot(self, outlet, firmware, pause):
        self.check("boot")
        self.boot_settings += 1


@pytest.mark.parametrize("refused", ["switch", "read", "boot", "switch read boot"])
def test_a_bmc_that_is_busy_for_a_minute_is_waited_for_and_its_mains_are_not_cut(clock, refused):
    bmc, pdu = BusyBmc(clock, refused, 60), Device(clock)
    switchboard = PowerManager({"bmc": (bmc, BmcPacing()), "pdu": (pdu, Pacing())}, clock)
    for on in (False, True):
        finish(clock, switchboard.set(wired("bmc,pdu:1"), on), 150)
    assert (bmc.state, bool(bmc.boot_settings), pdu.commands) == ({"n": True}, True, [])


def test_a_boot_device_that_is_busy_for_good_delays_only_the_first_power_on(clock, logged):
    switchboard = board(clock, bmc=(bmc := BusyBmc(clock, "boot", 10**6)))
    for on, within_s in ((True, 91), (False, 1), (True, 1)):
        finish(clock, switchboard.set(wired("bmc"), on), within_s)
    assert bmc.state == {"n": True}
    assert sum("may boot from its disk: the device refused: not now" in x for x in logged) == 1


def test_a_hung_bmc_delays_nobody_else(clock):
    bmc = Device(clock, batch_size=1, device_per_outlet=True)
    bmc.hung.add("a")
    switchboard, failures = board(clock, bmc=bmc), []
    Deferred.fromCoroutine(switchboard.set(wired("bmc:a"), True)).addErrback(failures.append)
    finish(clock, switchboard.set(wired("bmc:b"), True), within_s=0)
    run_clock(clock, 61)
    assert str(failures[0].value) == "bmc:a gave no answer in 30s"


def test_two_feeds_are_switched_together_once_the_first_way_has_failed(clock):
    bmc, left, right = Device(clock), Device(clock), Device(clock)
    switchboard, node = (
        board(clock, bmc=bmc, left=left, right=right),
        wired("bmc, left:3 + right:4"),
    )
    finish(clock, switchboard.set(node, True))
    assert left.commands == right.commands == []
    bmc.hung.add("n")
    finish(clock, switchboard.set(node, False), 100)
    assert (left.state, right.state) == ({"3": False}, {"4": False})


def test_one_live_feed_means_on_even_if_the_other_cannot_be_read(clock):
    left, right = Device(clock), Dead(clock)
    switchboard, node = board(clock, left=left, right=right), wired("left:3+right:4")
    with pytest.raises(PowerError, match="right:4 is silent"):
        finish(clock, switchboard.read(node), 10)
    left.state["3"] = True
    assert finish(clock, switchboard.read(node), 10) is True


def test_a_node_is_not_off_until_both_its_feeds_are(clock):
    switchboard = board(clock, left=Device(clock), right=Dead(clock))
    with pytest.raises(PowerError, match="right:4 is silent"):
        finish(clock, switchboard.set(wired("left:3+right:4"), False), 20)


class Dead(Device):
    async def switch(self, outlets, on):
        self.commands.append(outlets)
        await self.read(outlets)

    async def read(self, outlets):
        await sleep(self.clock, 6)
        raise Unreachable("is silent")


def test_a_dead_pdu_is_not_waited_for_once_for_each_outlet(clock):
    switchboard = board(clock, pdu=(pdu := Dead(clock)))
    with pytest.raises(PowerError, match="is silent"):
        finish(clock, together(switchboard.set(wired(f"pdu:{n}"), True) for n in range(24)), 15)
    assert len(pdu.commands) == 2


def test_a_cancelled_power_on_that_still_waits_its_turn_is_never_sent(clock):
    switchboard = board(clock, pdu=(pdu := Device(clock)))
    finish(clock, switchboard.set(wired("pdu:1"), True))
    waiting = Deferred.fromCoroutine(switchboard.set(wired("pdu:2"), True))
    waiting.addErrback(lambda failure: failure.trap(CancelledError)).cancel()
    run_clock(clock, 10)
    assert pdu.state == {"1": True}


class Counted(Device):
    """Each command takes a second."""

    under_way = most = 0

    async def switch(self, outlets, on):
        self.under_way += 1
        self.most = max(self.most, self.under_way)
        try:
            await sleep(self.clock, 1)
            await super().switch(outlets, on)
        finally:
            self.under_way -= 1


def test_a_thousand_bmcs_are_asked_a_few_at_a_time(clock):
    switchboard = board(clock, bmc=(bmcs := Counted(clock, 1, device_per_outlet=True)))
    finish(clock, together(switchboard.set(wired(f"bmc:{n}"), True) for n in range(1000)), 32)
    assert (sum(bmcs.state.values()), bmcs.most) == (1000, 32)


def test_bmcs_that_are_known_to_hang_crowd_nobody_out(clock):
    switchboard = board(clock, bmc=(bmcs := Counted(clock, 1, device_per_outlet=True)))
    bmcs.hung.update(map(str, range(64)))
    failing = Deferred.fromCoroutine(
        together(switchboard.set(wired(f"bmc:{n}"), True) for n in range(64))
    )
    failing.addErrback(lambda failure: failure.trap(PowerError))
    run_clock(clock, 65)
    assert bmcs.under_way == 32
    finish(clock, switchboard.set(wired("bmc:healthy"), True), within_s=1)
