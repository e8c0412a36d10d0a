"""Calls to an HTCondor pool, each in a child process that has a deadline.

The bindings hold the interpreter's lock while they wait, and some of their waits have no end.
"""

import os
import signal
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

import msgspec

from cobaltlike.forker.processes import signal_on_parent_death
from cobaltlike.providers import Refused, Unreachable

Ad = dict[str, Any]

_AGAINST_A_RULE = "Unable to commit transaction, SCHEDD:2:"


class Pool:
    """The client for an HTCondor pool's collector and schedd."""

    def __init__(
        self, config: Path | None, collector: str | None, schedd: str | None, timeout_s: float
    ) -> None:
        self._config = str(config) if config else None
        self._collector_address = collector
        self._schedd_name = schedd
        self._timeout_s = timeout_s
        if self._config:  # Each child reads the file, as a mistake in it ends the process.
            os.environ["CONDOR_CONFIG"] = os.devnull
        import htcondor2

        self._htcondor = htcondor2

    def machines(self, names: Sequence[str]) -> list[Ad]:
        """Each slot that the pool's machines are set up with."""
        slots = self._htcondor.AdType.Startd
        constraint = "DynamicSlot =!= true"
        return self._ads(
            "the collector", names, lambda: self._collector().query(slots, constraint, list(names))
        )

    def queued(self, constraint: str, names: Sequence[str]) -> list[Ad]:
        return self._ads("the schedd", names, lambda: self._schedd().query(constraint, list(names)))

    def last_ended(self, constraint: str, names: Sequence[str]) -> list[Ad]:
        return self._ads(
            "the schedd", names, lambda: self._schedd().history(constraint, list(names), match=1)
        )

    def submit(self, description: Mapping[str, str], items: Sequence[dict[str, str]]) -> int:
        """The id of a new cluster, which has a job for every item or for none."""

        def submit() -> Any:
            jobs = self._htcondor.Submit(dict(description))
            return self._schedd().submit(jobs, itemdata=iter(items)).cluster()

        try:
            return int(self._call("the schedd", submit))
        except Unreachable as error:
            if rule := str(error).partition(_AGAINST_A_RULE)[2]:
                raise Refused(f"the schedd refuses the placeholders: {rule}") from None
            raise

    def edit(self, constraint: str, name: str, value: int) -> None:
        dirty = self._htcondor.TransactionFlag.SetDirty  # Or a running job keeps the old value.
        self._call("the schedd", lambda: self._schedd().edit(constraint, name, str(value), dirty))

    def remove(self, constraint: str, reason: str) -> None:
        def remove() -> None:
            # The bindings drop a reason that comes without a code.
            totals = self._schedd().act(self._htcondor.JobAction.Remove, constraint, (reason, 1))
            if totals["TotalPermissionDenied"] or totals["TotalError"]:
                raise Unreachable("it would not remove the placeholders")

        self._call("the schedd", remove)

    def _collector(self) -> Any:
        return self._htcondor.Collector(self._collector_address)

    def _schedd(self) -> Any:
        if self._schedd_name is None:
            return self._htcondor.Schedd()
        place = self._collector().locate(self._htcondor.DaemonType.Schedd, self._schedd_name)
        if place is None:
            raise Unreachable(f"the collector lists none named {self._schedd_name}")
        return self._htcondor.Schedd(place)

    def _ads(self, daemon: str, names: Sequence[str], query: Callable[[], Any]) -> list[Ad]:
        def plain(ad: Any) -> Ad:
            values = {name: ad.eval(name) for name in names if name in ad}
            return {k: v for k, v in values.items() if type(v) in (str, int, float, bool)}

        return list(self._call(daemon, lambda: list(map(plain, query()))))

    def _call(self, daemon: str, call: Callable[[], Any]) -> Any:
        if self._config and not os.access(self._config, os.R_OK):
            raise Unreachable(f"cannot read HTCondor's settings in {self._config}")
        read_end, write_end = os.pipe()
        parent = os.getpid()
        with open(read_end, "rb") as replies:
            try:
                if (child := os.fork()) == 0:
                    self._serve(call, write_end, parent)
            finally:
                os.close(write_end)
            reply = replies.read()
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if status == -signal.SIGALRM:
            raise Unreachable(f"{daemon} did not answer within {self._timeout_s:g}s")
        if status:
            raise Unreachable(f"HTCondor's bindings ended with status {status}; see the log")
        result, error = msgspec.json.decode(reply)
        if error is not None:
            raise Unreachable(f"{daemon}: {error}")
        return result

    def _serve(self, call: Callable[[], Any], pipe: int, parent: int) -> NoReturn:
        try:
            # As with the worker, no request may land after the daemon is gone.
            signal_on_parent_death(signal.SIGKILL)
            if os.getppid() == parent:
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                signal.setitimer(signal.ITIMER_REAL, self._timeout_s)
                with open(pipe, "wb") as replies:
                    replies.write(msgspec.json.encode(self._attempt(call)))
                os._exit(0)
        finally:
            os._exit(1)

    def _attempt(self, call: Callable[[], Any]) -> tuple[Any, str | None]:
        try:
            if self._config:
                os.environ["CONDOR_CONFIG"] = self._config
                self._htcondor.reload_config()
            return call(), None
        except Exception as error:
            return None, " ".join(str(error).split())
