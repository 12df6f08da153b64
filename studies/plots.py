"""The figures in the docs."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from afterpull.offline import Simulation


@contextmanager
def panels(path: Path, rows: int, columns: int) -> Iterator[list[Any]]:
    figure = Figure(figsize=(4.2 * columns, 3.2 * rows), layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False).flat)
    yield axes
    for panel in axes:
        panel.spines[["top", "right"]].set_visible(False)
    axes[0].set_ylabel("regret")
    axes[0].legend(frameon=False)
    figure.savefig(path, dpi=100)


def draw_curves(panel: Any, results: Mapping[str, Simulation], title: str) -> None:
    for name, result in results.items():
        panel.plot(result.rounds, [point.value for point in result.curve], label=name)
        panel.fill_between(result.rounds, *zip(*(point.interval for point in result.curve), strict=True), alpha=0.2)
    panel.set_title(title, fontsize=10)
    panel.set_xlabel("round")
    panel.xaxis.set_major_formatter(EngFormatter(sep=""))
