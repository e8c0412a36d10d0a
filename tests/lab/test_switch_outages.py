"""Real daemons, with each switch driver and its counterpart."""

import json
import re
from contextlib import closing

import pytest
from support.lab import Lab, eventually
from support.real_switches import KINDS, make_switch

PATIENCE_S = 150


@pytest.fixture(params=KINDS)
def switch(request):
    with closing(make_switch(request.param)) as switch:
        yield switch


@pytest.fixture
def site(switch):
    """Two nodes, each with one port."""
    networks = {"vlans": "100", "switches": {"sw": {"ports": switch.ports[:3], **switch.settings}}}
    settings = f"--set=system.networks={json.dumps(networks, default=str)}"
    with closing(
        Lab(settings, "--set=system.pools.default.erase=never", nodes=2, switch=True)
    ) as lab:
        lab.start()
        specs = [
            {"name": name, "attributes": {"ports": f"02:00:00:00:02:0{number}=sw:{port}"}}
            for number, (name, port) in enumerate(zip(lab.phases(), switch.ports, strict=False))
        ]
        lab.system.put_resources(specs)
        yield lab


def outage(lab):
    outages = lab.system.get_health().get("outages", [])
    return "".join(one["problem"] for one in outages if one["kind"] == "switch")


def statuses(lab):
    return [status for _, status, _ in lab.system.get_node_status()]


def until(condition):
    eventually(condition, PATIENCE_S)


@pytest.mark.timeout(900)
def test_a_job_outlives_a_switchs_outages_a_rejection_and_a_killed_daemon(switch, site):
    first, second, unused, unlisted = switch.ports
    untouched = {unused: "other", unlisted: "other"}
    until(lambda: statuses(site) == ["idle", "idle"])
    assert switch.states() == {first: "none", second: "none", **untouched}

    switch.remove(second)
    switch.down()
    jobid = site.submit("until [ -e end ]; do sleep 0.2; done", nodes=2, networks=["net"])
    until(lambda: "sw does not answer" in outage(site) and set(site.phases().values()) == {"ready"})
    switch.up()
    site.kill("system")
    until(lambda: f"{second} cannot be put into VLAN 100: switch sw rejected" in outage(site))
    assert site.job(jobid)["state"] == "starting"
    switch.add(second)
    until(lambda: site.job(jobid)["state"] == "running")
    assert switch.states() == {first: 100, second: 100, **untouched}

    switch.down()
    (site.work / "end").touch()
    assert site.reach(jobid)["outcome"] == "completed"
    until(lambda: statuses(site) == ["unavailable", "unavailable"])
    later = site.submit()
    site.kill("system")
    until(lambda: "sw does not answer" in outage(site))
    assert site.job(later)["state"] == "queued"
    switch.up()
    until(lambda: site.job(later)["state"] == "done" and statuses(site) == ["idle", "idle"])
    assert switch.states() == {first: "none", second: "none", **untouched}
    assert not outage(site)


@pytest.mark.parametrize("switch", ["command"], indirect=True)
def test_the_doctor_reads_each_switch_and_a_reload_keeps_a_jobs_vlan(switch, site):
    config = site.folder / "cobaltlike.yaml"

    def doctor():
        return site.run("cobaltlike", "doctor", "--config", config, check=False).stdout

    jobid = site.submit("sleep 1000", nodes=2, networks=["net"])
    site.reach(jobid, "running")
    switch.remove("p3")
    problems = [line for line in doctor().splitlines()[::2] if not line.startswith("trust: ")]
    assert problems == ["switches: sw has no port p3", "1 problem found"]
    text = config.read_text()
    config.write_text(re.sub(r"(?<![\w-])p2\b", "p4", text))
    switch.down()
    findings = doctor()
    assert "switches: sw does not answer: no route to host" in findings
    assert "the settings do not list sw:p2" in findings
    refused = site.run("cobaltlike", "serve", "system", "--reload", "--config", config, check=False)
    assert "must list port sw:p2 and VLAN 100 until the job on" in refused.stderr
    site.queue_manager.del_jobs([{"jobid": jobid}])
    site.reach(jobid)
