"""Reads the marks that job.sh leaves."""

import threading
from collections import defaultdict

from chaos.evidence import Run


class Marks:
    """Follows the file, so each line is read once. Any thread may ask."""

    def __init__(self, path):
        self._path = path
        self._offset = 0
        self._runs = {}
        self._by_key = defaultdict(list)
        self._lock = threading.Lock()

    def runs(self, key=None):
        """All so far, or those of one job."""
        with self._lock, self._path.open("rb") as file:
            file.seek(self._offset)
            *whole, _ = file.read().split(b"\n")
            for line in whole:
                self._offset += len(line) + 1
                self._note(*line.decode().split())
            return list(self._by_key[key] if key else self._runs.values())

    def _note(self, key, name, moment, what, *words):
        if what == "start":
            self._runs[name] = Run(key, list(words), float(moment), float(moment))
            self._by_key[key].append(self._runs[name])
        run = self._runs[name]
        run.last = float(moment)
        match what:
            case "given":
                run.given = _pairs(words)
            case "disk":
                run.disks[words[0]] = _pairs(words[1:])
            case "term":
                run.was_signalled = True
            case "end":
                run.status = int(words[0])


def _pairs(words):
    return dict(word.split("=", 1) for word in words)
