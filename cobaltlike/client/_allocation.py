"""Nodes that a program holds, and what it can do with them."""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from cobaltlike.client import _staging
from cobaltlike.client._connection import Connection
from cobaltlike.client._hosts import Host, access_to
from cobaltlike.client._job_events import check_timeout
from cobaltlike.client._jobs import JobStatus
from cobaltlike.client._keepalive import AllocationLost, Keepalive, State
from cobaltlike.client._power import JobPower
from cobaltlike.client._remote_dir import RemoteDir, Result, require_success
from cobaltlike.client._run_keys import KeyFolder
from cobaltlike.client._services import BackgroundService
from cobaltlike.client._shell import Command, StrPath, label_of, line_of
from cobaltlike.faults import Fault, Unavailable
from cobaltlike.parsing.durations import as_minutes, parse_duration
from cobaltlike.parsing.hostlists import expand
from cobaltlike.parsing.text import quoted, suggestion

Hosts = str | Iterable[str] | None

_PATIENCE_S = 30  # For a daemon's restart. An exception would cost the caller its nodes.


class Chip(NamedTuple):
    """Where a SpiNNaker chip is."""

    machine: str
    cabinet: int
    frame: int
    board: int


class Allocation:
    """Nodes that a program has allocated, from `Cluster.allocate` or `Cluster.attach`.

    A method that needs the nodes waits for them.

    `hosts` is a name, a range or a list. By default it is all that are not switched off or failed.
    """

    def __init__(
        self,
        server: str | None,
        job: JobStatus,
        keepalive_s: float | None,
        timeout_s: float | None,
        staging: _staging.Staging,
    ) -> None:
        self._server = server
        self._timeout_s = timeout_s
        self._staging = staging
        self._manager = Connection("queue-manager", server, _PATIENCE_S)
        self._system = Connection("system", server, _PATIENCE_S)
        self._remote_dir: RemoteDir | None = None
        self._keys: KeyFolder | None = None
        self._down: set[str] = set()
        self._services: list[BackgroundService] = []
        self._numbers = count(1)
        self._is_leased = self._is_over = False
        self._keepalive = Keepalive(server, job, keepalive_s)
        self._power = JobPower(self._system, job.id, self._keepalive.require)

    def __repr__(self) -> str:
        return f"<Allocation {self.id} {self.state}>"

    def __enter__(self) -> Self:
        try:
            return self.wait(self._timeout_s)
        except BaseException as error:
            self.__exit__(type(error))
            raise

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        try:
            self.release()
        except (Fault, OSError):
            if kind is None:  # Otherwise the block's own exception says more.
                raise

    @property
    def id(self) -> int:
        """The id of its job."""
        return self._keepalive.job.id

    @property
    def state(self) -> State:
        return self._keepalive.state

    @property
    def hosts(self) -> tuple[str, ...]:
        """The hosts' names. Empty until the job runs."""
        return self._keepalive.job.hosts if self._keepalive.job.started else ()

    def on_state(self, callback: Callable[[State], object]) -> None:
        """Call this with the present state, and from another thread with each new one."""
        self._keepalive.on_state(callback)

    def wait(self, timeout: float | None = None) -> Self:
        """Wait until the nodes are ready, with their data. After TimeoutError it stays queued."""
        check_timeout(timeout)
        self._keepalive.wait(timeout)
        if self._remote_dir is None:
            with self._reporting_loss():
                self._set_up()
        return self

    def run(
        self,
        command: Command,
        hosts: Hosts = None,
        *,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
        check: bool = False,
    ) -> dict[str, Result]:
        """Run a command on each host. With `check`, a failure on any raises."""
        check_timeout(timeout)
        with self._working_on(hosts) as (remote_dir, chosen):
            results = remote_dir.run(chosen, command, env or {}, timeout)
            self._check_results(command, results, check)
        return {result.host: result for result in results}

    def mpirun(
        self,
        command: Command,
        processes: int | None = None,
        hosts: Hosts = None,
        *,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
        check: bool = False,
        mpiexec: str = "mpiexec",
    ) -> Result:
        """Run so many ranks, spread evenly; by default, one on each host."""
        check_timeout(timeout)
        with self._working_on(hosts) as (remote_dir, chosen):
            processes = len(chosen) if processes is None else processes
            result = remote_dir.mpirun(chosen, command, processes, env or {}, mpiexec, timeout)
            self._check_results(command, [result], check)
        return result

    def put(self, source: StrPath, target: StrPath = ".", hosts: Hosts = None) -> None:
        """Copy a file, a folder or a pattern's matches. A target that ends in / is a folder."""
        files, folder = _staging.inputs(os.fspath(source), os.fspath(target))
        with self._working_on(hosts) as (remote_dir, chosen):
            remote_dir.put(chosen, files, folder)

    def get(
        self, pattern: StrPath, into: StrPath = ".", hosts: Hosts = None
    ) -> dict[str, list[Path]]:
        """Copy the matches into a folder, with {host} filled in. Returns each host's files."""
        with self._working_on(hosts) as (remote_dir, chosen):
            return _staging.fetch(remote_dir, chosen, os.fspath(pattern), os.fspath(into))

    def start_service(self, command: Command, hosts: Hosts = None) -> None:
        """Run a command in the background until the release; by default, on the first host."""
        with self._working_on(hosts) as (remote_dir, chosen):
            self._start_services(remote_dir, command, chosen[:1] if hosts is None else chosen)

    def extend(self, more: str | float) -> None:
        """Add to the walltime: text such as "30m", or minutes."""
        try:
            more_s = parse_duration(str(more), bare_unit_s=60)
        except ValueError as error:
            raise Fault(str(error)) from None
        self.wait(self._timeout_s)
        with self._reporting_loss():
            walltime = as_minutes(60 * self._field("walltime") + more_s)
            scheduler = Connection("scheduler", self._server, _PATIENCE_S)
            scheduler.call("extend_job", self.id, walltime)

    def power(
        self, action: Literal["on", "off", "cycle"] | None = None, hosts: Hosts = None
    ) -> dict[str, str]:
        """Switch hosts, by default all, and wait for it. Returns on, off, switching or failed."""
        names = self._host_names(hosts)
        with self._reporting_loss():
            if self._is_leased:
                if set(names) != set(self.hosts):
                    raise Fault("leased hosts are switched all together")
                return dict.fromkeys(names, self._power.of_lease(action))
            if action is not None:
                states = self._power.of_nodes(names)
                due = [name for name in names if action != "on" or states[name] != "on"]
                self._change_hosts(due, "set_job_power", action)
            return self._power.of_nodes(names)

    def reimage(self, image: str | None = None, hosts: Hosts = None) -> None:
        """Build hosts anew, by default all and with the image they have. Their files are lost."""
        names = self._host_names(hosts)
        with self._reporting_loss():
            self._change_hosts(names, "reimage_job_nodes", image)

    def where_is(self, x: int, y: int) -> Chip:
        """Which board has this chip of a SpiNNaker machine."""
        self.wait(self._timeout_s)
        with self._reporting_loss():
            position = self._system.call("control_lease", self.id, "where", [str(x), str(y)])
        return Chip(*(position[name] for name in Chip._fields))

    def detach(self) -> int:
        """Let go without releasing. Returns the id for `Cluster.attach`."""
        self._keepalive.require()
        if self._services:
            end = (self._keepalive.job.started or 0) + 60 * self._field("walltime")
            for service in self._services:
                service.stop_after(max(int(end - time.time()), 1))
        self._is_over = True
        self._keepalive.stop(released=False)
        return self.id

    def release(self) -> None:
        """Fetch the outputs, and give the nodes back whatever happens. Raises if they were lost."""
        if self._is_over:
            return
        self._is_over = True
        with ExitStack() as cleanup:
            cleanup.callback(self._remove_keys)
            cleanup.callback(self._delete_job)
            if self._staging.is_inherited and self.state == "running":
                self.wait()
            if self._remote_dir:
                self._tear_down(self._remote_dir, cleanup)
        if self.state == "lost":
            self._keepalive.require()

    def _field(self, name: str) -> Any:
        return self._manager.call("get_history", [{"jobid": self.id, name: "*"}])[0][name]

    def _set_up(self) -> None:
        access = access_to(self.id, self._system, self._server)
        self._keys = access.keys
        self._is_leased = self._field("provider") is not None
        if not self._is_leased:
            states = self._power.of_nodes(self.hosts)
            self._down = {name for name, state in states.items() if state != "on"}
        self._remote_dir = remote_dir = RemoteDir(
            access.hosts, access.env, access.key, self._keepalive.require
        )
        self._put_shared_data(remote_dir, remote_dir.hosts)
        for command in self._staging.services:
            self._start_services(remote_dir, command, remote_dir.hosts[:1])

    def _tear_down(self, remote_dir: RemoteDir, cleanup: ExitStack) -> None:
        """Add the final steps to `cleanup`, which runs them in reverse, even if one fails."""
        hosts = [host for host in remote_dir.hosts if host.name not in self._down]
        if self.state == "lost":  # Real nodes may be another's by now.
            hosts = [host for host in hosts if host.ssh is None]
        if remote_dir.is_used or self._staging.is_inherited:
            cleanup.callback(remote_dir.remove, hosts)
        if self.state != "lost":
            for pattern, into in reversed(self._staging.outputs):
                cleanup.callback(_staging.fetch, remote_dir, hosts, pattern, into)
        for service in self._services:
            cleanup.callback(service.stop_after, 0)
            cleanup.callback(service.check)

    def _remove_keys(self) -> None:
        if self._keys:
            self._keys.close()

    def _delete_job(self) -> None:
        with suppress(Unavailable):
            self._keepalive.refresh()
        self._keepalive.stop(released=True)
        try:
            self._manager.call("del_jobs", [{"jobid": self.id}])
        finally:
            self._keepalive.notify()

    def _put_shared_data(self, remote_dir: RemoteDir, hosts: Sequence[Host]) -> None:
        for files, folder in self._staging.shared_data:
            remote_dir.put(hosts, files, folder)

    def _start_services(
        self, remote_dir: RemoteDir, command: Command, hosts: Sequence[Host]
    ) -> None:
        request = remote_dir.request(line_of(command), {}, f"service-{next(self._numbers)}.log")
        for host in hosts:
            service = BackgroundService(host, request, label_of(command))
            self._services.append(service)
            service.start()

    def _change_hosts(self, names: list[str], method: str, argument: str | None) -> None:
        """Have the system daemon switch or reimage these hosts, and wait for it."""
        assert self._remote_dir is not None
        # First for no host, so that a bad argument is refused before any service is stopped.
        self._system.call(method, self.id, [], argument)
        services = [service for service in self._services if service.host.name in names]
        for service in services:
            service.stop_after(0)
        self._down.update(names)
        try:
            self._system.call(method, self.id, names, argument)
            if method == "reimage_job_nodes":  # No build reaches a lab node's folder.
                self._remote_dir.remove(
                    [h for h in self._remote_dir.hosts if h.name in names and not h.ssh]
                )
            self._power.settle(names)
        finally:
            if self.state == "running":
                self._resume(self._remote_dir, names, services)

    def _resume(
        self, remote_dir: RemoteDir, names: list[str], services: list[BackgroundService]
    ) -> None:
        """Give the hosts that are up again their shared data, and restart their services."""
        up = {name for name, state in self._power.of_nodes(names).items() if state == "on"}
        self._down -= up
        self._put_shared_data(remote_dir, [host for host in remote_dir.hosts if host.name in up])
        for service in services:
            if service.host.name in up:
                service.start()

    def _host_names(self, hosts: Hosts) -> list[str]:
        own = dict.fromkeys(self.wait(self._timeout_s).hosts)
        if isinstance(hosts, str):
            hosts = [hosts] if hosts in own else _expanded(hosts)
        names = list(dict.fromkeys(own if hosts is None else hosts))
        for name in names:
            if name not in own:
                raise Fault(f"job {self.id} has no host {quoted(name)}{suggestion(str(name), own)}")
        return names

    @contextmanager
    def _working_on(self, hosts: Hosts) -> Iterator[tuple[RemoteDir, list[Host]]]:
        names = self._host_names(hosts)
        if hosts is None:
            names = [name for name in names if name not in self._down]
        if down := self._down.intersection(names):
            raise Fault(f"{min(down)} is not up; switch it on, or reimage it")
        if not names:
            raise Fault("there is no host to work on: none is named, or none is up")
        assert self._remote_dir is not None
        by_name = {host.name: host for host in self._remote_dir.hosts}
        with self._reporting_loss():
            for service in self._services:
                service.check()
            yield self._remote_dir, [by_name[name] for name in names]

    def _check_results(self, command: Command, results: list[Result], check: bool) -> None:
        if not all(result.ok for result in results):
            with suppress(Unavailable):
                self._keepalive.refresh()
            self._keepalive.require()
        if check:
            require_success(quoted(label_of(command)), results)

    @contextmanager
    def _reporting_loss(self) -> Iterator[None]:
        """Raise AllocationLost in place of a fault that the end of the allocation caused."""
        try:
            yield
        except AllocationLost:
            raise
        except Fault:
            with suppress(Unavailable):
                self._keepalive.refresh()
            self._keepalive.require()
            raise


def _expanded(hosts: str) -> list[str]:
    try:
        return expand(hosts)
    except ValueError as error:
        raise Fault(str(error)) from None
