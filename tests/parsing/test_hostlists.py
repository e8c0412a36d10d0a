import pytest
from ClusterShell.NodeSet import NodeSet
from hypothesis import given, settings
from hypothesis import strategies as st

from cobaltlike.parsing.hostlists import expand, expand_as_written, fold

# Few shapes and numbers near the changes of width, so that names fold into each other often.
SHAPES = ["n{}", "{}", "n{}.lab.example", "r{}n{}", "10.0.{}.{}", "c{}-{}x{}", "n{}0", "n0{}-ib"]
numbers = st.builds(
    str.zfill,
    st.sampled_from(["0", "1", "2", "8", "9", "10", "11", "99", "100"]),
    st.integers(1, 4),
)


@st.composite
def families(draw):
    shapes = st.sampled_from(draw(st.lists(st.sampled_from(SHAPES), min_size=1, max_size=2)))
    return draw(st.sets(st.builds(str.format, shapes, numbers, numbers, numbers), max_size=25))


@pytest.mark.real
@settings(max_examples=500)
@given(families())
def test_no_host_is_renamed_by_folding_and_expanding(names):
    folded = fold(names)
    assert sorted(expand(folded)) == sorted(expand_as_written(folded)) == sorted(names)


@given(st.integers(0, 120), st.integers(1, 30), st.integers(1, 4))
def test_a_run_of_hosts_is_folded_to_a_range_that_others_read_alike(first, more, width):
    names = [f"n{number:0{width}}.lab" for number in range(first, first + more + 1)]
    assert fold(names).count("n") == 1
    assert expand(fold(names)) == names
    assert set(NodeSet(fold(names))) == set(names)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("n[3,1-2],a", "n3 n1 n2 a"),
        ("n[1,01,001,1]", "n1 n01 n001 n1"),
        ("n[098-100]", "n098 n099 n100"),
        ("n0[9-10]", "n09 n010"),
        ("r[1-2]n[01,03]", "r1n01 r1n03 r2n01 r2n03"),
        ("n[1-5/2] m[1, 2],", "n1 n3 n5 m1 m2"),
    ],
)
def test_ranges_keep_their_written_order(text, names):
    assert expand_as_written(text) == names.split()


def test_a_padded_range_may_outgrow_its_padding():
    names = expand("n[01-100]")
    assert (len(names), names[0], names[-1]) == (100, "n01", "n100")


def test_ranges_can_be_subtracted():
    assert expand("n[1-4]!n[2-3]") == ["n1", "n4"]


@pytest.mark.parametrize("text", ["n[1-010]", "n[]", "n[a-c]", "n1]", "n[[1]]", "n[1-4/0]"])
def test_what_is_no_range_is_refused(text):
    with pytest.raises(ValueError, match="not a host range"):
        expand(text)


@given(st.sets(st.integers(0, 120), min_size=2), st.integers(1, 4), st.sampled_from(["n", "a.b-"]))
def test_plain_names_are_folded_as_clustershell_would(numbers, width, stem):
    names = [f"{stem}{number:0{width}}" for number in numbers]
    if width == 1 or len(set(map(len, names))) == 1:
        assert fold(names) == str(NodeSet.fromlist(names))
    assert set(expand(fold(names))) == set(names)
