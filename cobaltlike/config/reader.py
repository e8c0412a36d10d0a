"""Reads YAML into typed records, naming the place of every mistake.

The wanted type decides what a scalar means, not YAML's own guess: `no` can be a name, and
`8:00:00` is never a number in base 60. A field `x_s` is written `x`, as a length of time.
"""

import math
import re
import types
import typing
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Annotated, Any, Literal, NoReturn, TypeVar, cast, get_args, get_origin

import msgspec
import yaml

from cobaltlike.config.secrets import Secret
from cobaltlike.faults import Fault
from cobaltlike.parsing import saved_text
from cobaltlike.parsing.durations import parse_duration
from cobaltlike.parsing.text import printable, quoted, suggestion

T = TypeVar("T")

MAX_BYTES = 4 * 2**20
MAX_DEPTH = 100

Duration = Annotated[float, parse_duration]

_NULL = "tag:yaml.org,2002:null"
_SURROGATE = re.compile("[\ud800-\udfff]")
#: In the indentation, or after a key or a dash, where text copied from a web page has them.
_NO_BREAK_SPACE = re.compile(r"(?m)^ *(-|[\w-]+:)?\xa0")
_TOP = yaml.Mark("", 0, 0, 0, None, 0)
_FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class SettingsError(Fault):
    """A file that cannot be used as it stands."""


@dataclass(frozen=True)
class Section:
    """A part of a file. As a field's type, it leaves that part to be read by whoever knows it."""

    node: yaml.Node
    file: Path
    key: str = ""

    @property
    def line(self) -> int:
        return self.node.start_mark.line + 1

    def fail(self, problem: str) -> NoReturn:
        place = f"{self.file} line {self.line}"
        raise SettingsError(printable(": ".join(filter(None, [place, self.key, problem]))))

    def read(self, kind: type[T], skip: Iterable[str] = ()) -> T:
        """This part as a `kind`. Keys in `skip` are somebody else's."""
        return cast(T, self._record(kind, set(skip)) if skip else self._value(kind))

    def entries(self) -> dict[str, "Section"]:
        """The values of a mapping, by key."""
        return self._entries(set())

    def _entries(self, seen: set[yaml.Node]) -> dict[str, "Section"]:
        # A mapping that is merged again adds nothing, and merges of merges would multiply.
        if self.node.tag == _NULL or self.node in seen:
            return {}
        if not isinstance(self.node, yaml.MappingNode):
            self.fail("expected 'key: value' lines")
        merged: dict[str, Section] = {}
        own: dict[str, Section] = {}
        for key_node, value in self.node.value:
            key = Section(key_node, self.file, self.key)._scalar()
            if key == "<<":
                for source in Section(value, self.file, self.key).items():
                    merged = source._entries(seen) | merged
            elif key in own:
                Section(key_node, self.file, self.key).fail(f"{quoted(key)} is given twice")
            else:
                own[key] = Section(value, self.file, f"{self.key}.{key}".lstrip("."))
        seen.add(self.node)
        return merged | own

    def items(self) -> list["Section"]:
        """The items of a list. A lone value counts as a list of one."""
        if self.node.tag == _NULL:
            return []
        nodes = self.node.value if isinstance(self.node, yaml.SequenceNode) else [self.node]
        return [Section(node, self.file, self.key) for node in nodes]

    def _value(self, kind: Any) -> Any:
        origin = get_origin(kind)
        arguments = get_args(kind)
        if kind is Section:
            return self
        if origin in (typing.Union, types.UnionType):
            return None if self.node.tag == _NULL else self._value(arguments[0])
        if origin is dict:
            return {key: entry._value(arguments[1]) for key, entry in self.entries().items()}
        if origin is tuple:
            return tuple(item._value(arguments[0]) for item in self.items())
        if isinstance(kind, type) and issubclass(kind, msgspec.Struct):
            return self._record(kind, set())
        try:
            return self._convert(self._scalar(), kind)
        except ValueError as error:
            self.fail(str(error))

    def _record(self, kind: Any, skip: set[str]) -> Any:
        fields = {field.name.removesuffix("_s"): field for field in msgspec.structs.fields(kind)}
        entries = {key: entry for key, entry in self.entries().items() if key not in skip}
        for key in entries:
            if key not in fields:
                self.at(key).fail(f"unknown key {quoted(key)}{suggestion(key, {*fields, *skip})}")
        for key, field in fields.items():
            if field.required and key not in entries:
                self.fail(f"{key!r} is required")
        values = {
            fields[key].name: entry._value(fields[key].type) for key, entry in entries.items()
        }
        try:
            return kind(**values)
        except ValueError as error:
            self.fail(str(error))

    def at(self, key: str) -> "Section":
        """The line of a key, which need not be its value's."""
        node = next((node for node, _ in self.node.value if node.value == key), self.node)
        return Section(node, self.file, self.key)

    def _scalar(self) -> str:
        if not isinstance(self.node, yaml.ScalarNode):
            self.fail("expected a single value")
        if self.node.tag == _NULL and not self.node.value:
            self.fail("the value is missing")
        return str(self.node.value)

    def _convert(self, text: str, kind: Any) -> Any:
        if get_origin(kind) is Annotated:
            return get_args(kind)[1](text)
        if get_origin(kind) is Literal:
            return _choose(text, {choice: choice for choice in get_args(kind)})
        if issubclass(kind, Enum):
            return _choose(text, {choice.value: choice for choice in kind})
        if kind is bool:
            return _choose(text.lower(), _FLAGS)
        if kind is Path:
            return self.file.absolute().parent / text
        if kind is Secret:
            return Secret(text, self.file.absolute().parent)
        return text if kind is str else _number(text, kind)


