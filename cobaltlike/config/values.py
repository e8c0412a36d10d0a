"""Kinds of value that several parts of the settings take."""

from typing import Annotated

from cobaltlike.parsing import fields
from cobaltlike.parsing.addresses import as_ip, parse_host
from cobaltlike.parsing.durations import parse_duration
from cobaltlike.parsing.text import quoted


def _port(text: str) -> int:
    if not (text.isdecimal() and len(text) < 10 and 0 < int(text) < 65536):
        raise ValueError(f"{quoted(text)} is not a port (1 to 65535)")
    return int(text)


def _ip(text: str) -> str:
    if (ip := as_ip(text)) is None:
        raise ValueError(f"{quoted(text)} is not an IP address")
    return ip


def _period(text: str) -> float:
    if not (seconds := parse_duration(text)):
        raise ValueError("this must be longer than 0")
    return seconds


Port = Annotated[int, _port]
Ip = Annotated[str, _ip]
Host = Annotated[str, parse_host]
Period = Annotated[float, _period]
Name = Annotated[str, fields.name]
Count = Annotated[int, fields.positive]
