"""What the user manual shows of the API, one fact a line, so that an addition changes no other.

The manual's pages on commands and RPC methods are generated from the parsers and from the methods
that are marked public, so those are read from the code. Where the code has more than the manual
shows (routes, fault codes, the fields of a reservation), the manual's text decides.
"""

import argparse
import ast
import configparser
import dataclasses
import inspect
import re
import typing
from contextlib import AbstractContextManager, closing
from enum import Enum
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec

from cobaltlike import client, sweep
from cobaltlike.cli.commands import SUMMARIES
from cobaltlike.cli.common.completing import parser_of
from cobaltlike.component.rpc.decorators import marked
from cobaltlike.config.settings import Settings
from cobaltlike.console.api import Console
from cobaltlike.dashboard import web
from cobaltlike.dashboard.api import Dashboard
from cobaltlike.dashboard.metrics import Metrics
from cobaltlike.drivers.power.pacing import Pacing
from cobaltlike.faults import Code
from cobaltlike.image_store.api import ImageStore
from cobaltlike.sweep._file import Entries, StepEntry
from cobaltlike.system.leases.providers import Terms
from support.busy import ALL_DAEMONS, BusyWorld
from support.world import DAEMONS, Life, Wire

ROOT = Path(__file__).parents[2]
SNAPSHOT = ROOT / "tests/formats/api.txt"
_MADE_BY_USERS = (client.Cluster, client.Job, sweep.Sweep)
_TOKEN_FIELDS = ("id", "user", "label", "state", "created", "expires", "revoked")
_OWN_FLAGS = {"--line", "--replacing"}  # By which the program calls itself.


def promises():
    with TemporaryDirectory() as folder, closing(BusyWorld(Path(folder))) as world:
        for daemon in ALL_DAEMONS:
            world.start(daemon)
        lines = {*_methods(world), *_metrics(world)}
    lines |= {*_python(client), *_python(sweep), *_routes(), *_installed()}
    lines |= {*_keys("setting ", Settings), *_keys("setting of any provider: ", Terms)}
    lines |= {*_keys("sweep key ", Entries), *_keys("sweep key steps.", StepEntry)}
    lines |= {*_faults()}
    return lines | {line for name in SUMMARIES for line in _command(name, [])}


def _page(name):
    return (ROOT / "docs" / f"{name}.rst").read_text()


def _literals(*pages):
    """All that these pages of the manual set in double backquotes."""
    return {text for page in pages for text in re.findall(r"``(.+?)``", _page(page))}


def _faults():
    """The manual gives the numbers. The names in `Code` are private."""
    shown = re.findall(r"^(\d+) ", _page("rpc"), re.MULTILINE)
    return (f"fault {code.value}" for code in Code if str(code.value) in shown)


def _python(package):
    for name in package.__all__:
        kind, title = getattr(package, name), f"python {package.__name__}.{name}"
        yield title
        yield from (
            f"{title} is a {base.__name__}" for base in kind.__bases__ if base is not object
        )
        if kind in _MADE_BY_USERS:
            yield from _signature(title, kind)
        if issubclass(kind, AbstractContextManager):
            yield f"{title} is a context manager"
        hints = inspect.get_annotations(kind)
        for place, field in enumerate(getattr(kind, "_fields", ())):
            yield f"{title}[{place}] is {field}"
        for field in dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ():
            if not field.name.startswith("_"):
                yield f"{title}.{field.name}: {_type(hints[field.name])}"
        for member, value in vars(kind).items():
            if member.startswith("_"):
                continue
            if isinstance(value, property):
                yield f"{title}.{member}: {_type(value.fget.__annotations__['return'])}"
            elif inspect.isfunction(value):
                yield from _signature(f"{title}.{member}", value)


def _signature(title, function):
    signature = inspect.signature(function)
    own = [one for one in signature.parameters.values() if one.name not in ("self", "caller")]
    needed = ", ".join(one.name for one in own if one.default is one.empty)
    yield f"{title}({needed}) -> {_type(signature.return_annotation)}"
    for place, one in enumerate(own):
        way = {one.KEYWORD_ONLY: "by name", one.POSITIONAL_ONLY: f"{place} only"}.get(
            one.kind, place
        )
        default = "" if one.default is one.empty else f" = {one.default!r}"
        yield f"{title} argument {one.name} ({way}): {_type(one.annotation)}{default}"


