"""Choosing what a node boots from the network."""

from typing import Protocol

from cobaltlike.model.deploys import DiskBoot


class BootError(Exception):
    """The boot files cannot be read or changed."""


class BootDriver(Protocol):
    """An image X is a pair of entries, build-X and boot-X. These methods may block."""

    def has_image(self, image: str) -> bool: ...

    def images(self) -> list[str]: ...

    def fingerprint(self, image: str) -> dict[str, str] | None:
        """For each file of the image, text that changes when it does. None for no such image.

        Raises BootError if that cannot be told, because the entries as a whole are away.
        """

    def takes_options(self, image: str) -> bool:
        """Whether boot-X starts a kernel, to which a job could add options."""

    def install(self, entry: str, kernel: str, initrd: str, options: str) -> None:
        """Write an entry that starts this kernel, if it is not there already. Raises BootError."""

    def select(self, mac: str, entry: str, options: str = "") -> None:
        """Make the node boot this entry next. It never finds no entry. Raises BootError."""

    def forget(self, mac: str) -> None:
        """Remove what `select` or `select_disk` has left for this address. Raises BootError."""

    def is_selected(self, mac: str, entry: str, options: str = "") -> bool:
        """Whether the files are as `select` would leave them."""

    def has_disk_loaders(self, ramdisk: str) -> bool:
        """Whether it can read them in the ramdisk's folder, which is named as loaders name it."""

    def select_disk(self, mac: str, boot: DiskBoot) -> None:
        """Make the node boot a disk loader next, until `select` is called. Raises BootError."""

    def is_disk_selected(self, mac: str, boot: DiskBoot) -> bool:
        """Whether the files are as `select_disk` would leave them."""
