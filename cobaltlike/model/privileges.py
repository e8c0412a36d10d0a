"""What a pool may withhold from its users, and what in a job needs that.

An image that a user has made needs root too. It says so by its boot method, `USER_IMAGE`, since
each role of a job may have another image.
"""

from enum import StrEnum


class Privilege(StrEnum):
    """Something that a job gets on its nodes, unless their pool withholds it."""

    ROOT = "root"
    KERNEL_OPTIONS = "kernel options"


def privileges_for(options: str, has_user_data: bool) -> tuple[Privilege, ...]:
    """Those that a job needs on all of its nodes. cloud-init acts on user data as root."""
    if not (options or has_user_data):
        return ()
    needs = {Privilege.ROOT: has_user_data, Privilege.KERNEL_OPTIONS: options}
    return tuple(privilege for privilege, is_needed in needs.items() if is_needed)


def withheld_by(give_root: bool, allow_kernel_options: bool) -> tuple[Privilege, ...]:
    """From a pool's settings. An option such as init=/bin/sh gives root, so it goes with root."""
    if not give_root:
        return tuple(Privilege)
    return () if allow_kernel_options else (Privilege.KERNEL_OPTIONS,)
