"""The public API only grows."""

import pytest
from support import public_api


@pytest.fixture(scope="module")
def promises():
    return set(public_api.SNAPSHOT.read_text().splitlines()), public_api.promises()


def test_nothing_public_is_removed_or_changed(promises):
    then, now = promises
    broken = "\n".join(sorted(then - now))
    assert not broken, f"users rely on these, so put them back:\n{broken}"


def test_what_is_new_is_in_the_snapshot(promises):
    then, now = promises
    new = "\n".join(sorted(now - then))
    assert not new, f"if these are to be kept for ever, run 'scripts/freeze api':\n{new}"
