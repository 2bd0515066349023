"""Results as Markdown tables, which read well in a terminal too."""

import statistics

from benchmarks.workload import LOSSY_PEERS

ENGINES = {
    "stepwell": "stepwell",
    "xla": "XLA",
    "iree": "IREE",
    "ort": "ONNX Runtime",
    "openvino": "OpenVINO",
    "openvino-bf16": "OpenVINO bf16",
}
GROUP_GOALS = {"matmul shapes": 1.1, "JAX programs": 3.5}


def markdown(header: list[str], rows: list[list[str]]) -> str:
    """The first column is set left and the others right."""
    widths = [max(3, *map(len, column)) for column in zip(header, *rows, strict=True)]
    rule = ["-" * widths[0], *("-" * (width - 1) + ":" for width in widths[1:])]
    lines = (
        [row[0].ljust(widths[0]), *(cell.rjust(width) for cell, width in zip(row[1:], widths[1:], strict=True))]
        for row in (header, rule, *rows)
    )
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    unit, value = (
        ("s", seconds) if seconds >= 1 else ("ms", seconds * 1e3) if seconds >= 1e-3 else ("µs", seconds * 1e6)
    )
    return f"{value:.{2 if value < 10 else 1 if value < 100 else 0}f} {unit}"


def megabytes(count: float) -> str:
    return f"{count / 1e6:.0f} MB"


def seconds(row: dict, engine: str) -> float | None:
    return row["times"].get(engine, {}).get("seconds")


def ratio(row: dict) -> float | None:
    """stepwell's speed over that of the fastest peer that gave the right values."""
    pace = [peer for peer in row["peers"] if peer not in LOSSY_PEERS] or row["peers"]
    peers = [seconds(row, peer) for peer in pace if peer in row["times"]]
    return min(peers) / seconds(row, "stepwell") if peers and "stepwell" in row["times"] else None


def group_ratio(rows: list[dict]) -> float | None:
    ratios = [ratio(row) for row in rows]
    return None if None in ratios else statistics.geometric_mean(ratios)


def verdict(found: float | None, goal: float) -> list[str]:
    if found is None:
        return ["", f"{goal:g}×"]
    return [f"{found:.2f}×", f"{goal:g}×{'' if found >= goal else ' missed'}"]


def share(row: dict, machine: dict) -> str:
    time = seconds(row, "stepwell")
    if time and row["flops"]:
        return f"{row['flops'] / time / 1e9:.0f} GFLOP/s, {row['flops'] / time / machine['flops']:.0%}"
    if time and row["bytes"]:
        return f"{row['bytes'] / time / 1e9:.0f} GB/s, {row['bytes'] / time / machine['bandwidth']:.0%}"
    return ""


def times(row: dict) -> list[str]:
    failed = {failure["engine"] for failure in row["failures"]}
    return [duration(seconds(row, engine)) or ("failed" if engine in failed else "") for engine in ENGINES]


def speed(rows: list[dict], machine: dict, summary: str | None = None) -> str:
    lines = [[row["title"], *times(row), *verdict(ratio(row), row["goal"]), share(row, machine)] for row in rows]
    if summary in GROUP_GOALS:
        lines.append(["Geometric mean", *[""] * len(ENGINES), *verdict(group_ratio(rows), GROUP_GOALS[summary]), ""])
    header = ["Workload", *ENGINES.values(), "Speed-up", "Goal", "Rate, share of peak"]
    header, *lines = zip(*(column for column in zip(header, *lines, strict=True) if any(column[1:])), strict=True)
    return markdown(header, lines)


def threads(rows: list[dict], count: int) -> str:
    pairs = [(row["title"], seconds(row, "stepwell-1"), seconds(row, "stepwell")) for row in rows]
    lines = [[title, duration(one), duration(every), f"{one / every:.2f}×"] for title, one, every in pairs]
    return markdown(["Workload", "1 thread", f"{count} threads", "Gain"], lines)


def failures(rows: list[dict]) -> str:
    return "\n".join(
        f"- {row['name']}, {ENGINES.get(failure['engine'], 'stepwell')} ({failure['setting']}): {failure['reason']}"
        for row in rows
        for failure in row["failures"]
    )


def hardware(results: dict) -> str:
    machine = results["machine"]
    versions = ", ".join(f"{name} {version}" for name, version in results["versions"].items())
    return (
        f"{machine['name']}, {machine['threads']} threads. Measured peaks: {machine['flops'] / 1e9:.0f} GFLOP/s "
        f"in f32, and {machine['bandwidth'] / 1e9:.0f} GB/s from main memory.\nVersions: {versions}."
    )


def sections(results: dict) -> dict[str, str]:
    """Each table that has a row, by its heading."""
    rows, machine, found = results["rows"], results["machine"], {}
    for group in dict.fromkeys(row["group"] for row in rows):
        members = [row for row in rows if row["group"] == group]
        heading = group or "workloads"
        found[heading[0].upper() + heading[1:]] = speed(members, machine, group)
    if scaled := [row for row in rows if {"stepwell", "stepwell-1"} <= row["times"].keys()]:
        found["Threads"] = threads(scaled, machine["threads"])
    if results.get("ranks"):
        lines = [[label, duration(time)] for label, time in results["ranks"].items()]
        found["Two MPI ranks"] = markdown(["A transformer layer, on one thread for each process", "Time"], lines)
    if failed := failures(rows):
        found["Settings that failed"] = failed
    return found
