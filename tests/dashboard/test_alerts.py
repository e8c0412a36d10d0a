"""Each alert rule fires under promtool, on series that the dashboard really exports."""

import re
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest
import yaml
from support.metrics import by_label, samples

import cobaltlike
from cobaltlike.model.health import OUTAGE_KINDS, WorkCounts, power_failures
from cobaltlike.system.healing import outages

RULES_FILE = Path(__file__).parents[2] / "etc/cobaltlike/alerts.yaml"
RULES = {
    rule["alert"].removeprefix("Cobaltlike"): rule
    for group in yaml.safe_load(RULES_FILE.read_text())["groups"]
    for rule in group["rules"]
}
_STEP = '{pool="a",step="build"}'
_CALLS = 'rpc_duration_seconds_bucket{daemon="system",method="ping",le="%s"}'


class Case(NamedTuple):
    """Each series has values for which the rule fires, and near ones for which it must not."""

    minute: int
    summary: str
    labels: dict
    series: dict


CASES = {
    "DashboardDown": Case(
        5,
        "The dashboard does not answer, so no other alert can fire.",
        {"job": "cobaltlike"},
        {'up{job="cobaltlike"}': ("0x9", "1x3 0x5")},
    ),
    "DaemonDown": Case(
        5,
        "image-store is down; see journalctl -u cobaltlike-image-store.",
        {"daemon": "image-store"},
        {'daemon_up{daemon="image-store"}': ("1x2 0x5", "1x2 0 1x5")},
    ),
    "DaemonRestarting": Case(
        9,
        "console has started 4 times in 15 minutes.",
        {"daemon": "console"},
        {'daemon_start_time_seconds{daemon="console"}': ("1 2 3 4 5x9", "1 2 3 4x9")},
    ),
    "PeriodicMethodStuck": Case(
        10,
        "clean_up of system has not succeeded lately.",
        {"daemon": "system", "method": "clean_up"},
        {
            'periodic_last_success_timestamp_seconds{daemon="system",method="clean_up"}': (
                "0x10",
                "0+60x10",
            ),
            'periodic_period_seconds{daemon="system",method="clean_up"}': ("30x10", "30x10"),
        },
    ),
    "CallsSlow": Case(
        20,
        "One call in 20 to system takes more than 2.5 s.",
        {"daemon": "system"},
        {
            _CALLS % "2.5": ("0+90x20", "0+99x20"),
            _CALLS % "10.0": ("0+100x20", "0+100x20"),
            _CALLS % "+Inf": ("0+100x20", "0+100x20"),
        },
    ),
    "Outage": Case(
        1,
        "Jobs wait for an outage (switch); cobaltlike status names the cause.",
        {"kind": "switch"},
        {'outages{kind="switch"}': ("0 1", "1 0")},
    ),
    "NodesQuarantined": Case(
        61,
        "Pool a has 2 quarantined nodes; nodelist says why.",
        {"pool": "a", "state": "quarantined"},
        {'nodes{pool="a",state="quarantined"}': ("2x61", "0x30 2x31")},
    ),
    "DeploysFailing": Case(
        60,
        "Deploys in pool a keep failing at the step build.",
        {"pool": "a", "step": "build"},
        {f"deploy_failures_total{_STEP}": ("0x30 6x30", "0x30 4x30")},
    ),
    "DeployStepSlow": Case(
        240,
        "The step build takes three times as long as usual in pool a.",
        {"pool": "a", "step": "build"},
        {
            f"deploy_step_seconds_sum{_STEP}": ("0+50x179 9000+300x60", "0+50x179 9000+100x60"),
            f"deploy_step_seconds_count{_STEP}": ("0+1x240", "0+1x240"),
        },
    ),
    "ImageFailing": Case(
        1,
        "Image debian@2 has failed on healthy nodes of pool a.",
        {"pool": "a", "image": "debian@2"},
        {'image_failing{pool="a",image="debian@2"}': ("0 1", "1 0")},
    ),
    "ConsolesFailing": Case(
        20,
        "3 consoles are not recorded; cobaltlike status names them.",
        {"state": "failing"},
        {'consoles{state="failing"}': ("3x20", "0x10 3x10")},
    ),
    "PowerControllerFailing": Case(
        30,
        "The power controller pdu keeps failing.",
        {"controller": "pdu"},
        {'power_failures_total{controller="pdu"}': ("0x15 4x15", "0x15 2x15")},
    ),
    "SchedulingDisabled": Case(
        61,
        "No job starts until an admin runs schedctl --start.",
        {},
        {"scheduling_enabled{}": ("0x61", "1x30 0x31")},
    ),
    "JobsFailingToStart": Case(
        60,
        "Jobs keep failing before their scripts start; cobaltlike history says why.",
        {"outcome": "failed-to-start"},
        {'jobs_ended_total{outcome="failed-to-start"}': ("0x30 4x30", "0x30 2x30")},
    ),
    "MostJobsFailing": Case(
        60,
        "More than four scripts in five have failed in the last hour.",
        {},
        {
            'jobs_ended_total{outcome="failed"}': ("0+5x60", "0+3x60"),
            'jobs_ended_total{outcome="completed"}': ("0+1x60", "0+1x60"),
        },
    ),
    "LongWait": Case(
        1,
        "A job in queue q has waited 3d 0h 0m 0s.",
        {"queue": "q"},
        {'longest_wait_seconds{queue="q"}': ("259200x1", "86400x1")},
    ),
    "LeaseNotReleased": Case(
        31,
        "oar has had leases to take back for 30 minutes.",
        {"provider": "oar", "state": "releasing"},
        {'leases{provider="oar",state="releasing"}': ("1x31", "0x10 1x21")},
    ),
}
#: Labels whose values are a site's own.
_FREE_LABELS = {"pool", "image", "queue", "provider", "controller", "method", "daemon"}


