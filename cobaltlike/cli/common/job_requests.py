"""Shows what a job asks for, in the words of qsub's flags."""

import shlex
from typing import Any

from cobaltlike.cli.common.output import hosts


def role_text(role: dict[str, Any]) -> str:
    """Such as: client:2 --image debian@3 --network lan (node[02-03])."""
    words = [f"{role['name']}:{role['nodes']}"]
    if role["where"]:
        words += ["--where", role["where"]]
    if role["kernel"]:
        words += ["--image", role["kernel"]]
    for network in role["networks"]:
        words += ["--network", network]
    return shlex.join(words) + (f" ({hosts(role['location'])})" if role["location"] else "")


def roles_text(roles: list[dict[str, Any]] | None) -> str:
    return "; ".join(map(role_text, roles or ()))
