# SPDX-License-Identifier: GPL-2.0
"""Turns the benchmark's samples into Markdown: a table for each of our devices, beside its peers.

usage: report.py SAMPLES

Exits with 1 if one of our devices failed any row.
"""

import sys
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median

LOWER_IS_BETTER = {"us", "ms", "KiB"}
PEERS = ("rxe", "siw", "tcp", "efa")


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}"


@dataclass
class Cell:
    """One driver's samples for one row."""

    values: list[float] = field(default_factory=list)
    kernel_times: list[float] = field(default_factory=list)
    failures: int = 0

    def add(self, sample: str, kernel_time: str) -> None:
        if kernel_time:
            self.kernel_times.append(float(kernel_time))
        # A rate of zero means that nothing got through.
        if sample == "failed" or float(sample) <= 0:
            self.failures += 1
        else:
            self.values.append(float(sample))

    def __str__(self) -> str:
        if not self.values:
            return "failed" if self.failures else ""
        middle = median(self.values)
        text = number(middle)
        if len(self.values) > 1:
            text += f" ±{(max(self.values) - min(self.values)) / 2 / middle:.0%}"
        if self.failures:
            text += f" ({self.failures} failed)"
        return text


# By work and unit, then by driver.
Rows = dict[tuple[str, str], dict[str, Cell]]


def read_rows(samples: Path) -> Rows:
    rows: Rows = defaultdict(dict)
    for line in samples.read_text().splitlines():
        work, unit, driver, sample, kernel_time = line.split("\t")
        rows[work, unit].setdefault(driver, Cell()).add(sample, kernel_time)
    return rows


def advantage(ours: Cell, theirs: Cell, unit: str) -> float | None:
    """Shares are each of a driver's own total, so they have no ratio."""
    if unit == "%" or not (ours.values and theirs.values):
        return None
    ratio = median(ours.values) / median(theirs.values)
    return 1 / ratio if unit in LOWER_IS_BETTER else ratio


def print_table(lines: list[list[str]]) -> None:
    """The first line is the heading. The first two columns are text, and the rest numbers."""
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    rule = ["-" * (width - 1) + ("-" if i < 2 else ":") for i, width in enumerate(widths)]
    for line in [lines[0], rule, *lines[1:]]:
        cells = (
            text.ljust(widths[i]) if i < 2 else text.rjust(widths[i]) for i, text in enumerate(line)
        )
        print(f"| {' | '.join(cells)} |")


def print_device(rows: Rows, ours: str) -> None:
    rows = {row: cells for row, cells in rows.items() if ours in cells}
    peers = [peer for peer in PEERS if any(peer in cells for cells in rows.values())]
    rivals = [peer for peer in peers if peer != "tcp"]
    lines = [["Work", "Unit", ours, *peers, *(f"vs {peer}" for peer in rivals), "CPU"]]
    for (work, unit), cells in rows.items():
        figures = [str(cells.get(driver, Cell())) for driver in (ours, *peers)]
        ratios = [advantage(cells[ours], cells.get(peer, Cell()), unit) for peer in rivals]
        times = [cells.get(driver, Cell()).kernel_times for driver in (ours, "rxe")]
        cpu = " / ".join(number(median(each)) for each in times if each) if times[0] else ""
        lines.append([work, unit, *figures, *(f"{r:.2f}x" if r else "" for r in ratios), cpu])
    print_table(lines)
    print()


def main(samples: Path) -> int:
    rows = read_rows(samples)
    drivers = dict.fromkeys(driver for cells in rows.values() for driver in cells)
    devices = [driver for driver in drivers if driver not in PEERS] or list(drivers)
    for ours in devices:
        print_device(rows, ours)
    return int(any(cells.get(ours, Cell()).failures for cells in rows.values() for ours in devices))


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
