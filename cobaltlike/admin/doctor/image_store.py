"""Whether the image store's folder is private, and has the files that the catalogue lists."""

import os
from collections.abc import Iterator
from functools import partial

from cobaltlike.admin.account import Account
from cobaltlike.admin.doctor import Finding, shell
from cobaltlike.config.settings import Settings
from cobaltlike.image_store.files import ImageFiles
from cobaltlike.image_store.state import Version

_found = partial(Finding, "image-store")


def check(
    settings: Settings, account: Account, versions: list[Version] | None
) -> Iterator[Finding]:
    """`versions` is None if the catalogue cannot be read."""
    files = ImageFiles(settings)
    folder = files.folder
    if folder.exists():
        remedy = shell("install", "-d", "-o", account.name, "-m", "700", folder)
        if not account.may(folder, os.R_OK | os.W_OK | os.X_OK):
            yield _found(f"{account.name} cannot write to {folder}", remedy)
            return
        if folder.stat().st_mode & 0o077:
            yield _found(f"others can get at {folder}, where users' images are kept", remedy)
    if versions is None:
        return
    try:
        with account.acting():
            lost = [version for version in versions if not files.is_whole(version)]
            unknown = files.images().keys() - map(files.path, versions)
    except OSError as error:
        problem = f"{account.name} cannot read {error.filename}: {error.strerror}"
        yield _found(problem, shell("chown", "-R", account.name, folder))
        return
    for version in lost:
        problem = f"the file of {version.image.label} is missing or cut short"
        yield _found(problem, f"Put back a copy as {files.path(version)}, or delete that version.")
    for path in sorted(unknown):
        remedy = "It may be newer than a backup that was restored. Move it away, or remove it."
        yield _found(f"the catalogue does not list {path}", remedy)
