"""Says why a request for nodes cannot be met, or would not mean what it seems to.

It shows only names and attributes of nodes, which any user may list.
"""

import re
from collections.abc import Collection, Iterable, Mapping
from decimal import Decimal
from difflib import get_close_matches
from heapq import nsmallest
from itertools import islice

from cobaltlike.model import failure_policy
from cobaltlike.parsing.fields import Scalar, attribute_text
from cobaltlike.parsing.hostlists import members, some_of
from cobaltlike.parsing.text import counted, natural_key, printable, quoted, shortened
from cobaltlike.parsing.where import DEFAULTS, NAME, Expression, parse_where
from cobaltlike.parsing.where_terms import ORDERS, Amount, Term, amount_of
from cobaltlike.planner.machine import LOCATION, Machine

LONGEST = 800
MAX_COMPARED = 250_000

_SHOWN_VALUES = 6
_SHOWN_KEYS = 20
#: The search for a similar value looks at no more than these.
_SEARCHED = 500


class WhereBudget:
    """Bounds the work that one call's expressions make for each daemon that evaluates them."""

    def __init__(self) -> None:
        self._seen: set[str] = set()
        self._compared = 0

    def spend(self, machine: Machine, where: str) -> None:
        """Raises ValueError once they compare too many of the nodes' values."""
        for term in parse_where(where).terms:
            if term.text not in self._seen:
                self._seen.add(term.text)
                self._compared += _cost(term, _values(machine, term.key))
            if self._compared > MAX_COMPARED:
                raise ValueError(
                    f"with {quoted(term.text)}, one call would compare more than the limit of "
                    f"{MAX_COMPARED:,} of the nodes' values; use fewer comparisons or more calls"
                )


def _cost(term: Term, values: Collection[str]) -> int:
    """A lookup costs only the search for what was meant by a text that no node has."""
    if term.is_lookup:
        absent = sum(text in term.texts and text not in values for text in term.written)
        return absent * min(len(values), _SEARCHED)
    return len(term.written) * len(values)


def check_where(machine: Machine, where: str) -> None:
    """Raises ValueError for an expression that is probably a mistake, even if nodes match it.

    `memroy != 64`, `cpu != Xeon` and `name != node7` are true of every node.
    """
    WhereBudget().spend(machine, where)
    comparisons = parse_where(where).comparisons()
    if machine.nodes and (
        doubt := next(filter(None, (_doubt(machine, c) for c in comparisons)), "")
    ):
        raise ValueError(_bounded(doubt))


def left_out(machine: Machine, where: str) -> str:
    """Names the nodes whose values the expression cannot compare, if there are any."""
    notes = (_unclear(machine, term) for term in parse_where(where).terms)
    return _bounded(next(filter(None, notes), ""))


def why_too_few(
    machine: Machine,
    attrs: Mapping[str, Scalar],
    where: str,
    count: int | None,
    among: int | None = None,
) -> str:
    """Why fewer than `count` of the nodes `among`, or of all, have `attrs` and match `where`.

    It is the empty text if enough do. With no count, one is enough.
    """
    among = machine.everything & (-1 if among is None else among)
    needs = [_attribute(key, attrs[key]) for key in attrs if key not in failure_policy.KEYS]
    masks = [machine.having({key: attrs[key]}) for key in attrs if key not in failure_policy.KEYS]
    for condition in parse_where(where).conditions():
        needs.append(condition)
        masks.append(machine.meeting(condition.text))
    together = among
    for mask in masks:
        together &= mask
    asked = f", {count} asked for" if count else ""
    count = count or 1
    if together.bit_count() >= count:
        return ""
    if not needs or not among:
        return f"{counted(among.bit_count(), 'node')} to choose from{asked}"
    alone = [(mask & among).bit_count() for mask in masks]
    fewest = alone.index(min(alone))
    if alone[fewest] < count <= among.bit_count() or not alone[fewest] or len(needs) == 1:
        need = needs[fewest]
        words = [f"{counted(alone[fewest], 'node')} with {quoted(need.text)}{asked}"]
        if elsewhere := masks[fewest] & ~among:
            words.append(f"the request cannot use {some_of(machine.names(elsewhere))}")
        words += _advice(
            machine, need, is_attribute=fewest < len(attrs.keys() - failure_policy.KEYS)
        )
    else:
        order = sorted(range(len(needs)), key=alone.__getitem__)[:_SHOWN_VALUES]
        each = ", ".join(f"{alone[index]} with {quoted(needs[index].text)}" for index in order)
        words = [f"{counted(together.bit_count(), 'node')} with all of it{asked}", each]
    return _bounded("; ".join(words))


