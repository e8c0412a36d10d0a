"""A provider's worker process, and the settings that name a provider."""

import sys
from pathlib import Path

import pytest
from support.lab import eventually, is_alive
from support.reactor import Runner

from cobaltlike.admin.install import SHIPPED
from cobaltlike.config.settings import parse_settings
from cobaltlike.faults import Fault
from cobaltlike.providers import Refused, Site, Unreachable
from cobaltlike.system.leases import providers as lessors
from cobaltlike.system.leases import worker_client
from cobaltlike.system.leases.providers import ConfiguredProvider
from cobaltlike.system.leases.worker_client import WorkerClient
from cobaltlike.timing.waiting import within


@pytest.fixture
def poll(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent))
    runner, kind = Runner(), type("Wayward", (), {"__module__": "wayward"})
    link, site = WorkerClient(runner.reactor, "far", kind, {}), Site("x-", 60, str(tmp_path), "")

    def poll(handle="pid", within_s=600):
        return runner.run(within(runner.reactor, within_s, link.call(site, "poll", handle)))

    yield poll
    with pytest.raises(Unreachable):
        poll("crash")
    runner.close()


def test_chatter_a_refusal_and_a_bug_leave_the_worker_as_it_is(poll):
    pid = poll()
    with pytest.raises(Refused, match=r"no\\x1b"):
        poll("refuse")
    with pytest.raises(Unreachable, match="its driver failed with KeyError"):
        poll("bug")
    assert poll() == pid


def test_a_crash_is_no_verdict_and_the_next_call_has_a_new_worker(poll):
    pid = poll()
    with pytest.raises(Unreachable, match="its driver has died: segmentation fault"):
        poll("crash")
    assert poll() != pid


def test_a_worker_that_stalls_is_killed_with_what_it_started(poll, tmp_path, monkeypatch):
    pid = poll()
    with monkeypatch.context() as patch:
        patch.setattr(worker_client, "TIMEOUT_S", 3)
        with pytest.raises(Unreachable, match="no answer in 3 s"):
            poll("stall")
    child = int((tmp_path / "child").read_text())
    assert poll() != pid
    eventually(lambda: not is_alive(pid) and not is_alive(child))


def test_a_call_that_is_given_up_does_not_hold_up_the_next(poll):
    pid = poll()
    with pytest.raises(TimeoutError):
        poll("stall", within_s=0.05)
    assert poll() != pid


def providers(text):
    sections = parse_settings(text, Path("site.yaml")).system.providers
    return [ConfiguredProvider.of(name, section, None) for name, section in sections.items()]


@pytest.mark.parametrize("driver", ["spalloc", "htcondor", "oar", "pilot"])
def test_each_provider_has_an_example_that_is_good(driver, monkeypatch):
    monkeypatch.setattr(lessors, "find_spec", lambda module: True)
    found = providers((SHIPPED / f"cobaltlike/providers/{driver}.yaml").read_text())
    assert {lessor.kind.__name__.lower() for lessor in found} == {driver}


def test_a_missing_library_is_named_with_the_command_that_installs_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "htcondor2", None)
    with pytest.raises(Fault, match=r"line 1: .*not installed; run: \S+ -m pip install 'htcondor"):
        providers("system: {providers: {far: {driver: htcondor}}}")


def test_a_library_whose_parent_package_is_missing_is_named_too(monkeypatch):
    for name in [name for name in sys.modules if name.startswith("radical.")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "radical", None)
    with pytest.raises(Fault, match=r"pip install 'radical\.pilot"):
        providers("system: {providers: {far: {driver: pilot}}}")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("far: {driver: slurm}", "no provider driver 'slurm'"),
        ("far: {driver: oar, kepalive: 1}", "did you mean 'keepalive'"),
        ("far: {driver: oar, attempts: 0}", "1 or more"),
        ("../x: {driver: oar}", "a provider's name"),
    ],
)
def test_a_wrong_provider_is_named_with_its_line(text, words):
    with pytest.raises(Fault, match=f"site.yaml line 1: .*{words}"):
        providers(f"system: {{providers: {{{text}}}}}")
