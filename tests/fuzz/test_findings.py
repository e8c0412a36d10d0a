"""Inputs that once hung a parser or a daemon, or made it fail in Python's words."""

from pathlib import Path

import pytest
from support.fuzzing import capped

from cobaltlike.cli.jobs._directives import read_directives
from cobaltlike.config.settings import parse_settings
from cobaltlike.faults import Fault
from cobaltlike.inventory.headings import is_secret
from cobaltlike.parsing import hostlists
from cobaltlike.parsing.formula import Formula
from cobaltlike.parsing.local_time import zone_named


def test_chained_comparisons_within_each_other_are_scored_at_once():
    with capped():
        assert Formula("0<(" * 45 + "size" + ")<9" * 45).score({"size": 1}) == 1


@pytest.mark.parametrize("text", ["size" + ".a" * 490, "[" + "1+" * 490 + "1]"], ids=len)
def test_a_deep_formula_is_refused_whatever_it_is_made_of(text):
    with pytest.raises(ValueError, match="nested 50 deep"):
        Formula(text)


@pytest.mark.filterwarnings("error")
def test_a_formula_causes_no_warning_of_pythons():
    assert Formula("1if size else 2").score({"size": 1}) == 1


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("n[1-1_000_000_000]!a", "neither a number nor FIRST-LAST"),
        ("n[1-2-3-4-5]!a", "neither a number nor FIRST-LAST"),
        (f"n[1-{'9' * 5000}]", "neither a number nor FIRST-LAST"),
        ("n" * 60_000 + "[1-99999]", "limit of 255 characters"),
        *((text, "needs names on both sides") for text in ("!a", "a&", "a!^b", "a,!b")),
    ],
    ids=lambda text: text[:24],
)
def test_a_wrong_range_is_refused_before_it_is_expanded(text, words):
    with capped(), pytest.raises(ValueError, match=words):
        hostlists.expand(text)


def test_operators_go_from_left_to_right_and_read_ranges_as_lists_do():
    assert hostlists.expand("n[08-100] ! n[09-99],a,b&n08") == ["n08"]
    assert hostlists.expand("n[1-3]^n[2-4],a") == ["a", "n1", "n4"]


def test_a_user_who_names_a_great_many_unknown_nodes_is_told_of_some(world):
    with capped(), pytest.raises(Fault, match=r"no node n\[5-104\] and 99,895 more$"):
        world.submit(attrs={"location": "n[1-99999]"})


def test_a_name_of_very_many_digits_is_only_unknown(world):
    world.scheduler.disable()
    with pytest.raises(Fault, match=r"cannot have 9{197}\.\.\.: taken, down or unknown"):
        world.queue_manager.run_jobs([{"jobid": world.submit()}], ["9" * 5000])


def test_a_hold_for_what_is_no_jobs_id_is_refused_and_the_scheduler_goes_on(world):
    with pytest.raises(Fault, match=r"jobid: .* is not a name"):
        world.system.reserve_resources_until(["n1"], 1_900_000_000, "9" * 5000)
    assert world.reach(world.submit(4), "done")["outcome"] == "completed"


def test_a_query_that_is_too_wide_changes_no_reservation(world):
    wide, scheduler = {f"k{number}": "*" for number in range(200)}, world.scheduler
    spec = {"name": "a", "start": 1_900_000_000, "duration": 60, "partitions": "n1"}
    scheduler.add_reservations([spec])
    for method, *arguments in (
        (scheduler.add_reservations, [spec | wide | {"name": "b", "partitions": "n2"}]),
        (scheduler.set_reservations, [wide], {"duration": 5}),
        (scheduler.del_reservations, [wide]),
    ):
        with pytest.raises(Fault, match="at most 128 fields"):
            method(*arguments)
        assert scheduler.get_reservations([dict.fromkeys(spec, "*")]) == [spec]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (r'account: "\UFFFFFFFF"', "stands for no character"),
        (r'run_dir: "\ud800"', "half of a character"),
        (r'run_dir: "\0"', "no value can hold a NUL"),
        ("%YAML " + "9" * 5000, "no such version"),
        ("dashboard: {port: " + "9" * 5000 + "}", "is not a port"),
    ],
    ids=lambda text: text[:24],
)
def test_yaml_that_python_cannot_hold_is_refused_by_its_line(text, words):
    with pytest.raises(Fault, match=f"f line 1: .*{words}"):
        parse_settings(text, Path("f"))


@pytest.mark.parametrize("name", ["a/" * 2000 + "b", "a." * 2000 + "a/b", "__init__/a"], ids=len)
def test_what_is_no_time_zone_is_not_imported(name):
    with pytest.raises(ValueError, match="is not a time zone"):
        zone_named(name)


def test_a_very_long_heading_or_cell_is_searched_for_logins_at_once():
    with capped():
        assert not is_secret("a_" * 60_000, "//a:" * 30_000)
        assert is_secret("a_" * 60_000 + "rootpasswd2", "")


def test_a_directive_of_very_many_words_is_refused_at_once(tmp_path):
    (script := tmp_path / "job").write_text("#COBALT" + " a" * 65_000)
    with capped(), pytest.raises(Fault, match="limit of 5,000 words"):
        read_directives(str(script))
