"""Keeps the tables and the chart of docs/performance.md.

The page is the only record. Each of its blocks has a table for every machine, and a run changes only the cells that it
measured.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

import torch

PAGE = Path(__file__).resolve().parent.parent / "docs/performance.md"
CHART = "performance.svg"
# If one of these variables is set, the figures are not those of tarry's defaults.
_UNUSUAL = (
    "TARRY_OPTIMIZE",
    "TARRY_BACKGROUND",
    "TARRY_SHARDING",
    "TARRY_SPEEDS",
    "TARRY_MEMORY_LIMIT",
    "TARRY_DUMP_DIR",
    "TARRY_VERIFY",
)

Row = dict[str, str]


def machine(gpu: bool = False) -> str:
    if gpu:
        hardware = torch.cuda.get_device_name()
    else:
        model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
        instructions = torch.backends.cpu.get_cpu_capability().replace("AVX5", "AVX-5")
        hardware = f"{model[1] if model else 'Unknown processor'}, {len(os.sched_getaffinity(0))} cores, {instructions}"
    return f"{hardware}; PyTorch {torch.__version__.partition('+')[0]}"


def is_writable() -> bool:
    counts = {os.environ.get(name) or "1" for name in ("CPU_NUM_DEVICES", "GPU_NUM_DEVICES")}
    return PAGE.exists() and counts == {"1"} and not any(map(os.environ.get, _UNUSUAL))


def number(value: float) -> str:
    """Formats a number with three significant digits, or with all of its integer digits."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}" if value >= 0.1 else f"{value:.3f}"


def _block(name: str) -> re.Pattern[str]:
    return re.compile(f"(?<=<!-- {name} -->\n).*?(?=<!-- end -->)", re.DOTALL)


def read(name: str, page: Path = PAGE) -> dict[str, list[Row]]:
    """The tables of a block, by machine."""
    block = _block(name).search(page.read_text())
    if block is None:
        raise ValueError(f"{page} has no lines <!-- {name} --> and <!-- end -->")
    tables = {}
    for caption, table in re.findall(r"^\*(.*)\*\n\n((?:\|.*\n)+)", block[0], re.MULTILINE):
        header, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines())
        tables[caption] = [dict(zip(header, row, strict=True)) for row in rows]
    return tables


def update(name: str, caption: str, key: Row, cells: Mapping[str, str | None], page: Path = PAGE) -> None:
    """Sets the `cells` of the row that has `key`. One that is None stays as it is."""
    tables = read(name, page)
    rows = tables.setdefault(caption, [])
    row = next((row for row in rows if key.items() <= row.items()), None)
    if row is None:
        rows.append(row := dict(key))
    row |= {column: row.get(column, "") if cell is None else cell for column, cell in cells.items()}
    text = "\n".join(f"*{caption}*\n\n{_table(rows)}" for caption, rows in tables.items())
    page.write_text(_block(name).sub(lambda _: text + "\n", page.read_text(), count=1))


def _table(rows: list[Row]) -> str:
    def line(cells: Iterable[str]) -> str:
        return f"| {' | '.join(cells)} |\n"

    columns = list(dict.fromkeys(column for row in rows for column in row))
    body = "".join(line(row.get(column, "") for column in columns) for row in rows)
    return line(columns) + "|---" * len(columns) + "|\n" + body


def draw(rows: list[Row], caption: str, path: Path) -> None:
    """Charts the ratios of one machine's steps."""
    import matplotlib
    from matplotlib.figure import Figure

    names, modes = (list(dict.fromkeys(row[column] for row in rows)) for column in ("Workload", "Mode"))
    colours = dict(zip(modes, ("#1f6fb4", "#e08a1e", "#3f9b62", "#9a62b3"), strict=False))
    figure = Figure(figsize=(7.5, 3.6), layout="constrained")
    axes = figure.subplots()
    width = 0.85 / max(sum(row["Workload"] == name for row in rows) for name in names)
    for place, name in enumerate(names):
        group = [row for row in rows if row["Workload"] == name]
        for rank, row in enumerate(group):
            position, colour = place + (rank - (len(group) - 1) / 2) * width, colours[row["Mode"]]
            bar = axes.bar(position, float(row["Ratio"]) - 1, 0.92 * width, bottom=1, color=colour, label=row["Mode"])
            axes.bar_label(bar, [f"{float(row['Ratio']):.2g}"], fontsize=8, padding=1)
    axes.axhline(1, color="black", linewidth=0.8)
    axes.set_yscale("log", base=2)
    axes.use_sticky_edges = False
    axes.margins(y=0.12)
    axes.yaxis.set_major_formatter("{x:g}")
    axes.set_xticks(range(len(names)), [name.strip("`") for name in names], rotation=20, ha="right")
    axes.set_ylabel("times as fast")
    axes.set_title(f"tarry against the faster of eager and torch.compile\n{caption}", fontsize=10)
    axes.spines[["top", "right"]].set_visible(False)
    handles = dict(zip(*reversed(axes.get_legend_handles_labels()), strict=True))
    axes.legend(handles.values(), handles.keys(), frameon=False, fontsize=9, loc="upper left")
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": CHART}):
        figure.savefig(path, metadata={"Date": None, "Creator": None} if path.suffix == ".svg" else None)
