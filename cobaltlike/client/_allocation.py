"""Nodes that a program holds, and what it can do with them."""

import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from cobaltlike.client import _staging
from cobaltlike.client._connection import Connection
from cobaltlike.client._job_events import check_timeout
from cobaltlike.client._jobs import JobStatus
from cobaltlike.client._keepalive import AllocationLost, Keepalive, State
from cobaltlike.client._power import JobPower
from cobaltlike.client._remote.hosts import Host, access_to
from cobaltlike.client._remote.inventory import Inventory, addresses, networks
from cobaltlike.client._remote.job_folders import JobFolders
from cobaltlike.client._remote.remote_dir import RemoteDir, Result, require_success
from cobaltlike.client._remote.run_keys import KeyFolder
from cobaltlike.client._remote.services import Service
from cobaltlike.client._role_nodes import RoleNodes
from cobaltlike.client._shell import Command, StrPath, label_of
from cobaltlike.client._workspace import ThoseUp, Workspace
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

    Commands go to 64 hosts at a time through the calling thread's ClusterShell task, and end that
    task. Use ClusterShell yourself in another thread.

    Under the launcher `local`, the SSH settings are those of `launch.ssh`. Without any, a host with
    a loopback address is the head itself, and any other is reached with the defaults.

    A working folder stays on a host that is not up at the end, or whose outputs could not be
    fetched, until the host is erased. On leased hosts it also stays after SIGKILL or a loss, unless
    there are `outputs`.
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
        self._workspace: Workspace | None = None
        self._keys: KeyFolder | None = None
        self._is_leased = self._is_over = False
        self._keepalive = Keepalive(server, job, keepalive_s)
        self._power = JobPower(self._system, job.id, self._keepalive.require)

    def __repr__(self) -> str:
        return f"<Allocation {self.id} {self.state}>"

    def __getitem__(self, role: str) -> RoleNodes:
        """The nodes of one role. It waits for them."""
        if role not in (roles := self._keepalive.job.roles):
            hint = suggestion(str(role), roles) or "; it was allocated without roles"
            raise Fault(f"job {self.id} has no role {quoted(role)}{hint}")
        return RoleNodes(self.wait(self._timeout_s), role)

    __iter__ = None  # Python would otherwise loop by asking for the roles 0, 1 and so on.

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

    @property
    def addresses(self) -> dict[str, str]:
        """Each host's address, by its name. Empty until the job runs."""
        with self._reporting_loss():
            return addresses(self.id, self._server) if self.hosts else {}

    @property
    def roles(self) -> dict[str, tuple[str, ...]]:
        """Each role's hosts. Empty until the job runs."""
        return dict(self._keepalive.job.roles) if self.hosts else {}

    @property
    def networks(self) -> dict[str, dict[str, str]]:
        """For each private network, each of its hosts' addresses. Empty until the job runs."""
        with self._reporting_loss():
            return networks(self.id, self._server) if self.hosts else {}

    def on_state(self, callback: Callable[[State], object]) -> None:
        """Call this with the present state, and from another thread with each new one.

        A state that passes quickly may be left out.
        """
        self._keepalive.on_state(callback)

    def wait(self, timeout: float | None = None) -> Self:
        """Wait until the nodes are ready, with their data. After TimeoutError it stays queued."""
        check_timeout(timeout)
        self._keepalive.wait(timeout)
        if self._workspace is None:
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
        """Run a command on each host. With `check`, a failure on any raises.

        `env` adds variables, and its PATH goes before the host's. The status is 128 + N after
        signal N. What the command leaves running in its process group gets SIGKILL.
        """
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
        """Copy the matches into a folder, with {host} filled in. Returns each host's files.

        A pattern that matches nothing raises.
        """
        with self._working_on(hosts) as (remote_dir, chosen):
            return _staging.fetch(remote_dir, chosen, os.fspath(pattern), os.fspath(into))

    def start_service(self, command: Command, hosts: Hosts = None) -> Service:
        """Run a command in the background until it is stopped; by default, on the first host."""
        with self._working_on(hosts) as (_, chosen):
            return self._ready().start_service(command, chosen[:1] if hosts is None else chosen)

    def ssh_config(self) -> str:
        """The hosts, as a file for `ssh -F`. The key that it names lasts until the release."""
        self._ready()
        with self._reporting_loss():
            return Inventory(self.id, self._server).ssh_config()

    def ansible_inventory(self) -> str:
        """The hosts in YAML, for Ansible, with a group for each role. Its key ends with the job."""
        self._ready()
        with self._reporting_loss():
            return Inventory(self.id, self._server).ansible()

    def invite(self, *users: str, revoke: bool = False) -> list[str]:
        """Let users into the job, and return its guests. A key that they have cannot be revoked."""
        self._ready()
        with self._reporting_loss():
            return list(self._system.call("invite_to_job", self.id, list(users), revoke))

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
        self,
        action: Literal["on", "off", "cycle"] | None = None,
        hosts: Hosts = None,
        *,
        sync: bool = True,
    ) -> dict[str, str]:
        """Switch hosts, by default all, and wait for it. Returns on, off, switching or failed.

        With `sync`, their working folders are first written to disk, for up to 30 s.

        A host that is off or on its way up is not taken for lost, and one that comes up goes
        through the prologue. One that is not up at the release skips the epilogue, and is built
        anew for its next job.
        """
        names = self._host_names(hosts)
        with self._reporting_loss():
            if self._is_leased:
                if set(names) != set(self.hosts):
                    raise Fault("leased hosts are switched all together")
                return dict.fromkeys(names, self._power.of_lease(action))
            if action is not None:
                states = self._power.of_nodes(names)
                due = [name for name in names if action != "on" or states[name] != "on"]
                self._change_hosts(due, "set_job_power", action, sync)
            return self._power.of_nodes(names)

    def reimage(self, image: str | None = None, hosts: Hosts = None) -> None:
        """Build hosts anew, by default all and with the image they have. Their files are lost."""
        names = self._host_names(hosts)
        with self._reporting_loss():
            self._change_hosts(names, "reimage_job_nodes", image, sync=False)

    def save_image(self, name: str, host: str | None = None, *, shared: bool = False) -> str:
        """Save a host's files, by default the first's, as a managed image. Returns NAME@VERSION.

        A name that is shared needs `shared`. A file that is left out because it holds a key of the
        run is reported by `warnings.warn`.
        """
        from cobaltlike.client._snapshot import save_image  # Slow to import.

        names = self._host_names(None)[:1] if host is None else [host]
        with self._working_on(names) as (_, chosen):
            return save_image(self.id, chosen[0].name, name, self._server, shared=shared)

    def where_is(self, x: int, y: int) -> Chip:
        """Which board has this chip of a SpiNNaker machine."""
        self.wait(self._timeout_s)
        with self._reporting_loss():
            position = self._system.call("control_lease", self.id, "where", [str(x), str(y)])
        return Chip(*(position[name] for name in Chip._fields))

    def detach(self) -> int:
        """Let go without releasing. Returns the id for `Cluster.attach`.

        Services go on until the release, or the end of the walltime as it is now. The head node
        fetches the outputs after that release.
        """
        self._keepalive.require()
        if self._workspace and self._workspace.has_services:
            end = (self._keepalive.job.started or 0) + 60 * self._field("walltime")
            self._workspace.leave_services(max(int(end - time.time()), 1))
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
            if self._staging.head_has_outputs:  # The head may be fetching them by now.
                with suppress(Unavailable):
                    self._keepalive.refresh()
            if self._staging.is_inherited and self.state in ("running", "preempted"):
                self.wait()
            if self._workspace:
                with self._reporting_loss():
                    self._workspace.tear_down(is_lost=self.state == "lost")
        if self.state == "lost":
            self._keepalive.require()

    def _field(self, name: str) -> Any:
        return self._manager.call("get_history", [{"jobid": self.id, name: "*"}])[0][name]

    def _set_up(self) -> None:
        access = access_to(self.id, self._system, self._server)
        self._keys = access.keys
        self._is_leased = self._field("provider") is not None
        states = {} if self._is_leased else self._power.of_nodes(self.hosts)
        down = {name for name, state in states.items() if state != "on"}
        remote_dir = RemoteDir(access.hosts, access.env, access.key, self._keepalive.require)
        self._workspace = Workspace(remote_dir, self._staging, down)
        self._workspace.set_up()

    def _ready(self) -> Workspace:
        self.wait(self._timeout_s)
        assert self._workspace is not None
        return self._workspace

    def _remove_keys(self) -> None:
        JobFolders(self._server).remove_key(self.id)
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

    def _change_hosts(
        self, names: list[str], method: str, argument: str | None, sync: bool
    ) -> None:
        """Have the system daemon switch or reimage these hosts, and wait for it."""
        workspace = self._ready()
        # First for no host, so that a bad argument is refused before any service is stopped.
        self._system.call(method, self.id, [], argument)
        workspace.before_power_cut(names, sync)
        try:
            self._system.call(method, self.id, names, argument)
            if method == "reimage_job_nodes":
                workspace.empty_simulated(names)
            self._power.settle(names)
        finally:
            if self.state == "running":
                states = self._power.of_nodes(names)
                workspace.after_boot({name for name, state in states.items() if state == "on"})

    def _host_names(self, hosts: Hosts) -> list[str]:
        own = dict.fromkeys(self.wait(self._timeout_s).hosts)
        if isinstance(hosts, str):
            hosts = [hosts] if hosts in own else _expanded(hosts)
        names = list(dict.fromkeys(own if hosts is None else hosts))
        for name in names:
            if name not in own and name in self.roles:
                raise Fault(f"{name} is a role, and no host; index the allocation with {name!r}")
            if name not in own:
                raise Fault(f"job {self.id} has no host {quoted(name)}{suggestion(str(name), own)}")
        return names

    @contextmanager
    def _working_on(self, hosts: Hosts) -> Iterator[tuple[RemoteDir, list[Host]]]:
        workspace = self._ready()
        skips_down = hosts is None or isinstance(hosts, ThoseUp)
        chosen = workspace.hosts_named(self._host_names(hosts), skips_down)
        with self._reporting_loss():
            workspace.check_services()
            yield workspace.remote_dir, chosen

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
