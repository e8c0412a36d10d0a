"""--role, and the --where, --image and --network that belong to the role before them.

Before the first --role, they are the whole job's. `options.roles` has the roles as on the wire.
"""

import argparse
from typing import Any

from cobaltlike.cli.common.arguments import count
from cobaltlike.parsing.text import quoted

#: The namespace's attributes that a role has too.
_OF_ROLE = ("where", "kernel", "networks")


class AddRole(argparse.Action):
    """An empty value adds none, which lets qalter remove a job's roles."""

    def __call__(self, parser: Any, options: argparse.Namespace, role: Any, flag: Any = "") -> None:
        options.roles = [*(options.roles or ()), *([role] if role else ())]


class SetForRole(argparse.Action):
    """Expressions and networks add up when they are repeated. The last image counts."""

    def __call__(self, parser: Any, options: argparse.Namespace, new: Any, flag: Any = "") -> None:
        values = options.roles[-1] if options.roles else vars(options)
        old = values.get(self.dest)
        if self.dest == "networks":
            new = [*(old or ()), *new]
        elif self.dest == "where" and old and new:
            new = f"({old}) and ({new})"
        values[self.dest] = new


def role(text: str) -> dict[str, Any] | None:
    if not text:
        return None
    name, colon, nodes = text.partition(":")
    if not (name and colon):
        raise ValueError(f"{quoted(text)} is not NAME:COUNT, such as server:1")
    return {"name": name, "nodes": count(nodes)}


def names(text: str) -> list[str]:
    return text.replace(",", " ").split()


def set_aside(options: argparse.Namespace) -> dict[str, Any]:
    """Take out what #COBALT lines have set, so that no later flag goes to their last role."""
    taken = {key: getattr(options, key) for key in ("roles", *_OF_ROLE)}
    vars(options).update(dict.fromkeys(taken))
    return taken


def put_back(options: argparse.Namespace, taken: dict[str, Any]) -> None:
    """Networks add up. Otherwise the command line wins, and its roles replace all of the others."""
    for key, value in taken.items():
        if getattr(options, key) is None:
            setattr(options, key, value)
        elif key == "networks" and options.networks:
            options.networks = [*(value or ()), *options.networks]
