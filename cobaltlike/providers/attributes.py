"""Reading what a job asks of a provider with `qsub --attrs`."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from cobaltlike.parsing import fields
from cobaltlike.parsing.text import quoted, suggestion
from cobaltlike.providers import LeaseRequest, Refused

T = TypeVar("T")


def read_attributes(request: LeaseRequest, readers: Mapping[str, fields.Reader]) -> dict[str, Any]:
    """The attributes that the request gives, typed. Raises Refused for a bad or unknown one."""
    values = {}
    for key, value in request.attrs.items():
        if key not in readers:
            raise Refused(f"unknown attribute {quoted(key)}{suggestion(key, readers)}")
        try:
            values[key] = readers[key](value)
        except ValueError as error:
            raise Refused(f"attribute {key}: {error}") from None
    return values


def comma_list(reader: Callable[[Any], T]) -> Callable[[Any], tuple[T, ...]]:
    """One item or more. Colons cannot part them, as they part the attributes themselves."""

    def read_list(value: Any) -> tuple[T, ...]:
        items = [item.strip() for item in fields.line(value).split(",") if item.strip()]
        if not items:
            raise ValueError("the list is empty")
        return tuple(map(reader, items))

    return read_list


def agreed_count(request: LeaseRequest, count: int, source: str) -> int:
    """A count that follows from an attribute. `-n 1` leaves it open, as qsub needs some -n."""
    if request.nodes not in (1, count):
        raise Refused(f"{source}, but -n is {request.nodes}; give -n {count}")
    return count
