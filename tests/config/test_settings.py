import pytest

from cobaltlike.config.reader import MAX_BYTES, SettingsError
from cobaltlike.config.settings import Rebuild, Settings, load_settings
from cobaltlike.system.drivers import Drivers

SAMPLE = """\
state_dir: state
admins: [no, alice]
system:
  min_walltime: 1:30
  pools:
    default: &base
      rebuild: image-change
      build_timeout: 20m
    gpu:
      <<: *base
      build_timeout: 1h
"""


@pytest.fixture
def load(tmp_path):
    def load(content):
        file = tmp_path / "site.yaml"
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_settings(file)

    return load


def test_values_are_read_by_the_type_that_is_wanted(load, tmp_path):
    settings = load(SAMPLE)
    assert settings.state_dir == tmp_path / "state"
    assert settings.admins == ("no", "alice")
    assert settings.system.min_walltime_s == 5400
    gpu = settings.system.pool("gpu")
    assert (gpu.rebuild, gpu.build_timeout_s) == (Rebuild.IMAGE_CHANGE, 3600)


def test_an_empty_file_gives_the_defaults(load):
    assert load("# nothing yet\n") == load("system:\n") == Settings()
    assert Settings().system.min_walltime_s == 15 * 60
    assert Settings().system.pool("default").rebuild is Rebuild.ALWAYS


@pytest.mark.parametrize(
    "saved",
    [
        SAMPLE.replace("\n", "\r\n").encode(),
        SAMPLE.encode("utf-8-sig"),
        SAMPLE.encode("utf-16"),
        f"# café\n{SAMPLE}".encode("cp1252"),
        f"---\n{SAMPLE}".replace("\n", "  \n").encode(),
    ],
)
def test_how_a_file_was_saved_does_not_matter(load, saved):
    assert load(saved) == load(SAMPLE)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sytem:\n  a: 1", "line 1: unknown key 'sytem'; did you mean 'system'?"),
        (
            "system:\n\n  hold_tme: 3",
            "line 3: system: unknown key 'hold_tme'; did you mean 'hold_time'?",
        ),
        (
            "system:\n  pools:\n    a: {rebuild: allways}",
            "3: system.pools.a.rebuild: 'allways' is not a choice here; did you mean 'always'?",
        ),
        ("system: {hold_time: soon}", "system.hold_time: 'soon' is not a length of time"),
        ("system: {hold_time: 0}", "must be longer than 0"),
        ("system: {callback: {port: 70000}}", "'70000' is not a port"),
        ("system: 3", "line 1: system: expected 'key: value' lines"),
        ("run_dir: [a]", "expected a single value"),
        ("run_dir:", "run_dir: the value is missing"),
        ("account: a\naccount: b", "line 2: 'account' is given twice"),
        ("system:\n\thold_time: 3", "line 2: this is not YAML (indent with spaces, not tabs)"),
        ("account:\xa0a\nsystem: {}", "line 1 has a no-break space"),
        ("a: \x01", "line 1: YAML allows no control characters"),
        (b"\n# caf\x81", "this is not text in UTF-8, UTF-16 or Windows-1252"),
        ("[" * 5000, "nested too deeply"),
        ("system: &a {<<: *a}", "an alias refers to itself"),
        pytest.param("#" * (MAX_BYTES + 1), "larger than the limit of 4 MiB", id="huge"),
    ],
)
def test_a_mistake_is_reported_with_its_place(load, text, message):
    with pytest.raises(SettingsError) as caught:
        load(text)
    assert message in str(caught.value)
    assert "site.yaml" in str(caught.value)


@pytest.mark.parametrize(
    ("section", "message"),
    [
        (
            "{driver: snpm}",
            "system.power.p.driver: there is no power driver 'snpm'; did you mean 'snmp'?",
        ),
        ("{address: a}", "'driver' is required"),
        ("{driver: snmp, adress: a}", "unknown key 'adress'; did you mean 'address'?"),
        ("{driver: snmp, address: a, staggre: 1}", "did you mean 'stagger'?"),
        ("{driver: snmp, address: a, model: apc-rdpu}", "did you mean 'apc-rpdu'?"),
        ("{driver: snmp, address: a, model: sentry3}", "'community_file' is required"),
        (
            "{driver: snmp, address: a, community_file: hunter2}",
            "cannot read the file that this names",
        ),
    ],
)
def test_a_drivers_own_settings_are_checked_too(load, section, message):
    settings = load(f"system:\n  power:\n    p: {section}")
    with pytest.raises(SettingsError, match="line 3") as caught:
        Drivers.from_settings(settings.system, reactor=None)
    assert message in str(caught.value)
    assert "hunter2" not in str(caught.value)
