"""python -m benchmarks.publish RESULTS.json..."""

import functools
import json
import math
import operator
import re
from pathlib import Path
from typing import TextIO
from xml.etree import ElementTree

import click

from benchmarks import compiling, llm, table
from stepwell.report.markup import tag

DOCS = Path(__file__).parents[1] / "docs"
LABELS, BARS, ROW = 350, 400, 20
STYLE = "text{font:12px system-ui,sans-serif;fill:#1d2430}"


def speed_ups(rows: list[dict]) -> list[tuple[str, float, float]]:
    """A title, a ratio and a goal for each row, where a group counts as one row."""
    found = [(row["title"], table.ratio(row), row["goal"]) for row in rows if not row["group"]]
    for group, goal in table.GROUP_GOALS.items():
        if members := [row for row in rows if row["group"] == group]:
            found.append((f"{len(members)} {group}, geometric mean", table.group_ratio(members), goal))
    return [entry for entry in found if entry[1]]


def chart(entries: list[tuple[str, float, float]]) -> str:
    """Bars on a logarithmic axis, which start from level with the fastest peer."""
    powers = [0, 1, *(math.log2(value) for _, *values in entries for value in values)]
    low, high = math.floor(min(powers)), math.ceil(max(powers))
    bottom, width = 34 + ROW * len(entries), LABELS + BARS + 70

    def x(ratio: float) -> float:
        return LABELS + 10 + (math.log2(ratio) - low) / (high - low) * BARS

    heading = "Speed over the fastest peer. A black tick is the goal, and an orange bar misses it."
    marks = [
        tag("style", STYLE),
        tag("rect", width="100%", height="100%", fill="#fff"),
        tag("text", heading, x=10, y=20),
    ]
    for ratio in (2.0**power for power in range(low, high + 1)):
        marks.append(tag("path", d=f"M{x(ratio):.1f} 32V{bottom}", stroke="#5b6676" if ratio == 1 else "#dde2ea"))
        marks.append(tag("text", f"{ratio:g}×", x=x(ratio), y=bottom + 16, text_anchor="middle"))
    for number, (title, ratio, goal) in enumerate(entries):
        top, colour = 34 + ROW * number, "#2a6fc9" if ratio >= goal else "#d9822b"
        marks += [
            tag("text", title, x=LABELS, y=top + 14, text_anchor="end"),
            tag("rect", x=x(min(ratio, 1)), y=top + 4, width=abs(x(ratio) - x(1)), height=12, fill=colour),
            tag("rect", x=x(goal) - 1, y=top + 2, width=2, height=16, fill="#1d2430"),
            tag("text", f"{ratio:.2f}×", x=width - 8, y=top + 14, text_anchor="end"),
        ]
    root = tag("svg", *marks, xmlns="http://www.w3.org/2000/svg", width=width, height=bottom + 26)
    return ElementTree.tostring(root, encoding="unicode") + "\n"


def joined(parts: list[dict]) -> dict:
    """One table from several runs on one machine. A row that was run again replaces the earlier one."""
    if len({(part["machine"]["name"], part["machine"]["threads"]) for part in parts}) > 1:
        raise click.ClickException("the parts of one table must come from one machine, with one number of threads")
    rows = {row["name"]: row for part in parts for row in part["rows"]}
    versions = {name: version for part in parts for name, version in part["versions"].items()}
    return functools.reduce(operator.or_, parts) | {"rows": list(rows.values()), "versions": versions}


def publish(results: dict, docs: Path) -> None:
    """Rewrites what lies between a pair of markers in performance.md."""
    marker, writer = (
        ("table", table) if "rows" in results else ("compile", compiling) if "cold" in results else ("llm", llm)
    )
    sections = writer.sections(results)
    parts = [table.hardware(results), *(f"### {heading}\n\n{text}" for heading, text in sections.items())]
    if "rows" in results:
        (docs / "performance.svg").write_text(chart(speed_ups(results["rows"])))
        parts.insert(0, "![Speed over the fastest peer, for each workload](performance.svg)")
    page, body = docs / "performance.md", "\n\n".join(parts)
    between = re.compile(rf"(?<=<!-- {marker} -->\n).*(?=<!-- end {marker} -->)", re.DOTALL)
    text, count = between.subn(lambda _: f"\n{body}\n\n", page.read_text())
    if count != 1:
        raise click.ClickException(f"{page} needs the lines <!-- {marker} --> and <!-- end {marker} -->")
    page.write_text(text)


@click.command()
@click.argument("results", type=click.File(), nargs=-1, required=True)
def main(results: tuple[TextIO, ...]) -> None:
    """Put the --json output of `benchmarks`, `benchmarks.llm` or `benchmarks.compiling` into docs/performance.md."""
    loaded = [json.load(file) for file in results]
    if parts := [part for part in loaded if "rows" in part]:
        publish(joined(parts), DOCS)
    for other in loaded:
        if "rows" not in other:
            publish(other, DOCS)


if __name__ == "__main__":
    main()
