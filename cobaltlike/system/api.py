"""The system daemon's API for users, admins and Cobalt's programs."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, TypeVar

import msgspec

from cobaltlike.component.auth.identity import Caller, Role
from cobaltlike.component.log import log
from cobaltlike.component.rpc.decorators import exposed, query
from cobaltlike.model.leases import Lease
from cobaltlike.model.managed_images import is_managed
from cobaltlike.model.nodes import Node
from cobaltlike.parsing.hostlists import fold
from cobaltlike.parsing.queries import Spec
from cobaltlike.parsing.text import printable
from cobaltlike.system import other_machines
from cobaltlike.system.cobalt_views import (
    LEASES,
    PARTITIONS,
    PROCESS_GROUPS,
    RESOURCES,
    node_status,
)
from cobaltlike.system.daemon_api import SystemCore
from cobaltlike.system.execution.cobalt_requests import read_group, read_signal
from cobaltlike.system.nodes.selection import NodeSelection
from cobaltlike.system.state import ProcessGroup

T = TypeVar("T")


class System(SystemCore):
    """Owns the nodes and the process groups that run on them."""

    name = "system"
    implementation = "cluster_system"
    unsupported: ClassVar[Mapping[str, str]] = other_machines.METHODS

    @property
    def _selection(self) -> NodeSelection:
        return NodeSelection(self._parts.db, self._parts.job_locator.settings, self.clock)

    async def _write_for(
        self, user: str | None, transaction: Callable[[], T], reason: str | None = None
    ) -> T:
        """Commit a change to nodes, whose history and accounting records then name this user."""
        attributed = self._histories.attributed(transaction, user, reason)
        return await self.store.write(self._parts.accounting_log.on_behalf_of(user, attributed))

    # Process groups

    @exposed(Role.COMPONENT)
    @query(PROCESS_GROUPS, with_key=True)
    async def add_process_groups(self, specs: list[Spec]) -> list[ProcessGroup]:
        """Build each group's nodes, then run its script. A repeated call adds nothing."""
        requests = [read_group(spec, self._default_walltime_s) for spec in specs]
        return await self._parts.groups.add(requests)

    @exposed(Role.USER)
    @query(PROCESS_GROUPS)
    async def get_process_groups(self, specs: list[Spec]) -> list[ProcessGroup]:
        """The matching process groups."""
        return self._parts.groups.select(specs)

    @exposed(Role.COMPONENT)
    @query(PROCESS_GROUPS)
    async def signal_process_groups(
        self, specs: list[Spec], sig: str | int = "SIGINT", reason: str | None = None
    ) -> list[ProcessGroup]:
        """Signal the matching groups' scripts. SIGKILL follows SIGTERM after the grace."""
        number, groups = read_signal(sig), self._parts.groups
        return await self.store.write(lambda: groups.signal(groups.select(specs), number, reason))

    @exposed(Role.COMPONENT)
    @query(PROCESS_GROUPS)
    async def wait_process_groups(self, specs: list[Spec]) -> list[ProcessGroup]:
        """Remove the matching groups that have ended, and release their nodes."""
        groups = self._parts.groups
        return await self.store.write(lambda: groups.reap(groups.select(specs)))

    @exposed(Role.USER)
    async def interactive_job_complete(self, jobid: int, *, caller: Caller) -> None:
        """End your interactive job, whose session is over. If it is not running, do nothing."""
        await self.store.write(lambda: self._parts.groups.end_session(jobid, caller))

    @exposed(Role.NODE)
    async def node_done_building(self, node: str, *, caller: Caller) -> None:
        """Point a building node at its boot entry. For any other node, do nothing."""
        await self._parts.deployer.take_callback(node, caller)

    # A job's own nodes

    @exposed(Role.USER, public=False)
    async def get_access(self, jobid: int, *, caller: Caller) -> Spec:
        """How to reach the hosts of a running job that is yours, or that you are a guest of."""
        return await self._parts.access.describe(jobid, caller)

    @exposed(Role.USER)
    async def invite_to_job(
        self, jobid: int, users: list[str], revoke: bool = False, *, caller: Caller
    ) -> list[str]:
        """Let these users have the login key and the consoles of your running job.

        Returns its guests. With `revoke` they get no more, but a key that they have still works.
        """
        return await self._parts.guests.change(jobid, users, revoke, caller)

    @exposed(Role.USER)
    async def set_job_power(
        self, jobid: int, node_list: list[str], action: str, *, caller: Caller
    ) -> None:
        """Start to switch nodes of your running job on, off or through a cycle.

        Each one's `phase` becomes `ready`, `paused` or `failed`. The job goes on in any case.
        """
        await self._parts.user_actions.switch(jobid, node_list, action, caller)

    @exposed(Role.USER)
    async def reimage_job_nodes(
        self, jobid: int, node_list: list[str], image: str | None = None, *, caller: Caller
    ) -> None:
        """Start to build nodes of your running job anew, by default with the image they have.

        Each one's `phase` becomes `ready` or `failed`. The job goes on in any case.
        """
        await self._parts.user_actions.reimage(jobid, node_list, image, caller)

    # A user's own keys

    @exposed(Role.USER)
    async def get_public_keys(self, *, caller: Caller) -> list[Spec]:
        """Your SSH keys, each with its `fingerprint`, `type`, `comment` and `key`."""
        return await self._parts.user_keys.describe(caller.name)

    @exposed(Role.USER)
    async def add_public_keys(self, lines: list[str], *, caller: Caller) -> list[Spec]:
        """Have these keys log in to the managed images of your later jobs. Returns all yours."""
        return await self._parts.user_keys.add(caller.name, lines)

    @exposed(Role.USER)
    async def remove_public_keys(self, fingerprints: list[str], *, caller: Caller) -> list[Spec]:
        """Keep these keys out of your later jobs. Returns those that are left."""
        return await self._parts.user_keys.remove(caller.name, fingerprints)

    # Nodes

    @exposed(Role.ADMIN)
    @query(RESOURCES, with_key=True)
    async def add_resources(self, specs: list[Spec], *, caller: Caller) -> list[Node]:
        """Add nodes. One takes jobs when it is both `functional` and `scheduled`."""
        return await self._write_for(caller.name, lambda: self._parts.inventory.add(specs))

    @exposed(Role.ADMIN)
    @query(RESOURCES, with_key=True)
    async def put_resources(self, specs: list[Spec], *, caller: Caller) -> list[Node]:
        """Add nodes, or change those that exist as set_attributes does: all of them, or none."""
        return await self._write_for(caller.name, lambda: self._parts.inventory.put(specs))

    @exposed(Role.ADMIN, waits=True)
    @query(RESOURCES, with_key=True)
    async def remove_resources(self, specs: list[Spec], *, caller: Caller) -> list[Node]:
        """Remove the matching nodes, unless one of them has a process group.

        Those that are on standby, or were left up after a job, are powered off first.
        """
        inventory, removals = self._parts.inventory, self._parts.removals
        named: list[Spec] = [{"name": node.name} for node in inventory.select(specs)]
        stopping = await self._write_for(
            caller.name, lambda: removals.shut_down(inventory.removable(named))
        )
        await removals.wait_until_off(stopping)
        return await self._write_for(caller.name, lambda: inventory.remove(named))

    @exposed(Role.USER)
    @query(RESOURCES)
    async def get_resources(self, specs: list[Spec]) -> list[Node]:
        """The matching nodes."""
        return self._parts.inventory.select(specs)

    @exposed(Role.USER)
    async def find_nodes(self, where: str, node_list: list[str] | None = None) -> Spec:
        """Those of these `nodes`, or of all, that match a --where expression.

        `note` says why none does, or which nodes have a value that cannot be compared.
        """
        return self._selection.find(where, node_list)

    @exposed(Role.USER)
    async def get_node_types(self, keys: list[str] | None = None) -> list[Spec]:
        """The groups of `nodes` that agree in these `attributes`, by default those of the hardware.

        Each has a `where` that selects it, the counts `in_service` and `free`, and its next ten
        `releases`, each with a `time` and a count of `nodes`.
        """
        return self._selection.types(keys)

    @exposed(Role.ADMIN)
    @query(RESOURCES)
    async def set_attributes(
        self, specs: list[Spec], newattrs: Spec, *, caller: Caller
    ) -> list[Node]:
        """Set `functional`, `scheduled`, `state` or `queue`, or merge in `attributes`."""
        return await self._write_for(
            caller.name, lambda: self._parts.inventory.update(specs, newattrs)
        )

    @exposed(Role.ADMIN)
    @query(RESOURCES)
    async def remove_attributes(self, specs: list[Spec], attrs: list[str]) -> list[Node]:
        """Remove these keys from the matching nodes' `attributes`."""
        remove = self._parts.inventory.remove_attributes
        return await self.store.write(lambda: remove(specs, set(attrs)))

    @exposed(Role.ADMIN)
    async def nodes_down(
        self, node_list: list[str], user: str | None = None, reason: str | None = None
    ) -> list[str]:
        """Give these nodes no more jobs; running ones go on. Returns the names that exist."""
        note = printable(": ".join(filter(None, [f"taken down by {user}", reason])))[:500]
        take_down, why = self._parts.inventory.take_down, printable(reason or "")[:500]
        names = await self._write_for(user, lambda: take_down(node_list, note, why))
        log.info("{nodes} {note}", nodes=fold(names), note=note)
        return names

    @exposed(Role.ADMIN)
    async def nodes_up(
        self, node_list: list[str], user: str | None = None, reason: str | None = None
    ) -> list[str]:
        """Put nodes in service, be they down, blocked or quarantined. Returns those that exist.

        The disks of a node in service are erased and written. `reason` goes into their history.
        """
        bring_up = self._parts.inventory.bring_up
        names = await self._write_for(user, lambda: bring_up(node_list, str(user)), reason)
        log.info("{nodes} put in service by {user}", nodes=fold(names), user=user)
        return names

    @exposed(Role.ADMIN)
    async def nodes_rebuild(self, node_list: list[str], user: str | None = None) -> list[str]:
        """Have these nodes' disks written anew for their next job. Returns the names that exist."""
        nodes = self._parts.inventory.named
        return await self.store.write(lambda: self._parts.catalog.mark_stale(nodes(node_list)))

    @exposed(Role.ADMIN)
    async def inspect_nodes(self, node_list: list[str]) -> list[str]:
        """Start to boot idle nodes into the agent, to read their hardware. No disk is written."""
        nodes = self._parts.inventory.named
        return await self.store.write(lambda: self._parts.inspections.start(nodes(node_list)))

    @exposed(Role.USER)
    async def get_hardware(self, node_list: list[str] | None = None) -> list[dict[str, Any]]:
        """What these nodes, or all, had when last inspected, and whether they may be erased."""
        inventory = self._parts.inventory
        nodes = inventory.all() if node_list is None else inventory.named(node_list)
        return list(msgspec.to_builtins(list(map(self._parts.inspections.describe, nodes))))

    @exposed(Role.ADMIN)
    async def allow_erase(self, node_list: list[str]) -> list[str]:
        """Agree that these nodes' disks are erased. Needed if they are older than the agent."""
        return await self.store.write(lambda: self._parts.inventory.allow_erase(node_list))

    @exposed(Role.ADMIN)
    async def get_unknown_machines(self) -> list[dict[str, Any]]:
        """The machines that run the agent and are not nodes, if system.agent.discover is on."""
        return list(msgspec.to_builtins(self._parts.inspections.unknown()))

    @exposed(Role.USER)
    async def get_node_status(self) -> list[tuple[str, str, int]]:
        """Each node's name, status and place in the order of allocation."""
        nodes = self._parts.inventory.all()
        return [(node.name, node_status(node), deploy) for deploy, node in enumerate(nodes)]

    @exposed(Role.USER)
    async def get_queue_assignments(self) -> dict[str, list[str]]:
        """The nodes of each queue."""
        return self._parts.inventory.assignments()

    @exposed(Role.ADMIN)
    async def set_queue_assignments(
        self, queue_names: str, node_list: list[str], user: str | None = None
    ) -> list[str]:
        """Make these nodes serve exactly the queues 'a:b'. Returns the names that exist."""
        return await self.store.write(lambda: self._parts.inventory.assign(queue_names, node_list))

    @exposed(Role.USER)
    @query(PARTITIONS)
    async def get_partitions(self, specs: list[Spec]) -> list[Node]:
        """The matching nodes, as partitions with a `name` and no `parents` or `children`."""
        other_machines.refuse_partition_fields(specs)
        return PARTITIONS.select(self._parts.db.nodes, specs)

    @exposed(Role.USER)
    async def get_location_statistics(self, locations: str) -> dict[str, int]:
        """How many nodes 'a:b' names, as `nodect` and as `nproc`. Each must exist."""
        count = self._parts.inventory.count(locations)
        return {"nodect": count, "nproc": count}

    # Leases

    @exposed(Role.USER)
    @query(LEASES)
    async def get_leases(self, specs: list[Spec]) -> list[Lease]:
        """The matching leases, among those that are held and the latest 200 that are over."""
        return self._parts.leases.select(specs)

    @exposed(Role.USER)
    async def control_lease(
        self, jobid: int, action: str, arguments: list[str], *, caller: Caller
    ) -> Spec:
        """Work the lease of your running job. spalloc has the actions "power" and "where"."""
        return await self._parts.leases.control(jobid, action, arguments, caller)

    @exposed(Role.USER, public=False)
    async def get_pilot_resources(self) -> dict[str, Spec]:
        """For each provider of pilots, its `resource` and `access_schema`."""
        return self._parts.access.pilot_resources()

    # Images and power

    @exposed(Role.USER)
    async def get_images(self, *, caller: Caller) -> list[dict[str, Any]]:
        """Each entry image, and each managed one that was tried, with its median times by pool.

        Others' private images are left out.
        """
        stats = self._parts.image_stats
        tried = await self.shown_to(caller, sorted(stats.managed_images()))
        return stats.report([*await self._parts.catalog.names(), *filter(is_managed, tried)])

    @exposed(Role.ADMIN)
    async def get_power(self, node_list: list[str] | None = None) -> list[dict[str, Any]]:
        """Ask the controllers whether these nodes, or all, are on."""
        inventory = self._parts.inventory
        nodes = inventory.all() if node_list is None else inventory.named(node_list)
        return await self._parts.admin_power.read(nodes)

    @exposed(Role.ADMIN)
    async def set_power(
        self, node_list: list[str], action: str, force: bool | None = False, user: str | None = None
    ) -> list[str]:
        """Start to switch nodes on, off or through a cycle. Their `switching` tells how it went."""
        request, named = self._parts.admin_power.request, self._parts.inventory.named
        names = await self.store.write(
            lambda: request(named(node_list), action, bool(force), str(user))
        )
        log.info("power {action} of {nodes} by {user}", action=action, nodes=fold(names), user=user)
        return names

    # Scheduling

    @exposed(Role.USER)
    async def validate_job(self, spec: Spec, *, caller: Caller) -> Spec:
        """Check qsub's options against the machine, and return them amended."""
        return await self._parts.validator.validate_spec(spec, caller.name)

    @exposed(Role.USER)
    async def verify_locations(self, location_list: list[str]) -> list[str]:
        """Those of the names that are nodes."""
        return [node.name for node in self._parts.inventory.named(location_list)]

    @exposed(Role.COMPONENT)
    async def find_job_location(
        self, job_location_args: list[Spec], end_times: list[tuple[list[str], float]] | None = None
    ) -> dict[str, list[str]]:
        """Hold nodes for the jobs that can start now: highest score first, with backfill."""
        ends = {name: time for names, time in end_times or () for name in names}
        return await self.store.write(
            lambda: self._parts.job_locator.place(job_location_args, ends)
        )

    @exposed(Role.COMPONENT)
    async def reserve_resources_until(
        self, location: list[str], time: float | None, jobid: int | str
    ) -> bool:
        """Hold nodes for a job until an epoch time; nil lets them go. False if one is taken."""
        return await self.store.write(
            lambda: self._parts.job_locator.reserve(location, time, str(jobid))
        )

    @exposed(Role.USER)
    async def get_backfill_windows(self) -> dict[str, list[str]]:
        """The idle nodes that a waiting job or a reservation needs, by the epoch time of that."""
        return self._parts.backfill_windows.windows(self._parts.inventory.all())

    @exposed(Role.USER)
    async def find_queue_equivalence_classes(
        self,
        reservation_dict: dict[str, str],
        active_queue_names: list[str],
        passthrough_blocking: list[Any] | None = None,
    ) -> list[dict[str, list[str]]]:
        """Group the queues that share nodes, and name the reservations that touch each group."""
        classes = self._parts.inventory.queue_classes(active_queue_names, reservation_dict)
        return [each._asdict() for each in classes]
