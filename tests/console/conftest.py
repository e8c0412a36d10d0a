import pytest
from support.consoles import ConsoleSite


@pytest.fixture
def make_site(make_world):
    def make(console=None, **options):
        return ConsoleSite(make_world(**{"nodes": 1} | options), **console or {})

    return make


@pytest.fixture
def site(make_site):
    return make_site()
