"""Needs, roles, dependencies, resubmission and records from Python, against a lab."""

import time
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address

import pytest
import yaml

from cobaltlike.client import Cluster, Fault, Job, Role
from cobaltlike.client._jobs import specs_of

ROLES = {"client": 2, "server": Role(where="name=node01")}


def test_each_role_is_worked_on_by_its_name(cluster, lab):
    with cluster.allocate(roles=ROLES, where="name!=node02") as nodes:
        assert nodes.roles == {"client": ("node03", "node04"), "server": ("node01",)}
        said = nodes["server"].run("echo $COBALT_ROLE_CLIENT | tee out")
        assert {host: one.stdout for host, one in said.items()} == {"node01": "node03 node04\n"}
        assert list(nodes["server"].get("out")) == ["node01"]
        assert nodes["server"].address() == nodes.addresses["node01"]
        assert not any(one.ok for one in nodes["client"].run("test -e out").values())
        nodes.power("off", "node04")
        assert list(nodes["client"].run("true")) == ["node03"]

        groups = yaml.load(nodes.ansible_inventory(), yaml.BaseLoader)
        assert list(groups["client"]["hosts"]) == ["node03", "node04"]
        ssh = ["cobaltlike", "ssh", str(nodes.id)]
        assert lab.run(*ssh, "server", "--", "echo $COBALTLIKE_HOST").stdout == "node01\n"
        assert "one of node[03-04]" in lab.run(*ssh, "client", "--", "true", check=False).stderr

        for mistake, words in [
            (lambda: nodes["sever"], "did you mean 'server'"),
            (lambda: nodes.run("true", "server"), "is a role"),
            (lambda: nodes["client"].address(), "has 2 hosts"),
            (lambda: nodes["server"].address("lan"), "not in the network 'lan'"),
        ]:
            with pytest.raises(Fault, match=words):
                mistake()
        with pytest.raises(TypeError, match="not iterable"):
            list(nodes)


def test_each_node_has_an_address_on_each_of_its_networks(make_lab):
    cluster = Cluster(make_lab(nodes=2, switch=True).folder / "run")
    roles = {"client": 1, "router": Role(networks=["wan"])}
    with cluster.allocate(roles=roles, networks=["lan"]) as nodes:
        networks = nodes.networks
        (router,) = nodes["router"].hosts
        assert (set(networks["lan"]), set(networks["wan"])) == (set(nodes.hosts), {router})
        assert list(nodes["client"].networks) == ["lan"]
        assert nodes["router"].address("wan") == networks["wan"][router]
        assert len({ip_address(one) for each in networks.values() for one in each.values()}) == 3


def test_a_failed_job_starts_its_dependents_and_is_run_again(cluster):
    first = cluster.submit(Job("test -e mended", where="name=node03", env={"A": "1"}))
    others = cluster.submit(
        [Job("touch mended", after_failure=[first]), Job(":", after_any=[first])]
    )
    assert [job.ok for job in cluster.wait([first, *others], 120)] == [False, True, True]
    with pytest.raises(Fault, match="will not start"), cluster.allocate(after=[first]):
        pass
    again = cluster.wait(cluster.resubmit(first), 120)
    assert (again.ok, again.hosts) == (True, ("node03",))
    then, now = cluster.record(first), cluster.record(again.id)
    assert then["request"] == now["request"] and then["outcome"] != now["outcome"]


def test_a_job_carries_its_needs(cluster, lab):
    later = datetime(2199, 1, 1, tzinfo=UTC)
    jobid = cluster.submit(Job("true", roles=ROLES, begin=later))
    (job,) = lab.queue_manager.get_jobs([{"jobid": jobid, "nodes": "*", "begin": "*"}])
    assert (job["nodes"], job["begin"]) == (3, later.timestamp())
    assert cluster.list([jobid])[0].roles == {"client": (), "server": ()}
    cluster.cancel(jobid)
    with pytest.raises(Fault, match="roles add up to 3 nodes, not 2"):
        cluster.submit(Job("true", nodes=2, roles=ROLES))
    with pytest.raises(Fault, match="memroy"):
        cluster.submit(Job("true", alike=["memroy"]))


@pytest.mark.parametrize("begin", ["+2h", timedelta(hours=2)])
def test_a_delay_counts_from_now(begin):
    before = time.time()
    (spec,) = specs_of([Job("true", begin=begin)])
    assert before <= spec["begin"] - 7200 + 0.001 <= time.time() + 0.002


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"networks": "lan"}, r"networks takes a list, as in \['lan'\]"),
        ({"alike": "cpu"}, "alike takes a list"),
        ({"after_any": 1000}, r"as in \[1000\]"),
        ({"roles": ["server"]}, "roles takes a dict"),
        ({"roles": {"server": {"nodes": 1}}}, "takes a count or a Role"),
        ({"begin": 600}, "seconds since 1970"),
        ({"begin": "soon"}, "begin: 'soon' is not a time"),
    ],
)
def test_mistakes_are_named_before_anything_is_sent(fields, words):
    with pytest.raises((Fault, TypeError), match=words):
        specs_of([Job("true", **fields)])
