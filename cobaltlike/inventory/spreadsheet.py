"""CSV: a header row, then a row to a node. Columns beyond name, mac and address are attributes."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from cobaltlike.inventory.cells import from_cell, to_cell
from cobaltlike.inventory.headings import as_key, is_placeholder, is_secret, kept, role_of, roles
from cobaltlike.inventory.listing import Entry, Listing
from cobaltlike.inventory.unlisted import choose_by_value
from cobaltlike.parsing.addresses import as_ip, as_mac
from cobaltlike.parsing.hostlists import expand_as_written
from cobaltlike.parsing.text import quoted

#: Before a heading: the rest is an attribute's key, exactly as it stands.
_EXACT = "attr:"
_DELIMITERS = ",;\t|"
_HEADER_WITHIN_ROWS = 200
_TOTAL = re.compile(r"((grand |sub)?totals?|summe?):?", re.IGNORECASE)


class _Row(NamedTuple):
    line: int
    cells: list[str]
    problem: str = ""

    @property
    def filled(self) -> list[str]:
        return [cell.strip() for cell in self.cells if cell.strip()]

    @property
    def is_comment(self) -> bool:
        return self.filled[0].startswith("#") and (self.filled[0] != "#" or len(self.filled) == 1)


class _Header(NamedTuple):
    row: _Row
    delimiter: str


def recognises(text: str) -> bool:
    return _find_header(text) is not None


def read(text: str, listing: Listing) -> None:
    header = _find_header(text)
    with listing.at(header.row.line if header else 1):
        if header is None:
            raise ValueError("there is no header row; add one such as name,mac,address")
        columns = _Columns(header.row.cells, listing)
        for row in _rows(text, header.delimiter):
            if row.line > header.row.line and row.filled != header.row.filled:
                with listing.at(row.line):
                    columns.read(row)
    choose_by_value(listing)


def write(entries: Sequence[Entry]) -> str:
    keys = ["mac", "address", *sorted({key for entry in entries for key in entry.attributes})]
    stream = io.StringIO()
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(["name", *(_heading(key, entries) for key in keys)])
    for entry in entries:
        name = f"'{entry.name}" if _TOTAL.fullmatch(entry.name) else to_cell(entry.name)
        cells = [to_cell(entry.values[key]) if key in entry.values else "" for key in keys]
        writer.writerow([name, *cells])
    return stream.getvalue()


def _heading(key: str, entries: Sequence[Entry]) -> str:
    """Marked as exact if reading would rename the column, or leave any of it out."""
    values = {entry.values[key] for entry in entries if key in entry.values}
    if key in ("mac", "address"):
        is_plain = not any(map(is_placeholder, values))
    else:
        is_secret_anywhere = any(is_secret(key, value) for value in values)
        is_plain = as_key(key) == key and not role_of(key) and not is_secret_anywhere
    return key if is_plain else _EXACT + key


class _Columns:
    """Turns rows into nodes."""

    def __init__(self, cells: list[str], listing: Listing) -> None:
        self._listing = listing
        self._headings = [cell.strip() for cell in cells]
        self._keys = [cell if cell.startswith(_EXACT) else as_key(cell) for cell in self._headings]
        self._roles = {role: as_key(cell) for role, cell in roles(self._headings).items()}
        listing.headed_roles.update(self._roles)
        if "name" not in self._roles:
            raise ValueError("no column holds the nodes' names; head it 'name' or 'hostname'")
        listing.name_headings.add(self._roles["name"])
        listing.exact_keys.update(
            key[len(_EXACT) :] for key in self._keys if key.startswith(_EXACT)
        )
        seen = set()
        for key in filter(None, self._keys):
            if key in seen:
                raise ValueError(f"two columns are headed {quoted(key)}; rename one")
            seen.add(key)

    def read(self, row: _Row) -> None:
        if row.problem:
            raise ValueError(row.problem)
        if row.is_comment:
            return
        loose, exact = self._values(row)
        names = loose.get(self._roles["name"], "")
        if names.startswith("#"):
            return
        if self._is_caption(row, names):
            self._listing.note(f"{quoted(row.filled[0])} is taken for a caption, and left out")
            return
        if not names:
            raise ValueError("the name is missing")
        values = kept(loose, self._roles, self._listing) | exact
        for name in expand_as_written(names) if "[" in names else [names]:
            self._listing.add(name, values)

    def _is_caption(self, row: _Row, name: str) -> bool:
        """'Rack 2' on a row of its own, or the totals at the foot."""
        is_title = len(row.filled) == 1 < len(self._keys) and " " in name and "[" not in name
        is_total = _TOTAL.fullmatch(row.filled[0])
        return bool(is_title or is_total) and not any(map(_has_address, row.filled))

    def _values(self, row: _Row) -> tuple[dict[str, str], dict[str, str]]:
        loose = {}
        exact = {}
        for position, cell in enumerate(row.cells):
            if (value := from_cell(cell)) is None:
                continue
            if position >= len(self._keys):
                raise ValueError(
                    f"there are more cells than the header's {len(self._keys)}; "
                    "quote a value that holds the separator"
                )
            if (key := self._keys[position]).startswith(_EXACT):
                exact[key.removeprefix(_EXACT)] = value
            elif key:
                loose[key] = value
            else:
                self._listing.note(f"column {position + 1} is left out: give it a heading in a-z")
        return loose, exact


def _rows(text: str, delimiter: str) -> Iterator[_Row]:
    """The rows that are not blank."""
    # A comment is free text, in which a quotation mark opens nothing.
    lines = (
        line.replace('"', "") if line.startswith("#") else _without_padding(line, delimiter)
        for line in io.StringIO(text)
    )
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    while True:
        line = reader.line_num + 1
        try:
            if (row := _Row(line, next(reader))).filled:
                yield row
        except StopIteration:
            return
        except csv.Error as error:
            yield _Row(line, ["?"], f"check the quotation marks in this row ({error})")


def _without_padding(line: str, delimiter: str) -> str:
    """The csv module refuses spaces after a closing quotation mark."""
    return re.sub(rf'(?<!")" +(?=[{delimiter}]|$)', '"', line) if '" ' in line else line


def _find_header(text: str) -> _Header | None:
    """The row that names the most of name, mac and address, below any titles."""
    headers = [_Header(row, each) for each in _DELIMITERS for row in _possible_headers(text, each)]
    return max(
        headers,
        key=lambda header: (len(roles(header.row.cells)), len(header.row.filled)),
        default=None,
    )


def _possible_headers(text: str, delimiter: str) -> Iterator[_Row]:
    comment = None
    is_first = True
    for row in islice(_rows(text, delimiter), _HEADER_WITHIN_ROWS):
        if row.is_comment:
            comment = row
            continue
        if any(map(_is_address, row.filled)):
            # With tabs, it is the comment atop an ethers file.
            if comment and delimiter != "\t" and _heads(comment, row):
                yield comment
            return
        if _is_header(row, is_first):
            yield row
        is_first = False


def _is_header(row: _Row, is_first: bool) -> bool:
    found = roles(row.filled)
    if len(found) != 1:
        return len(found) > 1
    # One word is weak evidence: 'server' may be a host or a genders flag, and 'hosts:' is YAML.
    (heading,) = found.values()
    leads = heading == row.filled[0] and (is_first or len(row.filled) > 1)
    is_clear = leads or "name" in heading.lower() or "mac" in found
    return is_clear and not any(re.search(r"[=\[{,]|:$|: ", cell) for cell in row.filled)


def _heads(comment: _Row, row: _Row) -> bool:
    """Whether a comment is the header of this first row."""
    is_same_shape = len(comment.cells) == len(row.cells) and "=" not in row.cells[0]
    if not is_same_shape:
        return False
    found = roles(comment.filled)
    return len(found) > 1 and "name" in found


def _is_address(cell: str) -> bool:
    return bool(as_mac(cell) or as_ip(cell))


def _has_address(text: str) -> bool:
    """A row that uses another separator must not pass for a caption."""
    return any(map(_is_address, re.split(r"[\s,;|]+", text)))
