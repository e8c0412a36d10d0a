"""An SVG picture of how long jobs waited under each policy."""

import math
from bisect import bisect_right
from collections.abc import Iterator, Mapping
from xml.sax.saxutils import escape

from cobaltlike.parsing.durations import as_words
from cobaltlike.simulator.replay import ReplayResult

_WIDTH = 760
_HEIGHT = 440
_LEFT = 64
_RIGHT = 736
_TOP = 48
_BOTTOM = 384
_TICKS_S = [1, 10, 60, 600, 3600, 21600, 86400, 7 * 86400, 30 * 86400, 365 * 86400]
_PENS = [("#0072b2", "none"), ("#d55e00", "8 4"), ("#009e73", "2 3"), ("#7b3294", "10 3 2 3")]


def svg(title: str, results: Mapping[str, ReplayResult]) -> str:
    waits_s = {name: sorted(result.waits_s) for name, result in results.items()}
    most_s = max(60, *(each[-1] for each in waits_s.values()))
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" '
        'font-family="sans-serif" font-size="13">',
        f"<title>{escape(title)}</title>",
        '<rect width="100%" height="100%" fill="white"/>',
        _text(_LEFT, 26, f"{title}: the share of jobs that had started, by their wait", "start"),
        *_grid(most_s),
    ]
    for row, (name, result) in enumerate(results.items()):
        colour, dashes = _PENS[row % len(_PENS)]
        pen = f'fill="none" stroke="{colour}" stroke-width="2" stroke-dasharray="{dashes}"'
        y = _TOP + 20 * row + 20
        label = f"{name}: mean bounded slowdown {result.figures()['mean_bounded_slowdown']:,.1f}"
        parts += [
            f'<polyline {pen} points="{" ".join(_curve(waits_s[name], most_s))}"/>',
            f'<path {pen} d="M{_LEFT + 12} {y - 4}h32"/>',
            _text(_LEFT + 52, y, label, "start"),
        ]
    return "\n".join([*parts, "</svg>\n"])


def _grid(most_s: float) -> Iterator[str]:
    for percent in range(0, 101, 25):
        yield f'<path stroke="#ddd" d="M{_LEFT} {_y(percent / 100)}H{_RIGHT}"/>'
        yield _text(_LEFT - 8, _y(percent / 100) + 4, f"{percent}%", "end")
    for tick_s in (tick_s for tick_s in _TICKS_S if tick_s <= most_s):
        x = round(_LEFT + (_RIGHT - _LEFT) * math.log(tick_s, most_s))
        yield f'<path stroke="#ddd" d="M{x} {_TOP}V{_BOTTOM}"/>'
        yield _text(x, _BOTTOM + 18, as_words(tick_s), "middle")
    yield _text((_LEFT + _RIGHT) / 2, _BOTTOM + 42, "wait, on a logarithmic scale", "middle")


def _curve(waits_s: list[float], most_s: float) -> Iterator[str]:
    for x in range(_LEFT, _RIGHT + 1, 2):
        started = bisect_right(waits_s, most_s ** ((x - _LEFT) / (_RIGHT - _LEFT)))
        yield f"{x},{_y(started / len(waits_s))}"


def _y(share: float) -> float:
    return round(_BOTTOM - share * (_BOTTOM - _TOP), 1)


def _text(x: float, y: float, words: str, anchor: str) -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(words)}</text>'
