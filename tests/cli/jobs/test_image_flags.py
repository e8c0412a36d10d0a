"""What qsub and Python send for an image, its kernel options and its user data."""

import codecs
from pathlib import Path

import pytest

from cobaltlike.cli.jobs import qsub
from cobaltlike.client._jobs import Job, specs_of
from cobaltlike.client._submitted_files import MAX_USER_DATA
from cobaltlike.faults import Fault


@pytest.fixture
def submit(tmp_path, monkeypatch):
    def submit(*flags, directive=""):
        Path("job").write_text(f"#!/bin/sh\n{directive}\ntrue\n")
        Path("job").chmod(0o755)
        qsub.main("qsub", [*flags, "./job"])
        return specs.pop()

    specs = []
    job = {"jobid": 1}
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(qsub, "_submit", lambda parser, spec, script: specs.append(spec) or job)
    return submit


def test_image_and_user_data_work_as_flags_and_on_cobalt_lines(submit):
    Path("data").write_bytes(codecs.BOM_UTF8 + "#cloud-config\r\né".encode())
    flags = "--image deb@2 --user-data data"
    for spec in (submit(*flags.split()), submit(directive=f"#COBALT {flags}")):
        assert (spec["kernel"], spec["user_data"]) == ("deb@2", "#cloud-config\r\né")
    assert "user_data" not in submit()


@pytest.mark.limit("A job's user data", "client._submitted_files.MAX_USER_DATA")
def test_user_data_has_a_limit(submit):
    Path("data").write_text("x" * MAX_USER_DATA)
    assert len(submit("--user-data", "data")["user_data"]) == 65536
    Path("data").write_text("x" * (MAX_USER_DATA + 1))
    with pytest.raises(Fault, match="over the limit of 64 KiB"):
        submit("--user-data", "data")


@pytest.mark.parametrize("data", [b"\xe9", "text".encode("utf-16"), "text".encode("utf-16-le")])
def test_user_data_must_be_text(submit, data):
    Path("data").write_bytes(data)
    with pytest.raises(Fault, match="data is not UTF-8 text"):
        submit("--user-data", "data")


def test_python_sends_them_too():
    (spec,) = specs_of([Job("true", image="deb@2", kernel_options="a=1", user_data="text")])
    assert (spec["kernel"], spec["kerneloptions"], spec["user_data"]) == ("deb@2", "a=1", "text")
