"""Replay a log of jobs through the scheduler's own planner, and say how long they waited.

TRACE is in the Standard Workload Format, plain or gzipped. A processor counts as a node, and the
log's executable as the job's image. The machine's size is the log's MaxProcs, or else MaxNodes.

A job's size is field 8, or else field 5, and its run time is cut to its requested time. Jobs with
no size, a size over the machine, or no run, requested or submit time are dropped and counted. A job
waits for no build or boot if all its nodes have its image, and for no firmware on standby. With
--standby, every image is a managed one that is shared, and the erase is part of the firmware's
time. Filler uses its whole walltime or its whole grace.

--json gives policy, jobs, mean_wait, mean_bounded_slowdown, max_wait, build_node_seconds,
jobs_without_write, utilisation, nodes and dropped, with times in seconds. Filler adds
useful_utilisation, filler_node_seconds, lost_node_seconds and preemptions. For several policies, it
gives a list. --schedule writes job,start with the log's own ids and clock.

examples:
  cobaltlike simulate KTH-SP2.swf.gz --policy easy,default --plot waits.svg
  cobaltlike simulate --history --nodes 64 --build-time 10m --rebuild image-change
  cobaltlike simulate --history --firmware-time 3m --build-time 40s --standby 50%
  cobaltlike simulate KTH-SP2.swf.gz --filler 1x4h --grace 2m
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace

from cobaltlike.cli.common.arguments import Parser, checked, count
from cobaltlike.cli.common.output import print_json, print_table
from cobaltlike.cli.lab._site_log import site_log
from cobaltlike.config.imaging import node_share
from cobaltlike.config.settings import (
    Policy,
    QueueManagerSettings,
    Rebuild,
    SchedulerSettings,
    load_settings,
)
from cobaltlike.faults import Fault
from cobaltlike.parsing.durations import as_words, parse_duration
from cobaltlike.parsing.text import printable, quoted, suggestion
from cobaltlike.simulator import plot, swf
from cobaltlike.simulator.filler import ReplayWithFiller, parse_filler
from cobaltlike.simulator.replay import Replay, ReplayResult
from cobaltlike.simulator.testbed import Testbed
from cobaltlike.simulator.workload import MAX_NODES, Workload, usable


def main(program: str, arguments: list[str]) -> int:
    parser = _parser(program)
    options = parser.parse_args(arguments)
    if bool(options.trace) == options.history:
        parser.error("name a trace, or give --history")
    if options.standby and options.rebuild != Rebuild.ALWAYS:
        parser.error("--standby gives each job a fresh disk, so it needs --rebuild always")
    if options.grace is not None and not options.filler:
        parser.error("--grace is for the jobs of --filler")
    site = load_settings(options.config) if options.config else None
    settings = site.scheduler if site else SchedulerSettings()
    grace_s = (site.queue_manager if site else QueueManagerSettings()).preempt_grace_s
    grace_s = grace_s if options.grace is None else options.grace
    policies = list(dict.fromkeys(options.policy or [settings.policy]))
    if options.schedule and len(policies) > 1:
        parser.error("--schedule is for one policy")
    title = printable(options.trace.name) if options.trace else "this site's history"
    log = swf.read(options.trace) if options.trace else site_log()
    nodes = _machine_size(options.nodes, log, title)
    if options.filler and options.filler.nodes > nodes:
        raise Fault(f"--filler asks for {options.filler.nodes:,} of the machine's {nodes:,} nodes")
    workload = _workload(log, nodes, options.use_run_times, title, parser)
    times = options.build_time, options.boot_time
    testbed = Testbed(
        nodes, *times, Rebuild(options.rebuild), True, options.firmware_time, options.standby
    )
    results = {}
    for policy in policies:
        with _progress_bar(policy, len(workload.jobs)) as progress:
            case = workload.jobs, testbed, replace(settings, policy=policy)
            filler = options.filler
            replay = ReplayWithFiller(*case, filler, grace_s) if filler else Replay(*case)
            results[str(policy)] = replay.run(progress)
    _report(results, workload, nodes, options.json)
    if options.schedule:
        options.schedule.write_text("".join(_schedule(results[policies[0]])))
    if options.plot:
        options.plot.write_text(plot.svg(title, results), encoding="utf-8")
    return 0


def _parser(program: str) -> Parser:
    parser = Parser(program, __doc__)
    add = parser.add_argument
    time = checked(parse_duration)
    add("trace", metavar="TRACE", nargs="?", type=Path, help="the log")
    add("--history", action="store_true", help="replay the jobs that have ended at this site")
    add("--policy", type=checked(_policies), action="extend", help=f"{', '.join(Policy)}, or all")
    add("--nodes", metavar="N", type=checked(count), help="default: what the log says")
    add("--use-run-times", action="store_true", help="for jobs with no requested time")
    add("--build-time", metavar="TIME", type=time, default=0, help="for each build (0)")
    add("--boot-time", metavar="TIME", type=time, default=0, help="for each boot (0)")
    add("--firmware-time", metavar="TIME", type=time, default=0, help="before each build (0)")
    add("--standby", metavar="N", type=checked(node_share), help="a count, a percentage or all")
    add(
        "--rebuild",
        choices=list(map(str, Rebuild)),
        default="always",
        help="when a node is built (default: always)",
    )
    add("--filler", metavar="NxTIME", type=checked(parse_filler), help="endless pre-emptable jobs")
    add("--grace", metavar="TIME", type=time, help="for those (queue_manager.preempt_grace)")
    add("--config", metavar="FILE", type=Path, help="take the scheduler's settings from here")
    add("--schedule", metavar="FILE.csv", type=Path, help="write each job's start")
    add("--plot", metavar="FILE.svg", type=Path, help="draw the waits")
    parser.add_json()
    return parser


def _policies(text: str) -> list[Policy]:
    names = list(map(str, Policy)) if text == "all" else [name.strip() for name in text.split(",")]
    if unknown := set(names) - set(Policy):
        name = min(unknown)
        raise ValueError(f"no policy {quoted(name)}{suggestion(name, map(str, Policy))}")
    return list(map(Policy, names))


def _machine_size(asked: int | None, log: swf.Log, title: str) -> int:
    if not log.entries:
        raise Fault(f"{title} has no jobs")
    nodes = asked or log.machine_size
    if not nodes:
        raise Fault(f"{title} has no header 'MaxProcs', so give the machine's size with --nodes")
    if nodes > MAX_NODES:
        raise Fault(f"a machine may have {MAX_NODES:,} nodes at most")
    return nodes


def _workload(
    log: swf.Log, nodes: int, use_run_times: bool, title: str, parser: Parser
) -> Workload:
    if not (use_run_times or any(job.requested_s > 0 for job in log.entries)):
        raise Fault(f"{title} has no requested times; --use-run-times takes the run times instead")
    workload = usable(log.entries, nodes, use_run_times)
    if workload.dropped:
        flaws = ", ".join(f"{many:,} with {flaw}" for flaw, many in workload.dropped.items())
        parser.warn(f"dropped {workload.dropped.total():,} of {len(log.entries):,} jobs: {flaws}")
    if not workload.jobs:
        raise Fault(f"{title} has no job that can be replayed")
    return workload


@contextmanager
def _progress_bar(label: str, total: int) -> Iterator[Callable[[int], None]]:
    if not sys.stderr.isatty():
        yield lambda done: None
        return
    from rich.console import Console  # Slow to import, and only for a terminal.
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(label, total=total)

        def advance(done: int) -> None:
            if done % 100 == 0:
                bar.update(task, completed=done)

        yield advance


def _report(
    results: dict[str, ReplayResult], workload: Workload, nodes: int, as_json: bool
) -> None:
    figures = {policy: result.figures() for policy, result in results.items()}
    if as_json:
        common = {"nodes": nodes, "dropped": workload.dropped.total()}
        rows = [{"policy": policy, **each, **common} for policy, each in figures.items()]
        print_json(rows[0] if len(rows) == 1 else rows)
        return
    columns: dict[str, Callable[[dict[str, float]], str]] = {
        "Jobs": lambda each: f"{each['jobs']:,}",
        "Mean wait": lambda each: as_words(each["mean_wait"]),
        "Mean bounded slowdown": lambda each: f"{each['mean_bounded_slowdown']:,.2f}",
        "Max wait": lambda each: as_words(each["max_wait"]),
    }
    if any(result.build_node_s for result in results.values()):
        columns["Node hours in builds"] = lambda each: f"{each['build_node_seconds'] / 3600:,.1f}"
        columns["Jobs without a write"] = lambda each: f"{each['jobs_without_write']:,}"
    if any(result.filler for result in results.values()):
        columns["Utilisation"] = lambda each: f"{each['utilisation']:.1%}"
        columns["Filler node hours"] = lambda each: f"{each['filler_node_seconds'] / 3600:,.1f}"
        columns["Of them lost"] = lambda each: f"{each['lost_node_seconds'] / 3600:,.1f}"
    cells = ([name, *(show(each) for show in columns.values())] for name, each in figures.items())
    print_table(["Policy", *columns], cells)


def _schedule(result: ReplayResult) -> Iterator[str]:
    yield "job,start\n"
    for job, start in zip(result.jobs, result.starts, strict=True):
        yield f"{job.id},{start:.15g}\n"
