import pytest
from support.quota_site import QuotaSite


@pytest.fixture
def site(tmp_path, clock):
    site = QuotaSite(tmp_path, clock)
    yield site
    site.close()
