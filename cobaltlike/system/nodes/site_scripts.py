"""Runs the site's own programs: prologues, epilogues and hooks."""

from collections.abc import Awaitable, Callable, Mapping, Sequence

from twisted.internet.defer import DeferredSemaphore

from cobaltlike.drivers.commands import CommandError, Finished
from cobaltlike.model.nodes import Node
from cobaltlike.system.deploy.deploy_steps import deploy_of

MAX_AT_ONCE = 64

Run = Callable[[Sequence[str], float, Mapping[str, str]], Awaitable[Finished]]


class SiteScripts:
    """Runs the site's programs, a bounded number at a time."""

    def __init__(self, run: Run, timeout_s: float) -> None:
        self._run = run
        self._timeout_s = timeout_s
        self._places = DeferredSemaphore(MAX_AT_ONCE)

    async def run_for(self, node: Node, argv: Sequence[str]) -> str | None:
        """Run a prologue or an epilogue, if there is one. Returns why it failed, if it did."""
        if not argv:
            return None
        deploy = deploy_of(node)
        facts = {"NODE": node.name, "ADDRESS": node.address, "IMAGE": deploy.image}
        facts |= {"JOBID": deploy.jobid, "USER": deploy.user or ""}
        return await self.run([*argv, node.name], facts)

    async def run(self, argv: Sequence[str], facts: Mapping[str, str]) -> str | None:
        """Why it failed, or None. Each fact becomes a variable COBALT_<name>."""
        env = {f"COBALT_{name}": fact for name, fact in facts.items()}
        try:
            async with self._places:
                finished = await self._run(argv, self._timeout_s, env)
        except CommandError as error:
            return str(error)
        return finished.complaint if finished.status else None
