"""From a decoded call to a component's method, with every check on the way."""

import inspect
import math
import re
from collections.abc import Callable, Collection
from functools import cache, partial
from types import MethodType
from typing import Any, cast, get_type_hints

import msgspec

from cobaltlike.component.auth import audit_log
from cobaltlike.component.auth.identity import Caller, Role
from cobaltlike.component.base import Component
from cobaltlike.component.log import log_bug
from cobaltlike.component.private_images import PrivateImages
from cobaltlike.component.rpc.chunked import ChunkedRows
from cobaltlike.component.rpc.decorators import MethodOptions, marked
from cobaltlike.faults import Code, Fault
from cobaltlike.parsing.queries import keys_of
from cobaltlike.parsing.text import quoted, shortened, suggestion
from cobaltlike.timing.waiting import SLICE, Clock

Arguments = list[Any] | dict[str, Any]

MAX_DEPTH = 32
NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")

_CONTAINERS = (dict, list, tuple)  # A union would be made anew for each value.
_ECHOED = 200  # The characters of a library's complaint, which may repeat the caller's text.
_READINGS = ("get_", "check_", "test_")
_ALIASES = {"system.listMethods": "listMethods", "system.methodHelp": "methodHelp"}


class UnknownMethod(Fault):
    """A call names a method that the daemon does not expose."""


class BadArguments(Fault):
    """A call's arguments do not fit its method."""


class Dispatcher:
    """Calls a component's exposed methods, or `only` some of them. Raises nothing but Faults."""

    def __init__(self, component: Component, only: Collection[str] | None = None) -> None:
        self._component = component
        self._methods = {
            name: _Method(method, marks, component.clock)
            for name, (method, marks) in marked(component).items()
            if marks.role and (only is None or name in only)
        }
        self._long_polls = {name for name, method in self._methods.items() if method.waits}

    def is_long_poll(self, name: str) -> bool:
        """Whether a method mostly waits, which its mark or its parameter `wait_s` shows."""
        return name in self._long_polls

    async def call(self, caller: Caller, name: str, arguments: Arguments) -> Any:
        component = self._component
        method = self._methods.get(_ALIASES.get(name, name))
        if method is None and name in component.unsupported:
            kind = component.unsupported[name]
            message = f"{name} is not supported: it is for {kind} machines"
            raise Fault(message, Code.UNSUPPORTED)
        if method is None:
            hint = suggestion(name, self._methods)
            raise UnknownMethod(f"{component.name} has no method {quoted(name)}{hint}")
        began = component.clock.monotonic()
        try:
            return await method(caller, arguments, component.images_hidden_from(caller))
        except Fault:
            raise
        except Exception:
            log_bug(name)
            raise Fault(f"{name} met an internal error; see the log of {component.name}") from None
        finally:
            component.statistics.record(name, component.clock.monotonic() - began)


@cache
def _declared(function: Callable[..., Any]) -> tuple[dict[str, inspect.Parameter], dict[str, Any]]:
    """A method's parameters after `self`, and their types."""
    _, *parameters = inspect.signature(function).parameters.items()
    return dict(parameters), get_type_hints(function)


@cache
def _holder(hint: Any) -> Any:
    """A struct of one such value. msgspec reads any other type anew for each conversion."""
    return msgspec.defstruct("Holder", [("value", hint)], array_like=True)


