import itertools
import re
import time
from pathlib import Path

import pytest
from msgspec.structs import astuple
from support.allocators import Worker
from support.allocators.htcondor import CLOSED_PORT, COLLECTOR_PORT, MACHINES, SCHEDD, CondorPool
from support.lab import eventually

from cobaltlike.config.reader import SettingsError, parse
from cobaltlike.providers import LeaseRequest, LeaseStatus, Refused, Site, Unreachable
from cobaltlike.providers.htcondor import HtCondor

pytestmark = [pytest.mark.xdist_group(__name__), pytest.mark.timeout(600)]
real = pytest.mark.real

_serials = itertools.count()


def wish(nodes=1, attrs=None, prefix="ours-"):
    name = '$(x) "\\ $ENV(HOME)'
    return LeaseRequest(f"{prefix}{next(_serials)}", "ann", nodes, 1, name=name, attrs=attrs or {})


def reaches(provider, handle, standing):
    return eventually(lambda: (now := provider.poll(handle)).standing is standing and now)


@pytest.fixture(scope="module")
def pool():
    pool = CondorPool()
    try:
        pool.start()
        yield pool
    finally:
        pool.close()


@pytest.fixture
def connect(pool):
    workers = []

    def make(keepalive_s=600, **settings):
        site = Site("ours-", keepalive_s, pool.env["HOME"], pool.env["HOME"])
        name = "cobaltlike.providers.htcondor:HtCondor"
        workers.append(Worker(pool, name, pool.settings | settings, site))
        return workers[-1]

    yield make
    for worker in workers:
        worker.close()
    pool.revoke()


@pytest.mark.parametrize(
    ("nodes", "machines", "count"),
    [(3, None, 3), (1, "a,b", 2), (2, "a, b,", 2), (1, "a,A,a.example.org", 1)],
)
def test_machines_are_counted(nodes, machines, count):
    settings = HtCondor.Settings(host_suffix=".example.org")
    assert HtCondor.check(settings, wish(nodes, machines and {"machines": machines})) == count


@pytest.mark.parametrize(
    ("nodes", "attrs", "complaint"),
    [
        (1, {"machine": "a"}, "unknown attribute 'machine'; did you mean 'machines'"),
        (1, {"machines": ","}, "attribute machines: the list is empty"),
        (1, {"machines": True}, "attribute machines: True is not text"),
        (1, {"machines": 'a" || true'}, "is not a machine's name"),
        (1, {"machines": "$(HOME)"}, "is not a machine's name"),
        (1, {"machines": "a\nqueue"}, "is not one plain line"),
        (3, {"machines": "a,b"}, "machines names 2, but -n is 3; give -n 2"),
    ],
)
def test_a_misshapen_wish_is_refused(nodes, attrs, complaint):
    with pytest.raises(Refused, match=complaint):
        HtCondor.check(HtCondor.Settings(), wish(nodes, attrs))


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("schedd: a b", "not a schedd's name"),
        ("collector: http://cm", "not HOST or HOST:PORT"),
        ("host_suffix: '*.org'", "not the end of a host name"),
        ("timeout: 1m", "at most 30s"),
    ],
)
def test_settings_that_cannot_work_are_refused(text, complaint):
    with pytest.raises(SettingsError, match=complaint):
        parse(text, Path("a.yaml")).read(HtCondor.Settings)


def test_the_example_is_valid(pytestconfig):
    file = pytestconfig.rootpath / "etc/cobaltlike/providers/htcondor.yaml"
    text = re.sub(r"# (\w+: \S+)$", r"\1", file.read_text(), flags=re.MULTILINE)
    pool = parse(text, file).entries()["system"].entries()["providers"].entries()["pool"]
    settings = pool.read(HtCondor.Settings, skip=["driver"])
    assert None not in astuple(settings)


@real
def test_named_machines_are_held_whole_through_a_remote_schedd(pool, connect):
    remote = {"collector": f"127.0.0.1:{COLLECTOR_PORT}", "schedd": SCHEDD}
    condor = connect(condor_config=pool.folder / "client.conf", **remote)
    with pool.crowded(["node1.test"]):
        handle = condor.request(asked := wish(attrs={"machines": "node2,NODE1.test"}))
        partly = "1 of 2 machines held; waiting for node1.test"
        eventually(lambda: condor.poll(handle).reason == partly)
        assert len(pool.listing()) == 2
    status = reaches(condor, handle, LeaseStatus.ACTIVE)
    assert status.hosts == ("node2.test", "node1.test")
    assert pool.namespace.run("getent", "hosts", "node2.test").stdout.startswith("127.0.0.12")
    assert pool.condor("q", "-af", "CpusProvisioned", "MemoryProvisioned") == "4 4000\n" * 2
    assert condor.find_ours() == {handle: asked.tag}
    condor.extend(handle, 7200)
    for _ in range(2):
        condor.release(handle)
        condor.renew(handle)
        assert condor.poll(handle).reason == "released"
    assert (pool.listing(), condor.find_ours()) == ([], {})
    with pytest.raises(Refused, match="released"):
        condor.extend(handle, 7200)


