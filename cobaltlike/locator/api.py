"""The API of service-location."""

from typing import Any

from cobaltlike.component.auth.identity import Caller, Role
from cobaltlike.component.base import Component
from cobaltlike.component.rpc.decorators import automatic, exposed, query
from cobaltlike.component.store.feed import MAX_WAIT_S
from cobaltlike.component.store.store import Store
from cobaltlike.config.network import Network
from cobaltlike.locator.services import SERVICES, ServiceRegistry
from cobaltlike.locator.state import Registration
from cobaltlike.locator.tokens import Tokens
from cobaltlike.parsing.queries import Spec
from cobaltlike.parsing.urls import LOCATOR
from cobaltlike.timing.waiting import Clock


class Locator(Component):
    """Tells clients where the daemons are, and daemons who the clients are."""

    name = LOCATOR
    implementation = "slp"

    def __init__(self, clock: Clock, store: Store, network: Network, authority: str) -> None:
        super().__init__(clock, store)
        self._services = ServiceRegistry(store, clock)
        self._tokens = Tokens(store, network.token_lifetime_s, clock)
        self._way_in = {"server": network.endpoint(LOCATOR).url, "ca": authority}

    # Services

    @exposed(Role.COMPONENT)
    async def register(self, service_name: str, location: str) -> None:
        """List a service at an https URL, for three minutes."""
        await self.store.write(lambda: self._services.register(service_name, location))

    @exposed(Role.COMPONENT)
    async def unregister(self, service_name: str) -> None:
        """Take a service off the list."""
        await self.store.write(lambda: self._services.unregister(service_name))

    @exposed(Role.USER)
    async def locate(self, service_name: str) -> str:
        """A service's URL, or an empty string."""
        service = self._services.current().get(service_name)
        return service.location if service else ""

    @exposed(Role.USER)
    @query(SERVICES)
    async def get_services(self, specs: list[Spec]) -> list[Registration]:
        """The matching services."""
        return self._services.select(specs)

    # Tokens

    @exposed(Role.USER)
    async def add_token(
        self,
        user: str | None = None,
        lifetime: float | str | None = None,
        label: str | None = None,
        *,
        caller: Caller,
    ) -> Spec:
        """Make a token that lasts so many seconds. Only this reply holds the `token` itself.

        It also has the `server` and `ca` that a client needs. Over TLS, this is for admins.
        """
        wishes = {"lifetime": lifetime, "label": label}
        token = await self._tokens.issue(str(user), wishes, caller)
        return token | self._way_in

    @exposed(Role.USER)
    async def get_tokens(self, specs: list[Spec], *, caller: Caller) -> list[Spec]:
        """The matching tokens: `id`, `user`, `label`, `state`, `created`, `expires`, `revoked`."""
        return self._tokens.listed(specs, caller)

    @exposed(Role.USER)
    async def revoke_tokens(self, specs: list[Spec], *, caller: Caller) -> list[Spec]:
        """End the matching tokens. No daemon takes another call with them."""
        return await self.store.write(lambda: self._tokens.revoke(specs, caller))

    @exposed(Role.COMPONENT, public=False)
    async def check_token(self, digest: str) -> dict[str, Any]:
        """The `user` whose token has this digest, or the `problem` with it."""
        return await self._tokens.verdict(digest)

    @exposed(Role.COMPONENT, public=False)
    async def get_token_users(self, wait_s: float = 0) -> list[str]:
        """The users who have a valid token. Waits up to `wait_s` for a token to be made."""
        return await self._tokens.users(min(wait_s, MAX_WAIT_S))

    @exposed(Role.COMPONENT, public=False)
    async def set_expiries(self, expiries: dict[str, float | None]) -> None:
        """Record when these users' accounts expire, and with them their tokens. Nil is never."""
        await self.store.write(lambda: self._tokens.set_expiries(expiries))

    @automatic(period=3600)
    async def record_uids(self) -> None:
        """Give a uid to the tokens that were stored without one."""
        await self._tokens.record_uids()
