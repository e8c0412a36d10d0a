"""The process that logs in to one switch, moves ports, reads them, and prints a Reply.

Its Request is in the environment, where other users cannot read the passwords.
"""

import os
import re
import sys
from contextlib import redirect_stdout, suppress
from typing import Annotated, Any

import msgspec
from msgspec import Struct

from cobaltlike.drivers.switch import ISOLATED, OTHER, PortState, Rejected, Wanted

REQUEST = "COBALTLIKE_SWITCH_REQUEST"

_VLAN = re.compile(r"\s*[0-9]{1,4}\s*")


def _pattern(text: str) -> str:
    try:
        return re.compile(text).pattern
    except re.error as error:
        raise ValueError(f"this is not a regular expression ({error})") from None


Pattern = Annotated[str, _pattern]


class Commands(Struct, frozen=True):
    """What to type on one kind of switch, and how to read its answers. These are Cisco IOS's.

    In the commands, {port} and {vlan} are filled in. In the patterns, ^ and $ match at each line.
    """

    make_vlan: tuple[str, ...] = ("vlan {vlan}", "exit")
    attach: tuple[str, ...] = (
        "interface {port}",
        "switchport mode access",
        "switchport access vlan {vlan}",
        "no shutdown",
        "exit",
    )
    isolate: tuple[str, ...] = ("interface {port}", "shutdown", "no switchport access vlan", "exit")
    leave: str = "exit"  # Ends the configuration mode.
    show: str = "show running-config interface {port}"
    #: Its group is the id of the VLAN.
    attached: Pattern = (
        r"(?s)\A(?!.*^ *shutdown$)(?=.*^ *switchport mode access$)"
        r".*^ *switchport access vlan (\d+)$"
    )
    isolated: Pattern = r"(?s)\A(?!.*^ *switchport access vlan).*^ *shutdown$"
    #: The answer to a command that was refused. IOS also begins some notices with %.
    error: Pattern = (
        r"^(% ?(?!Access VLAN does not|Applying|Warning|\w+-\d-\w+:)\w|Command .*(rej|fail)).*"
    )

    def __post_init__(self) -> None:
        if re.compile(self.attached).groups != 1:
            raise ValueError("'attached' needs exactly one group, around the id of the VLAN")


class Request(Struct):
    login: dict[str, Any]
    commands: Commands
    wanted: dict[str, Wanted]
    ports: list[str]  # To be read, after the changes.
    timeout_s: float


class Reply(Struct):
    states: dict[str, PortState] = {}
    down: str = ""
    rejected: str = ""


class _Session:
    """A login to the switch."""

    def __init__(self, connection: Any, request: Request) -> None:
        self._connection = connection
        self._commands = request.commands
        self._timeout_s = request.timeout_s

    def move(self, wanted: dict[str, Wanted]) -> None:
        """Stops at the first refusal, or later lines could apply to another port than theirs."""
        commands = self._commands
        vlans = dict.fromkeys(state for state in wanted.values() if state != ISOLATED)
        lines = [_filled(line, "", vlan) for vlan in vlans for line in commands.make_vlan]
        for port, state in wanted.items():
            template = commands.isolate if state == ISOLATED else commands.attach
            lines += [_filled(line, port, state) for line in template]
        self._connection.config_mode()
        for line in [*lines, commands.leave]:
            if error := self._error_in(self._send(line)):
                raise Rejected(f"'{line}': {error}")

    def read(self, ports: list[str]) -> dict[str, PortState]:
        states: dict[str, PortState] = {}
        for port in ports:
            answer = self._send(_filled(self._commands.show, port, ""))
            if self._error_in(answer):
                continue
            if found := re.search(self._commands.attached, answer, re.MULTILINE):
                states[port] = int(found[1]) if _VLAN.fullmatch(found[1] or "") else OTHER
            elif re.search(self._commands.isolated, answer, re.MULTILINE):
                states[port] = ISOLATED
            else:
                states[port] = OTHER
        return states

    def _send(self, line: str) -> str:
        # In the configuration mode, a switch may shorten its name in the prompt.
        prompt = rf"(?m)^{re.escape(self._connection.base_prompt[:16])}\S*[#>$] *\Z"
        answer = self._connection.send_command(
            line, expect_string=prompt, read_timeout=self._timeout_s
        )
        return "\n".join(map(str.rstrip, answer.splitlines()))

    def _error_in(self, answer: str) -> str | None:
        found = re.search(self._commands.error, answer, re.MULTILINE)
        return found[0] if found else None


def _filled(template: str, port: str, vlan: object) -> str:
    return template.replace("{port}", port).replace("{vlan}", str(vlan))


def _answer(request: Request) -> Reply:
    from netmiko import ConnectHandler

    waits = dict.fromkeys(("conn_timeout", "auth_timeout", "banner_timeout"), request.timeout_s)
    connection = None
    try:
        connection = ConnectHandler(**request.login, **waits)
        if not connection.check_enable_mode():
            connection.enable()
        session = _Session(connection, request)
        if request.wanted:
            session.move(request.wanted)
        return Reply(session.read(request.ports))
    except Rejected as error:
        return Reply(rejected=str(error))
    except Exception as error:  # netmiko raises many kinds, each with paragraphs of advice.
        cause = error.__context__ or error
        return Reply(down=str(cause).strip().partition("\n")[0] or type(cause).__name__)
    finally:
        if connection:
            with suppress(Exception):
                connection.paramiko_cleanup()


def main() -> None:
    request = msgspec.json.decode(os.environ.pop(REQUEST), type=Request)
    with redirect_stdout(sys.stderr):  # Libraries print.
        reply = _answer(request)
    sys.stdout.buffer.write(msgspec.json.encode(reply))


if __name__ == "__main__":
    main()
