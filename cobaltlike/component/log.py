"""Structured logging through txaio. Values go in as fields, never into the format."""

import sys
from typing import Protocol, cast

import txaio

txaio.use_twisted()


class Logger(Protocol):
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
    txaio.start_logging(out=sys.stderr, level="debug" if level == "debug" else "info")
    log.set_log_level(level)
