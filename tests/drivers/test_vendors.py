"""Power cycles and whole jobs, through BMCs that behave as some vendors' do."""

from contextlib import ExitStack

import pytest
from support import ipmi_bmc, redfish_bmc
from support.lab import eventually
from support.redfish_bmc import PASSWORD, USER

from cobaltlike.config.settings import load_settings
from cobaltlike.drivers.power import PowerError
from cobaltlike.drivers.power.manager import PowerManager
from cobaltlike.model.nodes import Node

VENDORS = [
    *(redfish_bmc.Idrac10, redfish_bmc.ReloadingIdrac, redfish_bmc.Ilo),
    *(redfish_bmc.Bmcweb, redfish_bmc.Chassis),
    *(ipmi_bmc.OpenBmc, ipmi_bmc.NodeBusy, ipmi_bmc.OutOfSessions),
]


@pytest.fixture
def settings_for(program, secret):
    def settings(bmc):
        login = {"user": USER, "password_file": secret(PASSWORD)}
        if isinstance(bmc, redfish_bmc.Bmc):
            return login | {"driver": "redfish", "scheme": "http"}
        return login | {"driver": "ipmi", "program": program("ipmitool")}

    return settings


def node_of(bmc, controller="c"):
    system = "/1" if isinstance(bmc, redfish_bmc.Bmc) else ""
    return Node("n", {"power": f"{controller}:{bmc.address}{system}", "firmware": "uefi"})


@pytest.mark.parametrize("vendor", VENDORS)
def test_a_cycle_ends_with_a_boot_from_the_network(
    runner, switchboard, settings_for, logged, vendor
):
    with vendor() as bmc:
        bmc.on = True
        board = switchboard(**settings_for(bmc))
        for on in (False, True):
            runner.run(board.set(node_of(bmc), on))
            assert bmc.on is on
        assert bmc.boots == [True] and bmc.refusals
        assert not [line for line in logged if "may boot from its disk" in line]


@pytest.mark.parametrize(
    ("vendor", "words"),
    [
        (redfish_bmc.Ilo, "HTTP 400: iLO.2.15.InvalidOperationForSystemState Busy"),
        (ipmi_bmc.NodeBusy, "Node busy"),
        (ipmi_bmc.OutOfSessions, "with cipher suite 3: insufficient resources for session"),
    ],
)
def test_a_bmc_that_stays_busy_is_given_up_in_its_own_words(
    runner, switchboard, settings_for, vendor, words
):
    with vendor() as bmc, pytest.raises(PowerError, match=f"was tried for .*{words}"):
        bmc.busy_s = 1000
        board = switchboard(**settings_for(bmc), confirm_timeout=0.1)
        runner.run(board.set(node_of(bmc), True))


@pytest.mark.parametrize("code", [0xC3, 0xC4, 0xD2])
def test_each_passing_completion_code_is_waited_out(runner, switchboard, settings_for, code):
    with ipmi_bmc.IpmiBmc() as bmc:
        board = switchboard(**settings_for(bmc))
        bmc.busy_code, bmc.busy_s = code, 1000
        original = bmc.carry_out

        def carry_out(*request):
            bmc.busy_code *= bmc.refusals < 3
            return original(*request)

        bmc.carry_out = carry_out
        runner.run(board.set(node_of(bmc), True))
        assert (bmc.boots, bmc.refusals) == ([True], 3)


def test_a_cipher_suite_is_found_once_and_one_that_is_set_is_kept_to(
    runner, switchboard, settings_for
):
    with ipmi_bmc.OpenBmc() as bmc:
        runner.run(switchboard(**settings_for(bmc)).set(node_of(bmc), True))
        assert bmc.refusals == 1
        with pytest.raises(PowerError, match="suite 3: invalid authentication algorithm; check"):
            runner.run(switchboard(**settings_for(bmc), cipher_suite=3).read(node_of(bmc)))


def run_a_job_on_each(runner, make_lab, settings_for, bmcs, **pacing):
    """Each BMC switches one of the lab's nodes, through the lab's PDU."""
    controllers = {f"c{number}": bmc for number, bmc in enumerate(bmcs, start=1)}
    words = [
        f"--set=system.power.{name}.{key}={value}"
        for name, bmc in controllers.items()
        for key, value in (settings_for(bmc) | pacing).items()
    ]
    lab = make_lab(*words, nodes=len(bmcs))
    sections = load_settings(lab.folder / "cobaltlike.yaml").system.power
    rack, switched = PowerManager.from_settings(sections, runner.reactor), []
    for name, bmc in controllers.items():
        outlet = Node("n", {"power": f"pdu1:{name[1:]}"})
        bmc.on_switch = lambda on, outlet=outlet: switched.append((outlet, on))
        changes = {"attributes": node_of(bmc, name).attributes}
        lab.system.set_attributes([{"name": f"node0{name[1:]}"}], changes)

    def relay():
        while switched:
            runner.run(rack.set(*switched.pop(0)))

    for count in (1, 2):  # The second begins while the BMCs are busy with the end of the first.
        jobid = lab.submit(nodes=len(bmcs))
        eventually(lambda: relay() or lab.job(jobid)["state"] == "done", within_s=600)  # noqa: B023
        assert lab.job(jobid)["exit_status"] == 0
        assert [bmc.boots for bmc in bmcs] == [[True] * count] * len(bmcs)
    eventually(lambda: relay() or not any(bmc.on for bmc in bmcs), within_s=200)
    assert all(bmc.refusals for bmc in bmcs)
    lab.stop()
    logs = "".join(path.read_text() for path in lab.folder.glob("log/*"))
    assert not [text for text in ("quarantined", "from its disk", PASSWORD) if text in logs]
    assert not any(bmc.sessions for bmc in bmcs if isinstance(bmc, redfish_bmc.Bmc))


@pytest.fixture
def bmcs():
    with ExitStack() as stack:
        yield [stack.enter_context(vendor()) for vendor in VENDORS]


@pytest.mark.real
def test_jobs_run_on_each_vendors_nodes(runner, make_lab, settings_for, bmcs):
    quick = {"pause": 0, "settle_time": 0, "off_time": 0, "poll_interval": 0.2, "attempts": 1}
    run_a_job_on_each(runner, make_lab, settings_for, bmcs, **quick)


@pytest.mark.real
@pytest.mark.slow
@pytest.mark.timeout(1500)
def test_the_default_pacing_outlasts_a_minute_of_being_busy(runner, make_lab, settings_for, bmcs):
    for bmc in bmcs:
        bmc.busy_s = 60
    run_a_job_on_each(runner, make_lab, settings_for, bmcs)
