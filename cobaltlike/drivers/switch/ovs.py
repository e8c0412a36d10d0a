"""Open vSwitch, through ovs-vsctl.

Its database cannot shut a port down. So an isolated port is `protected`, which keeps it from every
other such port, and is in VLAN 4095, which is reserved and keeps it from the rest.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from msgspec import Struct

from cobaltlike.config.values import Period
from cobaltlike.drivers.switch import ISOLATED, OTHER, PortState, Rejected, SwitchDown, Wanted
from cobaltlike.drivers.switch.programs import call

_RESERVED_VLAN = 4095
_REFUSED = 1  # Any other exit status is that of a signal, or of ssh.
_NO_CONNECTION = "database connection failed"
_LIST = (
    *("--", "--columns=cur_cfg,next_cfg", "list", "Open_vSwitch"),
    *("--", "--columns=name,tag,vlan_mode,protected", "list", "Port"),
)
_UNSET = ["set", []]


class _Table(Struct):
    data: list[list[Any]]


class OpenVswitch:
    """The switch driver for Open vSwitch. All the changes of one call are one transaction."""

    class Settings(Struct, frozen=True):
        command: tuple[str, ...] = ("ovs-vsctl",)
        timeout_s: Period = 60

        def __post_init__(self) -> None:
            if not self.command:
                raise ValueError("'command' must name a program, such as ovs-vsctl")

    def __init__(self, settings: Settings, reactor: Any) -> None:
        self._settings = settings
        self._reactor = reactor

    async def read(self, ports: Sequence[str]) -> Mapping[str, PortState]:
        output = await self._run("--format=json", *_LIST)
        try:
            progress, table = msgspec.json.Decoder(_Table).decode_lines(output)
            ((applied, asked),) = progress.data
            is_behind = applied < asked
            states = {name: _state(*columns) for name, *columns in table.data}
        except (ValueError, TypeError, RecursionError):
            raise Rejected("cannot be read: the answer is not that of ovs-vsctl") from None
        if is_behind:
            raise SwitchDown("does not answer: ovs-vswitchd has not applied its database")
        return {port: states[port] for port in ports if port in states}

    async def set(self, wanted: Mapping[str, Wanted]) -> Mapping[str, PortState]:
        words = []
        for port, state in wanted.items():
            tag, protected = (_RESERVED_VLAN, "true") if state == ISOLATED else (state, "false")
            words += ["--", "set", "Port", port, "vlan_mode=access"]
            words += [f"tag={tag}", f"protected={protected}"]
        await self._run(*words)
        return await self.read(list(wanted))

    async def _run(self, *words: str) -> str:
        own = self._settings
        finished = await call(self._reactor, [*own.command, *words], own.timeout_s)
        if finished.status == _REFUSED and _NO_CONNECTION not in finished.stderr:
            raise Rejected(f"rejected a command: {finished.complaint}")
        if finished.status:
            raise SwitchDown(f"does not answer: {finished.complaint}")
        return finished.stdout


def _state(tag: Any, mode: Any, is_protected: bool) -> PortState:
    if type(tag) is not int or mode not in ("access", _UNSET):
        return OTHER
    if is_protected:
        return ISOLATED if tag == _RESERVED_VLAN else OTHER
    return tag