@real
def test_a_lease_outlasts_an_outage_and_ends_with_one_eviction(pool, connect):
    condor, hasty = connect(), connect(timeout_s=0.5)
    handle = condor.request(wish(**pool.possible))
    active = reaches(condor, handle, LeaseStatus.ACTIVE)
    assert set(active.hosts) == set(MACHINES)
    pool.signal("schedd", "STOP")
    try:
        with pytest.raises(Unreachable, match=r"the schedd did not answer within 0\.5s"):
            hasty.poll(handle)
    finally:
        pool.signal("schedd", "CONT")
    with pool.outage():
        for call in (condor.poll, condor.renew, condor.release, lambda _: condor.find_ours()):
            with pytest.raises(Unreachable, match="the schedd: "):
                call(handle)
    assert condor.poll(handle) == active
    pool.condor("vacate", "-fast", "node1.test")
    gone = reaches(condor, handle, LeaseStatus.GONE)
    assert gone.reason.startswith("the placeholder on node1.test was evicted")
    assert pool.listing() == []
    eventually(lambda: not pool.condor("q", "-af", "ProcId"))
    assert condor.poll(handle) == gone


@real
@pytest.mark.slow
def test_a_lease_outlasts_a_crash_of_the_schedd_and_is_renewed_and_released_after_it(pool, connect):
    condor = connect(keepalive_s=40)
    handle = condor.request(asked := wish(**pool.possible))
    active = reaches(condor, handle, LeaseStatus.ACTIVE)
    condor.renew(handle)
    unless_renewed = time.time() + 41
    with pool.schedd_crashed(), pytest.raises(Unreachable, match="the schedd: "):
        condor.poll(handle)

    def has_outlived_it():
        condor.renew(handle)
        assert condor.poll(handle) == active
        time.sleep(1)
        reconnections = (pool.folder / "log/ShadowLog").read_text().count("Reconnect SUCCESS")
        return reconnections == len(MACHINES) and time.time() > unless_renewed + 5

    eventually(has_outlived_it, 200)
    assert condor.find_ours() == {handle: asked.tag}
    condor.release(handle)
    assert condor.poll(handle).reason == "released"
    with pool.crowded():  # The machines take other jobs again.
        assert pool.listing() == []


@real
def test_polling_does_not_renew_and_renewing_does(connect):
    condor = connect(keepalive_s=6)
    renewed, polled = condor.request(wish()), condor.request(wish())

    def expired():
        condor.renew(renewed)
        return condor.poll(polled).standing is LeaseStatus.GONE

    eventually(expired)
    assert condor.poll(polled).reason == "the placeholders were not renewed in time"
    assert condor.poll(renewed).standing is not LeaseStatus.GONE


@real
def test_what_is_done_to_one_waiting_placeholder_ends_all(pool, connect):
    condor = connect()
    with pool.crowded():
        held, removed, revoked = (condor.request(wish(**pool.possible)) for _ in range(3))
        assert condor.poll(held).reason == "0 of 2 machines held; waiting for an empty one"
        pool.condor("hold", held.partition("/")[0] + ".1", "-reason", "not now")
        pool.condor("rm", removed.partition("/")[0] + ".1", "-reason", "never")
        assert condor.poll(held).reason.startswith("a placeholder was put on hold: not now")
        assert condor.poll(removed).reason.startswith("a placeholder was removed: never")
        assert list(condor.find_ours()) == [revoked]
        pool.revoke()
        assert "revoked by the admin" in condor.poll(revoked).reason
        assert pool.listing() == []


@real
def test_a_strangers_cluster_under_our_old_id_is_left_alone(pool, connect):
    condor = connect()
    cluster = condor.request(wish(prefix="theirs-")).partition("/")[0]
    handle = f"{cluster}/ours-old"
    assert condor.find_ours() == {}
    assert condor.poll(handle).reason == f"the schedd has forgotten cluster {cluster}"
    condor.release(handle)
    assert len(pool.listing()) == 1


@real
def test_jobs_that_only_look_like_ours_do_not_spoil_the_search(pool, connect):
    idle = "executable=/bin/true", "requirements=false"
    for tag in ('"ours-a b"', 'ifThenElse(Owner =?= undefined, undefined, "ours-1")'):
        pool.condor("submit", *idle, f"MY.CobaltlikeTag={tag}", "-queue", "1")
    condor = connect()
    for handle in condor.find_ours():
        condor.release(handle)
    assert condor.find_ours() == {}


@real
def test_what_the_pool_can_never_give_is_refused(pool, connect):
    condor = connect()
    with pytest.raises(Refused, match=r"no machine node9\.test; did you mean 'node"):
        condor.request(wish(**pool.impossible))
    with pytest.raises(Refused, match="only 2 machines that can be held whole, not 3"):
        condor.request(wish(3))
    with pytest.raises(Refused, match="refuses the placeholders: not in this pool"):
        condor.request(LeaseRequest("ours-unwelcome", "ann", 1, 60))
    assert pool.listing() == []


@real
def test_mistaken_settings_are_named(pool, connect):
    for settings, complaint in [
        ({"schedd": "other"}, "the collector lists none named other"),
        ({"collector": f"127.0.0.1:{CLOSED_PORT}"}, "the collector: "),
        ({"condor_config": pool.folder / "none.conf"}, r"none\.conf"),
    ]:
        with pytest.raises(Unreachable, match=complaint):
            connect(**settings).request(wish())
