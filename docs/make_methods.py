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
page is private. Where a method takes ``user``, that is the name to put on record. Left out, it
is yours.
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
    for kind in sorted(set(component.unsupported.values())):
        names = sorted(name for name, its in component.unsupported.items() if its == kind)
        listed = ", ".join(f"``{name}``" for name in names)
        yield f"For {kind} machines, and refused with fault 1005\n{_indented(f'{listed}.')}\n"


def _signature(method: Any) -> str:
    signature = inspect.signature(method)
    own = [one for one in signature.parameters.values() if one.name not in ("self", "caller")]
    text = str(signature.replace(parameters=own))
    text = re.sub(r"dict\[str, typing\.Any\]", "struct", text)
    text = re.sub(r"(typing\.)?Any", "any", text)
    return re.sub(r"cobaltlike[\w.]+", "struct", text).replace("None", "nil")


def _description(method: Any, marks: MethodOptions) -> str:
    text = re.sub(r"`([^`]+)`", r"``\1``", inspect.getdoc(method) or "")
    first, *rest = text.split("\n\n")
    return "\n\n".join(map(_indented, [first + _WHO[marks.role], *rest]))


def _indented(text: str) -> str:
    indent = {"initial_indent": "    ", "subsequent_indent": "    "}
    return textwrap.fill(" ".join(text.split()), 100, break_on_hyphens=False, **indent)


if __name__ == "__main__":
    PAGE.write_text(page())
