"""The picture of cumulative cost in the README and in docs/performance.md."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure

from .rig import AWS, AWS_GZIP, OURS

PATH = Path(__file__).parent.parent / "docs" / "cost.png"
_OURS, _THEIRS = "#0b62a4", "#b34700"
_PANELS = {
    "Stored at each step (the default)": {
        (AWS, "default"): ("AWS's saver", _THEIRS, "-"),
        (AWS_GZIP, "default"): ("AWS's, gzip", _THEIRS, "--"),
        (OURS, "default"): ("This saver", _OURS, "-"),
    },
    'Stored once a turn (durability="exit")': {
        (AWS, "exit"): ("AWS's saver", _THEIRS, "-"),
        (AWS_GZIP, "exit"): ("AWS's, gzip", _THEIRS, "--"),
        (OURS, "exit"): ("This saver", _OURS, "-"),
    },
}


def draw(curves: Mapping[tuple[str, str], Sequence[float]]) -> None:
    """`curves` has the dollars by each turn, for each saver and way of storing."""
    figure = Figure(figsize=(9, 4.2), dpi=150, layout="constrained")
    for axes, (title, lines) in zip(figure.subplots(1, 2), _PANELS.items(), strict=True):
        for which, (name, color, style) in lines.items():
            curve = curves[which]
            axes.plot(curve, style, color=color, linewidth=2.2)
            label, end = f"${curve[-1]:.2f}\n{name}", (len(curve) - 1, curve[-1])
            axes.annotate(label, end, (6, 0), textcoords="offset points", color=color, va="center")
        axes.set_title(title, loc="left", fontsize="medium")
        axes.set(xlim=(0, len(curve) - 1), ylim=(0, None))
        axes.yaxis.set_major_formatter("${x:.0f}")
        axes.grid(axis="y", color="#e4e4e4")
        axes.spines[["top", "right"]].set_visible(False)
    figure.suptitle("What 1,000 conversations have cost in requests", weight="bold")
    figure.supxlabel(
        "Turn (emulated DynamoDB and S3, billed at us-east-1 list prices)", fontsize="medium"
    )
    figure.savefig(PATH)
