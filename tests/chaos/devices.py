"""The rack's devices beside its PDUs: a Redfish BMC for some nodes, and the switch's server."""

import asyncio
import json
import threading
import time
from socketserver import TCPServer

from support import redfish_bmc

from cobaltlike.faults import Fault
from cobaltlike.lab.switch import LabSwitch, saved_vlans

SWITCH = "switch1"
PORT = 8000

# The lab's own program would start a Python for each call.
_SWITCH_PROGRAM = """\
#!/bin/bash
exec 3<>/dev/tcp/{address}/{port} || exit 69
echo "${{*:2}}" >&3
read -r -t 5 status <&3 || exit 69
mapfile -t lines <&3
if [ "$status" = 0 ]; then printf '%s\\n' "${{lines[@]}}"; else echo "${{lines[*]}}" >&2; fi
exit "$status"
"""


def install(folder):
    address = _switch_address(folder.read_wiring())
    folder.switch_program.write_text(_SWITCH_PROGRAM.format(address=address, port=PORT))
    (password := folder.path / "bmc.password").touch(0o600)
    password.write_text(redfish_bmc.PASSWORD)


def bmc_addresses(wiring):
    """By node. Every fourth has one, and the others have only their outlets."""
    slots = wiring.slots()[1::4]
    return {slot.name: _in_subnet(wiring, 2, number) for number, slot in enumerate(slots, 1)}


def _switch_address(wiring):
    return _in_subnet(wiring, 3, 1)


def _in_subnet(wiring, subnet, host):
    return wiring.network.removesuffix("0.0") + f"{subnet}.{host}"


class Bmc(redfish_bmc.Bmc):
    """It switches its node, unless a fault has made it busy."""

    has_sessions = False
    allow_reuse_address = True

    def __init__(self, name, address, node, triggers):
        self._name = name
        self._address = address
        self._node = node
        self._triggers = triggers
        self._loop = asyncio.get_running_loop()
        self._busy_until = 0
        super().__init__()
        threading.Thread(target=self.serve_forever, args=[None], daemon=True).start()

    @property
    def on(self):
        return self._node.powered

    def server_bind(self):
        self.server_address = self._address, PORT
        TCPServer.server_bind(self)  # HTTPServer would look its name up.
        self.server_port = PORT

    def handle_error(self, request, address):
        """A caller that has been killed is no error of ours."""

    def quirk(self, method, path, content):
        is_command = path == redfish_bmc.RESET and time.monotonic() > self._busy_until
        if is_command and (order := self._triggers.reach("bmc", self._name)):
            self._busy_until = time.monotonic() + order["seconds"]
        if time.monotonic() < self._busy_until:
            return redfish_bmc.error(503, "Base.1.18.ServiceTemporarilyUnavailable")
        return None

    def switch(self, on):
        async def switch():
            self._node.switch(on)

        asyncio.run_coroutine_threadsafe(switch(), self._loop).result()


class SwitchServer:
    """Answers the switch's program with an exit status, and then with its lines."""

    def __init__(self, folder, triggers):
        self._folder = folder
        self._switch = LabSwitch(folder, SWITCH)
        self._triggers = triggers
        self._trouble = None
        self._trouble_until = 0

    async def listen(self):
        self._complete_log()
        address = _switch_address(self._folder.read_wiring())
        self._server = await asyncio.start_server(self._serve, address, PORT)

    def _complete_log(self):
        """The last rack may have been killed after it had moved a port, and before it said so."""
        self._folder.rack_log.touch()
        events = map(json.loads, self._folder.rack_log.read_text().splitlines())
        latest = {event["port"]: event["vlan"] for event in events if event["event"] == "vlan"}
        logged = {int(port.partition(":")[2]): vlan for port, vlan in latest.items() if vlan}
        with saved_vlans(self._folder, SWITCH) as vlans:
            self._switch._save(logged, vlans)

    async def _serve(self, reader, writer):
        if words := (await reader.readline()).decode().split():
            status, *lines = self._answer(*words)
            writer.write("".join(f"{line}\n" for line in (status, *lines)).encode())
        writer.close()

    def _answer(self, verb, *words):
        now = time.monotonic()
        is_move = verb == "set"
        may_strike = is_move and now > self._trouble_until
        if may_strike and (order := self._triggers.reach("switch", SWITCH)):
            self._trouble = order["effect"]
            self._trouble_until = now + order["seconds"]
        trouble = self._trouble if now < self._trouble_until else None
        if trouble == "away":
            return 69, "no route to host"
        try:
            if not is_move:
                return 0, *self._switch.read(list(words))
            # It refuses a command when it has carried out half of it.
            self._switch.set(words[: len(words) // 2] if trouble else words)
        except Fault as fault:
            return 1, fault
        return (1, "% Not now") if trouble else (0,)
