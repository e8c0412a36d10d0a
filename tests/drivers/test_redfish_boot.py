"""The boot source override, against BMCs that are stricter than sushy-tools."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from cobaltlike.model.nodes import Node

PREFIX = "BootSourceOverride"
WANTED = {"Target": "Pxe", "Enabled": "Continuous", "Mode": "UEFI"}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        bmc = self.server
        page = {
            "Systems": {"@odata.id": "/all"},
            "Members": [{"@odata.id": "/one"}],
            "PowerState": bmc.power,
            "Actions": {"#ComputerSystem.Reset": {"target": "/reset"}},
        }
        if self.path in bmc.boots:
            page["Boot"] = {PREFIX + name: value for name, value in bmc.boots[self.path].items()}
        self.answer(200, page | bmc.extra)

    def do_POST(self):
        self.content()
        self.server.power = "On"
        self.answer(200, {})

    def do_PATCH(self):
        bmc = self.server
        change = {key.removeprefix(PREFIX): value for key, value in self.content()["Boot"].items()}
        bmc.patched.append(self.path)
        if self.headers["If-Match"] != bmc.if_match:
            self.answer(412, {})
        elif bmc.refuses(change):
            self.answer(bmc.refusal, {"error": {"message": "Not here"}})
        else:
            bmc.boots[self.path] |= bmc.stores(change)
            self.answer(200, {})

    def content(self):
        return json.loads(self.rfile.read(int(self.headers["Content-Length"])))

    def answer(self, code, content):
        self.send_response(code)
        if self.server.etag:
            self.send_header("ETag", self.server.etag)
        self.end_headers()
        self.wfile.write(json.dumps(content).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def bmc():
    with HTTPServer(("127.0.0.1", 0), Handler) as bmc:
        bmc.boot = {"Target": "None", "Enabled": "Disabled", "Mode": "UEFI"}
        bmc.boots, bmc.extra, bmc.patched, bmc.power = {"/one": bmc.boot}, {}, [], "Off"
        bmc.etag = bmc.if_match = None
        bmc.refusal = 400
        bmc.refuses, bmc.stores = lambda change: False, lambda change: change
        threading.Thread(target=bmc.serve_forever, args=[0.01]).start()
        yield bmc
        bmc.shutdown()


@pytest.fixture
def power_on(runner, switchboard, secret, bmc, logged):
    """Switches the node on, and returns the warnings."""

    def run(firmware="", **settings):
        login = {"user": "root", "password_file": secret("hunter2"), "scheme": "http"}
        node = Node("n", {"power": f"c:127.0.0.1:{bmc.server_port}", "firmware": firmware})
        runner.run(switchboard(driver="redfish", **login, **settings).set(node, True))
        assert bmc.power == "On"
        return "".join(line for line in logged if "may boot from its disk" in line)

    return run


@pytest.mark.parametrize("if_match", ['W/"7"', '"7"', "*"])
def test_the_etag_is_sent_as_the_bmc_wants_it(bmc, power_on, if_match):
    bmc.etag, bmc.if_match = 'W/"7"', if_match
    assert (power_on(), bmc.boot) == ("", WANTED)


def test_the_etag_may_be_in_the_body(bmc, power_on):
    bmc.extra["@odata.etag"] = bmc.if_match = '"8"'
    assert (power_on(), bmc.boot) == ("", WANTED)


def test_an_override_that_is_in_force_is_not_written_again(bmc, power_on):
    bmc.boot |= WANTED
    assert (power_on("uefi"), bmc.patched) == ("", [])


def test_network_boot_can_be_turned_off(bmc, power_on):
    assert (power_on(network_boot=False), bmc.patched) == ("", [])


def test_the_settings_resource_is_written_where_it_has_the_override(bmc, power_on):
    bmc.extra["@Redfish.Settings"] = {"SettingsObject": {"@odata.id": "/next"}}
    bmc.boots["/next"] = dict(bmc.boot)
    assert (power_on(), bmc.patched, bmc.boots["/next"]) == ("", ["/next"], WANTED)


def test_once_is_used_where_continuous_is_refused(bmc, power_on):
    bmc.refuses = lambda change: change.get("Enabled") == "Continuous"
    assert "next boot only" in power_on()
    assert bmc.boot == WANTED | {"Enabled": "Once"}


def test_a_value_that_is_refused_with_500_delays_nothing(bmc, power_on):
    bmc.refusal, bmc.refuses = 500, lambda change: change.get("Enabled") == "Continuous"
    assert "next boot only" in power_on()
    assert (bmc.boot, len(bmc.patched)) == (WANTED | {"Enabled": "Once"}, 3)


def test_a_bmc_that_was_only_busy_gets_the_better_value(bmc, power_on):
    bmc.refusal, bmc.refuses = 409, lambda change: len(bmc.patched) == 1
    assert (power_on(), bmc.boot) == ("", WANTED)


def test_a_bmc_may_refuse_the_values_that_it_has(bmc, power_on):
    bmc.boot["Enabled"] = "Continuous"
    bmc.refuses = lambda change: change.items() & bmc.boot.items()
    assert (power_on("uefi"), bmc.boot) == ("", WANTED)


def test_a_mode_that_the_bmc_resets_is_put_back(bmc, power_on):
    bmc.stores = lambda change: {"Mode": "Legacy"} | change
    assert (power_on(), bmc.boot) == ("", WANTED)


def test_no_override_is_left_in_the_wrong_mode(bmc, power_on):
    bmc.refuses = lambda change: "Mode" in change
    assert "did not take the mode Legacy: refused PATCH /one" in power_on("bios")
    assert bmc.boot["Enabled"] == "Disabled"


def test_an_override_without_effect_is_reported(bmc, power_on):
    bmc.stores = lambda change: {}
    assert "does not report it" in power_on()


def test_a_bmc_without_an_override_is_reported(bmc, power_on):
    bmc.boots.clear()
    assert "has no boot source override" in power_on()
