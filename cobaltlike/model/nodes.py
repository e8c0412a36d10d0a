"""A node, as the system daemon keeps and publishes it."""

from enum import StrEnum
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from cobaltlike.model.deploys import (
    NODE_FAILURES,
    BootEntry,
    Deploy,
    DeployStep,
    FailureKind,
    Purpose,
)
from cobaltlike.model.lifecycle import Lifecycle
from cobaltlike.model.networks import Attachment, Port
from cobaltlike.model.privileges import Privilege
from cobaltlike.model.reservations import Booking
from cobaltlike.parsing.fields import Scalar


class Phase(StrEnum):
    """What the hardware is doing."""

    OFF = "off"  # Powered off.
    ON = "on"  # Switched on by an admin. A job may still take it.
    WARM = "warm"  # Up, with no process group, until its pool's idle time is over.
    STANDBY = "standby"  # Our ramdisk is up, and its agent waits for a job.
    CHECKING = "checking"  # Was warm; a probe must confirm that it still is.
    CYCLING = "cycling"  # Being relinked and powered off.
    POWERING = "powering"  # Seen off since the link changed, so a callback is this build's.
    BUILDING = "building"  # On; its callback is due, or the agent is at work.
    BOOTING = "booting"  # Linked to the boot entry; an answer to the probe is due.
    PREPARING = "preparing"  # Up; the prologue runs.
    READY = "ready"  # Its process group's to use, for as long as it keeps answering.
    PAUSED = "paused"  # Powered off at the wish of the job that has it.
    FAILED = "failed"  # Did not come up; its process group decides who is to blame.
    CLEANING = "cleaning"  # The epilogue runs.
    RELEASING = "releasing"  # Being powered off.
    QUARANTINED = "quarantined"  # Waits for its next test.


DEPLOYING = frozenset(
    {Phase.CHECKING, Phase.CYCLING, Phase.POWERING, Phase.BUILDING, Phase.BOOTING, Phase.PREPARING}
)
IDLE_PHASES = frozenset({Phase.OFF, Phase.ON, Phase.WARM, Phase.STANDBY})

_INTERRUPTED = {Phase.CYCLING, Phase.FAILED, Phase.RELEASING, Phase.PAUSED}
_UP = {Phase.PREPARING, Phase.READY, Phase.WARM}
NODE_LIFECYCLE = Lifecycle(
    {
        Phase.OFF: {Phase.CYCLING, Phase.RELEASING, Phase.ON},
        Phase.ON: {Phase.CYCLING, Phase.OFF},
        Phase.WARM: {Phase.CHECKING, Phase.CYCLING, Phase.RELEASING, Phase.ON, Phase.OFF},
        Phase.STANDBY: {Phase.BUILDING, Phase.CYCLING, Phase.RELEASING, Phase.ON, Phase.OFF},
        Phase.CHECKING: {*_UP, *_INTERRUPTED},
        Phase.CYCLING: {Phase.POWERING, *_INTERRUPTED},
        Phase.POWERING: {Phase.BUILDING, Phase.BOOTING, *_INTERRUPTED},
        Phase.BUILDING: {Phase.BUILDING, Phase.BOOTING, Phase.READY, Phase.STANDBY, *_INTERRUPTED},
        Phase.BOOTING: {*_UP, *_INTERRUPTED},
        Phase.PREPARING: {Phase.READY, Phase.CLEANING, *_INTERRUPTED},
        Phase.READY: {Phase.CLEANING, Phase.WARM, *_INTERRUPTED},
        Phase.PAUSED: {Phase.CYCLING, Phase.RELEASING, Phase.PAUSED},
        Phase.FAILED: {Phase.CYCLING, Phase.RELEASING, Phase.PAUSED},
        Phase.CLEANING: {Phase.WARM, Phase.RELEASING},
        Phase.RELEASING: {Phase.OFF, Phase.CYCLING, Phase.QUARANTINED},
        Phase.QUARANTINED: {Phase.CYCLING, Phase.RELEASING},
    }
)

PowerAction = Literal["on", "off", "cycle"]

#: As a node's `data_owner`: several users, or nobody knows who.
ANYONE = "*"


