"""The expressions of --where, which choose nodes by their attributes. They are never run.

>>> where = parse_where("memory>=64G and cpu contains xeon and name not in node[07-08]")
>>> where.matches("node01", {"memory": "1T", "cpu": "Intel(R) Xeon(R) Gold 6130"})
True
"""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple, NoReturn

from cobaltlike.parsing.fields import Scalar, attribute_text
from cobaltlike.parsing.hostlists import expand_as_written
from cobaltlike.parsing.text import is_name, quoted
from cobaltlike.parsing.where_terms import ORDERS, UNIT, Amount, Term, amount_of

__all__ = ["Expression", "Term", "parse_where"]

MAX_LENGTH = 2000
MAX_TERMS = 50
MAX_VALUES = 200
MAX_DEPTH = 20
MAX_NAMES = 10_000

#: The key that stands for a node's name.
NAME = "name"
#: What a node that lacks one of these attributes is taken to have.
DEFAULTS = {"pool": "default"}

_SINGLE, _DOUBLE = "\u2018\u2019\u201a", "\u201c\u201d\u201e"
_TOKEN = re.compile(
    rf"""(?P<text>'[^']*'|"[^"]*"
        |[{_SINGLE}][^{_SINGLE}']*[{_SINGLE}']|[{_DOUBLE}][^{_DOUBLE}"]*[{_DOUBLE}"])
    |(?P<sign>[(),]|[=!<>~&|\u2260\u2264\u2265]+)
    |(?P<word>[0-9.]++[^\S\n]++(?i:{UNIT})(?![^\s),])
        |(?:[^\s()\[\],=!<>~&|\u2260\u2264\u2265'"{_SINGLE}{_DOUBLE}]|\[[^\[\]]*+\])++)
    |(?P<stray>\S)""",
    re.VERBOSE,
)
_SPELLINGS = {"==": "=", "\u2260": "!=", "\u2264": "<=", "\u2265": ">="}
_KEYWORDS = {"and", "or", "not", "in", "contains"}
_OURS = {
    **dict.fromkeys(["&", "&&", ","], "and"),
    **dict.fromkeys(["|", "||"], "or"),
    **dict.fromkeys(["~", "=~", "~=", "like"], "contains"),
    "!": "not",
    "<>": "!=",
    "=>": ">=",
    "=<": "<=",
    "is": "=",
}


@dataclass(frozen=True, slots=True)
class Expression:
    """A comparison, or expressions joined by `and` or `or`. With neither, it is always true."""

    text: str
    term: Term | None = None
    parts: tuple["Expression", ...] = ()
    needs_all: bool = True
    is_negated: bool = False
    #: Of a whole expression: how many values it has, with each name in a range as one.
    size: int = 0

    @property
    def terms(self) -> tuple[Term, ...]:
        return tuple(one.term for one in self.comparisons() if one.term)

    def comparisons(self) -> Iterator["Expression"]:
        if self.term:
            yield self
        for part in self.parts:
            yield from part.comparisons()

    def conditions(self) -> tuple["Expression", ...]:
        """The parts that must all hold."""
        if self.term or self.is_negated or not self.needs_all:
            return (self,)
        return tuple(one for part in self.parts for one in part.conditions())

    def matches(self, name: str, attributes: Mapping[str, Scalar]) -> bool:
        def meeting(term: Term) -> int:
            value = name if term.key == NAME else attributes.get(term.key)
            return value is not None and term.accepts(attribute_text(value))

        return bool(self.mask(meeting, 1))

    def mask(self, nodes_meeting: Callable[[Term], int], everything: int) -> int:
        """The nodes that match, given those that have a term's key and a value that it accepts."""
        return self._mask(nodes_meeting, everything, under_not=False)

    def _mask(self, meeting: Callable[[Term], int], everything: int, under_not: bool) -> int:
        under_not ^= self.is_negated
        found = everything if self.needs_all else 0
        if term := self.term:
            if under_not and term.amounts:
                term = replace(term, text=f"{term.text} or unclear", if_unclear=True)
            found = meeting(term)
            if term.key in DEFAULTS and term.accepts(DEFAULTS[term.key]):
                found |= ~meeting(Term(term.key, "exists", f"{term.key} exists"))
        for part in self.parts:
            nodes = part._mask(meeting, everything, under_not)
            found = found & nodes if self.needs_all else found | nodes
        return everything & (~found if self.is_negated else found)