def _choose(text: str, choices: dict[str, T]) -> T:
    if text not in choices:
        raise ValueError(f"{quoted(text)} is not a choice here{suggestion(text, choices)}")
    return choices[text]


def _number(text: str, kind: type[int] | type[float]) -> float:
    try:
        value = kind(text)
        if math.isfinite(value) and value >= 0:
            return value
    except (ValueError, OverflowError):
        pass
    noun = "whole number" if kind is int else "number"
    raise ValueError(f"{quoted(text)} is not a {noun} of 0 or more")


def read_text(file: Path) -> str:
    """A text file, however it was saved."""
    try:
        with file.open("rb") as stream:
            data = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise SettingsError(f"cannot read {file}: {error.strerror}") from None
    if len(data) > MAX_BYTES:
        raise SettingsError(f"{file} is larger than the limit of {MAX_BYTES // 2**20} MiB")
    try:
        return saved_text.decode(data)
    except ValueError as error:
        raise SettingsError(f"{file}: {error}") from None


class _Loader(yaml.SafeLoader):
    """Gives only text that a path or a message can hold, and no ValueError."""

    _depth = 0

    def get_event(self) -> Any:
        event = super().get_event()  # type: ignore[no-untyped-call]
        self._depth += isinstance(event, yaml.CollectionStartEvent)
        self._depth -= isinstance(event, yaml.CollectionEndEvent)
        if self._depth > MAX_DEPTH:
            raise RecursionError
        return event

    def scan_flow_scalar(self, style: str) -> Any:
        try:
            token = super().scan_flow_scalar(style)
        except (ValueError, OverflowError):
            self._refuse("an escape stands for no character")
        if _SURROGATE.search(token.value):
            self._refuse("an escape stands for half of a character; write the character itself")
        if "\0" in token.value:
            self._refuse("no value can hold a NUL")
        return token

    def scan_yaml_directive_number(self, start_mark: yaml.Mark) -> Any:
        try:
            return super().scan_yaml_directive_number(start_mark)
        except ValueError:
            self._refuse("there is no such version")

    def _refuse(self, problem: str) -> NoReturn:
        mark = self.get_mark()
        raise yaml.MarkedYAMLError(problem=problem, problem_mark=mark)


def parse(text: str, file: Path) -> Section:
    """The whole of a YAML text that came from `file`."""
    try:
        return Section(yaml.compose(text, _Loader) or yaml.ScalarNode(_NULL, "", _TOP), file)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = "indent with spaces, not tabs" if r"'\t'" in str(error.problem) else error.problem
        if blank := _NO_BREAK_SPACE.search(text):
            where = text.count("\n", 0, blank.start()) + 1
            problem = f"{problem}; line {where} has a no-break space, so type a plain one there"
        raise SettingsError(f"{file} line {line}: this is not YAML ({problem})") from None
    except yaml.reader.ReaderError as error:
        line = text[: error.position].count("\n") + 1
        raise SettingsError(f"{file} line {line}: YAML allows no control characters") from None
    except RecursionError:
        raise SettingsError(f"{file} is nested too deeply for the limit of {MAX_DEPTH}") from None
