"""ISC dhcpd's hosts, however deep in groups and subnets:

host node01 { hardware ethernet 02:00:00:00:00:01; fixed-address 10.0.0.1; }
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from cobaltlike.inventory.lines import Token, content_lines, tokens
from cobaltlike.inventory.listing import Entry, Listing
from cobaltlike.parsing.addresses import as_ip

_OPENING = re.compile(
    r"^([^,\n]*[{};])?[ \t]*"
    r"(host\s+[^\s{]+|group(\s+[^\s{]+)?|shared-network\s+[^\s{]+|subnet6\s+[^\s{]+"
    r"|subnet\s+\S+\s+netmask\s+[^\s{]+)\s*\{",
    re.IGNORECASE | re.MULTILINE,
)
_ADDRESSES = ("fixed-address", "fixed-address6")


@dataclass
class _Block:
    line: int
    heading: list[Token]
    statements: list[list[Token]] = field(default_factory=list)


def recognises(text: str) -> bool:
    return bool(_OPENING.search("\n".join(line for _, line in content_lines(text))))


def read(text: str, listing: Listing) -> None:
    for block in _blocks(tokens(text, listing), listing):
        words = [token.word for token in block.heading]
        with listing.at(block.heading[0].line if block.heading else block.line):
            if words[:1] == ["host"]:
                _read_host(block, listing)
            elif words[-2:-1] == ["host"]:
                raise ValueError("a semicolon is missing before the next host")


def entry_text(entry: Entry) -> str:
    """The declaration of a node that has a MAC. Raises ValueError if dhcpd would refuse it."""
    if re.search(r"\+|\._", f"{entry.name} {entry.address}"):
        raise ValueError("dhcpd takes neither + nor ._ in a host name")
    statements = [f"hardware ethernet {entry.mac}"]
    if entry.address:
        keyword = "fixed-address6" if ":" in entry.address else "fixed-address"
        statements.append(f"{keyword} {entry.address}")
    if not as_ip(entry.name):
        statements.append(f'option host-name "{entry.name}"')
    return "".join([f"host {entry.name} {{\n", *(f"    {each};\n" for each in statements), "}\n"])


def _blocks(stream: list[Token], listing: Listing) -> Iterator[_Block]:
    """Each block with its own statements, as it closes."""
    opened = [_Block(1, [])]
    pending: list[Token] = []
    for token in stream:
        if token.word not in ("{", "}", ";"):
            pending.append(token)
            continue
        if pending and pending[0].word == "include":
            with listing.at(pending[0].line):
                listing.note(f"{pending[-1].text} is not read; if it has hosts, import it too")
        if token.word == "{":
            opened.append(_Block(token.line, pending))
        elif pending:
            opened[-1].statements.append(pending)
        pending = []
        if token.word == "}" and len(opened) > 1:
            yield opened.pop()
        elif token.word == "}":
            with listing.at(token.line):
                raise ValueError("this } closes nothing")
    if len(opened) > 1 or pending:
        with listing.at(opened[-1].line if len(opened) > 1 else pending[0].line):
            raise ValueError("what starts here never ends; is the file cut short?")


def _read_host(block: _Block, listing: Listing) -> None:
    if len(block.heading) != 2:
        raise ValueError("expected host NAME {")
    name = block.heading[1].text
    said = [[token.word for token in statement] for statement in block.statements]
    if ["deny", "booting"] in said or ["ignore", "booting"] in said:
        listing.note(f"{name} is left out: it may not boot")
        return
    listing.add(name)
    has_ipv4 = any(words[0] == "fixed-address" for words in said)
    for statement in block.statements:
        with listing.at(statement[0].line):
            if not (has_ipv4 and statement[0].word == "fixed-address6"):
                listing.extend(name, _values(statement, listing))


def _values(statement: list[Token], listing: Listing) -> dict[str, str]:
    words = [token.word for token in statement]
    if any(word in ("hardware", *_ADDRESSES) for word in words[1:]) and "=" not in words:
        raise ValueError("a semicolon is missing")
    if words[:2] == ["hardware", "ethernet"]:
        if len(statement) != 3:
            raise ValueError("expected hardware ethernet MAC;")
        return {"mac": statement[2].text}
    if words[0] in _ADDRESSES:
        if len(statement) < 2 or words[2:3] not in ([], [","]):
            raise ValueError(f"expected {words[0]} ADDRESS;")
        if len(statement) > 2:
            listing.note("of a host's several addresses, the first is taken")
        return {"address": statement[1].text}
    return {}
