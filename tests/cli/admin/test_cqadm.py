"""cqadm, against a lab."""

import json
import shlex

import pytest


@pytest.fixture
def cqadm(lab):
    lab.run("cqadm", "--addq", "short", "long")
    yield lambda line, **options: lab.run("cqadm", *shlex.split(line), **options)
    lab.queue_manager.del_queues([{"name": name} for name in ("short", "long", "new")], True)


def queue(cqadm, name):
    return json.loads(cqadm(f"--getq --json {name}").stdout)[0]


def test_a_queue_goes_through_its_states(cqadm):
    assert queue(cqadm, "short")["state"] == "stopped"
    states = {"--start": "running", "--drainq": "draining", "--killq": "dead", "--stop": "stopped"}
    for flag, state in states.items():
        assert cqadm(f"{flag} short").stdout == f"short: state={state}\n"
        assert queue(cqadm, "short")["state"] == state


@pytest.mark.parametrize("words", ["'maxtime=01:00:00 users=a:b'", "maxtime=1h users=a:b"])
def test_restrictions_are_set_and_lifted(lab, cqadm, words):
    cqadm(f"--setq {words} --setq priority=3 short long")
    row = cqadm("--getq long").stdout.splitlines()[-1].split()
    assert row[:5] == ["long", "a:b", "None", "None", "01:00:00"]
    assert row[-4:] == ["stopped", "None", "default", "3"]
    (short,) = json.loads(cqadm("--unsetq 'users priority' short --json").stdout)
    assert (short["users"], short["priority"], short["maxtime"]) == (None, 0, "60")


def test_a_queue_is_added_ready_for_use_in_one_step(cqadm):
    assert cqadm("--addq --start --setq maxqueued=2 new").stdout == "new: added, and running\n"
    assert queue(cqadm, "new")["maxqueued"] == "2"


def test_only_force_deletes_a_queue_with_jobs(lab, cqadm):
    jobid = lab.submit(queue="short")
    assert "contains jobs" in cqadm("--delq short", check=False).stderr
    assert cqadm("-f --delq short").stdout == "short: deleted\n"
    assert lab.reach(jobid)["outcome"] == "deleted"
    assert [q["name"] for q in json.loads(cqadm("--delq long --json").stdout)] == ["long"]


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("--start long shrot", 1, "there is no queue 'shrot'; did you mean 'short'?"),
        ("--delq long nope", 1, "there is no queue 'nope'"),
        ("--getq nope", 1, "there is no queue 'nope'"),
        ("--addq new short", 1, "queue 'short' already exists"),
        ("--setq maxtime=soon short", 1, "'soon' is not a length of time"),
        ("--setq maxtim=1 short", 2, "did you mean 'maxtime'?"),
        ("--setq maxtime short", 2, "is not KEY=VALUE"),
        ("--start", 2, "name the queues"),
        ("short", 2, "say what to do"),
        ("--delq --stop short", 2, "cannot go with a change"),
        ("--kill --stop 1000", 2, "cannot go with flags for queues"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_nothing(lab, cqadm, line, status, message):
    everything = [{"name": "*", "state": "*", "maxtime": "*"}]
    before = lab.queue_manager.get_queues(everything)
    done = cqadm(line, check=False)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (status, "", 1)
    assert message in done.stderr
    assert lab.queue_manager.get_queues(everything) == before
