"""Finds drivers through the entry points cobaltlike.KIND, such as cobaltlike.power.

A driver is a class with a `Settings` struct, made as `Driver(settings, reactor)`.
"""

from collections.abc import Iterable
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from cobaltlike.config.reader import Section
from cobaltlike.parsing.text import quoted, suggestion


def make_driver(
    kind: str, section: Section | None, reactor: Any, default: str = "", skip: Iterable[str] = ()
) -> Any:
    """The driver that a section's `driver` key names, set up by its other keys."""
    if section is None:
        driver = _installed(kind)[default].load()
        return driver(driver.Settings(), reactor)
    driver = find_driver(kind, section, default)
    return driver(section.read(driver.Settings, skip={"driver", *skip}), reactor)


def find_driver(kind: str, section: Section, default: str = "") -> Any:
    """The class that a section's `driver` key names."""
    known = _installed(kind)
    named = section.entries().get("driver")
    name = named.read(str) if named else default
    if name not in known:
        problem = f"there is no {kind} driver {quoted(name)}" if name else "'driver' is required"
        (named or section).fail(f"{problem}{suggestion(name, known)}")
    return known[name].load()


@cache
def _installed(kind: str) -> dict[str, EntryPoint]:
    return {entry.name: entry for entry in entry_points(group=f"cobaltlike.{kind}")}
