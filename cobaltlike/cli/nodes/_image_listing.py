"""The listing of entry images and managed images."""

from typing import Any

from cobaltlike.cli.common.arguments import Parser
from cobaltlike.cli.common.output import moment, print_json, print_table
from cobaltlike.client._connection import Connection
from cobaltlike.faults import Fault
from cobaltlike.parsing.durations import as_words
from cobaltlike.parsing.sizes import as_size

Row = dict[str, Any]

_NEVER_USED = {
    "pool": None,
    "builds": 0,
    **dict.fromkeys(["build_seconds", "boot_seconds", "last_worked", "last_failed"]),
}
_STORE_TIMEOUT_S = 10


def show(parser: Parser, as_json: bool) -> None:
    statistics = Connection("system").call("get_images")
    try:
        store = Connection("image-store", patience_s=0, timeout_s=_STORE_TIMEOUT_S)
        managed = store.call("get_managed_images")
    except Fault as fault:
        parser.warn(f"managed images are not listed: {fault}")
        managed = []
    rows = _merged(statistics, managed)
    headers = ["Image", "Pool", "Builds", "Build", "Boot", "Record"]
    if as_json:
        print_json(rows)
    elif managed:
        headers += ["Owner", "Size", "Shared with"]
        print_table(headers, (_times(row) + _ownership(row) for row in rows))
    elif rows:
        print_table(headers, map(_times, rows))
    else:
        parser.warn(
            "no image is installed; add one with 'cobaltlike images add', "
            "or write a pair of boot entries, build-NAME and boot-NAME"
        )


def shared_with(sharing: Row) -> str:
    """Empty for a private image."""
    groups = [f"group {group}" for group in sharing["groups"]]
    groups += [f"project {project}" for project in sharing["projects"]]
    return ", ".join([*(["all"] if sharing["all"] else []), *sharing["users"], *groups])


def _merged(statistics: list[Row], managed: list[Row]) -> list[Row]:
    """Entry images, then the managed ones that this user may use, each as NAME@VERSION."""
    by_name = dict[str, list[Row]]()
    for row in statistics:
        by_name.setdefault(row["name"], []).append(row)
    rows = [row for row in statistics if "@" not in row["name"]]
    for image in sorted(managed, key=lambda image: (image["name"], image["version"])):
        label = f"{image['name']}@{image['version']}"
        rows += [{**image, **row, "name": label} for row in by_name.get(label, [_NEVER_USED])]
    return rows


def _times(row: Row) -> list[object]:
    times = (row[key] for key in ("build_seconds", "boot_seconds"))
    shown = (None if seconds is None else as_words(seconds) for seconds in times)
    return [row["name"], row["pool"], row["builds"], *shown, _record(row)]


def _ownership(row: Row) -> list[object]:
    if "digest" not in row:
        return [None, None, "all"]
    return [row["owner"], as_size(row["size"]), shared_with(row)]


def _record(row: Row) -> str:
    worked = row["last_worked"]
    failed = row["last_failed"]
    if (failed or 0) > (worked or 0):
        return f"failed on healthy nodes {moment(failed)}"
    return f"last worked {moment(worked)}" if worked else "never used"
