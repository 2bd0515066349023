"""The benchmark's machinery, on small programs. Nothing here depends on a time."""

import dataclasses
import shutil
from xml.etree import ElementTree

import click
import numpy as np
import pytest

from benchmarks import engines, publish, race, stages, table
from benchmarks.workloads import WORKLOADS

MACHINE = {"name": "a CPU", "threads": 2, "flops": 100e9, "bandwidth": 10e9}


def row(name: str, group: str | None = None, **seconds: float) -> dict:
    times = {engine: {"seconds": time} for engine, time in seconds.items()}
    facts = {"goal": 1.0, "peers": ["xla", "ort"], "flops": 1e8, "bytes": None, "failures": []}
    return {"name": name, "title": name, "group": group, "times": times} | facts


@pytest.mark.parametrize(
    "name",
    ["mm-f32-nn-127x255x129", "mm-bf16-nt-8x128x64x128", "norm-softmax", "depthwise-i8-linalg", "scan", "small-mlp"],
)
def test_each_stage_is_upstream_mlir_that_runs_to_the_same_values(name):
    assert stages.faults(WORKLOADS[name].make()) == []


def test_every_engine_races_and_a_wrong_one_is_not_timed(tmp_path, monkeypatch):
    workload = WORKLOADS["depthwise-bf16"]
    program = workload.make()
    program.onnx["wrong"] = lambda graph, *arguments: graph.Neg(program.onnx["Conv"](graph, *arguments))
    monkeypatch.setitem(WORKLOADS, workload.name, dataclasses.replace(workload, make=lambda: program))
    monkeypatch.setattr(engines, "CACHE", tmp_path)
    found = race.race(workload.name, tuple(table.ENGINES), 1)
    assert set(found["times"]) == {"stepwell", "xla", "iree", "ort"}
    assert [(failure["engine"], failure["setting"]) for failure in found["failures"]] == [("ort", "wrong")]


def test_a_nan_or_another_shape_is_a_wrong_value():
    program = WORKLOADS["small-mlp"].make()
    (right,) = program.expected
    assert program.error([right]) == 0
    assert program.error([np.where(np.arange(6) == 3, np.nan, right)]) == program.error([right[0]]) == np.inf


def test_publishing_keeps_the_rows_that_a_peer_wins(tmp_path):
    rows = [row("won", stepwell=0.002, xla=0.008, ort=0.004), row("lost", stepwell=0.002, xla=0.001)]
    rows += [row(f"shape {n}", "matmul shapes", stepwell=0.001, ort=0.001 * n) for n in (1, 4)]
    shutil.copy(publish.DOCS / "performance.md", tmp_path)
    for _ in range(2):
        publish.publish({"machine": MACHINE, "versions": {}, "rows": rows}, tmp_path)
    page = " ".join((tmp_path / "performance.md").read_text().split())
    assert page.count("| won | 2.00 ms | 8.00 ms | 4.00 ms | 2.00× | 1× | 50 GFLOP/s, 50% |") == 1
    assert "| 0.50× | 1× missed |" in page
    assert "| Geometric mean | | | 2.00× | 1.1× |" in page
    assert "## Method" in page
    assert "0.50×" in ElementTree.parse(tmp_path / "performance.svg").getroot().itertext()


def test_a_lossy_peer_sets_the_pace_only_where_no_other_races():
    both = row("both", **{"stepwell": 2, "ort": 4, "openvino-bf16": 1}) | {"peers": ["ort", "openvino-bf16"]}
    assert table.ratio(both) == 2
    assert table.ratio(both | {"peers": ["openvino-bf16"]}) == 0.5


def test_parts_join_into_one_table_where_the_last_run_of_a_row_counts():
    first = {"machine": MACHINE, "versions": {"jax": "1"}, "rows": [row("a", stepwell=1), row("b", stepwell=2)]}
    second = {"machine": MACHINE, "versions": {"onnxruntime": "2"}, "rows": [row("a", stepwell=3)], "ranks": {"one": 1}}
    whole = publish.joined([first, second])
    assert [table.seconds(row, "stepwell") for row in whole["rows"]] == [3, 2]
    assert (whole["versions"], whole["ranks"]) == ({"jax": "1", "onnxruntime": "2"}, {"one": 1})
    with pytest.raises(click.ClickException, match="one machine"):
        publish.joined([first, second | {"machine": MACHINE | {"threads": 8}}])
