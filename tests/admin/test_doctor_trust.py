"""The doctor's warnings about settings that weaken the separation of users."""

from pathlib import Path

import pytest

from cobaltlike.admin.doctor import trust
from cobaltlike.admin.install import SHIPPED
from cobaltlike.config.settings import load_settings, parse_settings


def nested(key, value):
    for word in reversed(key.split(".")):
        vlans = ", vlans: 100-110" * (word == "switches")
        value = f"{{{word}: {value}{vlans}}}"
    return value


def found(text):
    return list(trust.check(parse_settings(text, Path("test.yaml"))))


def test_the_shipped_settings_weaken_nothing():
    assert not list(trust.check(load_settings(SHIPPED / "cobaltlike/cobaltlike.yaml")))


@pytest.mark.parametrize(
    ("key", "weak", "sound"),
    [
        ("forker.allow_root", "true", "false"),
        ("forker.script_memory", "null", "4G"),
        ("forker.script_memory", "100%", "50%"),
        ("forker.script_tasks", "null", "100"),
        ("calls.share", "100%", "50%"),
        ("system.agent.options", "quiet cobaltlike.shell", "quiet"),
        ("system.pools.a.erase", "never", "zeros"),
        ("system.pools.a.rebuild", "never", "always"),
        ("system.pools.a.rebuild", "image-change", "user-change"),
        ("system.pools.a.keep_disks", "[serial=1]", "[]"),
    ],
)
def test_each_weak_setting_is_named(key, weak, sound):
    (finding,) = found(nested(key, weak))
    assert finding.is_warning and finding.problem.startswith(f"{key} ")
    assert not found(nested(key, sound))


@pytest.mark.parametrize(
    ("device", "driver", "key", "weak", "sound"),
    [
        ("system.power.a", "snmp", "version", "2c", "3"),
        ("system.power.a", "ipmi", "interface", "lan", "lanplus"),
        ("console.servers.a", "ipmi", "cipher_suite", "0", "17"),
        ("system.power.a", "redfish", "scheme", "http", "https"),
        ("system.power.a", "redfish", "verify_tls", "false", "true"),
        ("system.networks.switches.a", "netmiko", "check_host_key", "false", "true"),
    ],
)
def test_so_is_each_device_whose_login_is_exposed(device, driver, key, weak, sound):
    (finding,) = found(nested(device, f"{{driver: {driver}, {key}: {weak}}}"))
    assert finding.problem.startswith(f"{device}.{key} is {weak}, so ")
    assert not found(nested(device, f"{{driver: {driver}, {key}: {sound}}}"))


def test_a_weak_default_counts_and_a_broken_device_is_left_to_other_checks():
    (finding,) = found("system: {power: {a: {driver: snmp}, b: {driver: ipmi, cipher_suite: x}}}")
    assert "system.power.a.version is not set" in finding.problem
