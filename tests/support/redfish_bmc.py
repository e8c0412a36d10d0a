"""A Redfish BMC on loopback, and the ways of some vendors' firmware."""

import json
import secrets
import threading
import time
from base64 import b64encode
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

USER, PASSWORD = "tester", "opensesame"
ROOT = "/redfish/v1/"
SYSTEMS, SESSIONS = f"{ROOT}Systems", f"{ROOT}SessionService/Sessions"
SYSTEM = f"{SYSTEMS}/1"
RESET = f"{SYSTEM}/Actions/ComputerSystem.Reset"


def error(code, message_id, **more):
    info = [{"MessageId": message_id, **more}]
    message = "See @Message.ExtendedInfo for more information."
    return code, {"error": {"message": message, "@Message.ExtendedInfo": info}}


class Handler(BaseHTTPRequestHandler):
    def handle_any(self):
        content = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
        code, page, *headers = self.server.answer(self.command, self.path, self.headers, content)
        with suppress(OSError):
            self.send_response(code)
            for header in headers:
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(json.dumps(page).encode())

    do_GET = do_POST = do_PATCH = do_DELETE = handle_any

    def log_message(self, *_):
        pass


class Served:
    """What all mock BMCs share. A busy time begins when it first matters, so none is missed."""

    busy_s = 0.2
    on = False
    busy_since = None

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01]).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    @property
    def is_settling(self):
        self.busy_since = self.busy_since or time.monotonic()
        return time.monotonic() < self.busy_since + self.busy_s

    def on_switch(self, on):
        """The wire to a node."""


class Bmc(Served, ThreadingHTTPServer):
    """It has sessions, and is never busy. For `busy_s` after a change of power, others may be."""

    has_sessions = takes_basic = True
    most_sessions = 4
    expired_code = 401

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.address = f"127.0.0.1:{self.server_port}"
        self.boot = {"Target": "None", "Enabled": "Disabled", "Mode": "UEFI"}
        self.boots = []  # Whether it would have booted from the network, for each power-on.
        self.sessions, self.logins, self.basic_logins, self.refusals = {}, 0, 0, 0

    def quirk(self, method, path, content):
        """The answer, if it is not the usual one."""

    def answer(self, method, path, headers, content):
        if odd := self.quirk(method, path, content):
            self.refusals += 1
            return odd
        if (method, path) == ("GET", ROOT):
            links = {"Links": {"Sessions": {"@odata.id": SESSIONS}}} if self.has_sessions else {}
            return 200, {"Systems": {"@odata.id": SYSTEMS}, **links}
        if (method, path) == ("POST", SESSIONS):
            return self.log_in(content)
        if token := headers["X-Auth-Token"]:
            if token not in self.sessions.values():
                return error(self.expired_code, "Base.1.18.NoValidSession")
        else:
            self.basic_logins += 1
            login = b64encode(f"{USER}:{PASSWORD}".encode()).decode()
            if not self.takes_basic or headers["Authorization"] != f"Basic {login}":
                return error(401, "Base.1.18.NoValidSession")
        return self.carry_out(method, path, content)

    def log_in(self, content):
        if content != {"UserName": USER, "Password": PASSWORD}:
            return error(401, "Base.1.18.ResourceAtUriUnauthorized")
        if len(self.sessions) >= self.most_sessions:
            return error(400, "Base.1.18.SessionLimitExceeded")
        self.logins += 1
        path = f"{SESSIONS}/{self.logins}"
        token = self.sessions[path] = secrets.token_hex()
        return 201, {}, ("X-Auth-Token", token), ("Location", f"https://bmc.invalid{path}")

    def carry_out(self, method, path, content):
        if method == "DELETE" and self.sessions.pop(path, None):
            return 200, {}
        if (method, path) == ("GET", SYSTEMS):
            return 200, {"Members": [{"@odata.id": SYSTEM}]}
        if (method, path) == ("GET", SYSTEM):
            return 200, self.system()
        if (method, path) == ("PATCH", SYSTEM):
            for name, value in content["Boot"].items():
                self.boot[name.removeprefix("BootSourceOverride")] = value
            return 200, {}
        if (method, path) == ("POST", RESET):
            self.switch(content["ResetType"] == "On")
            return 200, {}
        return error(404, "Base.1.18.ResourceNotFound")

    def system(self):
        return {
            "PowerState": "On" if self.on else "Off",
            "Boot": {f"BootSourceOverride{name}": value for name, value in self.boot.items()},
            "Actions": {"#ComputerSystem.Reset": {"target": RESET}},
        }

    def switch(self, on):
        if on != self.on:
            self.on, self.busy_since = on, None
            if on:
                self.boots.append(list(self.boot.values()) == ["Pxe", "Continuous", "UEFI"])
                self.boot["Target"] = "None"  # As a job may leave it.
            self.on_switch(on)


class Idrac10(Bmc):
    """After ironic/drivers/modules/redfish/power.py."""

    def quirk(self, method, path, content):
        if content.get("ResetType") == "On" and self.is_settling:
            return error(409, "Base.1.18.ActionParameterValueConflict")
        return None


class ReloadingIdrac(Bmc):
    """After sushy/connector.py. It carries a reset out, and then reports the error."""

    def quirk(self, method, path, content):
        if path == RESET and not self.is_settling:
            self.switch(content["ResetType"] == "On")
        if self.is_settling:
            return error(500, "IDRAC.2.7.SYS518")
        return None


class Ilo(Bmc):
    """After sushy/connector.py, and ironic/drivers/modules/redfish/management.py."""

    def quirk(self, method, path, content):
        if path == RESET and self.is_settling:
            return error(400, "iLO.2.15.InvalidOperationForSystemState", MessageArgs=["Busy"])
        if method == "PATCH" and self.is_settling:
            return error(400, "iLO.2.15.UnableToModifyDuringSystemPOST")
        return None


class Bmcweb(Bmc):
    """After bmcweb's redfish-core/lib/systems.hpp, when its host-state service is down."""

    takes_basic = False

    def system(self):
        page = super().system()
        if self.is_settling:
            self.refusals += 1
            del page["PowerState"]
        return page


class Chassis(Bmc):
    """It has no sessions, and lists its systems in pages."""

    has_sessions = False

    def carry_out(self, method, path, content):
        if path == SYSTEMS:
            self.refusals += 1
            other = {"@odata.id": f"{SYSTEMS}/0"}
            return 200, {"Members": [other], "Members@odata.nextLink": f"{SYSTEMS}?$skip=1"}
        return super().carry_out(method, path.removesuffix("?$skip=1"), content)
