"""YAML or JSON: a list of nodes, or a mapping from their names, at the top or in groups.

Values are taken as they are written, so a MAC of digits is never a number in base 60.
"""

import re
from collections.abc import Iterator
from pathlib import Path

import yaml

from cobaltlike.config.reader import Section, SettingsError, parse
from cobaltlike.inventory.headings import as_key, kept, roles
from cobaltlike.inventory.lines import content_lines, mostly
from cobaltlike.inventory.listing import Listing
from cobaltlike.inventory.unlisted import choose_by_value
from cobaltlike.parsing.addresses import as_mac
from cobaltlike.parsing.hostlists import expand_as_written
from cobaltlike.parsing.text import quoted

MAX_DEPTH = 16

_LINE = re.compile(r"""---|-(\s|$)|[\[\]{}]|["']?[^\s,"']+(\s\w+)?["']?\s*:(\s|$)|"[^"]+":""")
_GROUP = re.compile(
    r"(\w+_)?(nodes|hosts|machines|servers)|computes|inventory|all|children|_meta|hostvars"
)
_ANSIBLE_RANGE = re.compile(r"(?<=\[)([0-9]+):([0-9]+)(?=\])")
_LONE_INTERFACE = re.compile(r"^(interfaces?|network|nics?)_")


def recognises(text: str) -> bool:
    first = next((line for _, line in content_lines(text)), "")
    return bool(re.match(r'\{|\[\s*([{"]|$)|%YAML', first)) or mostly(text, _LINE.match)


def is_certain(text: str) -> bool:
    """Whether it is a well-formed list or mapping, whatever else its lines may look like."""
    if not _LINE.match(next((line for _, line in content_lines(text)), "")):
        return False
    try:
        return not isinstance(parse(_tidied(text), Path()).node, yaml.ScalarNode)
    except SettingsError:
        return False


def read(text: str, listing: Listing) -> None:
    with listing.at(1):
        try:
            _read_group(parse(_tidied(text), listing.file), listing, 0)
        except RecursionError:
            raise ValueError("an alias refers to itself") from None
    choose_by_value(listing)


def _tidied(text: str) -> str:
    """Text copied from a web page has no-break spaces, and JSON may be indented with tabs."""
    text = text.replace("\xa0", " ")
    return text.replace("\t", " ") if text.lstrip().startswith(("[", "{")) else text


def _read_group(group: Section, listing: Listing, depth: int) -> None:
    _go_deeper(listing, depth)
    if not _is_mapping(group):
        for item in group.items():
            with listing.at(item.line):
                _read_item(item, listing, depth)
        return
    entries = group.entries()
    found = _roles(group)
    if "name" in found and len(found) > 1:
        _read_node(None, group, listing)
        return
    has_groups = any(_is_group(key, value) for key, value in entries.items())
    key_lines = {key.value: key.start_mark.line + 1 for key, _ in group.node.value}
    for key, value in entries.items():
        with listing.at(key_lines.get(key, value.line)):
            if key == "children" and not _lists_nodes(value):
                _read_children(value, listing, depth + 1)
            elif key == "hosts" and not value.items():
                continue
            elif _is_group(key, value):
                listing.name_headings.add(key)
                _read_group(value, listing, depth + 1)
            elif has_groups or key == "vars":
                listing.note(f"{quoted(key)} is left out: it is beside the nodes, not among them")
            else:
                _read_node(key, value, listing)


def _lists_nodes(children: Section) -> bool:
    if _is_mapping(children):
        return any(_roles(child).keys() - {"name"} for child in children.entries().values())
    return any(map(_is_mapping, children.items()))


def _read_children(children: Section, listing: Listing, depth: int) -> None:
    """Ansible's groups. One that is only named here has its hosts elsewhere."""
    for child in children.entries().values() if _is_mapping(children) else ():
        _read_group(child, listing, depth)


def _read_item(item: Section, listing: Listing, depth: int) -> None:
    if isinstance(item.node, yaml.ScalarNode):
        _add(item.node.value, {}, listing)
    elif _is_node(item):
        _read_node(None, item, listing)
    else:
        _read_group(item, listing, depth + 1)


def _is_node(item: Section) -> bool:
    """Whether a list's item is a node's own keys, and not `name: {keys}` or a rack of nodes."""
    if not _is_mapping(item):
        return False
    entries = item.entries()
    found = _roles(item)
    has_nodes = any(_GROUP.fullmatch(key) and _is_group(key, entries[key]) for key in entries)
    return "mac" in found or ((bool(found) or len(entries) > 1) and not has_nodes)


