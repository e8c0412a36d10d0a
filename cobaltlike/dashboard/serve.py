"""Puts the dashboard together."""

from cobaltlike.component.auth.identity import Accounts
from cobaltlike.component.main import Daemon
from cobaltlike.config.network import DAEMONS, DASHBOARD
from cobaltlike.config.settings import Settings
from cobaltlike.dashboard.api import Dashboard
from cobaltlike.dashboard.auth import Authenticator, LoopbackAuthenticator, TokenAuthenticator
from cobaltlike.dashboard.web import WebServer
from cobaltlike.host.disk import replace_file
from cobaltlike.host.sockets import listener_pid
from cobaltlike.parsing.urls import CONSOLE, IMAGE_STORE, LOCATOR


def serve(settings: Settings) -> None:
    own = settings.required_dashboard()
    daemon = Daemon(DASHBOARD, settings)
    names = [*DAEMONS, IMAGE_STORE]
    if settings.console.is_used:
        names.append(CONSOLE)
    peers = {name: daemon.peer(name) for name in names if name != LOCATOR or settings.network}
    is_apart = settings.network and settings.network.are_apart(LOCATOR, "system")

    def forker_runs() -> bool:
        try:
            return listener_pid(settings.run_dir, "forker") is not None
        except OSError:  # It has stopped taking connections.
            return False

    dashboard = Dashboard(daemon.reactor, peers, None if is_apart else forker_runs)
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
