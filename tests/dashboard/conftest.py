from contextlib import ExitStack

import pytest
from support.browser import chromium
from support.world import ADMIN, DAEMONS, Life, Wire
from support.world_page import WorldPage

from cobaltlike.dashboard.api import Dashboard


@pytest.fixture(scope="module")
def browser(program):
    with chromium(program("chromium")) as browser:
        yield browser


@pytest.fixture
def watch():
    started = []

    def start(world):
        life = Life(world.clock)
        peers = {name: Wire(world, name, ADMIN, life) for name in DAEMONS}
        started.append(dashboard := Dashboard(life, peers))
        dashboard.start()
        world.wait(1)
        return dashboard

    yield start
    for dashboard in started:
        dashboard.clock.alive = False
        dashboard.stop()


@pytest.fixture
def look_at(browser, watch):
    """Opens a world's dashboard in Chromium. The options are those of a Playwright page."""
    with ExitStack() as stack:
        yield lambda world, **options: stack.enter_context(
            WorldPage(world, watch(world)).opened(browser, **options)
        )
