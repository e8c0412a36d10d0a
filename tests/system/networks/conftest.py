import pytest
from support import fake_switch


@pytest.fixture
def world(make_world):
    """Four nodes, with the ports p1 and p2, p3 and p4, and so on."""
    world = make_world(settings=fake_switch.settings("100-102", "p[1-12]") + ", agent: {}")
    world.image_store.add("debian")
    world.cable(["n1", "n2", "n3", "n4"], ports=2)
    world.switch.sets.clear()
    return world
