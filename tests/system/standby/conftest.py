import pytest


@pytest.fixture
def make(make_world):
    """Everybody may use debian and fedora. Only alice may use secret."""

    def make(**options):
        world = make_world(**{"nodes": 1, "settings": "agent: {}"} | options)
        world.image_store.shared |= {world.image_store.add(n).name for n in ("debian", "fedora")}
        world.image_store.add("secret")
        return world

    return make
