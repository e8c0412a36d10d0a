from support.fakes import run_clock
from twisted.internet.defer import Deferred
from twisted.internet.testing import MemoryReactorClock

from cobaltlike.component.base import Component
from cobaltlike.component.reconciler import Reconciler
from cobaltlike.component.rpc.decorators import automatic
from cobaltlike.faults import Unavailable
from cobaltlike.system.execution.forker_client import ForkerClient
from cobaltlike.timing.waiting import sleep


class Ticker(Component):
    def __init__(self, clock):
        super().__init__(clock, store=None)
        self.runs = []

    @automatic(period=5)
    async def tick(self):
        self.runs.append(self.clock.seconds())
        await sleep(self.clock, 12)
        if len(self.runs) == 1:
            raise KeyError("a bug")


def test_a_periodic_method_never_overlaps_itself_and_outlives_an_exception(clock, errors):
    ticker = Ticker(clock)
    ticker.start()
    run_clock(clock, 40)
    assert [time - ticker.runs[0] for time in ticker.runs] == [0, 17, 34]
    assert "a bug" in errors.pop()
    ticker.stop()
    assert not clock.getDelayedCalls()


def test_pokes_during_a_step_become_one_more_step_and_delay_no_other_key(clock):
    steps = []

    async def step(key):
        steps.append((key, gate := Deferred()))
        await gate

    driver = Reconciler("thing", clock, step)
    for key in "aaab":
        driver.poke(key)
        clock.advance(0)
    assert [key for key, _ in steps] == ["a", "b"]
    for index in (0, 2):
        steps[index][1].callback(None)
        clock.advance(0)
    assert [key for key, _ in steps] == ["a", "b", "a"]


def test_a_step_is_woken_at_its_exact_time_although_timers_are_batched(clock):
    due, times = clock.seconds() + 100.25, []

    async def step(key):
        times.append(clock.seconds())
        return due if clock.seconds() < due else None

    Reconciler("thing", clock, step).poke("a")
    run_clock(clock, 200)
    assert (times[-1], len(times)) == (due, 3)


def test_a_failing_step_is_retried_ever_more_slowly(clock):
    times = []

    async def step(key):
        times.append(clock.seconds())
        raise Unavailable("not now")

    Reconciler("thing", clock, step).poke("a")
    run_clock(clock, 60)
    assert times[1] - times[0] < 0.2
    assert 4 <= times[-1] - times[-2] <= 5


def test_a_daemon_that_is_stopped_while_it_connects_logs_no_error(clock, tmp_path):
    component = Component(clock, None)
    component.keep_running(ForkerClient(MemoryReactorClock(), tmp_path).stay_connected(print))
    (work,) = component._background
    component.stop()
    assert work.result is None
