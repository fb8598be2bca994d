"""The geometry of line charts over a run's steps. The templates draw them as inline SVG."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

Point = tuple[int, float]
Curves = dict[str, list[Point]]

_COLUMNS = 400  # a longer series is thinned, so that a million steps make no larger a page than a thousand
_MOST_DOTS = 40
_LABEL_WIDTH = 18


@dataclass(frozen=True)
class Mark:
    """An interruption after `step`. What came after `resumed_from` was trained again."""

    label: str
    title: str
    step: int
    resumed_from: int


class LineChart:
    """Places steps and values in a picture. At least one of the `series`, which go by their names, has points."""

    width, left, right, top, bottom = 880, 70, 24, 22, 26  # the last four are margins

    def __init__(
        self, title: str, series: Curves, marks: list[Mark], steps: int, *, height: int = 190, from_zero: bool = False
    ) -> None:
        self.title, self.height, self.floor, self._marks = title, height, height - self.bottom, marks
        self.series = {name: points for name, points in series.items() if points}
        self.legend = [] if list(self.series) == [title] else list(self.series)
        values = [value for points in self.series.values() for _, value in points] + [0.0] * from_zero
        self.levels = _ticks(min(values), max(values), 4)
        self.steps = max(1, steps, *(points[-1][0] for points in self.series.values()))
        self.step_ticks = [step for step in _ticks(0, self.steps, min(8, self.steps)) if step <= self.steps]

    def x(self, step: float) -> float:
        return round(self.left + (self.width - self.left - self.right) * min(1, step / self.steps), 1)

    def y(self, value: float) -> float:
        lowest, highest = self.levels[0], self.levels[-1]
        return round(self.floor - (self.floor - self.top) * (value - lowest) / (highest - lowest), 1)

    def polyline(self, points: list[Point]) -> str:
        return " ".join(f"{self.x(step)},{self.y(value)}" for step, value in _thinned(points))

    def dots(self, points: list[Point]) -> list[Point]:
        return points if len(points) <= _MOST_DOTS else []

    def placed_marks(self) -> Iterator[tuple[Mark, float, float, bool]]:
        """Each mark with its left and right edge, and whether its label has room."""
        last_label = -math.inf
        for mark in sorted(self._marks, key=lambda mark: mark.step):
            left, right = self.x(min(mark.resumed_from, mark.step)), self.x(mark.step)
            if has_label := right - last_label >= _LABEL_WIDTH:
                last_label = right
            yield mark, left, right, has_label


def _ticks(low: float, high: float, count: int) -> list[float]:
    """About `count` round intervals that cover the range."""
    if math.isclose(low, high, rel_tol=1e-4, abs_tol=1e-30):
        margin = abs(high) / 10 or 1
        low, high = low - margin, high + margin
    rough = (high - low) / count
    unit = 10.0 ** math.floor(math.log10(rough))
    interval = next(each * unit for each in (1, 2, 5, 10, 20) if each * unit >= rough)
    return [index * interval for index in range(math.floor(low / interval), math.ceil(high / interval) + 1)]


def _thinned(points: list[Point]) -> list[Point]:
    """Keeps each column's lowest and highest point, since a spike is what one looks for."""
    size = math.ceil(len(points) / _COLUMNS)
    kept = {points[0], points[-1]}
    for start in range(0, len(points), size):
        column = sorted(points[start : start + size], key=lambda point: point[1])
        kept |= {column[0], column[-1]}
    return sorted(kept)


def number_label(value: float) -> str:
    if 0 < abs(value) < 1e-3 or abs(value) >= 1e7:
        mantissa, exponent = f"{value:.2e}".split("e")
        return f"{float(mantissa):g}e{int(exponent)}"
    return f"{value:,.0f}" if abs(value) >= 1e4 else f"{value:,.5g}"
