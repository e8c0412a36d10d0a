"""Whatever users and an outside scheduler do, no quota is ever exceeded.

The judge shares no code with the quotas. It goes by the jobs' timelines, and by the listings of
jobs and reservations after each step.
"""

import itertools
import random
from collections import Counter, defaultdict
from contextlib import closing

import pytest
from support.quota_site import ANN, BOB, CAT, HOUR, QuotaSite

from cobaltlike.accounting.quotas import QuotaUse
from cobaltlike.faults import Fault
from cobaltlike.queue_manager.quotas import charges, checks

PERIOD_S = 2 * HOUR
MEMBERS = {"optics": [ANN, BOB], "robots": [BOB, CAT]}
QUOTAS = {
    ANN: {"max_nodes": 3, "max_jobs": 4, "node_hours": 2.5, "max_preemptable_nodes": 2},
    BOB: {"max_nodes": 4, "max_jobs": 6, "node_hours": 4, "max_preemptable_nodes": 2},
    CAT: {"max_nodes": 3, "max_jobs": 4, "node_hours": 2.5, "max_preemptable_nodes": 2},
    "optics": {"max_nodes": 4, "max_jobs": 7, "node_hours": 4.5, "max_preemptable_nodes": 3},
    "robots": {"max_nodes": 5, "max_jobs": 6, "node_hours": 3.5, "max_preemptable_nodes": 3},
}


class Users:
    """Does random things at a site, and notes what the judge needs."""

    def __init__(self, site, seed):
        self.site, self.pick = site, random.Random(seed)
        self.done = Counter()
        self.jobs = {}
        self.most_jobs = Counter()
        self.reserved = []  # Periods in which a reservation stayed the same.
        self._present = {}
        self._names = (f"r{number}" for number in itertools.count())
        site.set_quota("*", period=PERIOD_S, **QUOTAS[ANN])
        site.set_quota(BOB, **QUOTAS[BOB])
        for name, members in MEMBERS.items():
            site.add_project(name, *members, period=PERIOD_S, **QUOTAS[name])

    def act(self, steps):
        weights = {"submit": 8, "alter": 4, "extend": 4, "wait": 5, "reserve": 2, "run": 2}
        weights |= dict.fromkeys(["change", "release", "delete", "requeue", "restart"], 1)
        for action in self.pick.choices(list(weights), list(weights.values()), k=steps):
            try:
                getattr(self, action)()
                self.done[action] += 1
            except Fault as fault:
                self.done[f"{action} refused"] += "the quota of" in str(fault)
            except IndexError:  # There is nothing to do it to.
                pass
            self._look()

    def submit(self):
        pick = self.pick
        user, project = self._payer()
        queues = ["default", "default", "other", "far", *(f"R.{name}" for name in self._present)]
        fields = {"queue": pick.choice(queues), "project": project}
        fields |= pick.choice([{}, {}, {}, {"array": "1-3"}, {"preemptable": True}])
        seconds = pick.choice([None, None, pick.randint(1, 900)])
        self.site.qsub(pick.randint(1, 4), pick.randint(5, 40), user, seconds, **fields)

    def alter(self):
        pick = self.pick
        job = self._job("queued")
        choices = {
            "nodes": pick.randint(1, 6),
            "walltime": pick.randint(5, 90),
            "queue": pick.choice(["default", "other", "far"]),
            "project": pick.choice(list(MEMBERS)),
            "preemptable": not job["preemptable"],
        }
        if not self.site.queue_manager.get_timelines([job["jobid"]])[0].get("intervals"):
            self.site.alter(job["jobid"], job["user"], **dict([pick.choice([*choices.items()])]))

    def extend(self):
        job = self._job("running")
        minutes = job["walltime"] + self.pick.randint(1, 60)
        if self.pick.random() < 0.5:
            self.site.extend(job["jobid"], minutes, job["user"])
        else:
            self.site.queue_manager.set_jobs([{"jobid": job["jobid"]}], {"walltime": minutes})

    def wait(self):
        self.site.wait(self.pick.choice([5, 200, 600]))

    def reserve(self):
        pick = self.pick
        user, project = self._payer()
        window = pick.choice([0, 600, 1800]), pick.choice([1200, 2400])
        self.site.reserve(next(self._names), pick.randint(1, 3), *window, user, project=project)

    def change(self):
        one = self.pick.choice(list(self._present.values()))
        changes = [{"nodecount": self.pick.randint(1, 4)}, {"duration": one["duration"] + 900}]
        self.site.change_reservation(one["name"], one["owner"], **self.pick.choice(changes))

    def release(self):
        one = self.pick.choice(list(self._present.values()))
        self.site.release(one["name"], one["owner"])

    def run(self):
        """Another scheduler starts a job, perhaps a new one that ours has had no look at."""
        self.site.scheduler.disable()
        try:
            if self.pick.random() < 0.5:
                self.submit()
            self._run(self._listing("queued")[-1])
        finally:
            self.site.scheduler.enable()

    def _run(self, job):
        spec = {"name": "*", "state": "idle"}
        idle = [node["name"] for node in self.site.system.get_resources([spec])]
        reserved = {node for one in self._present.values() for node in one["partitions"].split(":")}
        nodes = [name for name in idle if name not in reserved]
        self.site.queue_manager.run_jobs([{"jobid": job["jobid"]}], nodes[: job["nodes"]])

    def delete(self):
        self.site.queue_manager.del_jobs([{"jobid": self._job("*")["jobid"]}])

    def requeue(self):
        self.site.queue_manager.requeue_jobs([{"jobid": self._job("running")["jobid"]}])

    def restart(self):
        self.site.restart(self.pick.choice(["queue-manager", "scheduler", "system"]))
        self.site.wait(1)

    def _payer(self):
        project = self.pick.choice(list(MEMBERS))
        return self.pick.choice(MEMBERS[project]), project

    def _job(self, state):
        return self.pick.choice(self._listing(state))

    def _listing(self, state="*"):
        keys = "jobid", "user", "project", "nodes", "walltime", "preemptable"
        return self.site.queue_manager.get_jobs([dict.fromkeys(keys, "*") | {"state": state}])

    def _look(self):
        jobs = self._listing()
        self.jobs |= {job["jobid"]: job for job in jobs}
        counts = Counter((j[key], j["preemptable"]) for j in jobs for key in ("user", "project"))
        self.most_jobs |= counts
        keys = "name", "owner", "project", "start", "duration", "partitions"
        listing = self.site.scheduler.get_reservations([dict.fromkeys(keys, "*")])
        present = {one["name"]: one for one in listing}
        for period in self.reserved:
            if present.get(period["name"]) != self._present.get(period["name"]):
                period["end"] = min(period["end"], self.site.now)
        for name, one in present.items():
            if one != self._present.get(name):
                times = {"start": max(one["start"], self.site.now)}
                self.reserved.append(one | times | {"end": one["start"] + one["duration"]})
        self._present = present


