import pytest
from support.sweeps import Bench


@pytest.fixture
def bench(make_world, tmp_path, monkeypatch, request):
    """Its parameter, if it has one, is settings for the queue-manager."""
    own = f"}}\nqueue_manager: {{{getattr(request, 'param', '')}"
    world = make_world(nodes=0, scheduler=own)
    world.add_nodes(["e1", "e2", "e3"], cluster="east")
    world.add_nodes(["w1", "w2", "w3"], cluster="west")
    bench = Bench(world, tmp_path / "work")
    bench.stand_in(monkeypatch)
    return bench
