import pytest

from cobaltlike.client import Cluster


@pytest.fixture
def cluster(lab, tmp_path, monkeypatch):
    """Whatever a test does, it must leave no job."""
    monkeypatch.chdir(tmp_path)
    yield (cluster := Cluster(lab.folder / "run"))
    cluster.wait([job.id for job in cluster.list()], timeout=60)
