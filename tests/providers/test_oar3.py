"""Leases from OAR 3, whose commands are a stand-in's."""

import json
import os
import sys
import time

import pytest

from cobaltlike.providers import LeaseRequest, LeaseStatus, Refused, Site
from cobaltlike.providers.oar import Oar


@pytest.fixture
def change(tmp_path, monkeypatch, pytestconfig):
    """Changes a job, as OAR's scheduler would."""
    (jobs := tmp_path / "jobs.json").write_text("{}")
    stand_in = pytestconfig.rootpath / "tests/support/allocators/oar3_commands.py"
    for name in ("oarsub", "oarstat", "oardel", "oarwalltime"):
        line = f'exec {sys.executable} -IS {stand_in} {jobs} {name} "$@"'
        (tmp_path / name).write_text(f"#!/bin/sh\n{line}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")

    def change(handle, **values):
        stored = json.loads(jobs.read_text())
        stored[handle] |= values
        jobs.write_text(json.dumps(stored))

    return change


@pytest.fixture
def oar(change):
    return Oar(Oar.Settings(optional_types=("banned",)), Site("site-", 60, "", ""))


def wish(nodes=2, **attrs):
    return LeaseRequest("site-7", "ann", nodes, 600, attrs=attrs)


def test_a_lease_is_granted_extended_and_given_back(oar, change):
    handle = oar.request(wish())
    assert oar.request(wish()) == handle and oar.find_ours() == {handle: "site-7"}
    assert oar.poll(handle).reason == f"OAR job {handle} is Waiting"
    change(handle, state="Running", nodes=["n1", "n2"])
    assert oar.poll(handle).hosts == ("n1", "n2")
    oar.extend(handle, 1200)
    with pytest.raises(Refused, match="Forbidden"):
        oar.extend(handle, 9000)
    oar.release(handle)
    gone = oar.poll(handle)
    assert gone.standing is LeaseStatus.GONE and "FRAG_JOB_REQUEST" in gone.reason
    assert oar.find_ours() == {}


def test_a_lease_that_is_given_back_while_it_waits_is_gone(oar):
    oar.release(handle := oar.request(wish()))
    assert oar.poll(handle).standing is oar.poll("99").standing is LeaseStatus.GONE


@pytest.mark.parametrize(
    ("request_", "words"),
    [(wish(3), "not enough resources"), (wish(types="banned"), "not allowed")],
)
def test_what_oar_will_never_grant_is_refused(oar, request_, words):
    with pytest.raises(Refused, match=words):
        oar.request(request_)


@pytest.mark.parametrize("key", ["scheduledStart", "scheduled_start"])
def test_oar_2_has_two_names_for_the_expected_start(oar, change, key):
    handle = oar.request(wish())
    change(handle, **{key: time.mktime((2030, 1, 2, 3, 4, 0, 0, 0, -1))})
    assert oar.poll(handle).reason.endswith("to start at 2030-01-02 03:04")
