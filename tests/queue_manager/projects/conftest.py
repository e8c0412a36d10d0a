import pytest


@pytest.fixture
def site(world):
    """Alice leads optics, and Bob is in it. Carol is in robots."""
    world.queue_manager.add_project("optics", {"members": ["bob"], "leads": ["alice"]})
    world.queue_manager.add_project("robots", {"members": ["carol"]})
    return world
