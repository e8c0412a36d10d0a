"""Nodes and jobs as they change: a picture on a terminal, plain lines anywhere else."""

import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from rich.cells import cell_len
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.text import Text

from cobaltlike.cli._output import cell, hosts
from cobaltlike.core.text import counted

_STYLES = {
    **dict.fromkeys(["off", "queued"], "dim"),
    **dict.fromkeys(["cycling", "powering", "building", "starting"], "yellow"),
    **dict.fromkeys(["booting", "checking", "warm"], "cyan"),
    **dict.fromkeys(["ready", "running", "completed"], "green"),
    **dict.fromkeys(["failed", "quarantined", "down", "blocked", "timeout", "dep_fail"], "red"),
}
_SIGNS = {
    **dict.fromkeys(["off", "on", "warm"], "."),
    **dict.fromkeys(["cleaning", "releasing"], "~"),
    **dict.fromkeys(["down", "blocked"], "-"),
    **dict.fromkeys(["quarantined", "failed"], "X"),
    "ready": "#",
}
_WORK_WIDTH = 21
_MAX_COLUMN = 24
_TOLD = {
    "off": "off",
    "building": "building {image} for job {jobid}",
    "booting": "booting {image} for job {jobid}",
    "ready": "ready for job {jobid}",
}

NODE_FIELDS = dict.fromkeys(["name", "phase", "status", "reason", "jobid", "user", "image"], "*")
JOB_FIELDS = dict.fromkeys(
    ["jobid", "jobname", "user", "nodes", "kernel", "state", "outcome", "location", "reason"], "*"
)


class Scene(NamedTuple):
    nodes: list[dict[str, Any]]
    jobs: list[dict[str, Any]]
    problems: Sequence[str] = ()


def show(scenes: Iterable[Scene]) -> None:
    console = Console()
    if not console.is_terminal or console.is_dumb_terminal:
        return _narrate(scenes)
    with Live(console=console, auto_refresh=False) as live:
        for scene in scenes:
            live.update(picture(scene, console.width), refresh=True)
    return None


def picture(scene: Scene, width: int, height: int = sys.maxsize) -> RenderableType:
    """Within `height` lines, of which the nodes get at most half."""
    lines = [_line(cell(problem), "bold red") for problem in scene.problems]
    lines += [_tally(scene.nodes, "node", _node_state), Text()]
    lines += _node_lines(scene.nodes, width, height // 2 - 2)
    lines += [Text(), _tally(scene.jobs, "job", _job_state)]
    if not scene.jobs:
        return Group(*lines)
    room = max(height - len(lines) - 3, 1)
    more = [_line(f"and {len(scene.jobs) - room} more", "dim")] * (len(scene.jobs) > room)
    return Group(*lines, Text(), *_job_lines(scene.jobs[:room]), *more)


def _line(text: str = "", style: str = "") -> Text:
    return Text(text, style, no_wrap=True, overflow="ellipsis")


def _job_state(job: dict[str, Any]) -> str:
    return str(job["outcome"] or job["state"])


def _node_state(node: dict[str, Any]) -> str:
    is_out = node["status"] in ("down", "blocked", "quarantined")
    return str(node["status"] if is_out else node["phase"])


def _tally(rows: list[dict[str, Any]], noun: str, state_of: Callable[[Any], str]) -> Text:
    line = _line().append(counted(len(rows), noun), "bold")
    for state, count in Counter(map(state_of, rows)).most_common():
        sign = f"{_SIGNS.get(state, '+')} " * (noun == "node")
        line.append(f"   {sign}{count} {state}", _STYLES.get(state, ""))
    return line


def _node_lines(nodes: list[dict[str, Any]], width: int, room: int) -> list[Text]:
    """In words if there is room, or else a sign for each node."""
    sick: dict[str, list[str]] = {}
    for node in nodes:
        if _node_state(node) in ("down", "blocked", "quarantined"):
            sick.setdefault(node["reason"] or node["status"], []).append(node["name"])
    notes = [_line(cell(f"{hosts(names)}: {why}"), "red") for why, names in sick.items()]
    notes = notes[: max(room // 3, 1)]
    name_width = max((len(node["name"]) for node in nodes), default=0)
    across = max(width // (name_width + 13 + _WORK_WIDTH), 1)
    if len(nodes) <= across * (room - len(notes)):
        cells = [_node(node, name_width) for node in nodes]
    else:
        states = map(_node_state, nodes)
        cells, across = [Text(_SIGNS.get(s, "+"), _STYLES.get(s, "")) for s in states], width
    lines = [_line().join(cells[at : at + across]) for at in range(0, len(cells), across)]
    return [*lines[: max(room - len(notes), 1)], *notes]


def _node(node: dict[str, Any], name_width: int) -> Text:
    facts = (node["jobid"], node["user"], node["image"]) if node["jobid"] else ()
    work = Text(" ".join(cell(fact) for fact in facts if fact))
    work.truncate(_WORK_WIDTH - 1, overflow="ellipsis", pad=True)
    state = _node_state(node)
    name = (f"{cell(node['name']):{name_width}} ", "bold")
    return Text.assemble(name, (f"{state:12}", _STYLES.get(state, "")), work, " ")


def _job_lines(jobs: list[dict[str, Any]]) -> list[Text]:
    rows = [["Job", "Name", "User", "Size", "Image", "State", "Nodes, or why it waits"]]
    for job in jobs:
        facts = (job[key] for key in ("jobid", "jobname", "user", "nodes", "kernel"))
        news = hosts(job["location"]) or job["reason"]
        rows.append([*map(cell, facts), _job_state(job), cell(news)])
    widths = [min(max(map(cell_len, column)), _MAX_COLUMN) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        texts = list(map(Text, row))
        for text, width in zip(texts[:-1], widths, strict=False):
            text.truncate(width, overflow="ellipsis", pad=True)
        texts[-2].stylize(_STYLES.get(row[-2], ""))
        lines.append(_line("  ").join(texts))
    lines[0].stylize("bold")
    return lines


def _narrate(scenes: Iterable[Scene]) -> None:
    began, told = time.monotonic(), dict[object, str]()
    for scene in scenes:
        lines = []
        for job in scene.jobs:
            state = _job_state(job)
            if told.get(job["jobid"]) != state:
                told[job["jobid"]] = state
                lines.append(f"job {job['jobid']} ({job['jobname']}) {state}: {job['reason']}")
        moved: dict[str, list[str]] = {}
        for node in scene.nodes:
            doing = _TOLD.get(node["phase"], "").format(**node)
            if doing and told.get(node["name"]) != doing:
                told[node["name"]] = doing
                moved.setdefault(doing, []).append(node["name"])
        for line in [*lines, *(f"{hosts(names)} {doing}" for doing, names in moved.items())]:
            print(f"{time.monotonic() - began:5.1f}s  {cell(line)}", flush=True)