def parse_where(text: str) -> Expression:
    """Raises ValueError, which names the place and the cause."""
    return _with_ranges(text) if "[" in text else _without_ranges(text)


def _parse(text: str) -> Expression:
    if len(text) > MAX_LENGTH:
        raise ValueError(f"the expression is longer than the limit of {MAX_LENGTH:,} characters")
    return _Parser(text).whole()


# Ranges are kept expanded, so fewer of those are remembered.
_with_ranges = lru_cache(maxsize=256)(_parse)
_without_ranges = lru_cache(maxsize=4096)(_parse)


class _Token(NamedTuple):
    kind: str  # "text", "sign", "word", "stray" or "end". Keywords are signs.
    value: str
    start: int
    end: int


def _tokens(text: str) -> Iterator[_Token]:
    for found in _TOKEN.finditer(text):
        kind, value = str(found.lastgroup), found[0]
        if kind == "text":
            value = value[1:-1].replace("\u00a0", " ")
        elif kind == "sign" or value.lower() in _KEYWORDS:
            kind, value = "sign", _SPELLINGS.get(value, value.lower())
        else:
            value = " ".join(value.split())
        yield _Token(kind, value, *found.span())
    yield _Token("end", "", len(text), len(text))


class _Parser:
    """Recursive descent. `not` binds tightest, then `and`, then `or`."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._tokens = list(_tokens(text))
        self._at = 0
        self._terms = 0
        self._values = 0
        self._names = 0
        self._more_names = 0  # Beyond the first of each range.

    def whole(self) -> Expression:
        for token in self._tokens:
            if token.kind == "stray":
                self._refuse(f"{quoted(token.value)} has no partner", token)
            if not token.value.isprintable():
                self._refuse(f"{quoted(token.value)} has a character that cannot be shown", token)
        if self._next.kind == "end":
            return Expression("")
        if self._next.kind == "text" and len(self._tokens) == 2 and self._next.value.strip():
            return _parse(self._next.value)  # No shell took the quotes away.
        expression = self._either(0)
        if self._next.kind == "word":
            self._expected("'and' or 'or'", "put a value with spaces in quotes")
        if self._next.kind != "end":
            self._expected("'and' or 'or'")
        return replace(expression, size=self._values + self._more_names)

    def _either(self, depth: int) -> Expression:
        return self._joined("or", lambda: self._joined("and", lambda: self._single(depth)))

    def _joined(self, keyword: str, read: Callable[[], Expression]) -> Expression:
        first = self._next
        parts = [read()]
        while self._take(keyword):
            parts.append(read())
        if len(parts) == 1:
            return parts[0]
        return Expression(self._since(first), parts=tuple(parts), needs_all=keyword == "and")

    def _single(self, depth: int) -> Expression:
        first = self._next
        if depth > MAX_DEPTH:
            self._refuse(f"it is nested deeper than the limit of {MAX_DEPTH}", first)
        if self._take("not"):
            inner = self._single(depth + 1)
            return Expression(self._since(first), parts=(inner,), is_negated=True)
        if self._take("("):
            inner = self._either(depth + 1)
            if not self._take(")"):
                self._expected("'and', 'or' or ')'")
            return replace(inner, text=self._since(first))
        return self._comparison()

    def _comparison(self) -> Expression:
        first = self._next
        if first.kind != "word" or not is_name(first.value):
            self._expected("the name of an attribute")
        self._terms += 1
        if self._terms > MAX_TERMS:
            self._refuse(f"there are more than the limit of {MAX_TERMS} comparisons", first)
        self._at += 1
        if self._take("not"):
            is_negated = True
            sign = self._take("in", "contains") or self._expected("'in' or 'contains'")
        else:
            sign = self._take("=", "!=", "in", "contains", *ORDERS) or self._expected(
                "a comparison", f"write, for example, {first.value}=true or {first.value}>0"
            )
            is_negated = sign == "!="
        values = self._list() if sign in ("in", "contains") else [self._value()]
        term = self._term(first.value, "=" if sign in ("in", "!=") else sign, values)
        return Expression(self._since(first), term, is_negated=is_negated)

    def _list(self) -> list[_Token]:
        is_bracketed = self._take("(")
        values = [self._value()]
        while self._take(","):
            values.append(self._value())
        if is_bracketed and not self._take(")"):
            self._expected("',' or ')'", "put a value with spaces in quotes")
        return values

    def _value(self) -> _Token:
        token = self._next
        if token.kind not in ("word", "text"):
            self._expected("a value")
        if token.kind == "word" and re.search("[*?%]", token.value):
            self._refuse("there are no wildcards; 'contains' matches a part of a text", token)
        self._values += 1
        if self._values > MAX_VALUES:
            self._refuse(f"there are more than the limit of {MAX_VALUES} values", token)
        self._at += 1
        return token

    def _term(self, key: str, sign: str, values: list[_Token]) -> Term:
        texts: set[str] = set()
        amounts: list[Amount] = []
        for token in values:
            amount = None if key == NAME else amount_of(key, token.value)
            if sign in ORDERS:
                amounts.append(amount or self._refuse_order(key, sign, token))
            elif sign == "contains":
                texts.add(token.value.casefold())
            elif token.kind == "word" and "[" in token.value:
                texts.update(self._range(token))
            else:
                texts.add(attribute_text(token.value))
                if amount and token.kind == "word":
                    amounts.append(amount)
        written = tuple(token.value for token in values)
        text = f"{key} {sign} " + ", ".join(self._text[one.start : one.end] for one in values)
        return Term(key, sign, text, frozenset(texts), tuple(amounts), written)

    def _refuse_order(self, key: str, sign: str, token: _Token) -> NoReturn:
        if key == NAME:
            self._refuse("names have no order; write a range, as in name in node[01-08]", token)
        needed = "a version such as 2.10" if key.endswith("version") else "a number or a size"
        self._refuse(f"{sign} needs {needed}, not {quoted(token.value)}", token)

    def _range(self, token: _Token) -> list[str]:
        try:
            names = expand_as_written(token.value)
        except ValueError as error:
            hint = "; a list goes in round brackets" * token.value.startswith("[")
            self._refuse(f"{error}{hint}", token)
        self._names += len(names)
        self._more_names += len(names) - 1
        if self._names > MAX_NAMES:
            self._refuse(f"its ranges have more than the limit of {MAX_NAMES:,} names", token)
        return names

    @property
    def _next(self) -> _Token:
        return self._tokens[self._at]

    def _take(self, *signs: str) -> str | None:
        token = self._next
        if token.kind != "sign" or token.value not in signs:
            return None
        self._at += 1
        return token.value

    def _since(self, first: _Token) -> str:
        return re.sub(r"\s", " ", self._text[first.start : self._tokens[self._at - 1].end])

    def _expected(self, what: str, hint: str = "") -> NoReturn:
        token = self._next
        if token.kind != "text" and token.value.lower() in _OURS:
            hint = f"write {_OURS[token.value.lower()]!r}"
        found = "" if token.kind == "end" else f", not {quoted(token.value)}"
        self._refuse(f"expected {what}{found}" + f"; {hint}" * bool(hint), token)

    def _refuse(self, cause: str, token: _Token) -> NoReturn:
        place = "at its end" if token.kind == "end" else f"at character {token.start + 1}"
        raise ValueError(f"{quoted(self._text)}, {place}: {cause}") from None
