"""Sets a key in the text of a settings file, and keeps its comments."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import yaml

from cobaltlike.faults import Fault


def with_key(text: str, path: Sequence[str], value: object) -> str:
    """Raises Fault unless the result differs from the text in that key alone."""
    with suppress(yaml.YAMLError, TypeError):
        if (wanted := _merged(old := yaml.safe_load(text), path, value)) == old:
            return text
        edited = _edited(text, yaml.compose(text, yaml.SafeLoader), path, value)
        if yaml.safe_load(edited) == wanted:
            return edited
    line = f"{'.'.join(path)}: {_flow(value)}"
    raise Fault(f"cannot edit the settings as they are laid out; set this yourself: {line}")


def _edited(text: str, node: yaml.Node | None, path: Sequence[str], value: object) -> str:
    if node is None:
        return f"{text}\n{path[0]}: {_flow(_merged(None, path[1:], value))}\n"
    start = node.start_mark.index
    if not (path and isinstance(node, yaml.MappingNode)):
        gap = "" if text[start - 1] == " " else " "
        return f"{text[:start]}{gap}{_flow(_merged(None, path, value))}{text[_end(node) :]}"
    for key, child in node.value:
        if key.value == path[0]:
            return _edited(text, child, path[1:], value)
    entry = f"{path[0]}: {_flow(_merged(None, path[1:], value))}"
    if node.flow_style:
        return f"{text[: start + 1]}{entry}, {text[start + 1 :]}"
    start -= node.start_mark.column
    while (above := text[:start].splitlines(True)) and above[-1].lstrip().startswith("#"):
        start -= len(above[-1])  # A comment stays with the key below it.
    return f"{text[:start]}{' ' * node.start_mark.column}{entry}\n{text[start:]}"


def _end(node: yaml.Node) -> int:
    """A block's own end lies beyond the comments that follow it."""
    if isinstance(node, yaml.CollectionNode) and not node.flow_style:
        last = node.value[-1]
        return _end(last[1] if isinstance(last, tuple) else last)
    return int(node.end_mark.index)


def _merged(old: Any, path: Sequence[str], value: object) -> object:
    if not path:
        return value
    old = {**(old or {})}
    return old | {path[0]: _merged(old.get(path[0]), path[1:], value)}


def _flow(value: object) -> str:
    if isinstance(value, dict | list):
        return yaml.safe_dump(value, default_flow_style=True, sort_keys=False, width=999).strip()
    return json.dumps(value)
