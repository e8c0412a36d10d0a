"""Sick BMCs, and the outlets behind them, on a fake clock."""

import math

import pytest
from support.fakes import finish, run_clock
from twisted.internet.defer import CancelledError, Deferred

from cobaltlike.drivers.power import PowerError, Unreachable
from cobaltlike.drivers.power.manager import PowerManager
from cobaltlike.drivers.power.pacing import BmcPacing, Pacing
from cobaltlike.model.nodes import Node
from cobaltlike.timing.waiting import together

NODE = Node("n", {"power": "bmc,pdu:1+pdu:2"})
BMC_ONLY = Node("n", {"power": "bmc"})
WAKE_S = 70


class Bmc:
    """Lives on its node's mains. When they return, it starts afresh and the node stays off."""

    batch_size, device_per_outlet = 1, True

    def __init__(self, clock):
        self.clock = clock
        self.running = self.frozen = self.ignores = self.fussy = False
        self.awake_at = self.lag_s = self.silence_s = 0
        self.wake_s = WAKE_S
        self.most_in_a_second = math.inf
        self.asked = []

    def outlet(self, text):
        return text

    def mains(self, on):
        self.running = self.frozen = self.ignores = False
        self.awake_at = self.clock.seconds() + self.wake_s if on else math.inf

    async def switch(self, outlets, on):
        await self._answer()
        if self.fussy and on == self.running:
            raise PowerError("refused")
        if on != self.running and not self.ignores:
            self.clock.callLater(self.lag_s, setattr, self, "running", on)
            self.awake_at = self.clock.seconds() + self.silence_s

    async def read(self, outlets):
        await self._answer()
        return dict.fromkeys(outlets, self.running)

    async def _answer(self):
        self.asked.append(now := self.clock.seconds())
        self.frozen |= sum(now - then < 1 for then in self.asked) > self.most_in_a_second
        if self.frozen:
            await Deferred()
        if now < self.awake_at:
            raise Unreachable("is dark")


class Pdu:
    batch_size, device_per_outlet = 8, False

    def __init__(self, bmc):
        self.bmc, self.live, self.story = bmc, {"1", "2"}, []

    def outlet(self, text):
        return text

    async def switch(self, outlets, on):
        before = bool(self.live)
        self.live = self.live | set(outlets) if on else self.live - set(outlets)
        if before != bool(self.live):
            self.story.append("on" if on else "off")
            self.bmc.mains(on)

    async def read(self, outlets):
        return {outlet: outlet in self.live for outlet in outlets}


class Site:
    def __init__(self, clock):
        self.clock = clock
        self.bmc = Bmc(clock)
        self.pdu = Pdu(self.bmc)
        self.restart()
        run_clock(clock, 3600)

    def restart(self, **pacing):
        drivers = {"bmc": (self.bmc, BmcPacing(**pacing)), "pdu": (self.pdu, Pacing())}
        self.board = PowerManager(drivers, self.clock)

    def set(self, on, node=NODE, within_s=1000):
        finish(self.clock, self.board.set(node, on), within_s)

    def read(self):
        return finish(self.clock, self.board.read(NODE), 100)

    def interrupt_power_on(self):
        self.bmc.lag_s = 10
        started = Deferred.fromCoroutine(self.board.set(BMC_ONLY, True))
        run_clock(self.clock, 3)
        started.addErrback(lambda failure: failure.trap(CancelledError)).cancel()

    def stays_off(self):
        run_clock(self.clock, 300)
        return not self.bmc.running


@pytest.fixture
def site(clock):
    return Site(clock)


def test_a_bmc_that_confirms_only_after_a_minute_is_not_given_up(site):
    site.bmc.lag_s = 60
    site.set(True, within_s=63)
    assert (site.bmc.running, site.pdu.story) == (True, [])


def test_a_bmc_that_is_silent_while_its_node_starts_is_not_given_up(site):
    site.bmc.silence_s = 60
    site.set(True, within_s=63)
    assert (site.bmc.running, site.pdu.story) == (True, [])


