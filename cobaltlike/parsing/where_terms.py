"""One comparison of a --where expression, and how it reads numbers, sizes and versions."""

import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal, NamedTuple

ORDERS: dict[str, Callable[[Any, Any], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
UNIT = r"[KMGTP](?:i?B|i)?"

_AMOUNT = re.compile(
    rf"\s*([-+]?(?:\d{{1,18}}(?:\.\d{{1,18}})?|\.\d{{1,18}}))\s*({UNIT})?\s*",
    re.IGNORECASE | re.ASCII,
)
_VERSION = re.compile(r"[vV]?[0-9]{1,18}(?:\.[0-9]{1,18}){0,7}")
#: A `memory` below this, with no unit, is in gibibytes. A larger one may well be in mebibytes.
_PLAIN_MEMORY_BELOW = 1024


class Amount(NamedTuple):
    """A value that has an order. Only those of one kind can be compared."""

    kind: Literal["number", "size", "version"]
    value: Decimal | tuple[int, ...]


def amount_of(key: str, text: str) -> Amount | None:
    if key.endswith("version"):
        return _version(text)
    if not (found := _AMOUNT.fullmatch(text)):
        return None
    if not found[2]:
        return Amount("number", Decimal(found[1]))
    return Amount("size", Decimal(found[1]) * 1024 ** ("KMGTP".index(found[2][0].upper()) + 1))


def _version(text: str) -> Amount | None:
    if not _VERSION.fullmatch(text):
        return None
    parts = [int(part) for part in text.lstrip("vV").split(".")]
    return Amount("version", tuple(parts + [0] * (8 - len(parts))))


@dataclass(frozen=True, slots=True)
class Term:
    """A comparison of one attribute. None is negative: `a != b` is read as `not a = b`."""

    key: str
    #: "=", which `in` is too, "contains", one of ORDERS, or "exists", which any value meets.
    operator: str
    text: str
    texts: frozenset[str] = frozenset()
    amounts: tuple[Amount, ...] = ()
    #: The values as they were written, with host ranges not expanded.
    written: tuple[str, ...] = ()
    #: What to say of a value that cannot be compared. Under a `not` it is True, so that such a
    #: node is left out either way.
    if_unclear: bool = False

    @property
    def is_lookup(self) -> bool:
        """Whether it accepts its `texts` and nothing else."""
        return self.operator == "=" and not self.amounts

    def accepts(self, value: str) -> bool:
        verdict = self.verdict(value)
        return self.if_unclear if verdict is None else verdict

    def verdict(self, value: str) -> bool | None:
        """None if the value cannot be compared, as 65536 with 64G, or "many" with 4."""
        if self.operator == "exists":
            return True
        if self.operator == "contains":
            return any(text in value.casefold() for text in self.texts)
        if value in self.texts or not self.amounts:
            return value in self.texts
        if (own := amount_of(self.key, value)) is None:
            return None if self.operator in ORDERS else False
        compare: Callable[[Any, Any], bool] = ORDERS.get(self.operator, operator.eq)
        pairs = [self._comparable(own, asked) for asked in self.amounts]
        if any(pair and compare(*pair) for pair in pairs):
            return True
        return None if None in pairs else False

    def _comparable(self, own: Amount, asked: Amount) -> tuple[Any, Any] | None:
        if own.kind != asked.kind and own.value != 0 and asked.value != 0:
            own, asked = self._as_size(own), self._as_size(asked)
            if own.kind != asked.kind:
                return None
        return own.value, asked.value

    def _as_size(self, amount: Amount) -> Amount:
        kind, value = amount
        is_plain_memory = self.key == "memory" and kind == "number"
        if is_plain_memory and isinstance(value, Decimal) and value < _PLAIN_MEMORY_BELOW:
            return Amount("size", value * 2**30)
        return amount
