"""Whether the site's prologues, epilogues and hooks could be run."""

import shutil
from collections.abc import Iterator

from cobaltlike.admin.doctor import Finding
from cobaltlike.config.settings import SystemSettings


def check(settings: SystemSettings) -> Iterator[Finding]:
    """For a process that has become the daemons' user."""
    programs = {"hooks.allocate": settings.hooks.allocate, "hooks.release": settings.hooks.release}
    for name, pool in settings.pools.items():
        programs[f"pools.{name}.prologue"] = pool.prologue
        programs[f"pools.{name}.epilogue"] = pool.epilogue
    for key, argv in programs.items():
        if argv and not shutil.which(argv[0]):
            remedy = "Give the absolute path of an executable file. With arguments, give a list."
            yield Finding("settings", f"system.{key}: the daemon cannot run {argv[0]}", remedy)