class Allocation(Struct, frozen=True, gc=False, omit_defaults=True):
    """A job's right to a node. It is pending, and `expires`, until a process `group` takes it."""

    jobid: str
    ends: float  # Of the walltime and of staging. Until the script has `started`, it is a guess.
    expires: float | None = None
    group: int | None = None
    user: str | None = None
    image: str | None = None
    started: bool = False
    made: float = 0
    planned: bool = False  # Our scheduler made it, for the job as it was then.
    guests: tuple[str, ...] = ()  # The users whom the owner has let into the job.


class Failure(Struct, frozen=True, gc=False):
    """A failure that may be the site's, because no other node has done the same thing since."""

    kind: FailureKind
    shared: str  # What the node has in common with others: its power controller, or its pool.
    time: float
    reason: str


class Quarantine(Struct, frozen=True, gc=False, omit_defaults=True):
    """Keeps a node from jobs until it has passed a test."""

    reason: str
    test_due: float
    last_test: str = ""  # Why that failed.
    kind: FailureKind | None = None
    since: float = 0
    outage: bool = False  # The site is to blame, not the node, which is shown as unavailable.
    tests: int = 0  # Those that it has failed in that outage.
    passed: bool = False  # It ends once the node has been cleaned and powered off.

    @property
    def is_for_agent(self) -> bool:
        """Whether only the agent can tell that the fault is gone."""
        return self.kind in NODE_FAILURES


class PowerCommand(Struct, frozen=True, gc=False, omit_defaults=True):
    """The latest power command of an admin, or of the job that has the node."""

    action: PowerAction
    user: str
    pending: bool = True
    error: str | None = None


