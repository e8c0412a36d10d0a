"""The log of what admins do."""

import reprlib
from collections.abc import Mapping
from itertools import islice
from typing import Any

from cobaltlike.component.auth.identity import Caller
from cobaltlike.component.log import audit_log
from cobaltlike.parsing.queries import ANY
from cobaltlike.parsing.text import printable, shortened

_PRIVATE = {"env", "envs", "path", "submit_key", "args", "kerneloptions", "script"}
_FIRST = ("user", "command", "executable")  # What a cut must not hide.
_MAX_LENGTH = 10_000
_SHORT = 1000  # A spec that is no longer is shown whole.
_SCALARS = frozenset({str, int, float, bool, type(None)})


class _Summary(reprlib.Repr):
    def __init__(self) -> None:
        super().__init__()
        self.maxlevel = 4
        self.maxlist = 1000
        self.maxdict = 100
        self.maxstring = 200

    def repr1(self, x: Any, level: int) -> str:
        is_short = type(x) is str and len(x) < 100 and x.isprintable()
        return repr(x) if is_short or x is None else super().repr1(x, level)

    def repr_dict(self, x: dict[Any, Any], level: int) -> str:
        keys = dict.fromkeys([*(key for key in _FIRST if key in x), *x])
        shown = list(islice((key for key in keys if key not in _PRIVATE), self.maxdict + 1))
        room = self.maxdict if level > 0 else 0
        pairs = [f"{self.repr1(k, 0)}: {self.repr1(x[k], level - 1)}" for k in shown[:room]]
        if len(shown) > room:
            pairs.append("...")
        return "{" + ", ".join(pairs) + "}"


_summary = _Summary().repr


def record(caller: Caller, method: str, arguments: Mapping[str, Any], outcome: str) -> None:
    """Who proved to be calling, whatever name the arguments give."""
    given = [key for key in arguments if key != "fields"]  # That only shapes the reply.
    audit_log.info(
        "admin {who}{where}: {method}({given}): {outcome}",
        who=printable(caller.name),
        where=f" from {caller.address}" if caller.address else "",
        method=method,
        given=", ".join([f"{key}={_shown(key, arguments[key])}" for key in given]),
        outcome=printable(outcome),
    )


def _shown(name: str, value: Any) -> str:
    if name == "specs":  # There, a star only asks for a field. In an update, it lifts a limit.
        return _shown_specs(value)
    return shortened(_summary(value), _MAX_LENGTH)


def _shown_specs(specs: list[dict[str, Any]]) -> str:
    texts = []
    length = 0
    for spec in specs:
        texts.append(_shown_spec(spec))
        if (length := length + len(texts[-1])) > _MAX_LENGTH:
            break
    return shortened(f"[{', '.join(texts)}]", _MAX_LENGTH)


def _shown_spec(spec: dict[str, Any]) -> str:
    """Most are short and flat, and for those `repr` is much quicker."""
    given = {key: item for key, item in spec.items() if item != ANY and key not in _PRIVATE}
    if _SCALARS.issuperset(map(type, given.values())) and len(text := repr(given)) <= _SHORT:
        return text
    return _summary(given)
