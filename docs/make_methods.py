"""Writes methods.rst from the daemons' code: python docs/make_methods.py"""

import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cobaltlike.component.auth.identity import Role
from cobaltlike.component.base import Component
from cobaltlike.component.rpc.decorators import MethodOptions
from cobaltlike.console.api import Console
from cobaltlike.image_store.api import ImageStore
from cobaltlike.locator.api import Locator
from cobaltlike.queue_manager.api import QueueManager
from cobaltlike.queue_manager.execution.preemption import PreemptionApi
from cobaltlike.queue_manager.projects.api import ProjectsApi
from cobaltlike.queue_manager.queues.api import QueuesApi
from cobaltlike.queue_manager.quotas.api import QuotasApi
from cobaltlike.scheduler.api import Scheduler
from cobaltlike.scheduler.delegation import Delegation
from cobaltlike.scheduler.reservations.api import ReservationsApi
from cobaltlike.system.api import System

PAGE = Path(__file__).with_name("methods.rst")

_OPENING = """\
.. Written by make_methods.py. Change the methods' docstrings, and run that.

RPC methods
===========

`Scripting over RPC <rpc.rst>`_ explains specs, callers and faults. A method that is not on this
page is private. Any user may call a method unless it says otherwise. Cobalt's methods for Blue Gene
and Cray machines are refused with fault 1005.

``specs`` is a list of structs, and so is the reply where no other type is given. ``user`` is the
name to act for and to put on record, by default yours. An argument whose default is ``nil`` also
takes nil.
"""
_PARTS = {
    QueueManager: (QueuesApi, PreemptionApi, ProjectsApi, QuotasApi),
    Scheduler: (ReservationsApi, Delegation),
}
_WHO = {
    Role.USER: "",
    Role.ADMIN: " For admins.",
    Role.COMPONENT: " For daemons and admins.",
    Role.NODE: " For the node itself, and admins.",
}
#: From Python's spelling of a signature to the page's, in this order. The opening explains it.
_SHORTER = (
    (r"dict\[str, typing\.Any\]|cobaltlike[\w.]+", "struct"),
    (r"(typing\.)?Any", "any"),
    (r"None", "nil"),
    (r" \| nil = nil", " = nil"),
    (r"specs: list\[struct\]", "specs"),
    (r"user: str = nil", "user=nil"),
    (r" -> list\[struct\]$", ""),
)


def page() -> str:
    parts = [_OPENING, *_section("Every daemon", Component)]
    for component in (QueueManager, System, Scheduler, ImageStore, Console, Locator):
        parts += _section(component.name, component)
    return "\n".join(parts)


def _section(title: str, component: type[Component]) -> Iterator[str]:
    yield f"{title}\n{'-' * len(title)}\n"
    views = {}
    classes = (component, *_PARTS.get(component, ()))
    for name, method in (item for one in classes for item in vars(one).items()):
        marks = getattr(method, "marks", MethodOptions())
        if marks.role and marks.public:
            yield f"``{name}{_signature(method)}``\n{_description(method, marks)}\n"
            if marks.view:
                views.setdefault(tuple(marks.view.fields), (marks.view, []))[1].append(name)
    for view, names in views.values():
        fields = ", ".join(f"``{field}``" for field in sorted(view.fields))
        reader = next((name for name in names if name.startswith("get_")), names[0])
        yield f"The fields of ``{reader}``\n{_indented(f'{fields}.')}\n"


def _signature(method: Any) -> str:
    signature = inspect.signature(method)
    own = [one for one in signature.parameters.values() if one.name not in ("self", "caller")]
    text = str(signature.replace(parameters=own))
    for pattern, short in _SHORTER:
        text = re.sub(pattern, short, text)
    return text


def _description(method: Any, marks: MethodOptions) -> str:
    text = re.sub(r"`([^`]+)`", r"``\1``", inspect.getdoc(method) or "")
    first, *rest = text.split("\n\n")
    return "\n\n".join(map(_indented, [first + _WHO[marks.role], *rest]))


def _indented(text: str) -> str:
    indent = {"initial_indent": "    ", "subsequent_indent": "    "}
    return textwrap.fill(" ".join(text.split()), 100, break_on_hyphens=False, **indent)


if __name__ == "__main__":
    PAGE.write_text(page())
