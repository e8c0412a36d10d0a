"""Turning the loose values of a spec into typed ones. Each reader raises ValueError."""

import re
from base64 import b64decode
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar

from cobaltlike.faults import Code, Fault
from cobaltlike.parsing.durations import MAX_S, parse_duration
from cobaltlike.parsing.queries import ANY, Spec
from cobaltlike.parsing.text import is_name, quoted

T = TypeVar("T")
Reader = Callable[[Any], Any]
#: For each key on the wire, the record's field and its reader.
Readers = dict[str, tuple[str, Reader]]
Scalar = str | int | float | bool

MAX_LINE = 4096
MAX_TEXT = 65536
MAX_SCRIPT = 4 * 2**20
MAX_ATTRIBUTES = 256
MAX_KERNEL_OPTIONS = 1024
MAX_MAILBOXES = 20
MAX_COUNT = 2**31 - 1


def read(
    spec: Spec,
    readers: Mapping[str, tuple[str, Reader]],
    code: Code,
    required: Collection[str] = (),
) -> dict[str, Any]:
    """Typed values by record field."""
    for key in required:
        if spec.get(key, ANY) == ANY:
            raise Fault(f"{key} is required", code)
    values = {}
    for key, value in spec.items():
        if key in readers and value != ANY:
            field, reader = readers[key]
            try:
                values[field] = reader(value)
            except ValueError as error:
                raise Fault(f"{key}: {error}", code) from None
    return values


def optional(reader: Callable[[Any], T], unset: T | None = None) -> Callable[[Any], T | None]:
    """Cobalt's clients send nil, false or an empty string for what the user left out."""
    return lambda value: unset if value is None or value is False or value == "" else reader(value)


