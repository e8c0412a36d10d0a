"""What the drivers of BMCs share: an outlet is an address.

10.0.1.7    n7-bmc:6230    fd00::7    [fd00::7]:8443
"""

import re
from typing import Annotated, NamedTuple

from cobaltlike.parsing.addresses import as_ip, parse_host
from cobaltlike.parsing.text import quoted

ONLY_ONCE = "takes network boot for the next boot only, so a reboot follows the node's boot order"


class Address(NamedTuple):
    """A BMC's host and port."""

    host: str
    port: int

    @classmethod
    def parse(cls, text: str, default_port: int) -> "Address":
        if as_ip(text):
            return cls(parse_host(text), default_port)
        found = re.fullmatch(r"(?:\[([^\]]+)\]|([^:]+))(?::([0-9]{1,5}))?", text)
        port = int(found[3] or default_port) if found else 0
        if not found or not 0 < port < 65536:
            raise ValueError(
                f"{quoted(text)} is not a BMC's address, such as 10.0.1.7, n7-bmc:{default_port}"
                f" or [fd00::7]:{default_port}"
            )
        return cls(parse_host(found[1] or found[2]).lower(), port)

    def spelled(self, default_port: int) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port == default_port else f"{host}:{self.port}"


def _template(text: str) -> str:
    if "@" in text:
        raise ValueError("this takes no login; use 'user' and 'password_file'")
    if "{node}" not in text or re.search("[{}]", text.replace("{node}", "")):
        raise ValueError(f"{quoted(text)} needs {{node}} and no other braces, as in '{{node}}-bmc'")
    return text


Template = Annotated[str, _template]


def address_of(node: str, template: str | None) -> str:
    # There is no default: under the node's own name, a job would be sent the BMC's password.
    if template is None:
        raise ValueError(
            "the BMC has no address: give it after the controller's name and a colon, or give"
            " the controller an 'address' such as '{node}-bmc'"
        )
    return template.replace("{node}", node)
