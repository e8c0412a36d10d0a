"""What an allocation keeps on its hosts: working folders, shared data and services."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import ExitStack
from itertools import count

from cobaltlike.client import _staging
from cobaltlike.client._remote.hosts import Host
from cobaltlike.client._remote.remote_dir import RemoteDir
from cobaltlike.client._remote.services import BackgroundService, Service
from cobaltlike.client._shell import Command, label_of, line_of
from cobaltlike.faults import Fault


class ThoseUp(tuple[str, ...]):
    """Names of hosts, of which any that are switched off or failed are to be skipped."""


class Workspace:
    """Sets up an allocation's hosts, restores them after a boot, and clears them at the release."""

    def __init__(self, remote_dir: RemoteDir, staging: _staging.Staging, down: set[str]) -> None:
        self.remote_dir = remote_dir
        self._staging = staging
        self._down = down
        self._services: list[BackgroundService] = []
        self._numbers = count(1)
        self._has_unsaved_outputs = False

    @property
    def has_services(self) -> bool:
        return any(not service.is_dismissed for service in self._services)

    def set_up(self) -> None:
        hosts = self.remote_dir.hosts
        self._mark_unfetched([host for host in hosts if host.name not in self._down])
        for files, folder in self._staging.shared_data:
            self.remote_dir.put(hosts, files, folder)
        for command in self._staging.services:
            self.start_service(command, hosts[:1])

    def hosts_named(self, names: Sequence[str], skips_down: bool) -> list[Host]:
        """Raises unless there are any, and all are up."""
        if skips_down:
            names = [name for name in names if name not in self._down]
        if down := self._down.intersection(names):
            raise Fault(f"{min(down)} is not up; switch it on, or reimage it")
        if not names:
            raise Fault("there is no host to work on: none is named, or none is up")
        by_name = {host.name: host for host in self.remote_dir.hosts}
        return [by_name[name] for name in names]

    def start_service(self, command: Command, hosts: Sequence[Host]) -> Service:
        log = f"service-{next(self._numbers)}.log"
        request = self.remote_dir.request(line_of(command), {}, log)
        parts = [BackgroundService(host, request, label_of(command)) for host in hosts]
        for part in parts:
            self._services.append(part)
            part.start()
        return Service(parts, self.remote_dir, log)

    def check_services(self) -> None:
        for service in self._services:
            service.check()

    def leave_services(self, for_s: int) -> None:
        for service in self._services:
            service.stop_after(for_s)

    def before_power_cut(self, names: Collection[str], sync: bool) -> None:
        for service in self._services_on(names):
            service.stop_after(0)
        if sync and (self.remote_dir.is_used or self._staging.is_inherited):
            self.remote_dir.sync(self._among(set(names) - self._down))
        self._down.update(names)

    def empty_simulated(self, names: Collection[str]) -> None:
        """No build reaches a lab node's folder."""
        self.remote_dir.remove([host for host in self._among(names) if not host.ssh])

    def after_boot(self, names: Collection[str]) -> None:
        """Give these hosts the shared data that they lack, and start their services again."""
        self._down.difference_update(names)
        self._mark_unfetched(self._among(names))
        for files, folder in self._staging.shared_data:
            self.remote_dir.put_missing(self._among(names), files, folder)
        for service in self._services_on(names):
            service.start()

    def tear_down(self, is_lost: bool) -> None:
        """Stop the services, fetch the outputs and remove the folders, even if one step fails."""
        with ExitStack() as steps:  # They run in reverse.
            steps.callback(self._remove_folders, is_lost)
            for pattern, into in reversed(() if is_lost else self._staging.outputs):
                steps.callback(self._fetch, pattern, into)
            for service in self._services:
                steps.callback(service.dismiss)

    def _mark_unfetched(self, hosts: Sequence[Host]) -> None:
        """To the head node, a host without the folder is one whose outputs we have fetched."""
        if self._staging.head_has_outputs:
            self.remote_dir.make(hosts)

    def _fetch(self, pattern: str, into: str) -> None:
        hosts = [host for host in self.remote_dir.hosts if host.name not in self._down]
        try:
            _staging.fetch(self.remote_dir, hosts, pattern, into)
        except _staging.NoMatch:
            raise
        except BaseException:
            self._has_unsaved_outputs = True
            raise

    def _remove_folders(self, is_lost: bool) -> None:
        """The head node fetches the outputs from each folder that we leave."""
        staging = self._staging
        are_unsaved = is_lost or staging.is_inherited or self._has_unsaved_outputs
        if staging.head_has_outputs and are_unsaved:
            return
        if self.remote_dir.is_used or staging.is_inherited:
            # Real nodes that were lost may be another's by now.
            away = {host.name for host in self.remote_dir.hosts} if is_lost else self._down
            hosts = self.remote_dir.hosts
            self.remote_dir.remove([h for h in hosts if h.ssh is None or h.name not in away])

    def _among(self, names: Collection[str]) -> list[Host]:
        return [host for host in self.remote_dir.hosts if host.name in names]

    def _services_on(self, names: Collection[str]) -> Iterable[BackgroundService]:
        return [service for service in self._services if service.host.name in names]