def _type(hint):
    """Without modules' names, which are private, and differ between versions of Python."""
    text = hint if isinstance(hint, str) else inspect.formatannotation(hint)
    return re.sub(r"\b(\w+\.)+(?=[A-Za-z])", "", text)


def _methods(world):
    components = [life.component for life in world.lives.values()]
    components += map(object.__new__, (ImageStore, Console))  # Only their methods are read.
    for component in components:
        daemon = component.name
        for name, (method, marks) in marked(component).items():
            if marks.role and marks.public:
                yield f"rpc {daemon}.{name} is for {marks.role}"
                for line in _signature(f"rpc {daemon}.{name}", method):
                    yield line.partition(" -> ")[0] if marks.view else line
                if marks.view and name.startswith("get_"):
                    yield from (f"rpc {daemon}.{name} field {key}" for key in marks.view.fields)
    reservation_fields = world.lives["scheduler"].component._reservations._reservations.view.fields
    for key in _literals("rpc", "cobalt", "reservations").intersection(reservation_fields):
        yield f"rpc scheduler.get_reservations field {key}"
    for key in world.locator.add_token("nobody"):
        yield f"rpc service-location.add_token field {key}"
    (token,) = world.locator.get_tokens([dict.fromkeys(_TOKEN_FIELDS, "*")])
    yield from (f"rpc service-location.get_tokens field {key}" for key in token)


def _command(name, path):
    parser, title = parser_of(name, path), " ".join(["command", name, *path])
    yield title
    positionals = [action for action in parser._actions if not action.option_strings]
    for action in parser._actions:
        labels = action.option_strings or [f"argument {positionals.index(action)}"]
        takes = {0: "nothing", None: "a value"}.get(action.nargs, action.nargs)
        for label in set(labels) - _OWN_FLAGS:
            yield f"{title} {label} takes {takes}" + ", and is required" * _is_required(action)
            yield from (f"{title} {label} may be {choice}" for choice in action.choices or ())
    for choice in (choice for first in positionals[:1] for choice in first.choices or ()):
        if parser_of(name, [*path, choice]).prog != parser.prog:
            yield from _command(name, [*path, choice])


def _is_required(action: argparse.Action):
    return action.required and bool(action.option_strings)


def _keys(prefix, struct):
    for field in msgspec.structs.fields(struct):
        key, kinds = prefix + field.name.removesuffix("_s"), list(_kinds(field.type))
        is_plain = isinstance(field.default, str | int | float | Path)
        yield key + " is required" * field.required + f" = {field.default}" * is_plain
        for kind in kinds:
            if isinstance(kind, str):
                yield f"{key} may be {kind}"
            elif isinstance(kind, type) and issubclass(kind, Enum):
                yield from (f"{key} may be {choice.value}" for choice in kind)
            elif isinstance(kind, type) and issubclass(kind, msgspec.Struct):
                yield from _keys(
                    key + (".*." if typing.get_origin(field.type) is dict else "."), kind
                )


def _kinds(hint):
    yield hint
    for inner in typing.get_args(hint):
        yield from _kinds(inner)


def _installed():
    (setup := configparser.ConfigParser()).read(ROOT / "setup.cfg")
    yield from (
        f"extra {name}"
        for name in {*setup["options.extras_require"]} - {"test", "real", "lint", "docs"}
    )
    for group, entries in setup["options.entry_points"].items():
        for name, module, attribute in re.findall(r"(\S+) = (\S+):(\S+)", entries):
            yield f"entry point {group} {name}"
            if group != "console_scripts":
                driver, prefix = (
                    getattr(import_module(module), attribute),
                    f"setting of {group} {name}: ",
                )
                yield from _keys(prefix, driver.Settings)
                if group == "cobaltlike.power":
                    yield from _keys(prefix, getattr(driver, "Pacing", Pacing))


def _routes():
    """The other routes are between the dashboard and its own page."""
    shown = {"/"} | _literals("monitoring")
    for node in ast.walk(ast.parse(inspect.getsource(web))):
        if isinstance(node, ast.Constant) and node.value in shown and node.value.startswith("/"):
            yield f"route {node.value}"


def _metrics(world):
    life = Life(world.clock)
    dashboard = Dashboard(life, {name: Wire(world, name, origin=life) for name in DAEMONS})
    dashboard.start()
    world.wait(1)
    for family in Metrics(dashboard).collect():
        yield f"metric {family.name}{{{','.join(family._labelnames)}}} is a {family.type}"
    life.alive = False
    dashboard.stop()