def _attribute(key: str, value: Scalar) -> Expression:
    text = attribute_text(value)
    term = Term(key, "=", f"{key}={text}", frozenset([text]), written=(text,))
    return Expression(term.text, term)


def _advice(machine: Machine, need: Expression, is_attribute: bool) -> Iterable[str]:
    for term in list({term.key: term for term in need.terms}.values())[:3]:
        values = _values(machine, term.key)
        if is_attribute and term.key in (NAME, LOCATION) and not machine.by_value(term.key):
            yield f"nodes are named by {LOCATION}=NAMES, and are {_names(machine)}"
        elif not values:
            yield unknown_key(machine, term.key)
        else:
            yield _listing(machine, term.key)
            if is_attribute and not machine.by_value(term.key).keys() & term.texts:
                yield from filter(None, [_as_where(term, values) or _nearest(term, values)])
            else:
                yield from filter(None, [_unclear(machine, term) or _nearest(term, values)])


def _as_where(term: Term, values: Collection[str]) -> str:
    """--attrs compares whole texts, where --where can do more."""
    text = term.written[0]
    if amount := amount_of(term.key, text):
        if any(map(Term(term.key, "=", "", amounts=(amount,)).accepts, values)):
            return f"did you mean --where '{term.key}={text}'?"
    elif not _in_other_case(text, values) and _has_word(text, values):
        return f'did you mean --where "{term.key} contains {_literal(text)}"?'
    return ""


def _doubt(machine: Machine, comparison: Expression) -> str:
    term = comparison.term
    assert term
    values = _values(machine, term.key)
    if not values:
        return unknown_key(machine, term.key)
    if all(term.verdict(value) is None for value in values):
        hint = _unit_hint(term, values)
        return f"{quoted(comparison.text)} cannot be decided: {_listing(machine, term.key)}{hint}"
    if _is_read_two_ways(term, values):
        listing = _listing(machine, term.key)
        return f"{quoted(comparison.text)} is ambiguous: {listing}; give the number a unit"
    for text in _absent(term, values):
        if term.key == NAME:
            nearest = _similar(text, values)
            return f"no node is named {quoted(text)}; {nearest or _listing(machine, NAME)}"
        if meant := _meant(term.key, text, values):
            listing = _listing(machine, term.key)
            return f"no node's {term.key} is exactly {quoted(text)}; {listing}; {meant}"
    return ""


def _is_read_two_ways(term: Term, values: Collection[str]) -> bool:
    """Whether the 64 of `memory>64` would be 64G for one node, and a plain 64 beside 65536."""
    if term.operator not in ORDERS or term.amounts[0].kind != "number" or not term.amounts[0].value:
        return False
    size = Term(term.key, ">", "", amounts=(Amount("size", Decimal(1)),))
    decided = [value for value in values if term.verdict(value) is not None]
    has_unit = any(amount.kind == "size" for v in decided if (amount := amount_of(term.key, v)))
    return has_unit and any(size.verdict(value) is None for value in decided)


def _absent(term: Term, values: Collection[str]) -> Iterable[str]:
    """Those of an equality's words and ranges that are no node's value."""
    for text in term.written if term.operator == "=" else ():
        is_range = "[" in text and text not in term.texts
        names = members(text) if is_range else {attribute_text(text)}
        is_amount = term.key != NAME and amount_of(term.key, text)
        if not is_amount and not any(name in values for name in names):
            yield text


