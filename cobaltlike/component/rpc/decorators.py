"""The decorators that turn a component's methods into its API."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from cobaltlike.component.auth.identity import Role
from cobaltlike.parsing.queries import View

F = TypeVar("F", bound=Callable[..., Any])


@dataclass
class MethodOptions:
    """What the decorators have recorded about one method."""

    role: Role | None = None
    public: bool = True
    audited: bool = True
    waits: bool = False
    view: View[Any] | None = None
    with_key: bool = False
    period_s: float | None = None


def exposed(
    role: Role, public: bool = True, audited: bool = True, waits: bool = False
) -> Callable[[F], F]:
    """Offer a method to callers with this role. Arguments are checked against its annotations.

    A keyword-only `caller` is filled in. A `user` argument must be the caller's own name,
    unless the caller is an admin, and becomes the caller's name when it is left out.
    One that is not `public` stays out of the reference, and may change in any version.
    One that is not `audited` stays out of the log of what admins do.
    One that `waits` for minutes, or has a parameter `wait_s`, leaves its user's other calls free.
    """
    return _mark(role=role, public=public, audited=audited, waits=waits)


def query(view: View[Any], with_key: bool = False) -> Callable[[F], F]:
    """Reply with the fields that the first argument's specs name, and perhaps the record's key.

    If the method has an argument `fields`, that can name them instead.
    """
    return _mark(view=view, with_key=with_key)


def automatic(period: float) -> Callable[[F], F]:
    """Run a method at start-up, and again `period` seconds after each run has ended."""
    return _mark(period_s=period)


def marked(component: object) -> dict[str, tuple[Callable[..., Any], MethodOptions]]:
    """The decorated methods of a component and of its `parts`, by name."""
    return {
        name: (getattr(owner, name), marks)
        for owner in (component, *getattr(component, "parts", ()))
        for name in dir(type(owner))
        if isinstance(marks := getattr(getattr(type(owner), name), "marks", None), MethodOptions)
    }


def _mark(**marks: Any) -> Callable[[F], F]:
    def decorate(method: F) -> F:
        earlier = getattr(method, "marks", MethodOptions())
        vars(method)["marks"] = replace(earlier, **marks)
        return method

    return decorate
