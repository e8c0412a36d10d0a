"""What is asked of OAR."""

import re
from pathlib import Path

import pytest

from cobaltlike.config.reader import SettingsError, parse
from cobaltlike.providers import LeaseRequest, Refused, Site, Unreachable, oar
from cobaltlike.providers.oar import Oar, submission


def settings(text=""):
    return parse(text, Path("/etc/site.yaml")).read(Oar.Settings)


def wish(**attrs):
    return LeaseRequest("site-7", "ann", 3, 90000.5, attrs=attrs)


def test_the_command_line():
    site = settings("{types: deploy, optional_types: [exotic, deploy], options: [-q, night]}")
    assert submission(site, wish(cluster="red", types="exotic, deploy")) == [
        *("oarsub", "--name=site-7", "--directory=/", "--stdout=/dev/null", "--stderr=/dev/null"),
        "--resource={cluster='red'}/nodes=3,walltime=25:01:01",
        *("--type=deploy", "--type=exotic", "-q", "night"),
        "env COBALTLIKE_LEASE=site-7 sleep 315360000",
    ]
    assert Oar.check(site, wish()) == 3


def test_a_cluster_narrows_each_group_of_the_site_s_expression():
    site = settings("""{cluster: red, resources: "{a=1 OR b+1=2}/switch=1/nodes=$nodes+/disk=1"}""")
    expression = "{(a=1 OR b+1=2) AND cluster='red'}/switch=1/nodes=3+{cluster='red'}/disk=1"
    assert f"--resource={expression},walltime=25:01:01" in submission(site, wish())


@pytest.mark.parametrize(
    ("attrs", "complaint"),
    [
        ({"clutser": "red"}, "unknown attribute 'clutser'; did you mean 'cluster'?"),
        ({"resources": "/nodes=99"}, "unknown attribute 'resources'"),
        ({"cluster": "red'}/nodes=99+{1='1"}, "attribute cluster: .* is not a name"),
        ({"cluster": True}, "attribute cluster: True is not text"),
        ({"types": "deploy"}, "attribute types: 'deploy' is not among this site's optional_types"),
        ({"types": ","}, "attribute types: the list is empty"),
    ],
)
def test_a_misshapen_attribute_is_refused_by_name(attrs, complaint):
    with pytest.raises(Refused, match=complaint):
        Oar.check(settings(), wish(**attrs))


@pytest.mark.parametrize("text", ["/nodes=2", "/nodes=$nodes,walltime=2", "/nodes=ALL/core=$nodes"])
def test_an_expression_must_leave_size_and_time_to_the_job(text):
    with pytest.raises(SettingsError, match=r"line 1: resources: .* is not a resource expression"):
        settings(f"resources: {text}")


def test_a_front_end_that_hangs_is_given_up(tmp_path, monkeypatch):
    (ssh := tmp_path / "ssh").write_text("#!/bin/sh\nexec sleep 600\n")
    ssh.chmod(0o755)
    monkeypatch.setattr(oar, "_PATIENCE_S", 0.1)
    site = settings(f"{{frontend: localhost, ssh: {{program: {ssh}}}}}")
    with pytest.raises(Unreachable, match="oarstat gave no answer"):
        Oar(site, Site("site-", 60, "", "")).find_ours()


def test_the_example_names_every_setting(pytestconfig):
    text = (pytestconfig.rootpath / "etc/cobaltlike/providers/oar.yaml").read_text()
    section = parse(re.sub(r"(?m)^( +)#(?=\w|  )", r"\1", text), Path("/etc/site.yaml"))
    (part,) = section.entries()["system"].entries()["providers"].entries().values()
    assert Oar.check(part.read(Oar.Settings, skip=["driver"]), wish()) == 3
    assert len(part.entries()) == 1 + len(Oar.Settings.__struct_fields__)
