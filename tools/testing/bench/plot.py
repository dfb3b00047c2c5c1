# SPDX-License-Identifier: GPL-2.0
"""Draws soft_roce's advantage over rdma_rxe in each row of the benchmark, as SVG.

usage: plot.py SAMPLES
"""

import sys
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure
from report import Cell, advantage, read_rows


def main(samples: Path) -> None:
    ratios = {
        work: ratio
        for (work, unit), cells in read_rows(samples).items()
        if (ratio := advantage(cells.get("soft_roce", Cell()), cells.get("rxe", Cell()), unit))
    }
    figure = Figure(figsize=(8, 1 + len(ratios) / 5), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(list(ratios), [ratio - 1 for ratio in ratios.values()], left=1)
    axes.bar_label(bars, [f"{ratio:.1f}" for ratio in ratios.values()], padding=2, fontsize=8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.axvline(1, color="black", linewidth=1)
    axes.invert_yaxis()
    axes.margins(x=0.08, y=0.01)
    axes.tick_params(labelsize=8)
    axes.set_title("soft_roce against rdma_rxe, in emulated guests")
    # Text stays text, and equal figures give equal files.
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "softverbs"}):
        figure.savefig(sys.stdout, format="svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main(Path(sys.argv[1]))