def full_name(series):
    return series if series.startswith("up{") else f"cobaltlike_{series}"


def promtool_case(name, case, fires):
    alert = {
        "exp_labels": case.labels | RULES[name]["labels"],
        "exp_annotations": {"summary": case.summary},
    }
    when = {"alertname": f"Cobaltlike{name}", "eval_time": f"{case.minute}m"}
    return {
        "name": f"{name} {'fires' if fires else 'is quiet'}",
        "interval": "1m",
        "input_series": [
            {"series": full_name(series), "values": firing if fires else quiet}
            for series, (firing, quiet) in case.series.items()
        ],
        "alert_rule_test": [when | {"exp_alerts": [alert] if fires else []}],
    }


@pytest.mark.real
def test_each_rule_fires_and_is_quiet_just_short_of_that(program, tmp_path):
    tests = [promtool_case(*pair, fires) for pair in CASES.items() for fires in (True, False)]
    path = tmp_path / "cases.yaml"
    path.write_text(yaml.safe_dump({"rule_files": [str(RULES_FILE)], "tests": tests}))
    command = [program("promtool"), "test", "rules", path]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


def test_each_rule_has_a_case_with_all_of_its_metrics():
    assert CASES.keys() == RULES.keys()
    for name, rule in RULES.items():
        given = {full_name(series).partition("{")[0] for series in CASES[name].series}
        assert set(re.findall(r"\bcobaltlike_\w+|\bup\b", rule["expr"])) == given


def test_the_series_of_the_cases_are_exported(make_world, watch, monkeypatch):
    world = make_world(settings="providers: {far: {}}")
    world.queue_manager.add_queues(
        [{"name": "far", "state": "running", "provider": "far", "maxleased": 1}]
    )
    dashboard = watch(world)
    monkeypatch.setitem(power_failures, "pdu", 1)
    for jobid in (world.submit(), world.submit(queue="far")):
        world.reach(jobid, "done")
    world.submit(4)
    world.submit(4)
    world.wait(6)
    console = dashboard.monitors["console"] = dashboard.monitors["scheduler"]
    console.health.counts = WorkCounts(consoles={"failing": 0})
    exported = samples(dashboard)
    for series in (full_name(one) for case in CASES.values() for one in case.series):
        name = series.partition("{")[0]
        labels = dict(re.findall(r'(\w+)="(.*?)"', series))
        fixed = {(key, value) for key, value in labels.items() if key not in _FREE_LABELS}
        found = (one.labels for one in exported if one.name == name)
        is_exported = any(one.keys() == labels.keys() and fixed <= one.items() for one in found)
        assert is_exported or name == "up", series


def test_each_kind_of_outage_has_a_series():
    source = "".join(path.read_text() for path in Path(cobaltlike.__path__[0]).rglob("*.py"))
    kinds = {*re.findall(r'\bOutage\("([\w-]+)"', source), "probe"}
    assert kinds | {label for label, _ in outages._KINDS.values()} == set(OUTAGE_KINDS)


def test_the_steps_of_deploys_are_counted_and_timed(make_world, watch):
    world = make_world(nodes=2, settings="agent: {}", pool="standby: 0")
    world.image_store.shared.add(world.image_store.add("debian").name)
    dashboard = watch(world)
    jobid = world.submit(2, kernel="debian")
    world.until(lambda: by_label(dashboard, "deploying_nodes", "step") == {"write": 2})
    world.reach(jobid, "running")
    world.wait(5)
    steps = ["power-off", "power-on", "agent", "erase", "write", "configure", "boot"]
    assert by_label(dashboard, "deploy_step_seconds_count", "step") == dict.fromkeys(steps, 2)
    took_s = by_label(dashboard, "deploy_step_seconds_sum", "step")["write"]
    assert took_s == pytest.approx(2 * world.agents.seconds["write"], abs=1)
    assert by_label(dashboard, "deploy_failures_total", "step") == {}


def test_a_broken_image_shows_in_its_deploys_and_its_job(make_world, watch):
    world = make_world(nodes=1, settings="agent: {}", pool="attempts: 2")
    world.image_store.shared.add(world.image_store.add("debian").name)
    dashboard = watch(world)
    world.agents.failures["debian@1", "write"] = "image", "its digest is wrong"
    for jobid in (world.submit(kernel="debian"), world.submit(status=3), world.submit()):
        world.reach(jobid, "done")
    world.wait(5)
    writes = [task for task in world.agents.tasks["n1"] if task.action == "write"]
    assert len(writes) == 2  # The deploy fails only when the checked file has failed too.
    assert by_label(dashboard, "deploy_failures_total", "step") == {"write": 1}
    assert by_label(dashboard, "image_failing", "image") == {"debian@1": 1}
    outcomes = ["failed-to-start", "failed", "completed"]
    assert by_label(dashboard, "jobs_ended_total", "outcome") == dict.fromkeys(outcomes, 1)
