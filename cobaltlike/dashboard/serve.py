"""Puts the dashboard together."""

from contextlib import suppress
from functools import partial

from cobaltlike.component.auth.identity import Accounts
from cobaltlike.component.main import Daemon
from cobaltlike.component.threads import ThreadWorker
from cobaltlike.config.network import DAEMONS, DASHBOARD
from cobaltlike.config.settings import Settings
from cobaltlike.dashboard.api import Dashboard
from cobaltlike.dashboard.auth import Authenticator, LoopbackAuthenticator, TokenAuthenticator
from cobaltlike.dashboard.web import WebServer
from cobaltlike.faults import Fault
from cobaltlike.host.disk import replace_file
from cobaltlike.host.sockets import forker_answers
from cobaltlike.model.health import FORKER_TIMEOUT_S, HEALTH_TIMEOUT_S
from cobaltlike.parsing.urls import CONSOLE, IMAGE_STORE, LOCATOR


def serve(settings: Settings) -> None:
    own = settings.required_dashboard()
    daemon = Daemon(DASHBOARD, settings)
    names = [*DAEMONS, IMAGE_STORE]
    if settings.console.is_used:
        names.append(CONSOLE)
    peers = {name: daemon.peer(name) for name in names if name != LOCATOR or settings.network}
    is_apart = settings.network and settings.network.are_apart(LOCATOR, "system")

    worker = ThreadWorker(daemon.reactor)

    async def ask_forker() -> bool:
        if not is_apart:
            with suppress(PermissionError):
                return await worker.run(partial(forker_answers, settings.run_dir, FORKER_TIMEOUT_S))
        with suppress(Fault):
            return bool(await peers["system"].call("check_forker", timeout_s=HEALTH_TIMEOUT_S))
        return False

    dashboard = Dashboard(daemon.reactor, peers, ask_forker)
    authenticator: Authenticator = LoopbackAuthenticator()
    if not own.is_local:
        authenticator = TokenAuthenticator(
            daemon.reactor, Accounts(settings.admins), peers[LOCATOR]
        )
    daemon.listen(
        WebServer(dashboard, authenticator), own.listen, own.port, secure=not own.is_local
    )
    replace_file(settings.run_dir / "dashboard.url", f"{own.url(settings.network)}\n".encode())
    daemon.run(dashboard)