class Node(Struct, frozen=True, gc=False, omit_defaults=True):
    """One machine of the rack: what admins have said about it, and where it is in its life."""

    name: str
    attributes: dict[str, Scalar] = {}
    queues: tuple[str, ...] = ("default",)
    functional: bool = False
    scheduled: bool = False
    blocked: bool = False
    note: str = ""  # Who took it out of service, and why.
    why_down: str = ""  # That admin's own words, if there were any.

    phase: Phase = Phase.OFF
    since: float = 0
    reason: str = ""
    revision: int = 0  # Counts transitions, so that slow work can tell that it is out of date.
    allocation: Allocation | None = None
    deploy: Deploy | None = None
    quarantine: Quarantine | None = None
    failure: Failure | None = None
    failure_count: int = 0  # Quarantines and failed tests since it last served a job.
    switching: PowerCommand | None = None

    entry: BootEntry | None = None  # What its link should point to.
    options: str = ""  # The kernel options to add to that entry.
    link_owed: bool = False  # The link could not be written when the node was released.
    image: str | None = None  # What its disk is known to hold.
    stale: bool = False  # That image was only booted, or has changed since it was written.
    last_user: str | None = None
    data_owner: str | None = ANYONE  # Whose data may be on its disks.
    #: The managed images of which any part may be on its disks, until an erase, and those disks.
    written_images: tuple[str, ...] = ()
    written_disks: tuple[str, ...] = ()
    unused: bool = False  # That image was put there ahead of time, and no job has had it since.
    writes_ahead: int = 0  # The images that have been written ahead since its last job.
    returned: tuple[str, float] | None = None  # The image and the time, while it is released.

    #: How images can be started on it: its loaders' names, and for managed ones AGENT, USER_IMAGE.
    boot_methods: tuple[str, ...] = ()
    withheld: tuple[Privilege, ...] = ()  # By its pool.
    disk_size: int | None = None  # Of the largest that an image may go to, if the agent has told.
    may_erase: bool = False  # An admin has agreed that all of its disks are erased.
    erase_s: float = 0  # How long its last erase took.

    ports: tuple[Port, ...] = ()  # Its experiment interfaces that a switch of ours can reach.
    #: The VLANs that those ports are in, or may be in. They outlast a job until they are undone.
    attachments: tuple[Attachment, ...] = ()
    unswitched: tuple[Port, ...] = ()  # Those that have yet to be read back where they belong.
    port_problem: str = ""  # Why a switch has not done that, or has not undone an attachment.

    booking: Booking | None = None
    is_booked: bool = False  # That booking's window has begun, and has not ended.
    prepared_for: tuple[float, str] | None = None  # The start and the image of a predeploy.

    @property
    def action(self) -> str | None:
        """The name of its boot entry. Cobalt calls this attribute `action`."""
        return self.entry.name if self.entry else None

    @property
    def address(self) -> str:
        return str(self.attributes.get("address", self.name))

    @property
    def pool(self) -> str:
        return str(self.attributes.get("pool", "default"))

    @property
    def enabled(self) -> bool:
        """Whether its admins want it used."""
        return self.functional and self.scheduled and not self.blocked

    @property
    def in_service(self) -> bool:
        """Whether jobs may be planned on it, now or later."""
        return self.enabled and self.quarantine is None and not self.is_kept_by_switch

    @property
    def ports_to_switch(self) -> tuple[Port, ...]:
        """The ports that a switch has yet to put into its job's VLANs, or to isolate."""
        if not self.attachments or self.group is not None:
            return self.unswitched
        return tuple(dict.fromkeys([*self.unswitched, *(one.port for one in self.attachments)]))

    @property
    def awaits_switch(self) -> bool:
        """Whether no run has it, and none may have it until its ports are seen isolated."""
        return bool(self.attachments or self.unswitched) and self.group is None

    @property
    def is_kept_by_switch(self) -> bool:
        """Whether it awaits a switch that is down, or that rejects the command."""
        return bool(self.port_problem) and self.group is None

    @property
    def is_unavailable(self) -> bool:
        """Whether it is out of service for an outage, through no fault of its own."""
        return self.quarantine is not None and self.quarantine.outage

    @property
    def is_witness(self) -> bool:
        """Whether it is being tested to find out if the site works, and has shown no fault."""
        record = self.quarantine
        return record is not None and record.outage and record.kind is FailureKind.SILENCE

    def may_switch_at(self, time: float) -> bool:
        """Whether we may switch it unasked. If not, an admin may be working on it."""
        return self.enabled and not (self.booking and self.booking.is_maintenance_at(time))

    @property
    def is_switching(self) -> bool:
        return self.switching is not None and self.switching.pending

    @property
    def at_rest(self) -> bool:
        """Whether no job has it and nothing is being done to it."""
        return self.allocation is None and self.phase in IDLE_PHASES and not self.is_switching

    @property
    def deploy_step(self) -> DeployStep | None:
        """The step that is under way."""
        deploy = self.deploy
        return deploy.steps[deploy.step] if deploy and self.phase in DEPLOYING else None

    @property
    def is_being_erased(self) -> bool:
        """Whether it is in the erase that follows a job."""
        is_erase = self.deploy is not None and self.deploy.purpose is Purpose.ERASE
        return is_erase and self.phase in DEPLOYING

    @property
    def is_on_standby(self) -> bool:
        """Whether it waits in our ramdisk, is on its way there, or is being written ahead."""
        is_standby = self.deploy is not None and self.deploy.purpose is Purpose.STANDBY
        return is_standby and (self.phase is Phase.STANDBY or self.phase in DEPLOYING)

    @property
    def can_be_taken_over(self) -> bool:
        """Whether it has a deploy that a job's may go on from, which saves a boot."""
        is_for_nobody = self.is_being_erased or self.is_on_standby
        return is_for_nobody and self.deploy is not None and not self.deploy.is_slow

    @property
    def image_ahead(self) -> str | None:
        """The image that it has been written ahead with, or is being."""
        return (self.deploy.image or None) if self.deploy and self.is_on_standby else None

    @property
    def is_free(self) -> bool:
        """Whether a job's deploy could begin on it now."""
        if self.awaits_switch:
            return False
        is_unclaimed = self.allocation is None and not self.is_switching
        return self.at_rest or (is_unclaimed and self.can_be_taken_over)

    @property
    def group(self) -> int | None:
        return self.allocation.group if self.allocation else None

    def summary(self) -> "Node":
        """What anyone may know of it: all but a job's kernel options and earlier images."""
        deploy = self.deploy
        if deploy and (deploy.options or deploy.may_find):
            deploy = replace(deploy, options="", may_find=())
        if deploy is self.deploy and not (self.options or self.written_images):
            return self
        return replace(self, options="", written_images=(), deploy=deploy)

    def moved(self, phase: Phase, now: float, reason: str = "", **changes: Any) -> "Node":
        phase = NODE_LIFECYCLE.check(self.phase, phase)
        return replace(
            self, phase=phase, since=now, reason=reason, revision=self.revision + 1, **changes
        )
