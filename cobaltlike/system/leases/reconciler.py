"""Takes each lease from its request to its release, and releases what no lease accounts for."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace
from twisted.internet.defer import DeferredLock

from cobaltlike.component.auth.identity import Caller
from cobaltlike.component.log import log
from cobaltlike.component.reconciler import Reconciler
from cobaltlike.config.settings import Settings
from cobaltlike.faults import Code, Fault, Unavailable
from cobaltlike.model.leases import ANSWER_TIMEOUT_S, Lease, LeaseState
from cobaltlike.model.process_groups import Cause, GroupState
from cobaltlike.parsing.addresses import parse_host
from cobaltlike.parsing.durations import as_words
from cobaltlike.parsing.queries import Spec
from cobaltlike.parsing.text import printable
from cobaltlike.providers import LeaseReport, LeaseStatus, Refused, Site, Unreachable
from cobaltlike.system.cobalt_views import LEASES
from cobaltlike.system.leases.providers import ConfiguredProvider
from cobaltlike.system.leases.transitions import LeaseTransitions, lease_request, lease_time_s
from cobaltlike.system.state import ProcessGroup, SystemState
from cobaltlike.timing.deadlines import Deadlines
from cobaltlike.timing.waiting import Clock, within

SWEEP_S = 300

_FIRST_POLL_S = 0.2
_RENEWALS = 4  # Within a keepalive.


class LeaseReconciler:
    """Asks for leases, polls and renews them, and gives them back."""

    def __init__(
        self,
        db: SystemState,
        providers: Mapping[str, ConfiguredProvider],
        transitions: LeaseTransitions,
        settings: Settings,
        deadlines: Deadlines,
        clock: Clock,
    ) -> None:
        self._db = db
        self._providers = providers
        self._transitions = transitions
        self._settings = settings
        self._deadlines = deadlines
        self._clock = clock
        self._renewed: dict[int, float] = {}
        self._unreachable: set[int] = set()  # Their allocator did not answer the last time.
        self._asked_about: set[int] = set()  # Their user waits for an answer.
        # Requests and users' calls can be slow and many. Only one of each kind waits for a
        # provider's worker, or the renewals behind them would come too late.
        self._locks: dict[tuple[str, str], DeferredLock] = defaultdict(DeferredLock)
        self._steps: dict[LeaseState, Callable[[Lease], Awaitable[None]]] = {
            LeaseState.REQUESTED: self._request_one_at_a_time,
            LeaseState.PENDING: self._watch,
            LeaseState.ACTIVE: self._watch,
            LeaseState.RELEASING: self._release,
        }
        self.reconciler: Reconciler[int] = Reconciler("lease", clock, self._step)
        self.sweeper: Reconciler[str] = Reconciler("provider", clock, self._sweep)
        db.leases.watch(self._lease_changed)
        db.groups.watch(self._group_changed)

    def poke_all(self) -> None:
        for lease in self._db.leases.values():
            if not lease.is_over:
                self.reconciler.poke(lease.id)

    def sweep_all(self) -> None:
        for name in self._providers:
            self.sweeper.poke(name)

    def select(self, specs: list[Spec]) -> list[Lease]:
        return sorted(LEASES.select(self._db.leases, specs), key=lambda lease: lease.id)

    async def confirm(self, group: ProcessGroup) -> None:
        """Learn now whether its lease is lost, which would explain why its script has failed."""
        lease = self._transitions.of_group(group.id)
        if lease and lease.state is LeaseState.ACTIVE and lease.provider in self._providers:
            with suppress(Unreachable, Refused, TimeoutError):
                asking = self._status(lease.provider, lease.handle)
                await self._apply_report(lease, await within(self._clock, ANSWER_TIMEOUT_S, asking))

    async def extend(self, group: ProcessGroup, walltime_s: float) -> None:
        longer = replace(group, walltime_s=walltime_s)
        await self._ask_for_user(group, "extend", lease_time_s(longer))

    async def control(self, jobid: int, action: str, words: list[str], caller: Caller) -> Spec:
        group = next((one for one in self._db.groups.values() if one.jobid == jobid), None)
        if group is None:
            raise Fault(f"job {jobid} has no active lease", Code.JOB)
        caller.require_job(jobid, group.user)
        return dict(await self._ask_for_user(group, "control", action, words))

    async def _ask_for_user(self, group: ProcessGroup, method: str, *arguments: Any) -> Any:
        lease = self._transitions.of_group(group.id)
        if lease is None or lease.state is not LeaseState.ACTIVE:
            raise Fault(f"job {group.jobid} has no active lease", Code.JOB)
        if lease.id in self._asked_about:
            raise Fault(f"the lease of job {group.jobid} is busy with an earlier call", Code.JOB)

        async def ask() -> Any:
            async with self._locks[lease.provider, "user"]:
                return await self._call(lease.provider, method, lease.handle, *arguments)

        self._asked_about.add(lease.id)
        try:
            return await within(self._clock, ANSWER_TIMEOUT_S, ask())
        except TimeoutError:
            raise Unavailable(f"{lease.provider} gave no answer in {ANSWER_TIMEOUT_S} s") from None
        except Refused as refusal:
            raise Fault(f"{lease.provider} refuses: {refusal}", Code.JOB) from None
        except Unreachable as error:
            raise Unavailable(f"cannot reach {lease.provider}: {error}") from None
        finally:
            self._asked_about.discard(lease.id)

    def _lease_changed(self, number: int, old: Lease | None, new: Lease | None) -> None:
        if new and not (old and old.events == new.events):
            log.info("lease {id} (job {job}): {news}", id=number, job=new.jobid, news=new.reason)
        if new and not (old and old.state is new.state):
            self.reconciler.poke(number)
            # A request that was still on its way when we repeated it has landed by now.
            if (new.is_over or new.state is LeaseState.ACTIVE) and new.provider in self._providers:
                self.sweeper.poke(new.provider)

    def _group_changed(
        self, number: int, old: ProcessGroup | None, new: ProcessGroup | None
    ) -> None:
        has_ended = new is None or new.phase is GroupState.TERMINATED
        if has_ended and (lease := self._transitions.of_group(number)):
            self.reconciler.poke(lease.id)

    async def _step(self, number: int) -> float | None:
        lease, transitions = self._db.leases.get(number), self._transitions
        if lease is None or lease.is_over:
            self._renewed.pop(number, None)
            self._unreachable.discard(number)
            return None
        if lease.provider not in self._providers:
            why = f"the settings no longer have the provider {lease.provider}"
            await self._change(lease, transitions.write_off, why)
            return None
        if lease.state is not LeaseState.RELEASING and (cause := transitions.why_unneeded(lease)):
            await self._change(lease, transitions.give_up, cause)
            return None
        await self._attempt(lease)
        return await self._enforce_deadline(lease)

    async def _attempt(self, lease: Lease) -> None:
        """Silence proves nothing, so it changes nothing but the lease's latest words."""
        try:
            await self._steps[lease.state](lease)
        except (Unreachable, Refused) as error:
            if lease.id not in self._unreachable:
                self._unreachable.add(lease.id)
                news = f"cannot reach {lease.provider}: {error}"
                await self._change(lease, self._transitions.note, news)
        else:
            if lease.id in self._unreachable:
                self._unreachable.discard(lease.id)
                await self._change(lease, self._transitions.note, f"{lease.provider} answers again")

    async def _enforce_deadline(self, lease: Lease) -> float:
        terms, now = self._providers[lease.provider].terms, self._clock.seconds()
        deadline = self._deadlines.after(lease.since, terms.start_timeout_s)
        if lease.state is not LeaseState.ACTIVE and deadline.has_passed:
            await self._overdue(lease, as_words(terms.start_timeout_s))
        longest_s = min(terms.poll_interval_s, terms.keepalive_s / _RENEWALS)
        if lease.state is LeaseState.ACTIVE:
            return now + longest_s
        return now + min(max(deadline.waited_s / 4, _FIRST_POLL_S), longest_s)

    async def _overdue(self, lease: Lease, limit: str) -> None:
        if lease.state is LeaseState.RELEASING:
            why = f"{lease.loss}; {lease.provider} has not taken it back in {limit}"
            await self._change(lease, self._transitions.end_group, why, Cause.OUTAGE)
        else:
            why = f"{lease.provider} did not grant the lease in {limit} ({lease.reason})"
            is_unreachable = lease.id in self._unreachable
            await self._change(
                lease, self._transitions.abandon if is_unreachable else self._transitions.lose, why
            )

    async def _request_one_at_a_time(self, lease: Lease) -> None:
        async with self._locks[lease.provider, "request"]:
            await self._request(lease)

    async def _request(self, lease: Lease) -> None:
        """An earlier request may have got through although its answer did not."""
        if handles := await self._handles_tagged_as(lease):
            await self._change(lease, self._transitions.accepted, handles[0])
        elif group := self._transitions.group_of(lease):
            try:
                handle = await self._call(
                    lease.provider, "request", lease_request(group, lease.tag)
                )
            except Refused as refusal:
                why = f"{lease.provider} refused the request: {refusal}"
                await self._change(lease, self._transitions.lose, why, True)
            else:
                await self._change(lease, self._transitions.accepted, handle)

    async def _watch(self, lease: Lease) -> None:
        period_s = self._providers[lease.provider].terms.keepalive_s / _RENEWALS
        now = self._clock.monotonic()
        if lease.id not in self._renewed or now >= self._renewed[lease.id] + period_s / 2:
            with suppress(Refused):  # The poll will tell why.
                await self._call(lease.provider, "renew", lease.handle)
            self._renewed[lease.id] = now
        await self._apply_report(lease, await self._status(lease.provider, lease.handle))

    async def _apply_report(self, lease: Lease, status: LeaseReport) -> None:
        transitions, name, words = self._transitions, lease.provider, status.reason
        match status.standing:
            case LeaseStatus.GONE:
                why = f"{name} ended the lease: {words or 'it gave no reason'}"
                await self._change(lease, transitions.lose, why, status.final)
            case LeaseStatus.PENDING if not lease.reason.endswith(words):
                await self._change(lease, transitions.note, f"{name} says: {words}")
            case LeaseStatus.ACTIVE if lease.state is LeaseState.PENDING:
                if problem := _problem_with(status):
                    await self._change(lease, transitions.lose, f"{name} {problem}", True)
                else:
                    await self._change(lease, transitions.granted, status)

    async def _release(self, lease: Lease) -> None:
        handles = [lease.handle] if lease.handle else await self._handles_tagged_as(lease)
        for handle in handles:
            await self._call(lease.provider, "release", handle)
        statuses = [await self._status(lease.provider, handle) for handle in handles]
        if all(status.standing is LeaseStatus.GONE for status in statuses):
            await self._change(
                lease, self._transitions.close, statuses[0].reason if statuses else ""
            )

    async def _sweep(self, name: str) -> float | None:
        """Orphans come of a restore, or of a request that landed after we had given it up."""
        await self._db.write(self._db.tag_prefix)  # Early, so that every backup has it.
        try:
            found = await self._call(name, "find_ours")
        except (Unreachable, Refused) as error:
            log.info("cannot look for orphans at {name}: {error}", name=name, error=error)
            return self._next_sweep(name)
        again = None
        for handle, tag in found.items():
            if self._accounts_for(name, handle, tag):
                continue
            log.warn("{name}: releasing the orphan {tag}", name=name, tag=printable(tag))
            try:
                await self._call(name, "release", handle)
            except (Unreachable, Refused) as error:
                log.warn("{name}: cannot release it: {error}", name=name, error=error)
                again = self._next_sweep(name)
        return again

    def _next_sweep(self, name: str) -> float:
        return self._clock.seconds() + self._providers[name].terms.poll_interval_s * 6

    def _accounts_for(self, name: str, handle: str, tag: str) -> bool:
        """Two providers may lead to one allocator, and each spells handles in its own way."""
        leases = (one for one in self._db.leases.values() if one.tag == tag and not one.is_over)
        return any(one.provider != name or one.handle in (None, handle) for one in leases)

    async def _handles_tagged_as(self, lease: Lease) -> list[str]:
        found = await self._call(lease.provider, "find_ours")
        return [handle for handle, tag in found.items() if tag == lease.tag]

    async def _status(self, name: str, handle: str | None) -> LeaseReport:
        status = msgspec.convert(await self._call(name, "poll", handle), LeaseReport)
        return replace(status, reason=printable(status.reason)[:300])

    async def _call(self, name: str, method: str, *arguments: Any) -> Any:
        provider, settings = self._providers[name], self._settings
        folders = str(settings.state_dir / "providers" / name), str(settings.run_dir)
        site = Site(self._db.tag_prefix(), provider.terms.keepalive_s, *folders)
        return await provider.worker.call(site, method, *arguments)

    async def _change(self, seen: Lease, change: Callable[..., None], *arguments: Any) -> None:
        """Store a change, unless the lease has left the state in which the step saw it."""

        def transition() -> None:
            if (lease := self._db.leases.get(seen.id)) and lease.state is seen.state:
                change(lease, *arguments)

        await self._db.write(transition)


def _problem_with(status: LeaseReport) -> str | None:
    try:
        return None if list(map(parse_host, status.hosts)) else "granted no host"
    except ValueError as error:
        return f"granted a host that we cannot use: {error}"
