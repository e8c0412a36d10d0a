"""The flags that set a quota, which `quota set` and `projects` share."""

import argparse
from typing import Any

from cobaltlike.cli.common.arguments import checked
from cobaltlike.parsing.durations import parse_duration

_LIMITS = {
    "max_nodes": ("N", "nodes at once, in jobs and reservations"),
    "max_jobs": ("N", "jobs in the queue, in any state"),
    "node_hours": ("H", "node hours in a period"),
    "max_preemptable_nodes": ("N", "nodes at once in pre-emptable jobs, which count apart"),
}
QUOTA_FLAGS = (*_LIMITS, "period")


def add_quota_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("quota", "A limit of 'none' lifts it.")
    for key, (metavar, help) in _LIMITS.items():
        group.add_argument(f"--{key.replace('_', '-')}", metavar=metavar, help=help)
    help = "over which node hours are added up: days, or as in 12h (30d)"
    group.add_argument("--period", metavar="TIME", type=checked(_period), help=help)


def quota_spec(options: argparse.Namespace) -> dict[str, Any]:
    """The flags that were given, as the queue-manager takes them."""
    values = {key: getattr(options, key) for key in QUOTA_FLAGS}
    return {key: value for key, value in values.items() if value is not None}


def _period(text: str) -> float | str:
    try:
        return text if text == "default" else parse_duration(text, bare_unit_s=86400)
    except ValueError as error:
        raise ValueError(str(error).replace("(seconds,", "(days,")) from None
