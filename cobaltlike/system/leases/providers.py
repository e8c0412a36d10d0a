"""The providers that the settings name."""

import shlex
import sys
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any, NamedTuple

from msgspec import Struct

from cobaltlike.config.reader import Section
from cobaltlike.config.values import Count, Period
from cobaltlike.drivers.launch import Launcher
from cobaltlike.drivers.registry import find_driver, make_driver
from cobaltlike.faults import Code, Fault
from cobaltlike.model import failure_policy
from cobaltlike.parsing import fields
from cobaltlike.parsing.text import is_name, printable, quoted, suggestion
from cobaltlike.providers import LeaseRequest, Provider, Refused
from cobaltlike.system.leases.worker_client import ProviderWorker, WorkerClient


class Terms(Struct, frozen=True):
    """The keys that every provider has."""

    keepalive_s: Period = 600
    poll_interval_s: Period = 10
    start_timeout_s: Period = 3600
    attempts: Count = 3
    launch: Section | None = None


_TERMS = {name.removesuffix("_s") for name in Terms.__struct_fields__}


class ConfiguredProvider(NamedTuple):
    """One provider of the settings, with the worker process that calls it."""

    name: str
    terms: Terms
    kind: type[Provider]
    settings: Any
    launcher: Launcher
    worker: ProviderWorker

    @classmethod
    def of(cls, name: str, section: Section, reactor: Any) -> "ConfiguredProvider":
        if not is_name(name):
            section.fail("a provider's name has letters, digits and . _ + -")
        kind = find_driver("provider", section)
        settings = section.read(kind.Settings, skip={"driver", *_TERMS})
        terms = section.read(Terms, skip=section.entries().keys() - _TERMS)
        if missing := {need for module, need in kind.requires.items() if not _is_there(module)}:
            command = shlex.join([sys.executable, "-m", "pip", "install", *sorted(missing)])
            section.fail(f"its library is not installed; run: {command}")
        launcher = make_driver("launch", terms.launch, reactor, "local")
        return cls(
            name, terms, kind, settings, launcher, WorkerClient(reactor, name, kind, settings)
        )

    def size_of(self, request: LeaseRequest) -> int:
        try:
            return self.kind.check(self.settings, request)
        except Refused as refusal:
            raise Fault(f"{self.name}: {printable(str(refusal))}", Code.VALIDATION) from None


def named(providers: Mapping[str, ConfiguredProvider], name: str) -> ConfiguredProvider:
    if name not in providers:
        problem = f"the settings have no provider {quoted(name)}{suggestion(name, providers)}"
        raise Fault(problem, Code.VALIDATION)
    return providers[name]


def _is_there(module: str) -> bool:
    """Without importing it: RADICAL-Pilot would replace os.fork."""
    try:
        return find_spec(module) is not None
    except ImportError:  # Nor is its parent.
        return False


def provider_attrs(attrs: Mapping[str, fields.Scalar]) -> dict[str, fields.Scalar]:
    """Those of a job's attributes that are for the provider."""
    return {key: value for key, value in attrs.items() if key not in failure_policy.KEYS}
