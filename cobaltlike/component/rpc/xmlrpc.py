"""XML-RPC requests and replies."""

from collections.abc import Awaitable, Callable
from typing import Any
from xml.parsers import expat
from xmlrpc.client import Unmarshaller

import msgspec

from cobaltlike.component.rpc.chunked import ChunkedRows
from cobaltlike.component.rpc.dispatch import MAX_DEPTH, NOT_XML, Arguments
from cobaltlike.faults import Fault

CONTENT_TYPE = b"text/xml"

# Each level of an array is three elements, and a call wraps its arguments in a few more.
_MAX_ELEMENT_DEPTH = 3 * (MAX_DEPTH + 4)
_OPENING = b"<?xml version='1.0'?>\n<methodResponse>"
_CLOSING = b"</methodResponse>\n"
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;", "\r": "&#13;"})


def decode(body: bytes) -> tuple[str, list[Any]]:
    """A call's method and arguments."""
    reader = _Reader()
    parser = expat.ParserCreate()
    parser.buffer_text = True
    parser.StartDoctypeDeclHandler = _refuse_doctype
    parser.StartElementHandler = reader.start
    parser.EndElementHandler = reader.end
    parser.CharacterDataHandler = reader.data
    try:
        parser.Parse(body, True)
        arguments = list(reader.close())
    except Fault:
        raise
    except expat.ExpatError as error:
        raise Fault(f"malformed XML: {error}") from None
    except Exception:
        # The standard unmarshaller trips over a misshapen call in many different ways.
        line = parser.CurrentLineNumber
        raise Fault(f"malformed XML-RPC: a bad value or element at line {line}") from None
    if (method := reader.getmethodname()) is None:
        raise Fault("malformed XML-RPC: the call has no methodName")
    return method, arguments


async def answer(
    request: tuple[str, list[Any]], call: Callable[[str, Arguments], Awaitable[Any]]
) -> list[bytes]:
    """The reply's body in parts."""
    if not isinstance(result := await call(*request), ChunkedRows):
        return [_OPENING + b"<params><param>%b</param></params>" % _values([result]) + _CLOSING]
    opening = b"<params><param><value><array><data>"
    closing = b"</data></array></value></param>"
    return [_OPENING + opening, *await result.encoded(_values), closing + b"</params>" + _CLOSING]


def refusal(fault: Fault) -> bytes:
    members = {"faultCode": fault.code, "faultString": fault.message}
    return _OPENING + b"<fault>%b</fault>" % _values([members]) + _CLOSING


class _Reader(Unmarshaller):
    def __init__(self) -> None:
        super().__init__(use_builtin_types=True)
        self.xml("", None)  # Says that expat has decoded the text already.
        self._depth = 0

    def start(self, tag: str, attrs: dict[str, str]) -> None:
        self._depth += 1
        if self._depth > _MAX_ELEMENT_DEPTH:
            raise Fault(f"the request is nested deeper than the limit of {MAX_DEPTH}")
        super().start(tag, attrs)

    def end(self, tag: str) -> None:
        self._depth -= 1
        super().end(tag)


def _refuse_doctype(*declaration: object) -> None:
    raise Fault("a request may not have a DOCTYPE")


def _values(values: list[Any]) -> bytes:
    # Cobalt's clients want ASCII.
    return "".join(map(_value, msgspec.to_builtins(values))).encode("ascii", "xmlcharrefreplace")


def _value(value: Any) -> str:
    """Unlike the standard marshaller, this keeps carriage returns and large integers."""
    if isinstance(value, str):
        return f"<value><string>{_escape(value)}</string></value>"
    if value is None:
        return "<value><nil/></value>"
    if isinstance(value, bool):
        return f"<value><boolean>{value:d}</boolean></value>"
    if isinstance(value, int):
        tag = "int" if -(2**31) <= value < 2**31 else "i8"
        return f"<value><{tag}>{value}</{tag}></value>"
    if isinstance(value, float):
        return f"<value><double>{value!r}</double></value>"
    if isinstance(value, dict):
        members = (
            f"<member><name>{_escape(str(key))}</name>{_value(item)}</member>"
            for key, item in value.items()
        )
        return f"<value><struct>{''.join(members)}</struct></value>"
    return f"<value><array><data>{''.join(map(_value, value))}</data></array></value>"


def _escape(text: str) -> str:
    return NOT_XML.sub("\ufffd", text).translate(_ENTITIES)