def _nearest(term: Term, values: Collection[str]) -> str:
    for text in islice(_absent(term, values), 3):
        if found := _meant(term.key, text, values) or _similar(text, values):
            return found
    return ""


def _meant(key: str, text: str, values: Collection[str]) -> str:
    if same := _in_other_case(text, values):
        return f"did you mean {quoted(same)}?"
    return f'did you mean "{key} contains {_literal(text)}"?' if _has_word(text, values) else ""


def _in_other_case(text: str, values: Iterable[str]) -> str:
    folded = text.casefold()
    return next((value for value in islice(values, _SEARCHED) if value.casefold() == folded), "")


def _has_word(text: str, values: Iterable[str]) -> bool:
    word = re.compile(rf"(?<![^\W_]){re.escape(text)}(?![^\W_])", re.IGNORECASE)
    return bool(text) and any(map(word.search, islice(values, _SEARCHED)))


def _similar(text: str, values: Collection[str]) -> str:
    unpadded = natural_key(text)[0]
    close = [value for value in values if natural_key(value)[0] == unpadded]
    if not close:
        short = [value for value in islice(values, _SEARCHED) if len(value) <= 60]
        close = get_close_matches(text[:60], short, n=1)
    return f"did you mean {quoted(close[0])}?" if close else ""


def _literal(text: str) -> str:
    return text if re.fullmatch(r"[\w.+-]{1,60}", text) else quoted(text)


def unknown_key(machine: Machine, key: str) -> str:
    keys = sorted({NAME, *(key for node in machine.nodes for key in node.attributes)})
    close = get_close_matches(key[:60].lower(), keys[:_SEARCHED], n=1)
    listed = _some([shortened(key, 30) for key in keys[:_SHOWN_KEYS]], len(keys))
    nearest = f"; did you mean {quoted(close[0])}?" if close else ""
    return f"no node has the attribute {quoted(key)} (there are {listed}){nearest}"


def _unclear(machine: Machine, term: Term) -> str:
    values = _values(machine, term.key) if term.amounts else {}
    unclear = [value for value in values if term.verdict(value) is None]
    if not (nodes := sum(values[value] for value in unclear)):
        return ""
    return (
        f"{some_of(machine.names(nodes))} left out: {term.key} {quoted(unclear[0])} cannot be "
        f"compared with {quoted(term.written[0])}{_unit_hint(term, unclear)}"
    )


def _unit_hint(term: Term, values: Iterable[str]) -> str:
    kinds = {amount.kind for value in values if (amount := amount_of(term.key, value))}
    if "size" in kinds:
        return "; give the number a unit, such as M, G or T"
    if "number" in kinds:
        return "; the nodes give no unit, so write a plain number"
    return "; use = or 'contains' for text" if term.operator in ORDERS else ""


def _listing(machine: Machine, key: str) -> str:
    if key == NAME:
        return f"the nodes are {_names(machine)}"
    values = _values(machine, key)
    commonest = nsmallest(_SHOWN_VALUES, values, key=lambda value: -values[value].bit_count())
    shown = [
        f"{quoted(value)} ({counted(values[value].bit_count(), 'node')})" for value in commonest
    ]
    return f"{key} is {_some(shown, len(values))}"


def _names(machine: Machine) -> str:
    return some_of([node.name for node in machine.nodes])


def _some(shown: list[str], total: int) -> str:
    return ", ".join(shown) + f" and {total - len(shown):,} more" * (total > len(shown))


def _values(machine: Machine, key: str) -> Mapping[str, int]:
    if key == NAME:
        return machine.by_name()
    values = machine.by_value(key)
    if key in DEFAULTS and (lacking := machine.everything & ~sum(values.values())):
        return {**values, DEFAULTS[key]: values.get(DEFAULTS[key], 0) | lacking}
    return values


def _bounded(text: str) -> str:
    return shortened(printable(text), LONGEST)
