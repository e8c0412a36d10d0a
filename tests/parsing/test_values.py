import pytest
from hypothesis import given
from hypothesis import strategies as st

from cobaltlike.model.nodes import Node, Phase
from cobaltlike.parsing import fields, hostlists
from cobaltlike.parsing.addresses import parse_host, parse_mac
from cobaltlike.parsing.durations import as_clock, as_minutes, as_words, parse_duration
from cobaltlike.parsing.text import is_name, natural_key, printable


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("90", 5400),
        ("15.0", 900),
        (" 0.5 ", 30),
        ("1:30", 5400),
        ("00:60:00", 3600),
        ("01:02:03:04", 93784),
        ("1h30m", 5400),
        ("2d 1s", 172801),
    ],
)
def test_walltimes_as_people_write_them(text, seconds):
    assert parse_duration(text, bare_unit_s=60) == seconds


@pytest.mark.parametrize("text", ["", "-5", "nan", "inf", "1e9", "1:2:3:4:5", "1x", "3651d", "٣"])
def test_what_is_no_length_of_time_is_refused(text):
    with pytest.raises(ValueError, match=r"not a length of time|ten years"):
        parse_duration(text)


@given(st.integers(0, 10**8))
def test_durations_survive_every_spelling(seconds):
    assert parse_duration(as_clock(seconds)) == parse_duration(as_words(seconds)) == seconds
    assert fields.minutes(as_minutes(seconds)) == seconds


def test_whole_minutes_are_ints_for_cobalts_qstat():
    assert repr(as_minutes(900.0)) == "15"


@pytest.mark.parametrize(
    "text",
    ["0A:0B:0C:0D:0E:0F", "0a-0b-0c-0d-0e-0f", "0a0b.0c0d.0e0f", "0a0b0c0d0e0f", "a:b:c:d:e:f"],
)
def test_macs_have_one_spelling(text):
    assert parse_mac(text) == "0a:0b:0c:0d:0e:0f"


@pytest.mark.parametrize("text", ["aa:bb:cc", "../../etc/passwd", "gg:00:00:00:00:00", ""])
def test_what_is_no_mac_is_refused(text):
    with pytest.raises(ValueError, match="six octets"):
        parse_mac(text)


@pytest.mark.parametrize("text", ["-f", "10.0.0.256", "a b", "fe80::1%eth0;x"])
def test_what_is_no_host_is_refused(text):
    with pytest.raises(ValueError, match="not an IP address or a host name"):
        parse_host(text)


@pytest.mark.parametrize("text", ["", "*", "-rf", "a;b", "a/b", "a..b", "a:b", "a\n", "x" * 129])
def test_names_cannot_reach_a_shell_or_leave_a_folder(text):
    assert not is_name(text)


def test_n2_sorts_before_n10():
    assert sorted(["n10", "m1", "n2", "n02", "10"], key=natural_key) == [
        "10",
        "m1",
        "n02",
        "n2",
        "n10",
    ]


def test_escapes_are_spelt_out():
    assert printable("a\x1b[2J\nü\x9b") == r"a\x1b[2J\nü\x9b"


@pytest.mark.real
@given(st.sets(st.from_regex(r"\A(n|r[01]?[0-9]n)[0-9]{1,3}(-ib)?\Z"), max_size=12))
def test_folding_never_renames_a_host(names):
    assert set(hostlists.expand(hostlists.fold(names))) == names


def test_host_ranges():
    assert hostlists.expand("n[08-10],x") == ["n08", "n09", "n10", "x"]
    assert hostlists.fold(["n02", "n01", "n04"]) == "n[01-02,04]"


@pytest.mark.parametrize("text", ["n[1-999999999]", "r[1-999]n[1-999]", "n[3-1]", "n[1"])
def test_absurd_ranges_are_refused_without_being_expanded(text):
    with pytest.raises(ValueError, match=r"limit of 100,000|not a host range"):
        hostlists.expand(text)


def test_a_transition_that_the_table_lacks_is_an_error():
    with pytest.raises(RuntimeError, match="cannot go from off to ready"):
        Node("n1").moved(Phase.READY, 0)
