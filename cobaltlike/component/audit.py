"""The log of what admins do."""

import reprlib
from collections.abc import Mapping
from typing import Any

from cobaltlike.component.identity import Caller
from cobaltlike.component.log import audit_log
from cobaltlike.core.text import printable

_SECRET = {"env", "envs"}
_MAX_LENGTH = 2000


class _Summary(reprlib.Repr):
    def __init__(self) -> None:
        super().__init__()
        self.maxlevel, self.maxlist, self.maxdict, self.maxstring = 4, 20, 20, 200

    def repr_dict(self, x: dict[Any, Any], level: int) -> str:
        shown = {key: value for key, value in x.items() if key not in _SECRET and value != "*"}
        return super().repr_dict(shown, level)


_summary = _Summary().repr


def record(caller: Caller, method: str, arguments: Mapping[str, Any], outcome: str) -> None:
    """Who proved to be calling, whatever name the arguments give."""
    given = ", ".join(f"{name}={_summary(value)}" for name, value in arguments.items())
    audit_log.info(
        "admin {who}{where}: {method}({given}): {outcome}",
        who=printable(caller.name),
        where=f" from {caller.address}" if caller.address else "",
        method=method,
        given=given[:_MAX_LENGTH] + "..." * (len(given) > _MAX_LENGTH),
        outcome=printable(outcome),
    )
