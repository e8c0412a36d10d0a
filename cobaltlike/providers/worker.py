"""The process in which a provider lives. It reads calls and writes replies, a JSON line each.

Its one argument is the folder to work in.
The first line is ["module:Class", settings, site], and each later one [method, argument...].
A reply has one key: "result", "unreachable" or "refused".
"""

import os
import signal
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import msgspec

from cobaltlike.forker.processes import signal_on_parent_death
from cobaltlike.host import json_lines
from cobaltlike.providers import LeaseRequest, Refused, Site, Unreachable


def encode(message: object) -> bytes:
    return json_lines.frame(msgspec.json.encode(message, enc_hook=os.fspath))


def main() -> None:
    # A request that outlived the daemon could land after its successor has looked for it.
    signal_on_parent_death(signal.SIGKILL)
    os.setpgid(0, 0)  # The daemon kills what we start along with us.
    os.chdir(sys.argv[1])
    calls = _messages(os.dup(0))
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # Libraries print.
    name, settings, site = msgspec.json.decode(next(calls))
    kind = resolve_name(name)
    settings = msgspec.convert(settings, kind.Settings, dec_hook=lambda _, text: Path(text))
    provider = kind(settings, msgspec.convert(site, Site))
    for call in calls:
        replies.write(encode(_answer(provider, *msgspec.json.decode(call))))
        replies.flush()


def _messages(descriptor: int) -> Iterator[bytes]:
    buffer = json_lines.MessageBuffer()
    while data := os.read(descriptor, 2**16):
        yield from buffer.add(data)


def _answer(provider: object, method: str, *arguments: Any) -> dict[str, Any]:
    if method == "request":
        arguments = (msgspec.convert(arguments[0], LeaseRequest),)
    try:
        return {"result": getattr(provider, method)(*arguments)}
    except Refused as error:
        return {"refused": str(error)}
    except Unreachable as error:
        return {"unreachable": str(error)}
    except Exception as error:
        traceback.print_exc(file=sys.stderr)
        return {"unreachable": f"its driver failed with {type(error).__name__}: {error}"}


if __name__ == "__main__":
    main()
