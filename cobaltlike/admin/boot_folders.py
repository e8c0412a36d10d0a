"""Where the settings put the boot entries."""

from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import entry_points
from pathlib import Path

from cobaltlike.config.settings import Settings


def boot_folders(settings: Settings) -> Iterator[tuple[str, Path]]:
    """Each loader's name and folder. A site's own driver may have no folder."""
    for keys in [section.entries() for section in settings.system.boot] or [{}]:
        loader = keys["driver"].read(str) if "driver" in keys else "pxelinux"
        if "folder" in keys:
            yield loader, keys["folder"].read(Path)
            continue
        with suppress(AttributeError, KeyError, TypeError):
            yield loader, entry_points(group="cobaltlike.boot")[loader].load().Settings().folder
