"""Figures for the cognitive routing paper."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure

Curves = Mapping[str, Sequence[float]]


def draw(path: Path, panels: Mapping[str, Curves], x_label: str, y_label: str) -> None:
    figure = Figure(figsize=(9, 2.8 * len(panels)), layout="constrained")
    for (axes,), (title, curves) in zip(figure.subplots(len(panels), squeeze=False), panels.items(), strict=True):
        for label, curve in curves.items():
            axes.plot(range(1, len(curve) + 1), curve, label=label, linewidth=1)
        axes.set(title=title, xlabel=x_label, ylabel=y_label)
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    figure.savefig(path, dpi=130)
