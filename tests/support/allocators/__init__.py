"""Real allocators, each in a namespace of its own, behind what the contract suite needs."""

import abc
import json
import subprocess
import sys

import msgspec

from cobaltlike.providers import LeaseReport, Refused, Unreachable
from cobaltlike.providers.worker import encode


class Allocator(abc.ABC):
    #: The provider's entry point.
    driver: str
    #: Once started: the Namespace, and who in it must run the daemons (None for root).
    namespace = None
    user = None
    #: Once started: the provider's part of the settings, and the daemons' extra environment.
    settings: dict
    env: dict
    #: `nodes` and `attrs` of a job that it can serve, and of one that it never can.
    possible: dict
    impossible: dict

    @abc.abstractmethod
    def start(self):
        """Install it if need be, and return once it takes requests."""

    @abc.abstractmethod
    def close(self): ...

    @abc.abstractmethod
    def listing(self):
        """What is waiting or held, by the allocator's own account."""

    @abc.abstractmethod
    def revoke(self):
        """End all that is waiting or held, as its admin would."""

    @abc.abstractmethod
    def outage(self):
        """A context in which it cannot be reached. It keeps its leases."""

    @abc.abstractmethod
    def crowded(self):
        """A context in which a possible request stays pending. `listing` leaves out the crowd."""


class Worker:
    """A provider in its worker process, inside an allocator's namespace."""

    def __init__(self, allocator, name, settings, site):
        command = [sys.executable, "-P", "-m", "cobaltlike.providers.worker", "."]
        variables = [f"{key}={value}" for key, value in allocator.env.items()]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        self.process = allocator.namespace.start(
            "env", *variables, *command, user=allocator.user, **pipes
        )
        self.process.stdin.write(encode([name, settings, site]))

    def __getattr__(self, method):
        def call(*arguments):
            self.process.stdin.write(encode([method, *arguments]))
            ((kind, value),) = json.loads(self.process.stdout.readline()).items()
            if kind != "result":
                raise {"refused": Refused, "unreachable": Unreachable}[kind](value)
            return msgspec.convert(value, LeaseReport) if method == "poll" else value

        return call

    def close(self):
        self.process.communicate(timeout=60)
