"""A script's contents in add_jobs."""

import pytest

from cobaltlike.faults import Fault


def test_same_script_needs_an_earlier_job_with_that_command(world):
    specs = [world.spec(script="aWQK"), world.spec(command="/other", same_script=True)]
    with pytest.raises(Fault, match="no earlier job of this call has a script for '/other'"):
        world.called_by("alice").add_jobs(specs)
