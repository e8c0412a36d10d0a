"""How long calls take."""

from cobaltlike.model.health import CALL_BOUNDS_S, Histogram


class Statistics:
    def __init__(self) -> None:
        self.histograms: dict[str, Histogram] = {}
        self._extremes: dict[str, tuple[float, float]] = {}

    def record(self, method: str, seconds: float) -> None:
        if method not in self.histograms:
            self.histograms[method] = Histogram.empty(CALL_BOUNDS_S)
        self.histograms[method].observe(seconds)
        least, most = self._extremes.get(method, (seconds, seconds))
        self._extremes[method] = min(least, seconds), max(most, seconds)

    def summary(self) -> dict[str, list[float]]:
        return {
            method: [*self._extremes[method], times.total / sum(times.counts)]
            for method, times in self.histograms.items()
        }
