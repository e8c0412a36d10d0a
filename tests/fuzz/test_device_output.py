"""Whatever a console, a switch, a BMC or a node says, the head uses it or refuses it."""

import json
import re
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from types import SimpleNamespace

import pytest
from support.fakes import finish
from support.fuzzing import capped, files, made_by, mangle, mangled, spoil

from cobaltlike.console.excerpts import MAX_LINES, MAX_WIDTH, last_lines
from cobaltlike.console.terminal_text import LiveFilter, plain
from cobaltlike.drivers.console.telnet import TelnetCodec
from cobaltlike.drivers.power import PowerError
from cobaltlike.drivers.power.ipmi_boot import set_boot_flags
from cobaltlike.drivers.power.redfish_boot import BootOverride
from cobaltlike.drivers.power.redfish_http import Reply
from cobaltlike.drivers.power.redfish_service import RedfishService
from cobaltlike.drivers.switch import ISOLATED, OTHER, Rejected, SwitchDown
from cobaltlike.drivers.switch.command import SiteCommand
from cobaltlike.drivers.switch.netmiko_worker import Commands, Request, _Session
from cobaltlike.drivers.switch.ovs import OpenVswitch
from cobaltlike.faults import Fault
from cobaltlike.forker.remote.node import Node
from cobaltlike.forker.remote.outcomes import after_reboot, of_script
from cobaltlike.forker.remote.progress import State
from cobaltlike.parsing.text import printable

pytestmark = pytest.mark.timeout(1800)


def in_pieces(data, size):
    return [data[start : start + size] for start in range(0, len(data), size)]


async def no_pause():
    pass


