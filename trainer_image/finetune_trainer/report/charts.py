"""Line charts over the steps of a run, as inline SVG. The page's style sheet gives them their colours."""

import math
from dataclasses import dataclass
from html import escape

Point = tuple[int, float]

_WIDTH, _LEFT, _RIGHT, _TOP, _BOTTOM = 880, 70, 24, 22, 26
_COLUMNS = 400  # a longer series is thinned, so that a million steps make no larger a page than a thousand
_MOST_DOTS = 40


@dataclass(frozen=True)
class Series:
    name: str
    points: list[Point]


@dataclass(frozen=True)
class Mark:
    """An interruption after `step`. What came after `resumed_from` was trained again."""

    label: str
    title: str
    step: int
    resumed_from: int


def line_chart(
    title: str, series: list[Series], marks: list[Mark], steps: int, *, height: int = 190, from_zero: bool = False
) -> str:
    """Empty if there is nothing to draw."""
    series = [each for each in series if each.points]
    if not series:
        return ""
    values = [value for each in series for _, value in each.points] + [0.0] * from_zero
    levels = _ticks(min(values), max(values), 4)
    steps = max(1, steps, *(each.points[-1][0] for each in series))
    floor = height - _BOTTOM

    def x(step: float) -> float:
        return round(_LEFT + (_WIDTH - _LEFT - _RIGHT) * min(1, step / steps), 1)

    def y(value: float) -> float:
        return round(floor - (floor - _TOP) * (value - levels[0]) / (levels[-1] - levels[0]), 1)

    parts = []
    for level in levels:
        parts.append(f'<path class="grid" d="M{_LEFT} {y(level)}H{x(steps)}"/>')
        parts.append(f'<text x="{_LEFT - 8}" y="{y(level) + 4}" text-anchor="end">{number_label(level)}</text>')
    for step in _ticks(0, steps, min(8, steps)):
        if step <= steps:
            parts.append(f'<text x="{x(step)}" y="{height - 6}" text-anchor="middle">{step:,.0f}</text>')
    labelled = -math.inf
    for mark in sorted(marks, key=lambda mark: mark.step):
        left, right = x(min(mark.resumed_from, mark.step)), x(mark.step)
        parts.append(f'<g class="mark"><title>{escape(mark.title)}</title>')
        parts.append(f'<rect x="{left}" y="{_TOP}" width="{right - left:.1f}" height="{floor - _TOP}"/>')
        parts.append(f'<path d="M{right} {_TOP - 4}V{floor}"/>')
        if right - labelled >= 18:  # closer labels would overlap
            labelled = right
            parts.append(f'<text x="{right}" y="{_TOP - 8}" text-anchor="middle">{escape(mark.label)}</text>')
        parts.append("</g>")
    for index, each in enumerate(series):
        corners = " ".join(f"{x(step)},{y(value)}" for step, value in _thinned(each.points))
        parts.append(f'<g class="series s{index}"><polyline points="{corners}"/>')
        for step, value in each.points if len(each.points) <= _MOST_DOTS else ():
            hint = f"<title>Step {step:,}: {number_label(value)}</title>"
            parts.append(f'<circle cx="{x(step)}" cy="{y(value)}" r="3">{hint}</circle>')
        parts.append("</g>")
    named = enumerate(series if [each.name for each in series] != [title] else [])
    legend = "".join(f' <span class="key s{index}">{escape(each.name)}</span>' for index, each in named)
    return (
        f"<figure><figcaption><b>{escape(title)}</b> by step{legend}</figcaption>"
        f'<svg viewBox="0 0 {_WIDTH} {height}" role="img" aria-label="{escape(title)}">{"".join(parts)}</svg></figure>'
    )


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