def peaks(users):
    """The most that each holder has ever had, by the names of the limits."""
    now = users.site.now
    held, charged, apart = defaultdict(list), defaultdict(list), defaultdict(list)
    for one in users.reserved:
        for holder in (one["owner"], one["project"]):
            span = one["start"], min(one["end"], now), set(one["partitions"].split(":"))
            held[holder].append(span)
            charged[holder].append(span)
    for job in users.site.queue_manager.get_timelines(list(users.jobs)):
        for run in job.get("intervals", ()):
            nodes, end = set(run["nodes"]), run.get("ended", now)
            is_leased = any(name.startswith("h") for name in nodes)
            for holder in (job["user"], job["project"]):
                if users.jobs[job["id"]]["preemptable"] and not is_leased:
                    apart[holder].append((run["placed"], end, nodes))
                    continue
                held[holder].append((run["placed"], end, nodes))
                if started := run.get("started"):
                    charged[holder].append((started, min(end, started + job["walltime_s"]), nodes))
    return {
        holder: {
            "max_nodes": max((count for *_, count in steps(held[holder])), default=0),
            "max_preemptable_nodes": max((count for *_, count in steps(apart[holder])), default=0),
            "max_jobs": max(users.most_jobs[holder, flag] for flag in (False, True)),
            "node_hours": most_hours(steps(charged[holder])),
        }
        for holder in QUOTAS
    }


def steps(spans):
    """How many different nodes the spans have, from each instant to the next."""
    times = sorted({time for start, end, _ in spans for time in (start, end)})
    return [
        (start, end, len(set().union(*(nodes for a, b, nodes in spans if a <= start < b))))
        for start, end in itertools.pairwise(times)
    ]


def most_hours(counts):
    def within(first):
        parts = (n * (min(end, first + PERIOD_S) - max(start, first)) for start, end, n in counts)
        return sum(part for part in parts if part > 0) / HOUR

    firsts = (first for start, end, _ in counts for first in (start, end - PERIOD_S))
    return round(max(map(within, firsts), default=0), 6)


def play(folder, clock, seed, steps=150):
    """What was done, and each holder's peaks as fractions of the limits."""
    folder.mkdir(exist_ok=True)
    with closing(QuotaSite(folder, clock, nodes=12)) as site:
        users = Users(site, seed)
        users.act(steps)
        site.wait(1)
        found = peaks(users)
    fractions = {
        (h, name): found[h][name] / most for h in QUOTAS for name, most in QUOTAS[h].items()
    }
    return users.done, fractions


def exceeded(fractions):
    return {key: fraction for key, fraction in fractions.items() if fraction > 1}


@pytest.mark.first_case
@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 20))]
)
def test_no_quota_is_ever_exceeded(tmp_path, clock, seed):
    done, fractions = play(tmp_path, clock, seed)
    assert not exceeded(fractions)
    assert done["submit"] > 10 and done["submit refused"] and max(fractions.values()) == 1


PLANTED = {
    "runs are not charged": (charges, "_charge", lambda *arguments: None),
    "extensions are not checked": (QuotaUse, "why_not_longer", lambda *arguments: None),
    "run_jobs is not checked": (checks.Starts, "admit", lambda *arguments: None),
    "new reservations are not checked": (QuotaUse, "needs_of_reservation", lambda *arguments: []),
    "a change of project adds no job": (
        checks,
        "_is_counted",
        lambda db, job, _: job.id in db.jobs,
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("bug", PLANTED)
def test_the_judge_catches_a_planted_bug(tmp_path, clock, monkeypatch, bug):
    monkeypatch.setattr(*PLANTED[bug])
    assert any(exceeded(play(tmp_path / str(seed), clock, seed)[1]) for seed in range(20))
