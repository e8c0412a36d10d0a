"""A genders database:  node[01-04,07]  compute,rack=r1,bmc=%n-ipmi"""

import re

from cobaltlike.inventory.headings import kept, roles
from cobaltlike.inventory.lines import content_lines, mostly
from cobaltlike.inventory.listing import Listing
from cobaltlike.parsing.addresses import as_ip
from cobaltlike.parsing.hostlists import expand_as_written

_LINE = r"[\w.,\[\]+-]+(\s+[\w.+-]+(=.*|,\s*\S+)?)?"


def recognises(text: str) -> bool:
    # Words between commas, and nothing else, are more likely a table without its header.
    if all(re.fullmatch(r"[^\s\[]*", line) for _, line in content_lines(text)):
        return mostly(text, lambda line: re.fullmatch(r"[\w.+-]+", line))
    return mostly(text, lambda line: re.fullmatch(_LINE, line) and not as_ip(line.split()[0]))


def read(text: str, listing: Listing) -> None:
    for number, line in content_lines(text):
        with listing.at(number):
            hosts, *rest = re.sub(r",\s+", ",", line).split()
            if len(rest) > 1:
                raise ValueError("expected NODES KEY[=VALUE],... with no other spaces")
            values = _values("".join(rest), listing)
            for name in expand_as_written(hosts):
                listing.extend(name, {key: _filled(value, name) for key, value in values.items()})


def _values(text: str, listing: Listing) -> dict[str, str]:
    flags: dict[str, str] = {}
    values: dict[str, str] = {}
    for item in filter(None, text.split(",")):
        key, equals, value = item.partition("=")
        if key in flags or key in values:
            raise ValueError("an attribute is given twice")
        if equals:
            values[key] = value
        else:
            flags[key] = "true"
    chosen = {role: key for role, key in roles(values).items() if role != "name"}
    return flags | kept(values, chosen, listing)


def _filled(value: str, name: str) -> str:
    return "%".join(part.replace("%n", name) for part in value.split("%%"))
