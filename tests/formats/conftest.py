from contextlib import closing

import pytest
from support.busy_stores import BusyWorldWithStores


@pytest.fixture
def world(tmp_path, errors):
    with closing(BusyWorldWithStores(tmp_path)) as world:
        yield world
