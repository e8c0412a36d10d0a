"""Passwords, which settings name but never hold."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

#: The folder beside the settings that the system daemon's unit loads as credentials.
FOLDER = "secrets"

MAX_LENGTH = 4096

_CREDENTIAL = "credential:"
_collections: list[list["Secret"]] = []


class Secret:
    """A password, read from the first line of a file.

    `credential:NAME` names a file that systemd passes in.
    """

    def __init__(self, source: str, folder: Path) -> None:
        self.is_credential = source.startswith(_CREDENTIAL)
        name = source.removeprefix(_CREDENTIAL)
        self.path, advice = _credential(name, folder) if self.is_credential else (folder / name, "")
        try:
            with self.path.open(encoding="utf-8-sig") as stream:
                self._value = stream.readline(MAX_LENGTH + 1).rstrip("\r\n")
        except (OSError, UnicodeDecodeError) as error:
            # The name is left out, as it may be a password that was put here by mistake.
            problem = getattr(error, "strerror", "it is not UTF-8")
            raise ValueError(f"cannot read the file that this names ({problem}){advice}") from None
        if not self._value:
            raise ValueError(f"the first line of {self.path} is empty")
        if len(self._value) > MAX_LENGTH:
            limit = f"the limit of {MAX_LENGTH:,} characters"
            raise ValueError(f"the first line of {self.path} is over {limit}")
        for collection in _collections:
            collection.append(self)

    def reveal(self) -> str:
        return self._value

    def __repr__(self) -> str:
        return f"Secret(from {self.path})"


@contextmanager
def collected() -> Iterator[list[Secret]]:
    """The secrets that are read meanwhile. Only the drivers know which keys name one."""
    secrets: list[Secret] = []
    _collections.append(secrets)
    try:
        yield secrets
    finally:
        _collections.pop()


def _credential(name: str, folder: Path) -> tuple[Path, str]:
    """Its file, and what to do if that cannot be read. Outside a unit, root reads the original."""
    originals = folder / FOLDER
    if not (passed := os.environ.get("CREDENTIALS_DIRECTORY")):
        return originals / name, f"; systemd passed no credentials, so it must be in {originals}"
    # systemd puts a folder's name before that of each file in it.
    own = Path(passed, name)
    from_folder = Path(passed, f"{FOLDER}_{name}")
    path = own if os.path.exists(own) else from_folder
    return path, f"; put it in {originals}, and restart: a reload brings no new credentials"
