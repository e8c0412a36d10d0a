import ctypes.util
import fcntl
import gc
import os
import shutil
import signal
from pathlib import Path

import pytest
import txaio
from hypothesis import HealthCheck, settings
from support.fakes import FakeClock
from support.fork_server import ForkServer
from support.lab import Lab
from support.world import World
from twisted.logger import LogLevel, formatEvent, globalLogPublisher

from cobaltlike.agent import libdeflate
from cobaltlike.agent.image_file import Frame

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# Under nohup or a shell's &, the programs that tests signal would inherit that these are ignored.
for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
    if signal.getsignal(number) is signal.SIG_IGN:
        signal.signal(number, lambda *_: None)


def pytest_collection_finish():
    Lab.fork_server = ForkServer()
    gc.freeze()  # Or each full collection would go over all modules and tests.
    gc.enable()


def pytest_collection():
    gc.disable()


@pytest.fixture
def errors():
    """What is logged as an error. A test that expects some takes them out."""
    seen = []

    def observe(event):
        if event["log_level"] in (LogLevel.error, LogLevel.critical):
            seen.append(f"{formatEvent(event)} {event.get('log_failure', '')}")

    globalLogPublisher.addObserver(observe)
    yield seen
    globalLogPublisher.removeObserver(observe)
    assert not seen


@pytest.fixture
def clock(errors):
    txaio.config.loop = clock = FakeClock()
    clock.advance(1_800_000_000)
    return clock


@pytest.fixture
def make_world(tmp_path, clock):
    worlds = []

    def make(**options):
        worlds.append(World(tmp_path, clock, **options))
        return worlds[-1]

    yield make
    for world in worlds:
        world.close()


@pytest.fixture
def world(make_world):
    return make_world()


@pytest.fixture
def make_lab():
    labs = []

    def make(*arguments, **options):
        labs.append(Lab(*arguments, **options))
        labs[-1].start()
        return labs[-1]

    yield make
    for lab in labs:
        lab.close()


@pytest.fixture(scope="module")
def lab():
    """One lab for a module, whose tests leave it as they found it."""
    lab = Lab()
    try:
        lab.start()
        yield lab
    finally:
        lab.close()


@pytest.fixture(scope="session")
def program(pytestconfig):
    """Finds a real counterpart. With --real, a missing one is a failure."""

    def find(name):
        if not (path := shutil.which(name, path=os.environ["PATH"] + ":/usr/sbin:/sbin")):
            (pytest.fail if pytestconfig.option.real else pytest.skip)(f"{name} is not installed")
        return path

    return find


@pytest.fixture(params=["zlib", "libdeflate"])
def unpacked(request):
    """Each way to unpack an image's frame. A ramdisk has the second."""
    if request.param == "zlib":
        return Frame.unpacked
    if not (request.config.option.real or ctypes.util.find_library("deflate")):
        pytest.skip("libdeflate is not installed")
    return libdeflate.unpacked


def pytest_addoption(parser):
    parser.addoption("--real", action="store_true", help="test against every real counterpart")
    parser.addoption("--slow", action="store_true", help="also what CI has no time for")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    sampled = set()
    for item in items:
        marks = {mark.name for mark in item.iter_markers()}
        if "first_case" in marks and not marks & {"real", "slow"}:
            if (test := (item.parent, item.originalname)) in sampled:
                item.add_marker(pytest.mark.real)
            sampled.add(test)
        if item.get_closest_marker("real") and not config.option.real:
            item.add_marker(pytest.mark.skip("needs scripts/test --real"))
        if item.get_closest_marker("slow") and not (config.option.real and config.option.slow):
            item.add_marker(pytest.mark.skip("needs scripts/test --real --slow"))
        if config.option.slow and not item.get_closest_marker("timeout"):
            item.add_marker(pytest.mark.timeout(900))  # Other workers' guests share the cores.
        if _shares_a_fixture(item) and not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(item.module.__name__))


def _shares_a_fixture(item):
    """Each worker that got a test of such a module would make its lab or its server again."""
    return any(found[-1].scope == "module" for found in item._fixtureinfo.name2fixturedefs.values())


@pytest.fixture
def guest_lab():
    """Starts labs of real guests. It takes the lab's owner, and more arguments for `lab up`."""
    from support.guest_lab import GuestLab

    labs = []

    def make(owner=None, *arguments):
        labs.append(GuestLab(owner, *arguments))
        labs[-1].start()
        return labs[-1]

    yield make
    for lab in labs:
        lab.close()


@pytest.fixture(scope="session")
def debian(tmp_path_factory, worker_id):
    """A root tarball. COBALTLIKE_TEST_DEBIAN can name one that was built before."""
    from support.guest_lab import build_debian

    if built := os.environ.get("COBALTLIKE_TEST_DEBIAN"):
        return Path(built)
    own = tmp_path_factory.getbasetemp()
    tarball = (own if worker_id == "master" else own.parent) / "debian.tar"
    with tarball.with_suffix(".lock").open("w") as lock:  # One worker builds it for all.
        fcntl.flock(lock, fcntl.LOCK_EX)
        return tarball if tarball.exists() else build_debian(tarball)
