"""A working folder on each of some hosts, and what can be done there."""

import os
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

from cobaltlike.client._remote import scripts, transfer
from cobaltlike.client._remote.fanout import Fanout, HostCall, Sink, describe_failure
from cobaltlike.client._remote.hosts import Host
from cobaltlike.client._remote.mpi import MpiRun
from cobaltlike.client._shell import Command, line_of, program_of
from cobaltlike.faults import Fault

_REMOVE_S = 10
_SYNC_S = 30


@dataclass(frozen=True)
class Result:
    """The exit status and output of a command on one host.

    `status` is None if it ran out of time, and 255 if it never began.
    """

    host: str
    status: int | None
    stdout: str
    stderr: str
    stdout_truncated: bool = False
    stderr_truncated: bool = False

    @property
    def truncated(self) -> bool:
        """Whether either stream was too long to keep, and so lacks its beginning."""
        return self.stdout_truncated or self.stderr_truncated

    @property
    def ok(self) -> bool:
        return self.status == 0


def require_success(what: str, results: Iterable[Result]) -> None:
    if failed := [result for result in results if not result.ok]:
        more = f", and on {len(failed) - 1} more" if len(failed) > 1 else ""
        first = describe_failure(failed[0].host, failed[0].status, failed[0].stderr)
        raise Fault(f"{what} failed on {first}{more}")


