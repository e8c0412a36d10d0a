"""Tables and JSON. Control characters in other people's text are escaped."""

import json
import time
from collections.abc import Iterable, Sequence
from itertools import repeat

from cobaltlike.parsing.hostlists import fold
from cobaltlike.parsing.text import printable


def print_table(
    headers: Sequence[str], rows: Iterable[Sequence[object]], with_header: bool = True
) -> None:
    columns = list(zip(*rows, strict=True)) or [() for _ in headers]
    print_columns(headers, [list(map(cell, column)) for column in columns], with_header)


def print_columns(
    headers: Sequence[str], columns: Iterable[Iterable[str]], with_header: bool = True
) -> None:
    """Of what `cell` has made."""
    cells = [[header, *column] for header, column in zip(headers, columns, strict=True)]
    widths = [max(map(len, column)) for column in cells]
    padded = (map(str.ljust, one, repeat(width)) for one, width in zip(cells, widths, strict=True))
    lines = list(map(str.rstrip, map("  ".join, zip(*padded, strict=True))))
    lines.insert(1, "=" * min(sum(widths) + 2 * (len(widths) - 1), 100))
    shown = lines if with_header else lines[2:]
    if shown:
        print("\n".join(shown))


def print_fields(pairs: Sequence[tuple[str, object]], indent: str = "") -> None:
    width = max(len(label) for label, _ in pairs)
    print("\n".join(f"{indent}{label:{width}} : {cell(value)}" for label, value in pairs))


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def cell(value: object) -> str:
    return "-" if value is None or value == "" else printable(str(value))


def moment(epoch: float | None) -> str | None:
    return None if epoch is None else time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(epoch))


def hosts(names: Sequence[str] | None) -> str | None:
    return fold(names) if names else None
