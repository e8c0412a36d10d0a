"""JSON-RPC 2.0 requests and replies. Faults keep Cobalt's codes, protocol errors have their own."""

import json
import math
from codecs import BOM_UTF8
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec

from cobaltlike.component.rpc.chunked import ChunkedRows
from cobaltlike.component.rpc.dispatch import (
    MAX_DEPTH,
    NOT_XML,
    Arguments,
    BadArguments,
    UnknownMethod,
)
from cobaltlike.faults import Fault, details_of

CONTENT_TYPE = b"application/json"
MAX_BATCH = 100

_PARSE_ERROR = -32700
_INVALID_REQUEST = -32600
_CODES: dict[type[Fault], int] = {UnknownMethod: -32601, BadArguments: -32602}

_Call = Callable[[str, Arguments], Awaitable[Any]]


def decode(body: bytes) -> Any:
    try:
        return _DECODER.decode(body.removeprefix(BOM_UTF8).decode())
    except RecursionError:
        message = f"the request is nested deeper than the limit of {MAX_DEPTH}"
        raise Fault(message, _PARSE_ERROR) from None
    except ValueError as error:
        raise Fault(f"malformed JSON: {error}", _PARSE_ERROR) from None


async def answer(request: Any, call: _Call) -> list[bytes]:
    """The reply's body in parts. It is empty for notifications."""
    if not isinstance(request, list):
        return await _encoded(reply) if (reply := await _answer_one(request, call)) else [b""]
    if not 0 < len(request) <= MAX_BATCH:
        raise Fault(f"a batch holds 1 to {MAX_BATCH} calls", _INVALID_REQUEST)
    parts: list[bytes] = []
    for item in request:
        if reply := await _answer_one(item, call):
            parts += [b"," if parts else b"[", *await _encoded(reply)]
    return [*parts, b"]"] if parts else [b""]


def refusal(fault: Fault) -> bytes:
    return msgspec.json.encode(_error(None, fault))


async def _encoded(reply: dict[str, Any]) -> list[bytes]:
    if not isinstance(rows := reply.get("result"), ChunkedRows):
        return [msgspec.json.encode(reply)]
    opening = msgspec.json.encode(reply | {"result": []}).removesuffix(b"]}")
    first, *rest = await rows.encoded(lambda some: b"," + msgspec.json.encode(some)[1:-1])
    return [opening + first[1:], *rest, b"]}"]


async def _answer_one(request: Any, call: _Call) -> dict[str, Any] | None:
    if not _is_request(request):
        shape = '{"jsonrpc": "2.0", "id": 1, "method": "NAME", "params": [...]}'
        return _error(None, Fault(f"a request looks like {shape}", _INVALID_REQUEST))
    try:
        result = await call(request["method"], request.get("params", []))
        reply = {"jsonrpc": "2.0", "id": request.get("id"), "result": result}
    except Fault as fault:
        reply = _error(request.get("id"), fault)
    return reply if "id" in request else None


def _is_request(request: Any) -> bool:
    """Every call passes here, and a `match` takes several times as long."""
    return (
        type(request) is dict
        and request.get("jsonrpc") == "2.0"
        and type(request.get("method")) is str
        and type(request.get("params", [])) in (list, dict)
        and _is_id(request.get("id"))
    )


def _is_id(value: Any) -> bool:
    if value is None or isinstance(value, int):
        return True
    if isinstance(value, str):
        return not NOT_XML.search(value)
    return isinstance(value, float) and math.isfinite(value)


def _error(request_id: Any, fault: Fault) -> dict[str, Any]:
    code = _CODES.get(type(fault), fault.code)
    error = {"code": code, "message": NOT_XML.sub("\ufffd", fault.message)}
    details = details_of(fault)
    data = {"data": details} if details else {}
    return {"jsonrpc": "2.0", "id": request_id, "error": error | data}


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not a finite number")


_DECODER = json.JSONDecoder(parse_constant=_refuse_constant)