class _Method:
    def __init__(self, method: Callable[..., Any], marks: MethodOptions, clock: Clock) -> None:
        parameters, self._types = _declared(cast(MethodType, method).__func__)
        self._method = method
        self._marks = marks
        self._clock = clock
        self._name = method.__name__
        self._wants_caller = "caller" in parameters
        self.waits = marks.waits or "wait_s" in parameters
        takes_rights = marks.role is not Role.USER or bool({"caller", "user"} & parameters.keys())
        self._is_deed = marks.audited and takes_rights and not self._name.startswith(_READINGS)
        self._selects = next(iter(parameters), "") == "specs" and not self._name.startswith("add_")
        self._signature = inspect.Signature([p for p in parameters.values() if p.name != "caller"])
        self._defaults = {name: p.default for name, p in self._signature.parameters.items()}
        self._is_variadic = any(p.kind is p.VAR_POSITIONAL for p in parameters.values())
        self._required = list(self._defaults.values()).count(inspect.Parameter.empty)

    async def __call__(
        self, caller: Caller, arguments: Arguments, private: PrivateImages | None
    ) -> Any:
        self._require_role(caller)
        bound = self._bind(arguments, is_trusted=caller.is_daemon)
        if private:
            return await self._run_without(private, caller, bound)
        if self._is_deed and caller.is_admin and not caller.is_daemon:
            return await self._run_audited(caller, bound)
        return await self._run(caller, bound)

    async def _run_without(
        self, private: PrivateImages, caller: Caller, bound: dict[str, Any]
    ) -> Any:
        """A spec that names a private image selects nothing, as if there were no such image."""
        given = list(bound.values())
        try:
            if self._selects:
                bound["specs"] = await private.shown_to(caller.name, bound["specs"])
            return await private.shown_to(caller.name, await self._run(caller, bound))
        except Fault as fault:
            raise await private.refusal_for(caller.name, fault, given) from None

    async def _run_audited(self, caller: Caller, bound: dict[str, Any]) -> Any:
        outcome = "failed"
        try:
            result = await self._run(caller, bound)
            outcome = "done"
        except Fault as fault:
            outcome = f"refused: {fault}"
            raise
        finally:
            audit_log.record(caller, self._name, bound, outcome)
        return result

    def _require_role(self, caller: Caller) -> None:
        if self._marks.role not in caller.roles:
            who = "users" if self._marks.role is Role.USER else "admins"
            raise Fault(f"permission denied: {self._name} is for {who}, and you are {caller.name}")

    async def _run(self, caller: Caller, bound: dict[str, Any]) -> Any:
        if "user" in bound:
            bound["user"] = caller.acting_as(bound["user"])
        view = self._marks.view
        keys = _keys_asked_for(bound) if view else []
        given = next(iter(bound.values())) if self._is_variadic else bound.values()
        result = await self._method(*given, **{"caller": caller} if self._wants_caller else {})
        if view is None:
            return result
        if self._marks.with_key:
            keys.append(view.key)
        show = partial(view.report, keys=keys, may_see=caller.speaks_for)
        return ChunkedRows(self._clock, result, show) if len(result) > SLICE else show(result)

    def _bind(self, arguments: Arguments, is_trusted: bool) -> dict[str, Any]:
        """Every parameter's value, in their order."""
        bound = self._defaults.copy()
        for name, value in self._named(arguments).items():
            try:
                if not is_trusted:
                    _check_portable(value, name, 0)
                bound[name] = msgspec.convert([value], _holder(self._types[name])).value
            except msgspec.ValidationError as error:
                problem, _, place = str(error).replace("`", "").partition(" - at $[0]")
                place, problem = shortened(place, _ECHOED), shortened(problem.lower(), _ECHOED)
                raise BadArguments(f"{self._name}: {name}{place}: {problem}") from None
            except ValueError as error:
                raise BadArguments(f"{self._name}: {error}") from None
        return bound

    def _named(self, arguments: Arguments) -> dict[str, Any]:
        if isinstance(arguments, list) and self._is_variadic:
            return dict.fromkeys(self._defaults, arguments)
        if isinstance(arguments, list) and self._required <= len(arguments) <= len(self._defaults):
            return dict(zip(self._defaults, arguments, strict=False))
        bind = self._signature.bind
        try:
            bound = bind(*arguments) if isinstance(arguments, list) else bind(**arguments)
        except TypeError as error:
            usage = f"{self._name}({', '.join(self._defaults)})"
            raise BadArguments(f"{usage}: {shortened(str(error), _ECHOED)}") from None
        return dict.fromkeys(self._defaults, ()) if self._is_variadic else bound.arguments


def _keys_asked_for(bound: dict[str, Any]) -> list[str]:
    fields = bound.get("fields")
    return keys_of(next(iter(bound.values())) if fields is None else [fields])


def _check_portable(value: Any, key: str, depth: int) -> None:
    """Refuse what XML or JSON could not carry back out, before anything stores it."""
    if isinstance(value, str):
        found = None if value.isprintable() else NOT_XML.search(value)
        if found:
            raise ValueError(f"{quoted(key)} holds the character {found[0]!a}, which XML forbids")
    elif isinstance(value, _CONTAINERS):
        if depth == MAX_DEPTH:
            raise ValueError(f"{quoted(key)} is nested deeper than the limit of {MAX_DEPTH}")
        if isinstance(value, dict):
            for name, item in value.items():
                if not isinstance(name, str):
                    raise ValueError(f"{quoted(key)} has a key that is not text")
                if not name.isprintable():
                    _check_portable(name, key, depth + 1)
                if not (type(item) is str and item.isprintable()):
                    _check_portable(item, name, depth + 1)
        else:
            for item in value:
                if not (type(item) is str and item.isprintable()):
                    _check_portable(item, key, depth + 1)
    elif isinstance(value, float):
        if not math.isfinite(value):
            raise ValueError(f"{quoted(key)} is {value}, which is not a finite number")
    elif isinstance(value, int):
        if not -(2**63) <= value < 2**63:
            raise ValueError(f"{quoted(key)} does not fit in 64 bits")
    elif value is not None:
        raise ValueError(f"{quoted(key)} is a {type(value).__name__}, which no method takes")
