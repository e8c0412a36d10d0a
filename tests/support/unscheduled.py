"""For a module whose tests place jobs themselves, or never do."""

import pytest


@pytest.fixture
def world(make_world):
    return make_world(daemons=["system", "queue-manager"])
