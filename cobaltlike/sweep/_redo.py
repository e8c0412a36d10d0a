"""Chooses the rows of a sweep that are to be done again, by an expression as for --where."""

from collections.abc import Sequence

from cobaltlike.faults import Fault
from cobaltlike.parsing.fields import attribute_text
from cobaltlike.parsing.text import quoted, shortened, suggestion
from cobaltlike.parsing.where import Term, parse_where
from cobaltlike.sweep._report import Combination


def chosen(combinations: Sequence[Combination], where: str) -> list[Combination]:
    """Those that match. Raises unless there is one."""
    try:
        expression = parse_where(where)
    except ValueError as error:
        raise Fault(str(error)) from None
    if not expression.terms:
        raise Fault("say which rows to redo, as in 'size=2', or 'state=done' for all")
    rows = list(map(_values, combinations))
    for term in expression.terms:
        if term.key not in rows[0]:
            raise Fault(f"there is no parameter {quoted(term.key)}{suggestion(term.key, rows[0])}")

    def meeting(term: Term) -> int:
        return sum(any(map(term.accepts, row[term.key])) << bit for bit, row in enumerate(rows))

    mask = expression.mask(meeting, (1 << len(rows)) - 1)
    if not mask:
        keys = dict.fromkeys(term.key for term in expression.terms)
        known = {key: dict.fromkeys(value for row in rows for value in row[key]) for key in keys}
        listed = (f"{key} is {shortened(', '.join(known[key]), 100) or 'empty'}" for key in keys)
        raise Fault(shortened(f"no row matches {quoted(where)}; {'; '.join(listed)}", 800))
    return [each for bit, each in enumerate(combinations) if mask >> bit & 1]


def _values(combination: Combination) -> dict[str, Sequence[str]]:
    """A parameter hides our key of the same name. `job` and `node` cover all of its steps."""
    origins = [*combination._step_origins(), combination._origin]
    return {
        "state": [combination.state],
        "job": [str(origin.jobid) for origin in origins if origin.jobid],
        "node": [name for origin in origins for name in origin.nodes],
        **{name: [attribute_text(value)] for name, value in combination.parameters.items()},
    }
