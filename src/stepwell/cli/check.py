"""`stepwell check`."""

from __future__ import annotations

import functools
import os
import textwrap
from collections import Counter
from pathlib import Path
from typing import TextIO

import click

from stepwell.cli import options

_FILE_SECONDS = 300


@click.command("check")
@click.argument("paths", nargs=-1, required=True, type=click.Path(exists=True, allow_dash=True, path_type=Path))
@click.option("--jobs", "-j", type=click.IntRange(min=1), help="Worker processes. By default, one for each core.")
@click.option("--reference", is_flag=True, help="Run on the NumPy reference rather than on native code.")
@click.option("--cpu", metavar="NAME", help="Compile for this CPU, which this machine must be able to run.")
@click.option("--verbose", "-v", is_flag=True, help="List the skipped files too.")
@click.option(
    "--known-misses",
    type=click.File(encoding="utf-8-sig", errors="replace"),
    multiple=True,
    help="Names of files that may fail, one a line. It may be repeated.",
)
def command(
    paths: tuple[Path, ...],
    jobs: int | None,
    reference: bool,
    cpu: str | None,
    verbose: bool,
    known_misses: tuple[TextIO, ...],
) -> None:
    """Run StableHLO's test files, or folders of them, on native code.

    Constants are passed as arguments, so that nothing is folded. A contraction or FFT that misses its check is counted
    apart, as a pass, if it is as close to an f64 result as the expected values are.
    """
    from tqdm import tqdm

    from stepwell.checking.files import Options, Outcome, Status, check_file
    from stepwell.checking.workers import Lost, run_apart
    from stepwell.errors import ArgumentError, printable
    from stepwell.runtime.loader import check_runnable
    from stepwell.target import resolve

    target = resolve(None, cpu)
    if not reference:
        check_runnable(target)
    files = [file for path in paths for file in (sorted(path.rglob("*.mlir")) if path.is_dir() else [path])]
    if not files:
        raise ArgumentError(f"there are no .mlir files in {', '.join(map(str, paths))}")
    task = functools.partial(check_file, options=Options(reference, cpu))
    sources = [options.read_source("-") if str(file) == "-" else file for file in files]
    finished = run_apart(task, sources, jobs or os.cpu_count() or 1, _FILE_SECONDS)
    outcomes = {}
    for source, outcome in tqdm(finished, total=len(files), unit="file", leave=False, disable=None):
        file = source if isinstance(source, Path) else Path(source.name)
        outcomes[file] = Outcome(Status.CRASHED, outcome.reason) if isinstance(outcome, Lost) else outcome
    for file, outcome in sorted(outcomes.items(), key=lambda item: (item[1].status, item[0])):
        if outcome.status >= Status.APART or (verbose and outcome.status is Status.SKIPPED):
            click.echo(f"{outcome.status.name} {printable(str(file))}\n{textwrap.indent(outcome.detail, '    ')}")

    counts = Counter(outcome.status for outcome in outcomes.values())
    passed, missed = counts[Status.PASSED] + counts[Status.APART], counts[Status.FAILED] + counts[Status.CRASHED]
    notes = {
        Status.APART: "of them counted apart",
        Status.FAILED: "failed",
        Status.CRASHED: "crashed",
        Status.PARSED: "with nothing to run parsed and verified",
        Status.SKIPPED: "skipped",
    }
    rest = "".join(f", {counts[status]} {note}" for status, note in notes.items() if counts[status])
    click.echo(f"{passed} of {passed + missed} files passed{rest}")
    known = {line.strip() for file in known_misses for line in file}
    if counts[Status.CRASHED] or any(o.status is Status.FAILED and f.name not in known for f, o in outcomes.items()):
        raise SystemExit(1)
