"""The users' calls to the daemons, and a count of how they went."""

import random
import re
import time
from collections import Counter

from chaos.testbed import PATIENCE_S
from cobaltlike.faults import Fault, Unavailable

_OVER_TLS = 0.25


class Calls:
    """Repeats a call until it is answered, as the commands do. Some go over TLS."""

    def __init__(self, testbed, seed):
        self.acts = Counter()
        self.refusals = Counter()
        #: Whether the last call was repeated. If so, it may have taken effect despite its answer.
        self.was_repeated = False
        self._testbed = testbed
        self._random = random.Random(f"routes {seed}")

    def call(self, user, daemon, method, *arguments):
        """With no user, it is the admin's."""
        tls = bool(user) and self._random.random() < _OVER_TLS
        deadline = time.monotonic() + PATIENCE_S
        self.was_repeated = False
        while True:
            try:
                reply = self._testbed.call_once(daemon, method, *arguments, user=user, tls=tls)
            except Unavailable:
                if time.monotonic() > deadline:
                    raise
                self.was_repeated = True
                time.sleep(0.1)
            else:
                self.acts["calls over TLS"] += tls
                return reply

    def attempt(self, user, daemon, method, *arguments):
        """Returns None if the call is refused."""
        try:
            return self.call(user, daemon, method, *arguments)
        except Unavailable:
            raise
        except Fault as fault:
            self.refusals[f"{method}: {re.sub(r'[0-9][0-9.:,-]*', 'N', str(fault))}"] += 1
            return None
