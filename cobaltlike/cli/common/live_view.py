"""Nodes and jobs as they change: a picture on a terminal, plain lines anywhere else."""

import sys
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any, NamedTuple

from rich.cells import cell_len
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.text import Text

from cobaltlike.cli.common.output import cell, hosts
from cobaltlike.parsing.text import counted

_OUT = ("down", "blocked", "quarantined", "unavailable")
_STYLES = {
    "queued": "dim",
    **dict.fromkeys(["cycling", "powering", "building", "starting"], "yellow"),
    **dict.fromkeys(["booting", "checking", "preparing"], "cyan"),
    **dict.fromkeys(["in use", "running"], "blue"),
    **dict.fromkeys(["free", "standby", "completed"], "green"),
    **dict.fromkeys(["maintenance", "draining"], "magenta"),
    **dict.fromkeys(["reserved", "user_hold", "admin_hold", "dep_hold", "preempted"], "magenta"),
    **dict.fromkeys([*_OUT, "failed", "timeout", "dep_fail"], "red"),
}
_SIGNS = {
    **dict.fromkeys(["cleaning", "releasing", "erasing"], "~"),
    **dict.fromkeys(["down", "blocked", "unavailable"], "-"),
    **dict.fromkeys(["quarantined", "failed"], "X"),
    "free": ".",
    "standby": "s",
    "reserved": "r",
    "maintenance": "m",
    "draining": "d",
    "in use": "#",
}
_STATE_WIDTH = 12
_WORK_WIDTH = 25
_MAX_COLUMN = 24
_NARROW_COLUMN = 10
_NEWS_WIDTH = 40
_TOLD = {
    "off": "off",
    "building": "building {image} for job {jobid}",
    "booting": "booting {image} for job {jobid}",
    "ready": "ready for job {jobid}",
}

NODE_FIELDS = dict.fromkeys(
    ["name", "phase", "status", "activity", "reason", "jobid", "user", "image", "reservation"], "*"
)
JOB_FIELDS = dict.fromkeys(
    ["jobid", "jobname", "user", "nodes", "kernel", "state", "outcome", "location", "reason"], "*"
)


class LiveView(NamedTuple):
    """The nodes and jobs to draw. Either is None while its daemon is down."""

    nodes: list[dict[str, Any]] | None
    jobs: list[dict[str, Any]] | None
    problems: Sequence[str] = ()


def show(scenes: Iterable[LiveView]) -> None:
    console = Console()
    if not console.is_terminal or console.is_dumb_terminal:
        return _narrate(scenes)
    with Live(console=console, auto_refresh=False) as live:
        for view in scenes:
            live.update(picture(view, console.width), refresh=True)
    return None


