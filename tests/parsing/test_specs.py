from operator import itemgetter

import pytest

from cobaltlike.faults import Fault
from cobaltlike.parsing.queries import MAX_KEYS, MAX_SCANS, View, keys_of

VIEW = View("id", {key: itemgetter(key) for key in ("id", "user", "env")}, {"env": None})
RECORDS = {1: {"id": 1, "user": "ann", "env": "a"}, 2: {"id": 2, "user": "bob", "env": "b"}}


@pytest.mark.parametrize(
    ("specs", "ids"),
    [
        ([], []),
        ([{}], [1, 2]),
        ([{"id": "*", "unknown": "*"}], [1, 2]),
        ([{"id": 1}, {"user": "ann"}], [1]),
        ([{"id": 1, "user": "bob"}], []),
        ([{"id": "1"}], []),
        ([{"id": [1]}], []),
        ([{"user": "a*"}], []),
        ([{"unknown": 1}], []),
        ([{"env": "a"}], []),
    ],
)
def test_selection(specs, ids):
    assert [record["id"] for record in VIEW.select(RECORDS, specs)] == ids


def test_a_report_has_the_union_of_the_keys_and_hides_what_is_private():
    keys = keys_of([{"id": 1, "env": "*"}, {"unknown": "*"}])
    assert VIEW.report(RECORDS.values(), keys, lambda user: user == "ann") == [
        {"id": 1, "env": "a", "unknown": None},
        {"id": 2, "env": None, "unknown": None},
    ]


@pytest.mark.limit("Keys in the specs of one query", "parsing.queries.MAX_KEYS")
@pytest.mark.limit("Specs in one query that name no id or name", "parsing.queries.MAX_SCANS")
def test_a_querys_cost_is_bounded():
    assert len(VIEW.select(RECORDS, [{}] * MAX_SCANS + [{"id": 1}] * 5000)) == 2
    assert len(keys_of([{str(key): "*" for key in range(MAX_KEYS)}])) == MAX_KEYS
    with pytest.raises(Fault, match="at most 100 specs"):
        VIEW.select(RECORDS, [{}] * (MAX_SCANS + 1))
    with pytest.raises(Fault, match="at most 128 fields"):
        keys_of([{str(key): "*" for key in range(MAX_KEYS + 1)}])
