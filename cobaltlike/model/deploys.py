"""A deploy: the steps that bring one node up with one image."""

from enum import StrEnum

from msgspec import Struct

#: The name of the boot entry that starts our ramdisk, and of that way to start an image.
AGENT = "agent"
#: The way to start a managed image that is no admin's. Only a pool that gives root has it.
USER_IMAGE = "user-image"
#: What a node's link is said to be at while it is to start a managed image by a reboot.
DISK = "disk"


class DeployStep(StrEnum):
    """One step of a deploy. system/deploy/deployer.py and system/agents/ have the code."""

    CHECK = "check"  # Probe a node that was left up.
    POWER_OFF = "power-off"  # Point its link at its boot entry, and switch it off.
    POWER_ON = "power-on"
    AGENT = "agent"  # Wait until our ramdisk has booted, and its agent calls.
    ERASE = "erase"
    WRITE = "write"  # The agent writes a managed image.
    CONFIGURE = "configure"  # The agent adds the run's keys, its account and the host name.
    BUILD = "build"  # Wait until the build entry has written the disk and called back.
    BOOT = "boot"  # Wait until the image answers the probe.
    PROLOGUE = "prologue"


AGENT_STEPS = frozenset(
    {DeployStep.AGENT, DeployStep.ERASE, DeployStep.WRITE, DeployStep.CONFIGURE}
)


class Purpose(StrEnum):
    """Why the agent is booted on a node that no job has, and that is not being tested."""

    ERASE = "erase"
    INSPECT = "inspect"
    STANDBY = "standby"  # To wait for a job. With an image, that is written ahead.


class Stage(StrEnum):
    """Which of an image's two boot entries is meant."""

    BUILD = "build"
    BOOT = "boot"


class BootEntry(Struct, frozen=True, gc=False, omit_defaults=True):
    """What a node's link points to. With no stage, `image` is the whole name of an entry."""

    image: str
    stage: Stage | None = None

    @classmethod
    def named(cls, name: str) -> "BootEntry":
        """The entry that an admin means by a name."""
        stage, _, image = name.partition("-")
        return cls(image, Stage(stage)) if image and stage in list(Stage) else cls(name)

    @property
    def name(self) -> str:
        return f"{self.stage}-{self.image}" if self.stage else self.image


class FailureKind(StrEnum):
    """The way in which a node failed."""

    DEADLINE = "deadline"  # It did not call back, or did not boot, in time.
    PROLOGUE = "prologue"
    EPILOGUE = "epilogue"
    POWER = "power"
    SILENCE = "silence"  # It was up, and stopped answering.
    HEAD = "head"  # The links or the probe do not work, which is not the node's doing.
    AGENT = "agent"  # Its agent did not call in time, or fell silent.
    ERASE = "erase"
    DISK = "disk"  # Its agent found no disk for the image, or could not write to it.
    HARDWARE = "hardware"  # It shows less than it did before.
    IMAGE = "image"  # Its agent found the image damaged, or could not start it.
    FIT = "fit"  # None of its disks is large enough for the image.


#: The failures that no job and no image can have caused.
NODE_FAILURES = frozenset(
    {FailureKind.AGENT, FailureKind.ERASE, FailureKind.DISK, FailureKind.HARDWARE}
)


class UserAction(StrEnum):
    """What a running job has asked of one of its nodes."""

    OFF = "off"
    BOOT = "boot"
    REIMAGE = "reimage"


class DiskBoot(Struct, frozen=True, gc=False):
    """One boot of a managed image from the firmware, through a disk loader."""

    name: str  # Of the script that the agent has written for the loader.
    firmware: str  # bios or uefi.
    ramdisk: str  # The folder that has the loader.
    since: float


class Deploy(Struct, frozen=True, gc=False, omit_defaults=True):
    """What a node is brought up for, and how far it has got. It lasts until the release."""

    image: str  # Empty if the node is only to boot the agent.
    began: float
    options: str = ""  # For the image's kernel.
    jobid: str = ""
    user: str | None = None  # None in a test of the node itself, and in a predeploy.
    watched: bool = True  # Whether the node is probed while its job runs.
    keeps_failed: bool = False  # Whether its job keeps the node if the image does not come up.
    predeploy: bool = False  # Whether it is for a reservation that is about to begin.
    user_action: UserAction | None = None  # With one, a node that is not ready is not lost.
    purpose: Purpose | None = None
    #: Those of the node's `written_images` that the image store has just said the user may use.
    may_find: tuple[str, ...] = ()
    earlier_entry: BootEntry | None = None  # What the link goes back to after an inspection.

    steps: tuple[DeployStep, ...] = ()
    step: int = 0  # The index of the present one.
    fraction: float | None = None  # How much of that step is done, if the agent tells.
    attempt: int = 1
    failing_since: float | None = None  # When the first step that has failed began.
    from_scratch: bool = False  # It takes every step that the pool has, so success proves them.
    erases_images_only: bool = False  # Its erase spares the disks that have had no managed image.
    build_s: float | None = None
    boot_s: float | None = None
    awaiting_reboot: bool = False  # The build entry answers the probe, and has not yet stopped.
    agent: str | None = None  # The digest of the token of the agent since the last power cycle.
    needs: int = 0  # The bytes of disk that its managed image needs, once that is on the disk.
    disk: str = ""  # The agent's id for the disk that has its managed image.
    by_reboot: bool = False  # A kexec has failed, so the image is started by reboots from now on.
    disk_boot: DiskBoot | None = None  # With one, the link is at the disk loader and not the agent.
    cycled: float | None = None  # When the power cycle into the present agent began,
    woke: float | None = None  # and when that agent first called.
    erase_s: float | None = None  # How long that agent took to erase the disks, if it has.
    from_standby: bool = False  # That agent has waited on standby.
    replaces_lost_agent: bool = False  # The one before it fell silent there, or rebooted.
    replaces: str = ""  # The id of the disk with an image that was written ahead in vain.
    is_private: bool = False  # Its image is written ahead, and not every user may have it.
    is_slow: bool = False  # Its erase has taken so long that no job should wait for it.
    failure_kind: FailureKind | None = None
    met_outage: bool = False  # An outage ended while it was under way, so it may start over.
    restarted: bool = False  # It has started over for that reason, which it does only once.

    @property
    def is_test(self) -> bool:
        return self.user is None and not (self.predeploy or self.purpose)
