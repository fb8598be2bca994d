"""A curve in Braille characters, each of which has two dots across and four down."""

from itertools import pairwise
from statistics import fmean

from rich.text import Text

_BLANK = 0x2800
_DOTS = ((0x01, 0x02, 0x04, 0x40), (0x08, 0x10, 0x20, 0x80))
_LABEL_WIDTH = 9


def loss_plot(losses: dict[int, float], width: int, height: int, *, ascii_only: bool = False) -> Text:
    """`height` lines with the losses on the left, and one more with the steps."""
    columns, first, last = max(2, width - _LABEL_WIDTH - 2), min(losses), max(losses)
    across, down = 2 * columns - 1, 4 * height - 1
    by_dot: dict[int, list[float]] = {}
    for step, loss in sorted(losses.items()):
        by_dot.setdefault(round(across * (step - first) / max(1, last - first)), []).append(_bounded(loss))
    means = {x: fmean(values) for x, values in by_dot.items()}
    low, high = min(means.values()), max(means.values())
    corners = [(x, round(down * ((high - loss) / (high - low) if high > low else 0.5))) for x, loss in means.items()]

    cells = [[0] * columns for _ in range(height)]
    for (x0, y0), (x1, y1) in pairwise([corners[0], *corners]):
        length = max(1, x1 - x0, abs(y1 - y0))
        for index in range(length + 1):
            x, y = round(x0 + (x1 - x0) * index / length), round(y0 + (y1 - y0) * index / length)
            cells[y // 4][x // 2] |= _DOTS[x % 2][y % 4]

    plot, labels = Text(no_wrap=True), {0: f"{high:.4g}", height - 1: f"{low:.4g}"}
    for index, row in enumerate(cells):
        plot.append(f"{labels.get(index, ''):>{_LABEL_WIDTH}} {'|' if ascii_only else '│'}", "dim")
        dots = "".join(" " if not cell else "*" if ascii_only else chr(_BLANK + cell) for cell in row)
        plot.append(f"{dots}\n", "cyan")
    start = f"step {first:,}"
    plot.append(f"{'loss':>{_LABEL_WIDTH}}  {start}{f'{last:,}'.rjust(columns - len(start))}", "dim")
    return plot


def _bounded(loss: float) -> float:
    return max(-1e30, min(1e30, loss))