def test_console_text(fuzz):
    boot = (
        "\x1b[2J\x1b[1;32mOK\x1b[0m\r\n\x1b]0;title\x07logim\bn: é\t\x1b[?25;1049h\x1b[6n\r\n"
        "Kernel panic - not syncing: no init\n\x1bP$q\x1b\\"
    )

    def check(data):
        with capped():
            assert not re.search(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", plain(data))
            lines = last_lines(data)
            live = "".join(map(LiveFilter().feed, in_pieces(data, 1 + len(data) // 50)))
        assert len(lines) <= MAX_LINES
        assert all(
            len(line.removesuffix("...")) <= MAX_WIDTH and line.isprintable() for line in lines
        )
        assert not re.search(r"[\x07\x80-\x9f]|\x1b(?:[\]PX^_c]|\[[0-9;?>]*[nct]|\Z)", live)

    fuzz(files([boot], ["\x1b[", "\x1b]", "\b", ";25"]), check)


def test_telnet_gives_the_same_however_it_is_cut(fuzz):
    def stream(random):
        return bytes(random.choices(b"\xff\xff\xff\xf0\xfa\xfb\xfc\xfd\xfe\0\1\3a\n", k=200))

    def check(data):
        pieces = map(TelnetCodec().decode, in_pieces(data, 1))
        assert tuple(map(b"".join, zip(*pieces, strict=True))) == TelnetCodec().decode(data)

    fuzz(made_by(stream), check, examples=30)


def assert_are_states(states):
    assert all(state in (ISOLATED, OTHER) or type(state) is int for state in states.values())


def read_with(driver, clock):
    def check(output):
        async def run(*words):
            return output.encode(errors="replace").decode()

        driver._run = run
        with capped(), suppress(Rejected, SwitchDown):
            assert_are_states(finish(clock, driver.read(["p1", "p2"])))

    return check


def test_open_vswitch(fuzz, clock):
    tables = [{"data": [[7, 7]]}, {"data": [["p1", 100, "access", False], ["p2", 4095, "", True]]}]

    def output(random):
        at = random.randrange(2)
        text = "\n".join(
            map(json.dumps, [*tables[:at], spoil(random, tables[at]), *tables[at + 1 :]])
        )
        return random.choice([text, text, mangle(random, [text], ["["])])

    check = read_with(OpenVswitch(OpenVswitch.Settings(), clock), clock)
    fuzz(made_by(output), check)
    check('{"data": [["a", 7]]}\n{"data": []}')
    check('{"data": ' + "[" * 100_000)


def test_a_sites_program_for_a_switch(fuzz, clock):
    driver = SiteCommand(SiteCommand.Settings(Path("program")), clock)
    fuzz(mangled(["p1 100\np2 none\np3 other\n"]), read_with(driver, clock))


def test_a_switchs_command_line(fuzz):
    answers = [
        "interface Gi1\n switchport access vlan 100\n switchport mode access\nend",
        "interface Gi1\n shutdown\nend",
        "% Invalid input detected\nCommand was rejected",
    ]

    def check(answer):
        switch = SimpleNamespace(base_prompt="sw", send_command=lambda *_, **__: answer)
        with capped():
            assert_are_states(_Session(switch, Request({}, Commands(), {}, [], 1)).read(["Gi1"]))

    fuzz(mangled(answers), check)
    check(answers[0].replace("100", "9" * 5000))


def test_boot_flags_of_ipmi(fuzz, clock):
    def check(reply):
        async def send(request):
            return reply

        with capped(), suppress(PowerError):
            finish(clock, set_boot_flags(send, None, no_pause))

    fuzz(mangled([" 01 05 c0 04 00 00 00\n", " 01 05 e0 04 00 00 00\n"], ["ff", " 0"]), check)


def test_boot_override_of_redfish(fuzz, clock):
    system = {
        "@odata.etag": 'W/"1"',
        "@Redfish.Settings": {"SettingsObject": {"@odata.id": "/pending"}},
        "Boot": {
            "BootSourceOverrideTarget": "Pxe",
            "BootSourceOverrideEnabled": "Continuous",
            "BootSourceOverrideMode": "UEFI",
        },
    }
    refusal = {"error": {"message": "no", "@Message.ExtendedInfo": [{"MessageId": "SYS518"}]}}

    def check(random):
        async def request(method, path, body, headers):
            code, content = random.choice([(200, system)] * 9 + [(400, refusal), (412, refusal)])
            content = random.choice([content, spoil(random, content)])
            return Reply(code, "", "", "", json.dumps(content).encode())

        service = RedfishService(SimpleNamespace(request=request, shown=printable))
        override = BootOverride(service, "/system", no_pause)
        with capped(), suppress(PowerError):
            finish(clock, override.set_network(random.choice([None, "bios", "uefi"])))

    fuzz(made_by(lambda random: random), check)


def test_what_a_node_says_of_its_script(fuzz):
    """The job has root there, so it can make the launcher's shell print anything."""
    answers = [
        "started\nsupervised\nis.exited.3 is.over is.closed\nout.0=12\nerr.0=0\n",
        "started\nis.killed.9 is.walltime is.stopping is.lingering\nout.1=1\n",
    ]
    task = SimpleNamespace(run="1", nodes=["n1"], tag=None, grace_s=1, restarts=False)
    remote = {"scratch": "/var/tmp", "program": "job.sh"}

    def check(answer):
        shell = SimpleNamespace(token="", exchange=lambda _: None, ask=lambda _: (answer, True))
        with capped():
            view = Node(shell, task, remote, State()).look(0, 0)
            ends = of_script(view.facts, "n1"), after_reboot(view.facts, "n1", False, False)
        assert all(0 <= size < 2**63 for size in view.sizes.values())
        assert all(
            0 <= end.status <= 255 and end.reason.isprintable() for end in filter(None, ends)
        )

    fuzz(files(answers, ["is.exited.", "is.killed.", "="]), check)


@pytest.mark.parametrize("purpose", ["job", "inspection"])
def test_reports_of_an_agent(fuzz, make_world, errors, purpose):
    """A third of one deploy's reports are spoilt. The head still answers, and can restart."""
    world = make_world(nodes=1, settings="agent: {discover: true}")
    world.image_store.shared.add(world.image_store.add("debian").name)
    sound_poll = world.agents.poll

    def check(random):
        async def poll(name, report):
            values = json.loads(json.dumps(asdict(report)))
            if random.random() < 0.3:
                values |= {"hardware": spoil(random, values["hardware"])} if report.hardware else {}
                values = spoil(random, values)
            try:
                return await sound_poll(name, values)
            except Fault as fault:
                assert "internal error" not in str(fault) or not errors, errors
                raise

        world.agents.poll = poll
        with capped():
            with suppress(Fault):  # An earlier round may have left the node busy.
                if purpose == "job":
                    world.submit(seconds=5, kernel="debian")
                else:
                    world.system.inspect_nodes(["n1"])
            world.wait(120)
            world.restart("system")
            assert world.system.get_hardware(["n1"]) and world.node("n1")["reason"].isprintable()
            world.system.get_unknown_machines()
        assert not errors

    fuzz(made_by(lambda random: random), check, examples=4)
