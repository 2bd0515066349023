"""The page that `stepwell explain -o` writes. It has no script, and loads nothing."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from importlib import resources
from xml.etree.ElementTree import Element

from stepwell.errors import Location, printable
from stepwell.ir.passes import Remark
from stepwell.report import charts, limits, stages, text
from stepwell.report.markup import document, tag
from stepwell.report.profile import Profile

MAX_STAGE_CHARACTERS = 2_000_000
_PLACES_SHOWN = 3
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def page(profile: Profile) -> str:
    """This measures the machine's limits, and compiles the program again for its texts."""
    texts, plan = stages.lower(profile)
    title = printable(f"@{profile.entry.name} of {profile.recipe.source.name}")
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=_POLICY),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", title),
        tag("style", resources.files("stepwell.report").joinpath("page.css").read_text()),
    )
    roofline = charts.roofline(profile.kernels, limits.measure(profile.threads))
    declined = [remark for remark in profile.remarks if remark.reason is not None]
    fired = [remark for remark in profile.remarks if remark.reason is None]
    body = tag(
        "body",
        tag("h1", title),
        tag("p", f"{text.summary(profile)}. A call: {text.spread(profile.timing)}."),
        tag(
            "div",
            _section("Roofline", "The limits are measured. A circle's size shows its share of the time.", roofline),
            _section("Memory plan", _plan_summary(plan), charts.memory_plan(plan)),
            class_="charts",
        ),
        _section("Kernels", "Runs and times are for one call of the program.", _kernels(profile)),
        _section("Rewrites that declined", f"{len(declined):,} in all.", _remarks(declined)),
        _section("Rewrites that fired", f"{len(fired):,} in all.", _remarks(fired)),
        _section("IR", "At the end of each stage, without the weights.", *(_stage(*each) for each in texts.items())),
    )
    return document(tag("html", head, body, lang="en"))


def _section(heading: str, note: str, *content: Element) -> Element:
    return tag("section", tag("h2", heading), tag("p", note), *content)


def _plan_summary(plan: Sequence[stages.Temporary]) -> str:
    total, arena = sum(each.size for each in plan), max((each.offset + each.size for each in plan), default=0)
    return f"{text.counted(len(plan), 'buffer')}, {text.size(total)} in all, in {text.size(arena)}."


def _cells(kind: str, cells: Iterable[str], figures: Sequence[int]) -> list[Element]:
    return [tag(kind, printable(cell), class_="figure" * (i in figures)) for i, cell in enumerate(cells)]


def _table(header: Sequence[str], figures: Sequence[int], rows: Sequence[Element]) -> Element:
    return tag("div", tag("table", tag("tr", *_cells("th", header, figures)), *rows), class_="scroll")


def _places(places: Sequence[str]) -> Element:
    lines = [tag("div", printable(place)) for place in places]
    if len(lines) > _PLACES_SHOWN:
        lines[1:] = [tag("details", tag("summary", f"{len(lines) - 1} more"), *lines[1:])]
    return tag("td", *lines, class_="places")


def _kernels(profile: Profile) -> Element:
    figures = [0, *(column + 1 for column in text.KERNEL_FIGURES)]
    *rows, rest = text.kernel_rows(profile)
    lines = [
        tag("tr", *_cells("td", [str(number), *row], figures), _places(each.kernel.places), id=f"kernel-{number}")
        for number, (row, each) in enumerate(zip(rows, profile.kernels, strict=True), 1)
    ]
    lines.append(tag("tr", *_cells("td", ["", *rest, ""], figures)))
    return _table(["", *text.KERNEL_HEADER, "From"], figures, lines)


def _remarks(remarks: Sequence[Remark]) -> Element:
    """Remarks with the same rewrite, op and reason share a row."""
    groups: dict[tuple[str, ...], list[Location | None]] = {}
    for remark in remarks:
        groups.setdefault((remark.rewrite, remark.op, *filter(None, [remark.reason])), []).append(remark.location)
    rows = [
        tag("tr", *_cells("td", [f"{len(locations):,}", *key], [0]), _places(_distinct_places(locations)))
        for key, locations in sorted(groups.items(), key=lambda group: -len(group[1]))
    ]
    reason = ["Reason"] * any(remark.reason for remark in remarks)
    return _table(["Times", "Rewrite", "Op", *reason, "At"], [0], rows) if rows else tag("div")


def _distinct_places(locations: Iterable[Location | None]) -> list[str]:
    origins = ((location, location.traced_from) for location in dict.fromkeys(locations) if location)
    return list(dict.fromkeys(f"{origin.file}:{origin.line}" if origin else str(at) for at, origin in origins))


def _stage(name: str, body: str) -> Element:
    lines = text.counted(body.count("\n"), "line")
    if len(body) > MAX_STAGE_CHARACTERS:
        body = f"{body[:MAX_STAGE_CHARACTERS]}\n... `stepwell compile --emit {name}` prints the rest."
    return tag("details", tag("summary", f"{name} ({lines})"), tag("pre", body))