def picture(view: LiveView, width: int, height: int = sys.maxsize) -> RenderableType:
    """Within `height` lines, of which the nodes get at most half."""
    lines = [_line(cell(problem), "bold red") for problem in view.problems]
    if view.nodes is not None:
        lines += [*_node_lines(view.nodes, width, height // 2 - 1), Text()]
    if view.jobs is not None:
        lines.append(_tally(list(map(_job_state, view.jobs)), "job"))
    if view.jobs:
        room = max(height - len(lines) - 2, 1)
        shown = _fitting(view.jobs, room)
        lines += [*_job_lines(shown, width), *_more(len(view.jobs) - len(shown), "job")]
    return Group(*lines)


def _line(text: str = "", style: str = "") -> Text:
    return Text(text, style, no_wrap=True, overflow="ellipsis")


def _fitting(items: list[Any], room: int) -> list[Any]:
    """If not all fit, a line is left to say so."""
    return items if len(items) <= room else items[: room - 1]


def _more(count: int, noun: str) -> list[Text]:
    return [_line(f"and {counted(count, f'more {noun}')}", "dim")] if count > 0 else []


def _job_state(job: dict[str, Any]) -> str:
    return str(job["outcome"] or job["state"])


def _node_state(node: dict[str, Any]) -> str:
    if node["activity"] in ("free", "standby", "reserved", "maintenance", "erasing", "draining"):
        return str(node["activity"])
    if node["status"] in _OUT:
        return str(node["status"])
    if node["phase"] in ("off", "on", "warm", "standby"):
        return "starting" if node["jobid"] else "cleaning"
    return "in use" if node["phase"] == "ready" else str(node["phase"])


def _tally(states: list[str], noun: str, with_signs: bool = False) -> Text:
    line = _line().append(counted(len(states), noun), "bold")
    for state, count in Counter(states).most_common():
        sign = f" ({_SIGNS.get(state, '+')})" if with_signs else ""
        line.append(f"  {count} {state}{sign}", _STYLES.get(state, ""))
    return line


def _node_lines(nodes: list[dict[str, Any]], width: int, room: int) -> list[Text]:
    """As many words as there is room for, down to a sign for each node."""
    states = list(map(_node_state, nodes))
    notes = _notes(nodes, max(room // 3, 2))
    room = max(room - len(notes), 2)
    name_width = max((len(node["name"]) for node in nodes), default=0) + 1
    for work_width in (_WORK_WIDTH, 0):
        across = max(width // (name_width + _STATE_WIDTH + work_width), 1)
        if len(nodes) <= across * room:
            cells = [_node(node, name_width, work_width) for node in nodes]
            rows = [_line().join(cells[at : at + across]) for at in range(0, len(cells), across)]
            return [_tally(states, "node"), *rows, *notes]
    across = max((width - name_width) // 10 * 10, 1)
    shown = len(nodes) if len(nodes) <= across * room else across * (room - 1)
    rows = [
        _line().append(f"{cell(nodes[at]['name']):{name_width}}", "bold")
        + _signs(states[at : at + across])
        for at in range(0, shown, across)
    ]
    return [_tally(states, "node", True), *rows, *_more(len(nodes) - shown, "node"), *notes]


def _signs(states: list[str]) -> Text:
    runs = ((state, len(list(run))) for state, run in groupby(states))
    return Text.assemble(*((_SIGNS.get(s, "+") * count, _STYLES.get(s, "")) for s, count in runs))


def _notes(nodes: list[dict[str, Any]], room: int) -> list[Text]:
    """Why nodes are out of service."""
    sick: dict[str, list[str]] = {}
    for node in nodes:
        if node["status"] in _OUT:
            sick.setdefault(node["reason"] or node["status"], []).append(node["name"])
    shown = _fitting(list(sick.items()), room)
    notes = [_line(cell(f"{hosts(names)}: {why}"), "red") for why, names in shown]
    return notes + _more(len(sick) - len(shown), "reason")


def _node(node: dict[str, Any], name_width: int, work_width: int) -> Text:
    state = _node_state(node)
    name = (f"{cell(node['name']):{name_width}}", "bold")
    text = Text.assemble(name, (f"{state:{_STATE_WIDTH}}", _STYLES.get(state, "")))
    if not work_width:
        return text
    is_booked = state in ("reserved", "maintenance")
    resting = node["reservation"] if is_booked else state == "free" and node["phase"]
    facts = (node["jobid"], node["user"], node["image"]) if node["jobid"] else (resting,)
    work = Text(" ".join(cell(fact) for fact in facts if fact), "" if node["jobid"] else "dim")
    work.truncate(work_width - 1, overflow="ellipsis", pad=True)
    return Text.assemble(text, work, " ")


def _job_lines(jobs: list[dict[str, Any]], width: int) -> list[Text]:
    rows = [["Job", "Name", "User", "Size", "Image", "State", "Nodes, or why it waits"]]
    for job in jobs:
        facts = (job[key] for key in ("jobid", "jobname", "user", "nodes", "kernel"))
        news = hosts(job["location"]) or job["reason"]
        rows.append([*map(cell, facts), _job_state(job), cell(news)])
    widths = [min(max(map(cell_len, column)), _MAX_COLUMN) for column in zip(*rows, strict=True)]
    # Why a job waits matters more than its image, or the end of its name.
    for column, least in ((1, _NARROW_COLUMN), (4, 0), (2, _NARROW_COLUMN)):
        lack = sum(w + 2 for w in widths[:-1] if w) + _NEWS_WIDTH - width
        if lack > 0:
            narrower = max(widths[column] - lack, min(widths[column], least))
            widths[column] = narrower if least else 0
    lines = []
    for row in rows:
        texts = list(map(Text, row))
        for text, room in zip(texts[:-1], widths, strict=False):
            text.truncate(room, overflow="ellipsis", pad=True)
        texts[-2].stylize(_STYLES.get(row[-2], ""))
        lines.append(_line("  ").join(t for t, room in zip(texts, widths, strict=True) if room))
    lines[0].stylize("underline")
    return lines


def _narrate(scenes: Iterable[LiveView]) -> None:
    began = time.monotonic()
    told = dict[object, str]()
    for view in scenes:
        lines = []
        for job in view.jobs or ():
            state = _job_state(job)
            if told.get(job["jobid"]) != state:
                told[job["jobid"]] = state
                lines.append(f"job {job['jobid']} ({job['jobname']}) {state}: {job['reason']}")
        moved: dict[str, list[str]] = {}
        for node in view.nodes or ():
            doing = _TOLD.get(node["phase"], "").format(**node)
            if node["phase"] == "building" and not node["image"]:
                doing = "erasing or inspecting" if node["jobid"] is None else "being tested"
            if doing and told.get(node["name"]) != doing:
                told[node["name"]] = doing
                moved.setdefault(doing, []).append(node["name"])
        for line in [*lines, *(f"{hosts(names)} {doing}" for doing, names in moved.items())]:
            print(f"{time.monotonic() - began:5.1f}s  {cell(line)}", flush=True)
