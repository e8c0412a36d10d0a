"""How each family of PDU spells on and off."""

import re
from typing import Annotated

from msgspec import Struct

from cobaltlike.parsing.text import quoted


def _oid(text: str) -> str:
    if not re.fullmatch(r"\.?[0-2](\.[0-9]{1,9})+", text):
        raise ValueError(f"{quoted(text)} is not a numeric OID")
    return text.lstrip(".")


Oid = Annotated[str, _oid]


class Model(Struct, frozen=True):
    """The OIDs and values by which one family of PDUs is switched and read.

    The outlet's index follows each OID. A bare outlet number gets `index_prefix` first.
    """

    on_oid: Oid
    on_value: int
    off_oid: Oid
    off_value: int
    state_oid: Oid
    state_on: int
    state_off: int
    index_prefix: str = ""


def _model(
    command: str, on: int, off: int, state: str, is_on: int, is_off: int, prefix: str = ""
) -> Model:
    command = f"1.3.6.1.4.1.{command}"
    state = f"1.3.6.1.4.1.{state}"
    return Model(command, on, command, off, state, is_on, is_off, prefix)


_EATON = "1.3.6.1.4.1.534.6.6.7.6.6.1"

MODELS = {
    "apc-masterswitch": _model("318.1.1.4.4.2.1.3", 1, 2, "318.1.1.4.4.2.1.3", 1, 2),
    "apc-rpdu": _model("318.1.1.12.3.3.1.1.4", 1, 2, "318.1.1.12.3.5.1.1.4", 1, 2),
    "apc-rpdu2": _model("318.1.1.26.9.2.4.1.5", 1, 2, "318.1.1.26.9.2.3.1.5", 2, 1),
    "raritan-px2": _model("13742.6.4.1.2.1.2", 1, 0, "13742.6.4.1.2.1.3", 7, 8, "1"),
    "sentry3": _model("1718.3.2.3.1.11", 1, 2, "1718.3.2.3.1.5", 1, 0, "1.1"),
    "sentry4": _model("1718.4.1.8.5.1.2", 1, 2, "1718.4.1.8.3.1.1", 1, 2, "1.1"),
    # Eaton has an object for each command, and what is written is a delay in seconds.
    "eaton-epdu": Model(f"{_EATON}.4", 0, f"{_EATON}.3", 0, f"{_EATON}.2", 1, 0, "0"),
}
