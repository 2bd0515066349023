"""Weights in several files, and files with entries that cannot be used."""

import json
import os
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import samples
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.numpy import save_file

import stepwell
from stepwell.cli import main
from stepwell.errors import ArgumentError

W0, W1, X, EXPECTED = samples.mlp_arrays()
FIRST, SECOND = (f"model/model-0000{number}-of-00002.safetensors" for number in (1, 2))
INDEX = "model/model.safetensors.index.json"


@pytest.fixture(autouse=True)
def checkpoint(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkdir("model")
    save_file({"layers.0.w": W0, "step": X}, FIRST)
    save_file({"out": W1, "step": X}, SECOND)
    places = {"layers.0.w": Path(FIRST).name, "out": Path(SECOND).name}
    Path(INDEX).write_text(json.dumps({"metadata": {"total_size": 0}, "weight_map": places}))
    Path("mlp.mlir").write_text(samples.mlp())
    np.save("x.npy", X)


def check(bind, **options):
    assert_allclose(stepwell.compile(samples.mlp(), bind=bind, **options)(X), EXPECTED, atol=1e-5)


def run(*arguments):
    return CliRunner().invoke(main, ["run", "mlp.mlir", "--input=@x.npy", *arguments], catch_exceptions=False)


@pytest.mark.parametrize("paths", [[INDEX], ["model"], [FIRST, SECOND], [FIRST, "model/"]])
def test_shards_are_bound_together(paths):
    check(paths)
    check(tuple(map(Path, paths)) if paths[1:] else Path(paths[0]), verify=True)
    assert run("--output=@y.npy", *(f"--bind={path}" for path in paths)).output == ""
    assert_allclose(np.load("y.npy"), EXPECTED, atol=1e-5)


def test_an_index_chooses_among_the_files_of_its_folder():
    save_file({"out": -W1}, "model/consolidated.safetensors")
    check("model")
    os.remove(INDEX)
    with pytest.raises(ArgumentError, match=r"'out' is in both .*consolidated.safetensors and .*00002-of"):
        check("model")
    os.rename("model/consolidated.safetensors", "model/.hidden.safetensors")
    check("model")


def test_the_cache_sees_a_shard_change(monkeypatch):
    monkeypatch.setenv("STEPWELL_CACHE_DIR", "cache")
    monkeypatch.delenv("STEPWELL_CACHE_BYTES")
    check(INDEX)
    save_file({"out": -W1}, SECOND)
    assert_allclose(stepwell.compile(samples.mlp(), bind=INDEX)(X), -EXPECTED, atol=1e-5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"weight_map": {"out": "gone.safetensors"}}', "cannot read .*gone.safetensors"),
        (json.dumps({"weight_map": {"out": Path(FIRST).name}}), "lacks 'out', which its index says"),
        (json.dumps({"weight_map": {"out": Path(INDEX).name}}), "is JSON"),
        ('{"weight_map": {"out": 1}}', "is not a checkpoint's index"),
        ('{"hidden_size": 64}', "is not a checkpoint's index"),
        ("[]", "is not a checkpoint's index"),
        ('{"weight_map": ', "cannot be read as JSON"),
    ],
)
def test_a_wrong_index_is_explained(text, message):
    Path(INDEX).write_text(text)
    with pytest.raises(ArgumentError, match=message):
        check(INDEX)


def test_a_folder_must_hold_weights():
    with pytest.raises(ArgumentError, match="holds no weights"):
        check(".")


def test_no_output_replaces_a_shard():
    assert "is the input" in run("--bind=model", f"--output=@{SECOND}").stderr


def write_bytes(kind, shape, data):
    header = json.dumps({"x": {"dtype": kind, "shape": shape, "data_offsets": [0, len(data)]}}).encode()
    Path("x.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + data)


@pytest.mark.parametrize("name", ["E4M3FNUZ", "E5M2FNUZ"])
def test_floats_without_negative_zero(name):
    x = np.array([1.5, -2], getattr(ml_dtypes, f"float8_{name.lower()}"))
    write_bytes(f"F8_{name}", [2], x.tobytes())
    assert_array_equal(stepwell.compile(samples.add(f"2xf8{name}"), bind="x.safetensors")(x), x + x, strict=True)


def test_a_type_that_numpy_lacks_matters_only_if_it_is_needed():
    write_bytes("F4", [2], b"\0")
    module = stepwell.compile(samples.add("2xf32").replace("%x", "%a"), bind=["x.safetensors", npz(y=X[0, :2])])
    assert_array_equal(module([0, 0]), X[0, :2])
    with pytest.raises(ArgumentError, match="holds 'x' as F4"):
        stepwell.compile(samples.add("2xf4E2M1FN"), bind="x.safetensors")


def npz(**arrays):
    np.savez("w.npz", **arrays)
    return "w.npz"


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


@pytest.mark.parametrize("verify", [False, True])
def test_a_pickled_entry_is_left_alone(verify):
    pickled = np.array([MakesAFolder()])
    check(npz(**{"layers.0.w": W0, "out": W1, "config": pickled}), verify=verify)
    with pytest.raises(ArgumentError, match=r"w\.npz cannot be read as a \.npz file, at 'out'"):
        check(npz(out=pickled))
    assert not os.path.exists("unpickled")
