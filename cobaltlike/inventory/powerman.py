"""powerman.conf's plug map:  node "node[01-08]" "pdu1" "[1-8]"

Device lines hold logins. Only a device's name is ever read, and no message quotes such a line.
"""

import re
from collections.abc import Iterator

from cobaltlike.inventory.lines import Token, content_lines, tokens
from cobaltlike.inventory.listing import Listing
from cobaltlike.parsing.hostlists import expand_as_written
from cobaltlike.parsing.text import counted, quoted

_OTHER_STATEMENTS = {"alias", "listen", "plug_log_level", "specification", "tcpwrappers"}


def recognises(text: str) -> bool:
    return any(re.match(r'(node|device)\s*"', line) for _, line in content_lines(text))


def read(text: str, listing: Listing) -> None:
    statements = list(_statements(tokens(text, listing), listing))
    devices = {rest[0] for keyword, rest in statements if keyword.word == "device" and rest}
    for keyword, arguments in statements:
        with listing.at(keyword.line):
            if keyword.word == "node":
                _read_nodes(arguments, devices, listing)
            elif keyword.word == "include":
                if arguments and not arguments[0].endswith(".dev"):
                    listing.note(f"{arguments[0]} is not read; if it has nodes, import it too")
            elif keyword.word not in (*_OTHER_STATEMENTS, "device", "yes", "no"):
                raise ValueError("expected node, device, alias or include, then quoted values")


def _statements(stream: list[Token], listing: Listing) -> Iterator[tuple[Token, list[str]]]:
    """Each keyword with its quoted values. Braces hold device scripts, which are passed over."""
    outside: list[Token] = []
    braces: list[Token] = []
    for token in stream:
        if token.word == "{":
            braces.append(token)
        elif token.word == "}" and braces:
            braces.pop()
        elif not braces:
            outside.append(token)
    if braces:
        with listing.at(braces[0].line):
            raise ValueError("this { is never closed")
    starts = [i for i, token in enumerate(outside) if i == 0 or not token.is_string]
    for start, end in zip(starts, [*starts[1:], len(outside)], strict=False):
        yield outside[start], [token.text for token in outside[start + 1 : end]]


def _read_nodes(arguments: list[str], devices: set[str], listing: Listing) -> None:
    # What follows a node's device could be a device line that lost its keyword.
    if len(arguments) not in (2, 3) or any(re.search(r"[|@]|\s-", each) for each in arguments):
        raise ValueError('expected node "NAMES" "DEVICE" ["PLUGS"]')
    names = expand_as_written(arguments[0])
    device = arguments[1]
    plugs = expand_as_written(arguments[2]) if len(arguments) == 3 else [""] * len(names)
    if len(plugs) != len(names):
        raise ValueError(f"{counted(len(names), 'node')} for {counted(len(plugs), 'plug')}")
    if devices and device not in devices:
        listing.note(f"this file declares no device {quoted(device)}")
    for name, plug in zip(names, plugs, strict=True):
        listing.add(name, {"device": device, "plug": plug or None})
        if plug:
            listing.allocation(name, f"plug {plug} of {device}")
