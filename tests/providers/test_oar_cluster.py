"""The OAR provider, with the real OAR."""

import time

import pytest
from support.allocators import Worker
from support.allocators.oar import OarCluster
from support.lab import eventually

from cobaltlike.providers import LeaseRequest, LeaseStatus, Refused, Site, Unreachable

pytestmark = [pytest.mark.real, pytest.mark.xdist_group("oar"), pytest.mark.timeout(900)]

FRONTEND = {"frontend": "frontend", "ssh": {"known_hosts_file": "~/.ssh/known_hosts"}}


@pytest.fixture(scope="module")
def cluster():
    cluster = OarCluster()
    try:
        cluster.start()
        yield cluster
    finally:
        cluster.close()


@pytest.fixture
def start_worker(cluster):
    workers = []

    def start(prefix="t-", **settings):
        site = Site(prefix, 60, "/nonexistent", "/nonexistent")
        workers.append(Worker(cluster, "cobaltlike.providers.oar:Oar", settings, site))
        return workers[-1]

    yield start
    for worker in workers:
        worker.close()
    cluster.revoke()
    eventually(lambda: not cluster.listing())


def wish(nodes=1, walltime_s=300, tag="t-1", name=None, **attrs):
    return LeaseRequest(tag, "ann", nodes, walltime_s, name=name, attrs=attrs)


def reaches(worker, handle, standing):
    def reached():
        time.sleep(0.2)
        status = worker.poll(handle)
        return status if status.standing is standing else None

    return eventually(reached, 120)


def test_a_lease_through_a_front_end(cluster, start_worker):
    resources = "{network_address != 'node3'}/nodes=$nodes"
    options = ["--project", "my $HOME"]
    worker = start_worker(
        **FRONTEND, resources=resources, options=options, types=["timesharing=*,*"]
    )
    handle = worker.request(wish(name="a b;$(c)'", cluster="blue"))
    status = reaches(worker, handle, LeaseStatus.ACTIVE)
    assert (status.hosts, status.env) == (("node4",), {"OAR_JOB_ID": handle})
    cluster.namespace.run("ssh", "node4", "true", user=cluster.user)
    (job,) = cluster.listing()
    assert (job["name"], job["project"]) == ("a_b___c__", "my $HOME")
    assert job["types"] == ["timesharing=*,*"]

    worker.extend(handle, 600)
    assert "walltime=0:11:0" in cluster.namespace.run("oarstat", "-f", "-j", handle).stdout
    worker.extend(handle, 600)
    with pytest.raises(Refused, match="cannot increase by more than 2:0:0"):
        worker.extend(handle, 86400)

    worker.release(handle)
    worker.release(handle)
    assert "User nobody requested to frag" in reaches(worker, handle, LeaseStatus.GONE).reason
    assert worker.find_ours() == {}


def test_a_job_that_oarsub_stored_before_it_failed_is_ours(cluster, start_worker):
    worker, stranger = start_worker(), start_worker("other-")
    with cluster.serverless():
        handle = worker.request(wish(**cluster.possible["attrs"], nodes=2))
        assert worker.request(wish()) == handle
    assert worker.find_ours() == {handle: "t-1"}
    assert stranger.find_ours() == {}
    assert stranger.poll(handle).standing is LeaseStatus.GONE
    stranger.release(handle)
    assert reaches(worker, handle, LeaseStatus.ACTIVE).hosts == ("node1", "node2")

    with cluster.outage():
        for call in (worker.poll, worker.release, lambda _: worker.request(wish(tag="t-2"))):
            with pytest.raises(Unreachable, match="oarstat failed"):
                call(handle)
    assert worker.poll(handle).standing is LeaseStatus.ACTIVE
    cluster.revoke()
    assert "User root requested to frag" in reaches(worker, handle, LeaseStatus.GONE).reason


def test_a_waiting_job_says_when_it_is_due(cluster, start_worker):
    worker = start_worker()
    with cluster.crowded():
        handle = worker.request(wish())
        eventually(lambda: f"job {handle} is Waiting, to start at 2" in worker.poll(handle).reason)
        assert [job["Job_Id"] for job in cluster.listing()] == [int(handle)]
        with pytest.raises(Refused, match="only a running job"):
            worker.extend(handle, 600)
        worker.release(handle)
        reaches(worker, handle, LeaseStatus.GONE)


@pytest.mark.slow
def test_the_walltime_ends_a_lease_that_nobody_releases(start_worker):
    worker = start_worker(margin_s=0)
    handle = worker.request(wish(walltime_s=5))
    assert "(Elapsed) (WALLTIME)" in reaches(worker, handle, LeaseStatus.GONE).reason


@pytest.mark.slow
def test_a_best_effort_lease_gives_way(cluster, start_worker):
    worker = start_worker(optional_types=["besteffort"])
    handle = worker.request(wish(types="besteffort"))
    reaches(worker, handle, LeaseStatus.ACTIVE)
    with cluster.crowded():
        assert "BESTEFFORT_KILL" in reaches(worker, handle, LeaseStatus.GONE).reason


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({}, "not enough resources"),
        ({"types": ["unheard_of"]}, "unheard_of"),
        ({"options": ["-q", "nowhere"]}, "queue nowhere does not exist"),
        ({"options": ["--nonsense"]}, "Unknown option: nonsense"),
    ],
)
def test_oar_s_refusal_is_passed_on(cluster, start_worker, settings, reason):
    impossible = wish(cluster.impossible["nodes"], **cluster.impossible["attrs"])
    with pytest.raises(Refused, match=reason):
        start_worker(**settings).request(impossible)
    assert cluster.listing() == []


def test_only_oar_s_word_makes_a_job_gone(start_worker):
    assert start_worker().poll("9999").reason == "OAR knows no job 9999 of ours"
    with pytest.raises(Unreachable, match="Connection refused"):
        start_worker(frontend="frontend", ssh={"port": 23}).poll("9999")
    with pytest.raises(Unreachable, match="says nothing of job 9999"):
        start_worker(frontend="frontend", ssh={"program": "true"}).poll("9999")
