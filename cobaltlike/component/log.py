"""Structured logging through txaio. Values go in as fields, never into the format."""

import sys
import time
from functools import lru_cache, partial
from typing import Any, Protocol, cast

import txaio
from twisted.logger import LogLevel, eventAsText, globalLogPublisher

txaio.use_twisted()


class Logger(Protocol):
    """The methods of txaio's logger that we use."""

    def debug(self, format: str, /, **fields: object) -> None: ...
    def info(self, format: str, /, **fields: object) -> None: ...
    def warn(self, format: str, /, **fields: object) -> None: ...
    def error(self, format: str, /, **fields: object) -> None: ...
    def set_log_level(self, level: str) -> None: ...


log = cast(Logger, txaio.make_logger())
#: Who did what, and who was turned away. No `log_level` silences it.
audit_log = cast(Logger, txaio.make_logger())


def log_bug(where: str) -> None:
    """Log the exception being handled, with its traceback."""
    trace = txaio.failure_format_traceback(txaio.create_failure())
    log.error("{where} failed unexpectedly:\n{trace}", where=where, trace=trace.rstrip())


def start_logging(level: str) -> None:
    txaio.start_logging(out=None, level="debug" if level == "debug" else "info")
    globalLogPublisher.addObserver(cast(Any, partial(_write, level == "debug")))
    log.set_log_level(level)


def _write(with_debug: bool, event: dict[str, Any]) -> None:
    """As txaio's own observer, which takes longer over a line than most calls take in all."""
    if event.get("log_level") is LogLevel.debug and not with_debug:
        return
    if event.get("log_namespace") == __name__:
        text = event["log_format"].format_map(event)
    else:
        text = eventAsText(event, includeTimestamp=False, includeSystem=False)
    sys.__stderr__.write(f"{_stamp(int(event['log_time']))} {text}\n")  # type: ignore[union-attr]


@lru_cache(maxsize=1)
def _stamp(second: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S%z", time.localtime(second))
