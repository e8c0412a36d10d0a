import pytest
from support.limits import rows

from cobaltlike.faults import Fault


@pytest.fixture
def most(request):
    """What the manual gives for the limit that the test is marked with."""
    return rows()[request.node.get_closest_marker("limit").args[0]]


@pytest.fixture
def both_sides(most):
    """`attempt(size)` is refused in these words just past the limit, and works at it."""

    def check(attempt, words, refusal=(Fault, ValueError)):
        with pytest.raises(refusal, match=words):
            attempt(most + 1)
        return attempt(most)

    return check