def _is_group(key: str, value: Section) -> bool:
    if isinstance(value.node, yaml.SequenceNode):
        return bool(_GROUP.fullmatch(key.lower())) or any(
            "name" in _roles(item) for item in value.items()
        )
    if not _is_mapping(value) or _roles(value).keys() & {"mac", "address"}:
        return False
    inner = (value.entries().get(word) for word in ("nodes", "hosts", "children"))
    return bool(_GROUP.fullmatch(key.lower())) or any(
        each and not isinstance(each.node, yaml.ScalarNode) for each in inner
    )


def _read_node(names: str | None, node: Section, listing: Listing) -> None:
    if isinstance(node.node, yaml.ScalarNode):
        text = _text(node)
        is_address = text and re.fullmatch(r"[0-9]+(\.[0-9]+){3}|.*::.*", text)
        _add(
            names, {"address" if is_address else "mac": (node.line, text)} if text else {}, listing
        )
        return
    if not _is_mapping(node):
        raise ValueError(f"expected 'key: value' lines under {quoted(names)}")
    found: dict[str, tuple[int, str]] = {}
    for key, value in node.entries().items():
        part = dict(_flattened("" if key == "attributes" else as_key(key), value, listing, 0))
        listing.exact_keys.update(part if key == "attributes" else ())
        found |= part
    texts = {key: text for key, (_, text) in found.items()}
    chosen = _chosen(texts, names)
    if names is None and "name" in chosen:
        names = texts[chosen["name"]]
        listing.name_headings.add(chosen["name"])
    values = kept(texts, chosen, listing)
    listing.headed_roles.update(chosen.keys() - values.keys())
    lines = {key: found[chosen.get(key, key)][0] for key in values}
    _add(names, {key: (lines[key], text) for key, text in values.items()}, listing)


def _chosen(texts: dict[str, str], name: str | None) -> dict[str, str]:
    """The key for each role. Of several interfaces, none is guessed to be the one that boots."""
    short = {_LONE_INTERFACE.sub("", key): key for key in texts}
    nested = {role: short[key] for role, key in roles(short).items() if role != "name"}
    own = roles(texts) | ({"name": "name"} if "name" in texts else {})
    if name is not None and "name" in own and texts[own["name"]] != name:
        del own["name"]
    return nested | own


def _add(names: str | None, values: dict[str, tuple[int, str]], listing: Listing) -> None:
    if not names:
        raise ValueError("this node has no 'name'")
    if as_mac(names) and ":" in names:
        raise ValueError(f"{names} is a MAC address; put the node's name first")
    ranges = _ANSIBLE_RANGE.sub(r"\1-\2", names)
    for name in expand_as_written(ranges) if "[" in names else [names]:
        listing.extend(name, {})  # It may be in any number of groups.
        for key, (line, text) in values.items():
            with listing.at(line):
                listing.extend(name, {key: text})


def _flattened(
    key: str, value: Section, listing: Listing, depth: int
) -> Iterator[tuple[str, tuple[int, str]]]:
    """Each value with its line: {bmc: {ip: x}} gives bmc_ip, and [a, b] gives 'a,b'."""
    _go_deeper(listing, depth)
    items = value.items()
    if _is_mapping(value):
        for inner, each in value.entries().items():
            yield from _flattened(
                f"{key}_{as_key(inner)}" if key else inner, each, listing, depth + 1
            )
    elif all(isinstance(item.node, yaml.ScalarNode) for item in items):
        text = ",".join(filter(None, map(_text, items)))
        if key and text:
            yield key, (value.line, text)
    else:
        for index, item in enumerate(items):
            yield from _flattened(f"{key}_{index}" if items[1:] else key, item, listing, depth + 1)


def _go_deeper(listing: Listing, depth: int) -> None:
    listing.count(1)
    if depth > MAX_DEPTH:
        raise ValueError(f"this is nested deeper than the limit of {MAX_DEPTH}")


def _roles(section: Section) -> dict[str, str]:
    entries = section.entries() if _is_mapping(section) else {}
    return roles(key for key, value in entries.items() if isinstance(value.node, yaml.ScalarNode))


def _is_mapping(section: Section) -> bool:
    return isinstance(section.node, yaml.MappingNode)


def _text(scalar: Section) -> str:
    """One line, which is empty for null."""
    text = re.sub(r"[\n\t]", " ", str(scalar.node.value).strip())
    if scalar.node.tag.endswith(":null"):
        return ""
    is_flag = scalar.node.tag.endswith(":bool") and text.lower() in ("true", "false")
    return text.lower() if is_flag else text
