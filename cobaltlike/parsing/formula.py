"""A queue's score formula: arithmetic in Python's spelling, which Python never runs.

formula = Formula("queued_time / wall_time + 10 * (project == 'demo')")
formula.score({"queued_time": 60.0, "wall_time": 600.0, "project": "demo", ...})
"""

import ast
import math
import operator
import warnings
from collections.abc import Callable, Mapping
from functools import lru_cache
from itertools import pairwise
from typing import Any

from cobaltlike.parsing.text import counted, quoted, suggestion

MAX_LENGTH = 1000
MAX_DEPTH = 50
_TOO_DEEP = f"a formula may be nested {MAX_DEPTH} deep"

NUMBERS = (
    *("queued_time", "wall_time", "wall_time_p", "hold_time", "total_etime", "size"),
    *("queue_priority", "jobid", "score", "user_share", "project_share"),
)
TEXTS = ("user_name", "project", "state")

#: Cobalt's two built-in policies.
_NAMED = {"default": "0", "high_prio": "1e9"}

_FUNCTIONS: dict[str, tuple[Callable[..., float], range]] = {
    "min": (min, range(2, 20)),
    "max": (max, range(2, 20)),
    "pow": (math.pow, range(2, 3)),
    "log": (math.log, range(1, 3)),
    "abs": (abs, range(1, 2)),
    **{name: (getattr(math, name), range(1, 2)) for name in ("sqrt", "exp", "log2", "log10")},
    **{name: (getattr(math, name), range(1, 2)) for name in ("floor", "ceil")},
}
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Pow: math.pow,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Not: operator.not_,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
}

Values = Mapping[str, float | str]
Term = Callable[[Values], Any]


class Formula:
    """A parsed score formula.

    Every number is a float, so no step can take long. Raises ValueError.
    """

    def __init__(self, text: str) -> None:
        if len(text) > MAX_LENGTH:
            raise ValueError(f"a formula may have {MAX_LENGTH:,} characters")
        try:
            with warnings.catch_warnings(action="ignore"):  # They are about Python, not formulas.
                tree = ast.parse(_NAMED.get(text, text.strip()), mode="eval")
        except (SyntaxError, ValueError) as error:
            words = getattr(error, "msg", "unicode")
            problem = "a bad character or escape" if "unicode" in words else words
            raise ValueError(f"{quoted(text)} is not a formula ({problem})") from None
        except (RecursionError, MemoryError):
            raise ValueError(_TOO_DEEP) from None
        _require_shallow(tree.body)
        self._term = _number(tree.body)

    def score(self, values: Values) -> float:
        """0 where the formula has no value, as after a division by zero."""
        try:
            result = float(self._term(values))
        except (ArithmeticError, ValueError):
            return 0
        return result if math.isfinite(result) else 0


@lru_cache(maxsize=1024)
def formula(text: str) -> Formula:
    return Formula(text)


def _require_shallow(top: ast.expr) -> None:
    level: list[ast.AST] = [top]
    for _ in range(MAX_DEPTH):
        inner = (child for node in level for child in ast.iter_child_nodes(node))
        level = [child for child in inner if child._fields]  # An operator is no level.
    if level:
        raise ValueError(_TOO_DEEP)


def _number(node: ast.expr) -> Term:
    def terms(*nodes: ast.expr) -> list[Term]:
        return list(map(_number, nodes))

    match node:
        case ast.Constant(int() | float() as value) if abs(value) < 1e300:
            return lambda values: float(value)
        case ast.Name(name) if name not in TEXTS:
            if name not in NUMBERS:
                raise ValueError(f"no variable {quoted(name)}{suggestion(name, NUMBERS + TEXTS)}")
            return lambda values: float(values[name])
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            return _applied(_OPERATORS[type(op)], terms(left, right))
        case ast.UnaryOp(unary, operand) if type(unary) in _OPERATORS:
            return _applied(_OPERATORS[type(unary)], terms(operand))
        case ast.BoolOp(both, operands):
            judge = all if isinstance(both, ast.And) else any
            parts = terms(*operands)
            return lambda values: float(judge(part(values) for part in parts))
        case ast.IfExp(test, body, orelse):
            condition, then, otherwise = terms(test, body, orelse)
            return lambda values: then(values) if condition(values) else otherwise(values)
        case ast.Compare(ast.Name(name), [comparison], [other]) if name in TEXTS:
            return _text_test(node, name, comparison, other)
        case ast.Compare(left, ops, rest) if all(type(op) in _OPERATORS for op in ops):
            return _chained([_OPERATORS[type(op)] for op in ops], terms(left, *rest))
        case ast.Call(ast.Name(name) | ast.Attribute(ast.Name("math"), name), arguments, []):
            return _applied(_function(name, len(arguments)), terms(*arguments))
    raise _refusal(node)


def _applied(function: Callable[..., Any], terms: list[Term]) -> Term:
    return lambda values: float(function(*[term(values) for term in terms]))


def _chained(comparisons: list[Callable[..., Any]], sides: list[Term]) -> Term:
    """Each side is worked out once, or the cost would double with each level of a < (...) < b."""

    def holds(values: Values) -> float:
        pairs = pairwise(side(values) for side in sides)
        return float(all(test(*pair) for test, pair in zip(comparisons, pairs, strict=True)))

    return holds


def _function(name: str, count: int) -> Callable[..., float]:
    if name not in _FUNCTIONS:
        raise ValueError(f"no function {quoted(name)}{suggestion(name, _FUNCTIONS)}")
    function, counts = _FUNCTIONS[name]
    if count not in counts:
        choice = " to ".join(map(str, sorted({counts[0], counts[-1]})))
        raise ValueError(f"{name} cannot take {counted(count, 'argument')}; it takes {choice}")
    return function


def _text_test(whole: ast.expr, name: str, comparison: ast.cmpop, other: ast.expr) -> Term:
    match comparison, other:
        case ast.Eq() | ast.NotEq(), _:
            items = [other]
        case ast.In() | ast.NotIn(), ast.Tuple(items) | ast.List(items) | ast.Set(items):
            pass
        case _:
            raise _refusal(whole)
    texts = {item.value for item in items if isinstance(item, ast.Constant)}
    if not all(isinstance(getattr(item, "value", None), str) for item in items):
        raise ValueError(f"{name} is text, so compare it with text in quotes")
    wanted = isinstance(comparison, ast.Eq | ast.In)
    return lambda values: float((values[name] in texts) == wanted)


def _refusal(node: ast.expr) -> ValueError:
    return ValueError(
        f"{quoted(ast.unparse(node))} is not allowed here: a formula has numbers, variables, "
        "arithmetic, comparisons, and 'a if b else c'"
    )
