"""Switches that have a command line over SSH, through netmiko in a worker process."""

import os
import re
import sys
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Struct

from cobaltlike.config.secrets import Secret
from cobaltlike.config.values import Host, Period, Port
from cobaltlike.drivers.switch import PortState, Rejected, SwitchDown, Wanted
from cobaltlike.drivers.switch.netmiko_worker import REQUEST, Commands, Reply, Request
from cobaltlike.drivers.switch.programs import call
from cobaltlike.parsing.text import printable, quoted

_WORKER = (sys.executable, "-P", "-m", "cobaltlike.drivers.switch.netmiko_worker")
_SHOWN_CHARACTERS = 300


def _device_type(text: str) -> str:
    if re.search("_(telnet|serial)$", text):
        raise ValueError(f"{quoted(text)} does not use SSH")
    return text


class Netmiko:
    """The switch driver for a command line. Each call is one process, and one login."""

    class Settings(Struct, frozen=True):
        host: Host
        user: str
        port: Port = 22
        device_type: Annotated[str, _device_type] = "cisco_ios"
        password_file: Secret | None = None
        private_key: Path | None = None
        enable_password_file: Secret | None = None
        known_hosts: Path | None = None
        check_host_key: bool = True
        commands: Commands = Commands()
        timeout_s: Period = 120

        def __post_init__(self) -> None:
            if not (self.password_file or self.private_key):
                raise ValueError("'password_file' or 'private_key' is required")
            if self.check_host_key and not self.known_hosts:
                raise ValueError("'known_hosts' is required: a file that has the switch's host key")
            if find_spec("netmiko") is None:
                raise ValueError("this driver needs netmiko: pip install 'cobaltlike[switches]'")

    def __init__(self, settings: Settings, reactor: Any) -> None:
        self._settings = settings
        self._reactor = reactor

    async def read(self, ports: Sequence[str]) -> Mapping[str, PortState]:
        return await self._ask({}, ports)

    async def set(self, wanted: Mapping[str, Wanted]) -> Mapping[str, PortState]:
        return await self._ask(wanted, list(wanted))

    async def _ask(
        self, wanted: Mapping[str, Wanted], ports: Sequence[str]
    ) -> Mapping[str, PortState]:
        own = self._settings
        request = Request(self._login(), own.commands, dict(wanted), list(ports), own.timeout_s)
        env = {REQUEST: msgspec.json.encode(request).decode()}
        finished = await call(self._reactor, _WORKER, own.timeout_s, env)
        if finished.status:
            raise SwitchDown(f"cannot be asked: {self._shown(finished.complaint)}")
        reply = msgspec.json.decode(finished.stdout, type=Reply)
        if reply.down:
            raise SwitchDown(f"does not answer: {self._shown(reply.down)}")
        if reply.rejected:
            raise Rejected(f"rejected a command: {self._shown(reply.rejected)}")
        return reply.states

    def _login(self) -> dict[str, Any]:
        """The arguments of netmiko's ConnectHandler."""
        own = self._settings
        login: dict[str, Any] = {
            "device_type": own.device_type,
            "host": own.host,
            "port": own.port,
            "username": own.user,
            "password": own.password_file.reveal() if own.password_file else "",
            "secret": own.enable_password_file.reveal() if own.enable_password_file else "",
            "ssh_strict": own.check_host_key,
        }
        if own.private_key:
            login |= {"use_keys": True, "key_file": os.fspath(own.private_key)}
        if own.known_hosts and own.check_host_key:
            login |= {"alt_host_keys": True, "alt_key_file": os.fspath(own.known_hosts)}
        return login

    def _shown(self, text: str) -> str:
        for secret in (self._settings.password_file, self._settings.enable_password_file):
            if secret:
                text = text.replace(secret.reveal(), "***")
        return printable(" ".join(text.split())[:_SHOWN_CHARACTERS])
