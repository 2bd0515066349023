"""python -m benchmarks"""

import json
import sys
from concurrent.futures.process import BrokenProcessPool
from fnmatch import fnmatch
from typing import TextIO

import click

from benchmarks import isolate, machine, ranks, table, workloads
from benchmarks.race import race
from benchmarks.workload import PEERS, Workload

PACKAGES = {
    "xla": "jax",
    "iree": "iree-base-compiler",
    "ort": "onnxruntime",
    "openvino": "openvino",
    "openvino-bf16": "openvino",
}


def run(selected: list[Workload], names: tuple[str, ...], rounds: int) -> list[dict]:
    """The races happen in a worker process, so that a crash costs one row."""
    rows, worker = [], isolate.worker()
    for number, workload in enumerate(selected, 1):
        row = {key: getattr(workload, key) for key in ("name", "title", "goal", "peers", "group")}
        try:
            row |= worker.submit(race, workload.name, names, rounds).result()
        except BrokenProcessPool:
            crash = {"engine": "stepwell", "setting": "or a peer", "reason": "the process crashed"}
            row |= {"flops": None, "bytes": None, "times": {}, "failures": [crash]}
            worker = isolate.worker()
        rows.append(row)
        times = (f"{name} {time}" for name, time in zip(table.ENGINES, table.times(row), strict=True) if time)
        click.echo(f"[{number}/{len(selected)}] {workload.name}: {', '.join(times)}", err=True)
    worker.shutdown()
    return rows


@click.command(context_settings={"show_default": True})
@click.option("--only", multiple=True, metavar="NAME", help="A row, a group, or a pattern like 'mm-*'. Repeatable.")
@click.option("--peers", default=",".join(PEERS), help="Separated by commas, or 'none'.")
@click.option("--rounds", type=click.IntRange(0), default=7, help="Turns for each engine. 0 only checks values.")
@click.option("--json", "output", type=click.File("w", lazy=True), help="Also write the results here.")
@click.option("--list", "listing", is_flag=True, help="Name the rows, and stop.")
def main(only: tuple[str, ...], peers: str, rounds: int, output: TextIO | None, listing: bool) -> None:
    """Race stepwell against XLA, IREE, ONNX Runtime and OpenVINO. Fails if stepwell gives a wrong value."""
    known = [*workloads.WORKLOADS, "ranks"]
    if listing:
        click.echo("\n".join(known))
        return
    chosen = [] if peers == "none" else peers.split(",")
    if unknown := set(chosen) - set(PEERS):
        raise click.BadParameter(
            f"expected some of {', '.join(PEERS)}, found {', '.join(unknown)}", param_hint="--peers"
        )
    if unmatched := [
        pattern
        for pattern in only
        if not workloads.select((pattern,)) and not any(fnmatch(name, pattern) for name in known)
    ]:
        raise click.BadParameter(f"no row is named {unmatched[0]}; --list names them", param_hint="--only")

    names = ("stepwell", *chosen)
    results = machine.describe(*(PACKAGES[peer] for peer in chosen))
    results["rows"] = run(workloads.select(only), names, rounds)
    if rounds and any(fnmatch("ranks", pattern) for pattern in only or ["*"]):
        results["ranks"] = ranks.measure()
    if output:
        json.dump(results, output, indent=1)
    click.echo(table.hardware(results))
    for heading, text in table.sections(results).items():
        click.echo(f"\n{heading}\n\n{text}")
    sys.exit(any(failure["engine"].startswith("stepwell") for row in results["rows"] for failure in row["failures"]))


if __name__ == "__main__":
    main()
