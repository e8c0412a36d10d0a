"""Reading accounting logs, and giving a world's queue-manager other settings and jobs."""

import re
from typing import NamedTuple

from msgspec.structs import replace

from support.fakes import finish


class Record(NamedTuple):
    kind: str
    subject: str
    fields: dict


def parse(line):
    """As naively as Cobalt's own parser: it knows nothing of quotes."""
    stamp, kind, subject, rest = line.split(";")
    assert re.fullmatch(r"\d\d/\d\d/\d{4} \d\d:\d\d:\d\d", stamp)
    pairs = [pair.split("=", 1) for pair in re.split(r"\s+(?=[\w.]+=)", rest)]
    assert [key for key, _ in pairs] == sorted(dict(pairs))
    return Record(kind, subject, dict(pairs))


def read_logs(folder, prefix=""):
    paths = sorted(folder.glob(f"{prefix}[0-9]*"))
    return [parse(line) for path in paths for line in path.read_text().splitlines()]


def records(world, prefix="", subject=None):
    world.wait(3)
    found = read_logs(world.folder / "accounting", prefix)
    return [record for record in found if subject is None or record.subject == str(subject)]


def kinds(found):
    return " ".join(record.kind for record in found)


def configure(world, section, **changes):
    part = replace(getattr(world.settings, section), **changes)
    world.settings = replace(world.settings, **{section: part})
    world.restart("queue-manager")


def books_of(world):
    return world.lives["queue-manager"].component._db


def amend(world, table, key, **changes):
    db = books_of(world)
    shelf = getattr(db, table)
    finish(world.clock, db.write(lambda: shelf.put(key, replace(shelf[key], **changes))))
