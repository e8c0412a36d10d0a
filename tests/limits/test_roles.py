"""The roles, networks and likeness that a job asks for."""

import pytest
from support.world import user

from cobaltlike.queue_manager.jobs.specs import read_submissions


def read(**fields):
    (values,) = read_submissions([{"walltime": 5, "command": "x", **fields}], user("ann"))
    return values


def names(count):
    return [f"a{number}" for number in range(count)]


@pytest.mark.limit("Roles of a job", "queue_manager.requests.roles.MAX_ROLES")
def test_roles(both_sides, most):
    def attempt(count):
        return read(roles=[{"name": name, "nodes": 1} for name in names(count)])

    assert both_sides(attempt, f"limit of {most} roles")["nodes"] == most


@pytest.mark.limit("Private networks of a job", "queue_manager.requests.roles.MAX_NETWORKS")
def test_networks_of_the_job_and_its_roles_together(both_sides, most):
    def attempt(count):
        return read(
            networks=["own"], roles=[{"name": "a", "nodes": 1, "networks": names(count - 1)}]
        )

    both_sides(attempt, f"limit of {most}")


@pytest.mark.limit("Characters in a role or network name", "queue_manager.requests.roles.MAX_NAME")
def test_names(both_sides, most):
    both_sides(lambda size: read(nodes=1, networks=["a" * size]), f"limit of {most}")
    both_sides(lambda size: read(roles=[{"name": "a" * size, "nodes": 1}]), f"limit of {most}")


@pytest.mark.limit("Attributes in which nodes are alike", "queue_manager.requests.roles.MAX_ALIKE")
def test_alike(both_sides, most):
    both_sides(lambda count: read(nodes=1, alike=names(count)), f"limit of {most} attributes")
