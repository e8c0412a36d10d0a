import pytest

from cobaltlike.config.reader import SettingsError
from cobaltlike.model.nodes import Node


@pytest.fixture(params=["ipmi", "redfish"])
def outlet(request, switchboard, secret):
    def find(power, **settings):
        login = {"user": "root", "password_file": secret("hunter2")}
        board = switchboard(driver=request.param, port=700, **login, **settings)
        return board.routes(Node("n7", {"power": power}))[0][0].outlet

    return find


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ("10.0.1.7", "10.0.1.7"),
        ("10.0.1.7:700", "10.0.1.7"),
        ("N7-BMC:6230", "n7-bmc:6230"),
        ("FD00:0::7", "[fd00::7]"),
        ("[fd00::7]:700", "[fd00::7]"),
        ("[fd00::7]:6230", "[fd00::7]:6230"),
    ],
)
def test_a_bmc_has_one_spelling_so_that_two_nodes_cannot_share_it(outlet, given, meant):
    assert outlet(f"c:{given}") == meant


@pytest.mark.parametrize("given", ["-oops", "a:0", "a:70000", "a:b", "[fd00::7", "10.0.1", "a b"])
def test_what_is_no_address_is_refused(outlet, given):
    with pytest.raises(ValueError, match="address"):
        outlet(f"c:{given}")


def test_a_login_in_the_wiring_is_refused_and_not_repeated(outlet):
    with pytest.raises(ValueError, match="takes no login") as caught:
        outlet("c:root:hunter2@n7-bmc")
    assert "hunter2" not in str(caught.value)


def test_a_bare_controller_uses_the_template(outlet):
    assert outlet("c", address="{node}-bmc") == "n7-bmc"
    assert outlet("c:other", address="{node}-bmc") == "other"


def test_the_node_itself_is_never_taken_for_its_bmc(outlet):
    with pytest.raises(ValueError, match="the BMC has no address"):
        outlet("c")


@pytest.mark.parametrize("template", ["bmc", "{name}-bmc", "{node}-{rack}"])
def test_a_template_must_vary_with_the_node(outlet, template):
    with pytest.raises(SettingsError, match=r"c\.address: .* needs \{node\}"):
        outlet("c", address=template)
