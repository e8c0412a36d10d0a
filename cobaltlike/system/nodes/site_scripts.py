"""Runs the site's own programs: prologues, epilogues and hooks."""

from collections.abc import Awaitable, Callable, Mapping, Sequence

from twisted.internet.defer import DeferredSemaphore

from cobaltlike.drivers.commands import CommandError, Finished

MAX_AT_ONCE = 64

Run = Callable[[Sequence[str], float, Mapping[str, str]], Awaitable[Finished]]


class SiteScripts:
    def __init__(self, run: Run, timeout_s: float) -> None:
        self._run = run
        self._timeout_s = timeout_s
        self._places = DeferredSemaphore(MAX_AT_ONCE)

    async def run(self, argv: Sequence[str], facts: Mapping[str, str]) -> str | None:
        """Why it failed, or None. Each fact becomes a variable COBALT_<name>."""
        env = {f"COBALT_{name}": fact for name, fact in facts.items()}
        try:
            async with self._places:
                finished = await self._run(argv, self._timeout_s, env)
        except CommandError as error:
            return str(error)
        return finished.complaint if finished.status else None
