"""An admin's reservation that clashes with others is told the earliest start that fits."""

import pytest
from support.reserving import HOUR, Reserver, allowing

from cobaltlike.faults import Fault
from cobaltlike.parsing.local_time import as_typed


@pytest.fixture
def admin(make_world):
    """In the first hours, n1 and n2 are taken from 1 to 3, and n3 by a user from 1 to 5."""
    world = make_world(scheduler=allowing())
    admin = Reserver(world, "root")
    admin.scheduler = world.scheduler
    admin.reserve("a", partitions="n1:n2", duration=2 * HOUR)
    Reserver(world, "alice").reserve("b", partitions="n3", duration=4 * HOUR)
    return admin


@pytest.mark.parametrize(
    ("fields", "hours"),
    [
        ({"partitions": "n1"}, 3),
        ({"partitions": "n1:n3"}, 5),
        ({"nodes": 3}, 3),
        ({"nodes": 4}, 5),
        ({"partitions": "n1:n3", "maintenance": True}, 3),  # It may override the user's.
    ],
)
def test_the_start_that_it_names_fits_and_a_minute_earlier_does_not(admin, fields, hours):
    advice = f"from then on is '{as_typed(admin.zero + hours * HOUR, 'UTC')}'$"
    for at in (HOUR, hours * HOUR - 60):
        with pytest.raises(Fault, match=f"would overlap.*{advice}"):
            admin.reserve(at=at, **fields)
    assert admin.reserve(at=hours * HOUR, **fields)


def test_a_change_is_told_too(admin):
    admin.reserve(partitions="n1", at=9 * HOUR)
    with pytest.raises(Fault, match=as_typed(admin.zero + 3 * HOUR, "UTC")):
        admin.change(start=admin.zero + HOUR)


def test_it_fits_between_the_windows_of_a_recurring_one_or_never(admin):
    admin.reserve("often", partitions="n4", cycle=3 * HOUR)
    with pytest.raises(Fault, match=as_typed(admin.zero + 2 * HOUR, "UTC")):
        admin.reserve(partitions="n4", duration=2 * HOUR)
    with pytest.raises(Fault, match="no start fits up to"):
        admin.reserve(partitions="n4", duration=2 * HOUR + 60)


@pytest.mark.parametrize("fields", [{"nodes": 5}, {"partitions": "n1", "cycle": 24 * HOUR}])
def test_no_start_is_named_for_too_many_nodes_or_for_a_recurrence(admin, fields):
    with pytest.raises(Fault, match="would overlap") as caught:
        admin.reserve(**fields)
    assert "start" not in str(caught.value)
