"""Which labs have the agent."""

import pytest
import yaml

from cobaltlike.faults import Fault
from cobaltlike.lab.faults import NodeFault, set_fault
from cobaltlike.lab.generate_config import LabOptions, generate_config
from cobaltlike.lab.layout import Folder


def generate(path, *assignments, **options):
    return generate_config(Folder(path), LabOptions(assignments=assignments, **options))[1]


def test_a_new_lab_has_the_agent_on_ports_of_its_own(tmp_path):
    agent = generate(tmp_path, "system.agent.discover=true").system.agent
    port = Folder(tmp_path).read_wiring().port
    assert (agent.port, agent.image_port, agent.discover) == (port + 7, port + 8, True)


@pytest.mark.parametrize("is_new", [True, False])
@pytest.mark.parametrize("switch", ["network=", "system.agent="])
def test_it_stays_off_once_it_or_the_network_is_switched_off(tmp_path, switch, is_new):
    assert is_new or generate(tmp_path).system.agent
    assert generate(tmp_path, switch).system.agent is None
    assert generate(tmp_path, nodes=200, boot_seconds=2).system.agent is None


def test_the_settings_of_a_lab_of_0_1_0_gain_it(tmp_path):
    generate(tmp_path)
    file = Folder(tmp_path).settings
    old, new = (yaml.safe_load(file.read_text()) for _ in range(2))
    del old["image_store"], old["system"]["agent"], old["system"]["pools"]["default"]["launch"]
    file.write_text(yaml.safe_dump(old))
    generate(tmp_path)
    assert yaml.safe_load(file.read_text()) == new


def test_growth_lengthens_the_deadlines_that_nobody_has_edited(tmp_path):
    generate(tmp_path, "system.pools.default.build_timeout=3s")
    pool = generate(tmp_path, nodes=100).system.pools["default"]
    assert (pool.build_timeout_s, pool.boot_timeout_s) == (3, 24)


def test_a_guest_cannot_have_a_disk_fault(tmp_path):
    generate(tmp_path)
    folder = Folder(tmp_path)
    folder.wiring.write_text(folder.wiring.read_text().replace('"vm":false', '"vm":true'))
    with pytest.raises(Fault, match="only a simulated node can have the fault no-disk"):
        set_fault(folder, ["node01"], NodeFault.NO_DISK)
