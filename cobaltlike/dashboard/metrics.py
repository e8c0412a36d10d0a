"""Prometheus metrics, from what the dashboard knows already. A daemon that is down has none."""

import statistics
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from cobaltlike.dashboard.api import Dashboard
from cobaltlike.model.deploys import DeployStep
from cobaltlike.model.health import OUTAGE_KINDS, Histogram, WorkCounts
from cobaltlike.model.jobs import JobState
from cobaltlike.model.leases import LeaseState
from cobaltlike.model.managed_images import PRIVATE
from cobaltlike.model.node_activity import Activity, activity_of
from cobaltlike.parsing.urls import CONSOLE, IMAGE_STORE

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

#: These take long on purpose.
_WAITING_METHODS = ("get_changes", "read_console", "get_token_users", "finish_image_upload")

Labels = tuple[str, ...]


class Metrics(Collector):
    """The Prometheus collector behind /metrics."""

    def __init__(self, dashboard: Dashboard) -> None:
        self._dashboard = dashboard
        self._registry = CollectorRegistry()
        self._registry.register(self)

    def text(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterable[Metric]:
        monitors = self._dashboard.monitors
        yield from self._daemons()
        if monitors["system"].is_live:
            yield from self._nodes()
            yield from self._deploys()
            yield from self._images()
        if monitors["queue-manager"].is_live:
            yield from self._jobs()
        yield from self._stores()
        if monitors["scheduler"].is_live:
            enabled = self._dashboard.forecast.switches.get("enabled", True)
            yield _gauge("scheduling_enabled", "Whether jobs may start.", "", {(): enabled})

    def _daemons(self) -> Iterator[Metric]:
        monitors = self._dashboard.monitors
        up: dict[Labels, float] = {(name,): monitor.is_live for name, monitor in monitors.items()}
        if forker := self._dashboard.forker:
            up["forker",] = forker.is_live
        yield _gauge("daemon_up", "Whether the daemon answers.", "daemon", up)
        healths = {name: monitor.health for name, monitor in monitors.items() if monitor.health}
        starts: dict[Labels, float] = {(name,): one.started for name, one in healths.items()}
        yield _gauge("daemon_start_time_seconds", "When it started.", "daemon", starts)
        calls: dict[Labels, Histogram] = {
            (name, method): times
            for name, health in healths.items()
            for method, times in health.calls.items()
            if method not in _WAITING_METHODS
        }
        yield _histogram("rpc_duration_seconds", "How long calls take.", "daemon method", calls)
        periodic_tasks = {
            (name, m): c for name, one in healths.items() for m, c in one.periodic_tasks.items()
        }
        yield _gauge(
            "periodic_last_success_timestamp_seconds",
            "When a periodic method last succeeded; 0 if it has not since the daemon started.",
            "daemon method",
            {key: task.succeeded or 0 for key, task in periodic_tasks.items()},
        )
        periods: dict[Labels, float] = {key: task.period_s for key, task in periodic_tasks.items()}
        yield _gauge("periodic_period_seconds", "How often it should.", "daemon method", periods)
        kinds = [outage.kind for one in healths.values() for outage in one.outages]
        outages: dict[Labels, float] = {(kind,): kinds.count(kind) for kind in OUTAGE_KINDS}
        if "system" in healths:
            yield _gauge("outages", "Trouble with the site, for which jobs wait.", "kind", outages)
        failures = healths["system"].power_failures if "system" in healths else {}
        yield _counter(
            "power_failures",
            "Commands and readings that a power controller failed.",
            "controller",
            {(name,): count for name, count in failures.items()},
        )

    def _nodes(self) -> Iterator[Metric]:
        tracker = self._dashboard.nodes
        nodes = _tally(((n.pool, activity_of(n)) for n in tracker.nodes.values()), Activity)
        yield _gauge("nodes", "Nodes by state.", "pool state", nodes)
        leases = _tally(((one.provider, one.state) for one in tracker.leases.values()), LeaseState)
        yield _gauge("leases", "Leases by state.", "provider state", leases)

    def _deploys(self) -> Iterator[Metric]:
        nodes = self._dashboard.nodes.nodes.values()
        pools = sorted({node.pool for node in nodes})
        pairs = ((node.pool, step) for node in nodes if (step := node.deploy_step))
        deploying = _tally(pairs, DeployStep, *pools)
        yield _gauge("deploying_nodes", "Nodes by their deploy's step.", "pool step", deploying)
        counts = self._counts_of("system") or WorkCounts()
        times: dict[Labels, Histogram] = {
            (pool, step): one
            for pool, steps in counts.step_times.items()
            for step, one in steps.items()
        }
        yield _histogram("deploy_step_seconds", "Of the steps that succeeded.", "pool step", times)
        failures: dict[Labels, float] = {
            (pool, step): counts.step_failures.get(pool, {}).get(step, 0)
            for pool in pools
            for step in DeployStep
        }
        yield _counter("deploy_failures", "Attempts that failed at a step.", "pool step", failures)

    def _images(self) -> Iterator[Metric]:
        images = [one for one in self._dashboard.nodes.images.values() if one.image != PRIVATE]
        failing: dict[Labels, float] = {
            (one.pool, one.image): (one.blamed or 0) > (one.worked or 0) for one in images
        }
        text = "Whether it has failed on healthy nodes, and not worked since."
        yield _gauge("image_failing", text, "pool image", failing)
        builds: dict[Labels, float] = {(one.pool, one.image): one.builds for one in images}
        yield _counter("image_builds", "Builds of a node that succeeded.", "pool image", builds)
        medians: dict[Labels, float] = {
            (one.pool, one.image, step): statistics.median(times)
            for one in images
            for step, times in {"build": one.builds_s, "boot": one.boots_s}.items()
            if times
        }
        yield _gauge("image_median_seconds", "Of the latest builds.", "pool image step", medians)

    def _jobs(self) -> Iterator[Metric]:
        tracker = self._dashboard.jobs
        now = self._dashboard.clock.seconds()
        states = [state for state in JobState if state is not JobState.DONE]
        pairs = ((job.queue, job.state) for job in tracker.jobs.values())
        yield _gauge("jobs", "Jobs by state.", "queue state", _tally(pairs, states, "default"))
        longest: dict[Labels, float] = {}
        for job in tracker.jobs.values():
            if job.state is JobState.QUEUED:
                key = (job.queue,)
                longest[key] = max(longest.get(key, 0), now - job.waiting_since)
        yield _gauge("longest_wait_seconds", "Of the jobs that are queued.", "queue", longest)
        text = "From submission until a job first had nodes, without holds."
        yield _histogram("job_wait_seconds", text, "", {(): tracker.waits})
        counts = self._counts_of("queue-manager") or WorkCounts()
        ended: dict[Labels, float] = {(outcome,): n for outcome, n in counts.ended_jobs.items()}
        yield _counter("jobs_ended", "Jobs by how they ended.", "outcome", ended)

    def _stores(self) -> Iterator[Metric]:
        if counts := self._counts_of(IMAGE_STORE):
            yield _gauge("stored_images", "Versions of managed images.", "", {(): counts.images})
            yield _gauge("stored_image_bytes", "Their size.", "", {(): counts.image_bytes})
        if counts := self._counts_of(CONSOLE):
            consoles: dict[Labels, float] = {(key,): n for key, n in counts.consoles.items()}
            yield _gauge("consoles", "Consoles by state.", "state", consoles)

    def _counts_of(self, daemon: str) -> WorkCounts | None:
        monitor = self._dashboard.monitors.get(daemon)
        return monitor.health.counts if monitor and monitor.health else None


def _tally(
    pairs: Iterable[tuple[str, str]], states: Iterable[str], *always: str
) -> dict[Labels, float]:
    """Count by owner and state, with zeros, so that a series outlasts its last member."""
    counts = Counter(pairs)
    owners = sorted({*always, *(owner for owner, _ in counts)})
    return {(owner, str(state)): counts[owner, state] for owner in owners for state in states}


def _gauge(name: str, text: str, labels: str, values: Mapping[Labels, float]) -> Metric:
    family = GaugeMetricFamily(f"cobaltlike_{name}", text, labels=labels.split())
    for key, value in values.items():
        family.add_metric(key, value)
    return family


def _counter(name: str, text: str, labels: str, values: Mapping[Labels, float]) -> Metric:
    family = CounterMetricFamily(f"cobaltlike_{name}", text, labels=labels.split())
    for key, value in values.items():
        family.add_metric(key, value)
    return family


def _histogram(name: str, text: str, labels: str, values: Mapping[Labels, Histogram]) -> Metric:
    family = HistogramMetricFamily(f"cobaltlike_{name}", text, labels=labels.split())
    for key, one in values.items():
        bounds = [*(str(float(bound)) for bound in one.bounds), "+Inf"]
        family.add_metric(key, list(zip(bounds, accumulate(one.counts), strict=True)), one.total)
    return family
