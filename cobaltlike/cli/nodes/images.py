"""List the images, with the median times of their latest builds in each pool.

Build is from power-on to the callback, and Boot from there until the node answers.

examples:
  cobaltlike images
  cobaltlike images --json
"""

from typing import Any

from cobaltlike.cli.common.arguments import Parser
from cobaltlike.cli.common.output import moment, print_json, print_table
from cobaltlike.client._connection import Connection
from cobaltlike.parsing.durations import as_words


def main(program: str, arguments: list[str]) -> int:
    parser = Parser(program, __doc__)
    parser.add_json()
    options = parser.parse_args(arguments)
    images = Connection("system").call("get_images")
    if options.json:
        print_json(images)
    elif images:
        print_table(["Image", "Pool", "Builds", "Build", "Boot", "Record"], map(_row, images))
    else:
        parser.warn(
            "no image is installed; one is a pair of boot entries, build-NAME and boot-NAME"
        )
    return 0


def _row(image: dict[str, Any]) -> list[object]:
    times = (image[key] for key in ("build_seconds", "boot_seconds"))
    shown = (None if seconds is None else as_words(seconds) for seconds in times)
    return [image["name"], image["pool"], image["builds"], *shown, _record(image)]


def _record(image: dict[str, Any]) -> str:
    worked = image["last_worked"]
    failed = image["last_failed"]
    if (failed or 0) > (worked or 0):
        return f"failed on healthy nodes {moment(failed)}"
    return f"last worked {moment(worked)}" if worked else "never used"