def text(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError(f"{quoted(value)} is not text")
    if len(value.encode()) > MAX_TEXT:
        raise ValueError(f"{quoted(value)} is longer than the limit of {MAX_TEXT:,} bytes")
    return value


def line(value: Any) -> str:
    """Text that will be shown in listings and logs."""
    if type(value) is str and len(value) <= MAX_LINE and value.isprintable():
        return value
    checked = text(value)
    if len(checked) > MAX_LINE or re.search(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", checked):
        raise ValueError(f"{quoted(value)} is not one plain line of up to {MAX_LINE:,} characters")
    return checked


def name(value: Any) -> str:
    if not is_name(text(value)):
        raise ValueError(
            f"{quoted(value)} is not a name (a letter or digit, then up to 127 of those or . _ + -)"
        )
    return str(value)


def image(value: Any) -> str:
    """An image's name, with or without a version."""
    plain, at, version = text(value).partition("@")
    name(plain)
    if at and not re.fullmatch("[1-9][0-9]{0,8}", version):
        raise ValueError(f"{quoted(value)} is not NAME@VERSION, with a version such as 1")
    return str(value)


def account(value: Any) -> str:
    if not re.fullmatch(r"\w[\w.@$\\-]{0,127}", text(value)):
        raise ValueError(f"{quoted(value)} is not a user name")
    return str(value)


def mailbox(value: Any) -> str:
    """An address, or a local user's name. Nothing in it means more to a mail program."""
    if not re.fullmatch(r"(?a)\w[\w.+=%'-]{0,63}(@\w[\w.-]{0,252})?", text(value)):
        raise ValueError(f"{quoted(value)} is not a mail address")
    return str(value)


def mailboxes(value: Any) -> tuple[str, ...]:
    """A list, or text with colons or commas between them."""
    found = colon_set(mailbox)(re.sub(r"\s*,\s*", ":", value) if isinstance(value, str) else value)
    if len(found) > MAX_MAILBOXES:
        raise ValueError(f"there are more than the limit of {MAX_MAILBOXES} addresses")
    return found


def path(value: Any) -> str:
    if not line(value).startswith("/"):
        raise ValueError(f"{quoted(value)} is not an absolute path")
    return str(value)


def script(value: Any) -> bytes:
    """A script's contents. They come as base64, since XML cannot carry every byte."""
    try:
        contents = b64decode(value, validate=True)
    except (TypeError, ValueError):
        raise ValueError(f"{quoted(value)} is not base64") from None
    if len(contents) > MAX_SCRIPT:
        raise ValueError(f"it is longer than the limit of {MAX_SCRIPT >> 20} MiB")
    return contents


def kernel_options(value: Any) -> str:
    """Words that mean nothing to any boot loader, so they cannot be more than options."""
    if len(options := " ".join(text(value).split())) > MAX_KERNEL_OPTIONS:
        raise ValueError(f"these are longer than the limit of {MAX_KERNEL_OPTIONS} characters")
    if found := re.search(r"[^A-Za-z0-9 _.,:=/+@%-]", options):
        raise ValueError(f"{quoted(found[0])} is not allowed (letters, digits and _.,:=/+@%- are)")
    return options


def flag(value: Any) -> bool:
    if isinstance(value, bool):
        return value
    if str(value).lower() in ("true", "1", "false", "0"):
        return str(value).lower() in ("true", "1")
    raise ValueError(f"{quoted(value)} is not true or false")


def integer(value: Any) -> int:
    if type(value) is int and abs(value) <= MAX_COUNT:
        return value
    if not re.fullmatch(r"\s*[+-]?[0-9]{1,18}(\.0)?\s*", str(value)):
        raise ValueError(f"{quoted(value)} is not a whole number")
    if abs(number := int(float(value))) > MAX_COUNT:
        raise ValueError(f"{quoted(value)} is too large for the limit of {MAX_COUNT:,}")
    return number


def positive(value: Any) -> int:
    if (number := integer(value)) < 1:
        raise ValueError(f"{quoted(value)} is not 1 or more")
    return number


def number(value: Any) -> float:
    if not re.fullmatch(r"[+-]?[0-9]{1,30}(\.[0-9]*)?(e[+-]?[0-9]{1,2})?", str(value)):
        raise ValueError(f"{quoted(value)} is not a number")
    return float(value)


def minutes(value: Any) -> float:
    """Seconds, from Cobalt's minutes. Text may also be HH:MM:SS or 1h30m."""
    if type(value) is int and 0 <= 60 * value <= MAX_S:
        return 60.0 * value
    written = f"{value:.9f}" if isinstance(value, float) else str(value)
    return round(parse_duration(written, bare_unit_s=60), 3)


def seconds(value: Any) -> float:
    """Text may also be HH:MM:SS or 1h30m."""
    return parse_duration(f"{value:.3f}" if isinstance(value, float) else str(value))


def umask(value: Any) -> int:
    if not 0 <= (mask := integer(value)) <= 0o777:
        raise ValueError(f"{quoted(value)} is not a umask")
    return mask


def listed(reader: Callable[[Any], T]) -> Callable[[Any], tuple[T, ...]]:
    def read_list(value: Any) -> tuple[T, ...]:
        if not isinstance(value, list):
            raise ValueError(f"{quoted(value)} is not a list")
        return tuple(map(reader, value))

    return read_list


def colon_set(reader: Callable[[Any], T]) -> Callable[[Any], tuple[T, ...]]:
    """A list without repeats, which Cobalt also writes as 'a:b:c'."""

    def read_set(value: Any) -> tuple[T, ...]:
        items = [item for item in value.split(":") if item] if isinstance(value, str) else value
        return tuple(dict.fromkeys(listed(reader)(items)))

    return read_set


def environment(value: Any) -> dict[str, str]:
    for key in _mapping(value):
        if not re.fullmatch(r"[^=\s]{1,256}", key):
            rule = "up to 256 characters, with no = or space"
            raise ValueError(f"{quoted(key)} is not the name of a variable ({rule})")
    return {key: text(item) for key, item in value.items()}


def attribute_text(value: Scalar) -> str:
    """Jobs ask for attributes in text, so 4 equals "4" and True equals "true"."""
    text = str(value)
    return text.lower() if text in ("True", "False") else text


def holds_all(value: str, asked: str) -> bool:
    """Whether a node's attribute meets a job's. With commas, each is a list in any order."""
    own, wanted = ({item.strip() for item in text.split(",")} - {""} for text in (value, asked))
    return value == asked or (bool(wanted) and wanted <= own)


def attributes(value: Any) -> dict[str, Scalar]:
    if len(_mapping(value)) > MAX_ATTRIBUTES:
        raise ValueError(f"there are more than the limit of {MAX_ATTRIBUTES}")
    for key, item in value.items():
        name(key)
        if not isinstance(item, int | float):
            line(item)
    return dict(value)


def _mapping(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"{quoted(value)} is not a mapping of names to values")
    return value
