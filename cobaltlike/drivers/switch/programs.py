"""What the switch drivers share in running a program."""

import shutil
from collections.abc import Mapping, Sequence
from typing import Any

from cobaltlike.drivers.commands import CommandError, Finished, run
from cobaltlike.drivers.switch import SwitchDown
from cobaltlike.timing.waiting import within

#: The exit status with which a program says that the switch does not answer.
NO_ANSWER = 69  # EX_UNAVAILABLE

# A command that outlived the daemon could move a port after the next daemon has read it back.
_DYING_WITH_US = ("setpriv", "--pdeathsig", "KILL", "--")


async def call(
    reactor: Any, argv: Sequence[str], timeout_s: float, env: Mapping[str, str] | None = None
) -> Finished:
    """Raises SwitchDown if the program cannot be started, or does not end in time."""
    if shutil.which(argv[0]) is None:
        raise SwitchDown(f"cannot be asked: {argv[0]} is not installed, or not executable")
    work = run(reactor, [*_DYING_WITH_US, *argv], 2 * timeout_s, env, own_group=True)
    try:
        return await within(reactor, timeout_s, work)
    except TimeoutError:
        raise SwitchDown(f"did not answer within {timeout_s:g} s") from None
    except CommandError as error:
        raise SwitchDown(f"cannot be asked: {error}") from None
