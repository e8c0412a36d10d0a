"""What the drivers that run a program share."""

from collections.abc import Mapping, Sequence
from typing import Any

from cobaltlike.config.secrets import Secret
from cobaltlike.drivers.commands import CommandError, Finished, run
from cobaltlike.drivers.power import Unreachable

# The controller ends a command at its own `command_timeout`, long before this.
_LAST_RESORT_S = 3600


async def call(reactor: Any, argv: Sequence[str], env: Mapping[str, str] | None = None) -> Finished:
    try:
        return await run(reactor, argv, _LAST_RESORT_S, env, own_group=True)
    except CommandError as error:
        raise Unreachable(f"cannot be asked: {error}") from None


def complaint(finished: Finished, password: Secret | None) -> str:
    """The program's error message, without the password."""
    if password is None:
        return finished.complaint
    stdout, stderr = (
        output.replace(password.reveal(), "***") for output in (finished.stdout, finished.stderr)
    )
    return Finished(finished.status, stdout, stderr).complaint