class RemoteDir:
    """A working folder on each of some hosts, for running commands and copying files.

    `guard` raises once the hosts are no longer ours. As a context, it removes the folders at exit.
    """

    def __init__(
        self,
        hosts: Sequence[Host],
        env: Mapping[str, str],
        key: str | None = None,
        guard: Callable[[], object] = lambda: None,
    ) -> None:
        self.hosts = hosts
        self._env = dict(env)
        self._key = key or os.urandom(8).hex()
        self._guard = guard
        self._shipped: set[str] = set()
        self.is_used = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.remove(self.hosts)

    def run(
        self,
        hosts: Sequence[Host],
        command: Command,
        env: Mapping[str, str],
        timeout_s: float | None = None,
        sink: Sink | None = None,
    ) -> list[Result]:
        self._guard()
        request = self.request(line_of(command), env)
        calls = [HostCall(host, request, timeout_s, sink, sink) for host in hosts]
        Fanout(self._guard).run(calls)
        return list(map(_result, calls))

    def mpirun(
        self,
        hosts: Sequence[Host],
        command: Command,
        processes: int,
        env: Mapping[str, str],
        mpiexec: str = "mpiexec",
        timeout_s: float | None = None,
        sinks: tuple[Sink | None, Sink | None] = (None, None),
        ships_program: bool = True,
    ) -> Result:
        request = partial(self.request, env={**scripts.passed_on(), **env})
        run = MpiRun(hosts, processes, request, self._guard)
        if ships_program:
            self._ship(program_of(command), run.hosts)
        return _result(run.run(line_of(command), mpiexec, timeout_s, sinks))

    def put(self, hosts: Sequence[Host], files: Mapping[str, Path], folder: str = ".") -> None:
        """Copy files to the hosts. The keys of `files` are the names that they get in `folder`."""
        with tempfile.NamedTemporaryFile(prefix="cobaltlike-") as request:
            request.write(self._first_line(transfer.unpacking(folder)))
            transfer.pack(files, request)
            request.flush()
            calls = [HostCall(host, request.name) for host in hosts]
            Fanout(self._guard).run(calls)
        require_success("the copy", map(_result, calls))

    def put_missing(self, hosts: Sequence[Host], files: Mapping[str, Path], folder: str) -> None:
        """Like `put`, but what a host has under one of the names stays as it is."""
        names = list(files)
        request = self._first_line(transfer.listing_missing(folder, names))
        calls = [HostCall(host, request) for host in hosts]
        Fanout(self._guard).run(calls)
        require_success("the copy", map(_result, calls))
        lacking: dict[tuple[str, ...], list[Host]] = {}
        for call in calls:
            numbers = set(call.stdout.text.split())
            if missing := tuple(name for n, name in enumerate(names) if str(n) in numbers):
                lacking.setdefault(missing, []).append(call.host)
        for missing, their_hosts in lacking.items():
            self.put(their_hosts, {name: files[name] for name in missing}, folder)

    def make(self, hosts: Sequence[Host]) -> None:
        """Try to make the folders now. Any other call makes them too."""
        request = self._first_line(":")
        Fanout(self._guard).run(HostCall(host, request, _SYNC_S) for host in hosts)

    def sync(self, hosts: Sequence[Host]) -> None:
        """Try to have the folders written to disk. A host may hang, and need its power cut."""
        request = self._first_line(scripts.SYNC)
        Fanout(self._guard).run(HostCall(host, request, _SYNC_S) for host in hosts if host.ssh)

    def get(
        self,
        targets: Mapping[Host, Path],
        patterns: Sequence[str],
        folder: str = ".",
        delivery: transfer.Delivery | None = None,
    ) -> dict[str, list[Path]]:
        """Copy the matches in `folder` to each host's target. One that fails delivers nothing."""
        request = self._first_line(transfer.packing(folder, patterns))
        delivery = delivery or transfer.Delivery()
        found = {}
        failed = []
        base = Path(os.path.commonpath(targets.values()))
        base.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".cobaltlike-", dir=base) as name:
            archives = {host: Path(name, f"{number}.tar") for number, host in enumerate(targets)}
            calls = [
                HostCall(host, request, on_stdout=partial(_append, archive), keeps_stdout=False)
                for host, archive in archives.items()
            ]
            Fanout(self._guard).run(calls)
            for call, (host, archive) in zip(calls, archives.items(), strict=True):
                is_harmless = call.status == 1 and transfer.is_only_growing(call.stderr.text)
                if call.status and not is_harmless:
                    failed.append(_result(call))
                    continue
                staging = archive.with_suffix("")
                names = transfer.unpack(archive, staging)
                if names:
                    found[host.name] = delivery.add(host.name, staging, names, targets[host])
        require_success("the copy", failed)
        return found

    def remove(self, hosts: Sequence[Host]) -> None:
        """Try to remove the folders. A host that does not answer must not delay its release."""
        request = self._first_line(scripts.REMOVE)
        with suppress(Fault, OSError):
            Fanout(lambda: None).run(HostCall(host, request, _REMOVE_S) for host in hosts)

    def request(self, line: str, env: Mapping[str, str], log: str = "") -> bytes:
        """For `Host.shell`: runs a line of shell for as long as its input stays open."""
        names = [host.name for host in self.hosts]
        script = scripts.tied_to_caller(line, {**self._env, **env}, names, log)
        return self._first_line(script)

    def _first_line(self, script: str) -> bytes:
        self.is_used = True
        return scripts.first_line(self._key, script)

    def _ship(self, program: str, hosts: Sequence[Host]) -> None:
        """Copy a local program such as ./solver to the hosts that do not have their own."""
        path = Path(program)
        if "/" not in program or path.is_absolute() or ".." in path.parts or not path.is_file():
            return
        if program not in self._shipped:
            results = self.run(hosts, ["test", "-e", program], {})
            hosts = [host for host, result in zip(hosts, results, strict=True) if not result.ok]
            if len(hosts) == len(results):
                self._shipped.add(program)
        if hosts:
            self.put(hosts, {str(path): path})


def _result(call: HostCall) -> Result:
    out = call.stdout
    err = call.stderr
    return Result(
        call.host.name, call.status, out.text, err.text, out.is_truncated, err.is_truncated
    )


def _append(file: Path, chunk: bytes) -> None:
    with file.open("ab") as stream:
        stream.write(chunk)