def test_a_bmc_that_refuses_to_switch_off_what_is_off_has_not_failed(site):
    site.bmc.fussy = True
    site.set(False, BMC_ONLY)
    assert len(site.bmc.asked) == 3


@pytest.mark.parametrize(("pacing", "freezes"), [({}, False), ({"pause_s": 0}, True)])
def test_pacing_keeps_a_run_of_commands_from_freezing_a_bmc(site, pacing, freezes):
    site.bmc.most_in_a_second = 3
    site.restart(**pacing)
    finish(site.clock, together(site.board.read(NODE) for _ in range(10)), 1000)
    assert site.bmc.frozen is freezes


def test_a_node_that_was_cut_after_its_bmc_froze_comes_on_again(site, logged):
    site.bmc.running = site.bmc.frozen = True
    site.set(False)
    assert (site.bmc.running, site.pdu.live) == (False, set())
    assert logged == ["bmc:n gave no answer in 30s; trying pdu:1+pdu:2"]
    site.set(True, within_s=WAKE_S + 10)
    assert (site.bmc.running, site.pdu.live) == (True, {"1", "2"})


def test_it_comes_on_again_even_if_the_daemon_has_forgotten_the_cut(site):
    site.bmc.running = site.bmc.frozen = True
    site.set(False)
    site.restart()
    assert site.read() is False
    site.set(True)
    assert (site.bmc.running, site.pdu.story) == (True, ["off", "on"])


def test_a_bmc_whose_outlet_was_cut_is_not_asked(site):
    site.bmc.frozen = True
    site.set(False)
    site.bmc.asked.clear()
    site.set(False)
    assert (site.read(), site.bmc.asked) == (False, [])


@pytest.mark.parametrize("fault", ["ignores", "frozen"])
def test_a_bmc_that_does_not_switch_on_is_restarted_at_its_outlet(site, fault):
    site.set(False)
    setattr(site.bmc, fault, True)
    site.set(True)
    assert (site.bmc.running, site.pdu.story) == (True, ["off", "on"])


def test_power_on_never_cuts_a_node_that_may_be_running(site):
    site.set(False)
    site.set(True)
    site.bmc.frozen = True
    with pytest.raises(PowerError, match=r"no answer in 30s; then pdu:1\+pdu:2 is on, .* cycle"):
        site.set(True)
    assert (site.bmc.running, site.pdu.story) == (True, [])


def test_a_live_outlet_does_not_prove_that_the_node_is_on(site):
    site.bmc.frozen = True
    assert site.read() is None


def test_a_bmc_that_never_wakes_leaves_the_node_to_start_by_itself(site, logged):
    site.bmc.frozen, site.bmc.wake_s = True, math.inf
    site.set(False)
    site.set(True)
    assert site.pdu.live == {"1", "2"}
    assert logged[-1] == "bmc:n is silent, though pdu:1+pdu:2 is on"


def test_a_bmc_that_wakes_and_still_does_nothing_is_reported(site):
    site.set(False)
    site.bmc.lag_s = 10_000
    with pytest.raises(PowerError, match="took the command, but was not on"):
        site.set(True)


def test_off_waits_for_an_on_that_is_under_way(site):
    site.bmc.lag_s = 10
    finish(site.clock, together(site.board.set(BMC_ONLY, on) for on in (True, False)), 100)
    assert site.stays_off()


def test_off_is_not_lost_behind_an_on_that_was_cancelled(site):
    site.interrupt_power_on()
    site.set(False, BMC_ONLY)
    assert site.stays_off()


def test_off_is_not_lost_behind_an_on_from_before_a_restart(site):
    site.interrupt_power_on()
    site.restart()
    site.set(False, BMC_ONLY)
    assert site.stays_off()


def test_a_bmc_is_not_a_feed(site):
    with pytest.raises(ValueError, match="use a comma"):
        site.board.routes(Node("n", {"power": "bmc+pdu:1"}))
