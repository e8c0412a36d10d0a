"""What the inventory makes of a site's settings, of odd text, and of a doubtful folder."""

import os
import subprocess
from types import SimpleNamespace

import pytest
import yaml

from cobaltlike.client import Fault
from cobaltlike.client._remote.inventory import Inventory
from cobaltlike.drivers.launch import Login
from cobaltlike.drivers.ssh import SshSettings
from cobaltlike.system.access.node_access import _on_the_wire

ATTRIBUTES = {"note": '{{ x }} "\\ \x85\u2028 \U0001f600', "no": "no", "cores": 4, "a: b": "#"}
RUN_KEYS = {"user": "ann", "login_key": "secret", "host_public": "ssh-ed25519 AAAA"}
RUN_KEYS |= {"hosts": [{"name": "007", "address": "n.example", "port": 22, "options": []}]}


class Loader(yaml.SafeLoader):
    pass


Loader.add_constructor("!unsafe", lambda loader, node: ("text", loader.construct_scalar(node)))


@pytest.fixture
def inventory(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))

    def make(settings, server="/none", **more):
        facts = {"head": "another", "key": "k", "user": "ann", "env": {}, **more}
        facts |= {"hosts": [["007", "n.example", 0]]}
        facts |= {"logins": [_on_the_wire(Login(settings), "run_keys" in more)]}
        nodes = [{"name": "007", "attributes": ATTRIBUTES}]
        system = SimpleNamespace(call=lambda name, _: facts if name == "get_access" else nodes)
        for module in ("inventory", "logins"):
            monkeypatch.setattr(f"cobaltlike.client._remote.{module}.Connection", lambda *_: system)
        return Inventory(1, server)

    return make


@pytest.mark.parametrize("server", ["/none", "https://head"])
def test_the_sites_options_hold_on_the_head_alone(inventory, server, tmp_path, program):
    settings = SshSettings(port=2200, login="lab\\ann", options=("ProxyJump gate",))
    (tmp_path / "conf").write_text(inventory(settings, server).ssh_config())
    shown = subprocess.check_output([program("ssh"), "-TGF", tmp_path / "conf", "007"], text=True)
    lines = set(shown.splitlines())
    assert {"user lab\\ann", "port 2200", "hostname n.example"} <= lines
    assert {"batchmode no", "clearallforwardings no"} <= lines  # Editors need tunnels.
    assert ("proxyjump gate" in lines) == (server == "/none")


def test_names_and_attributes_stay_text(inventory):
    text = inventory(SshSettings(program="oarsh")).ansible()
    host = yaml.load(text, Loader)["nodes"]["hosts"]["007"]
    assert host["cobalt_attrs"] == {
        key: ("text", value) if isinstance(value, str) else value
        for key, value in ATTRIBUTES.items()
    }
    assert (host["ansible_port"], host["ansible_ssh_executable"]) == (22, ("text", "oarsh"))


@pytest.mark.parametrize("flaw", ["open", "link", "token"])
def test_no_key_is_written_to_a_doubtful_folder(inventory, tmp_path, monkeypatch, flaw):
    top = tmp_path / f"cobaltlike-jobs.{os.geteuid()}"
    (other := tmp_path / "100%h").mkdir(0o700)
    if flaw == "open":
        top.mkdir()
        top.chmod(0o755)
    elif flaw == "link":
        top.symlink_to(other)
    else:
        monkeypatch.setenv("TMPDIR", str(other))
    with pytest.raises(Fault, match="change TMPDIR"):
        inventory(SshSettings(), run_keys=RUN_KEYS)
    assert not list(tmp_path.rglob("key"))


@pytest.mark.parametrize(("role", "group"), [("db", "db"), ("nodes", "role_nodes")])
def test_each_role_is_a_group_and_networks_are_variables(inventory, role, group):
    facts = {"roles": {role: ["007"]}, "networks": {"lan": {"007": "10.240.1.1"}}}
    groups = yaml.load(inventory(SshSettings(), **facts).ansible(), Loader)
    assert groups[group] == {"vars": {"cobalt_role": ("text", role)}, "hosts": {"007": {}}}
    assert groups["nodes"]["hosts"]["007"]["cobalt_networks"] == {"lan": ("text", "10.240.1.1")}
