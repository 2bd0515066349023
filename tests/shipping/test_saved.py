"""Saved modules."""

import dataclasses
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import samples
from click.testing import CliRunner
from numpy.testing import assert_allclose

import stepwell
from stepwell import target
from stepwell.cli import main
from stepwell.errors import ArgumentError, RunError
from stepwell.runtime import loader, swm
from tools import emulate

W0, W1, X, EXPECTED = samples.mlp_arrays()
HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def module():
    return stepwell.compile(samples.mlp(), bind={0: W0, 1: W1})


@pytest.fixture
def path(module, tmp_path):
    module.save(tmp_path / "model.swm")
    return tmp_path / "model.swm"


def test_a_new_process_gives_the_same_bits_without_the_compiler(module, path):
    script = """
import sys, numpy, stepwell
module = stepwell.load(sys.argv[1])
sys.stdout.buffer.write(module(numpy.frombuffer(sys.stdin.buffer.read(), "f4").reshape(3, 24)).tobytes())
assert not [name for name in sys.modules if name.startswith(("stepwell.passes", "stepwell.ir", "ml_dtypes"))]
assert sys.argv[1] in open("/proc/self/maps").read()
"""
    assert subprocess.check_output([sys.executable, "-c", script, path], input=X.tobytes()) == module(X).tobytes()


def test_a_loaded_module_outlives_its_file_and_saves_again(path):
    loaded, data = stepwell.load(path, threads=1), path.read_bytes()
    loaded.save(path)
    assert path.read_bytes() == data
    path.unlink()
    assert_allclose(loaded(X), EXPECTED, atol=1e-5)
    with pytest.raises(ArgumentError, match="no IR"):
        loaded.ir("llvm")


def test_the_first_state_is_what_is_saved(tmp_path):
    counter = stepwell.compile(samples.COUNTER)
    counter([5, 5])
    counter.save(tmp_path / "counter.swm")
    loaded = stepwell.load(tmp_path / "counter.swm")
    assert [loaded([1, 1]).tolist() for _ in range(2)] == [[11, 1], [12, 2]]


def test_shapes_that_are_options_are_the_only_ones_saved(tmp_path):
    np.savez(tmp_path / "w.npz", W0, W1)
    options = ["--bind", str(tmp_path / "w.npz"), "--shapes", "3x24", "--shapes", "1x24", "-o", str(tmp_path / "m.swm")]
    assert CliRunner().invoke(main, ["compile", "-", *options], samples.mlp("?")).exit_code == 0
    loaded = stepwell.load(tmp_path / "m.swm")
    for rows in (1, 3):
        assert_allclose(loaded(X[:rows]), EXPECTED[:rows], atol=1e-5)
    with pytest.raises(ArgumentError, match=r"was saved for \(x: 3x24xf32\) and \(x: 1x24xf32\)"):
        loaded(X[:2])


def test_every_truncation_and_every_changed_byte_is_noticed(path):
    data = np.fromfile(path, np.uint8)
    for place in [*range(80), *range(80, len(data), 37), len(data) - 1]:
        changed = data.copy()
        changed[place] ^= 0x10
        for damaged in (data[:place], changed):
            with pytest.raises(RunError):
                swm.decode(damaged, "model.swm")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "is not a saved module"),
        (lambda data: samples.mlp().encode(), "is not a saved module"),
        (lambda data: data[:-100], "is cut short"),
        (lambda data: data[:-1] + b"?", "checksum does not match"),
        (lambda data: data[:8] + struct.pack("<Q", 3) + data[16:], "version 3.*upgrade"),
    ],
)
def test_what_a_bad_file_is_told(path, damage, message):
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(RunError, match=message):
        stepwell.load(path)


@pytest.mark.parametrize(
    "change", [{"dtype": "nonsense"}, {"shape": (-1,)}, {"shape": (1 << 62, 4)}, {"donated_to": 7}]
)
def test_a_manifest_that_makes_no_sense(path, change):
    artifact = swm.read(path)
    entry = artifact.entries[0]
    entry = dataclasses.replace(entry, arguments=(dataclasses.replace(entry.arguments[0], **change),))
    swm.write(dataclasses.replace(artifact, entries=(entry,)), path)
    with pytest.raises(RunError, match="manifest is not valid"):
        stepwell.load(path)


def test_a_cpu_that_lacks_the_instructions(tmp_path, monkeypatch):
    stepwell.compile(samples.add("f32"), target="x86_64", cpu="avx512").save(tmp_path / "wide.swm")
    monkeypatch.setattr(loader, "host", lambda: target.resolve("x86_64", "avx2"))
    with pytest.raises(RunError, match="this CPU lacks avx512bw"):
        stepwell.load(tmp_path / "wide.swm")


def test_an_interrupted_save_keeps_the_old_file(module, path, monkeypatch):
    def interrupt(*args):
        raise KeyboardInterrupt

    path.write_bytes(b"old")
    monkeypatch.setattr(swm, "_checksum", interrupt)
    with pytest.raises(KeyboardInterrupt):
        module.save(path)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"old"]
    with pytest.raises(ArgumentError, match="cannot write"):
        module.save(path.parent / "no" / "folder.swm")


# The files of version 1 are never made again: every release must open these very bytes.
# Each is samples.mlp(3, 4, 8, 2), for the baseline CPU, with these weights.
OLD_W0, OLD_W1, OLD_X = (
    (np.arange(m * n).reshape(m, n) % 7 - 3).astype(np.float32) / 4 for m, n in ((4, 8), (8, 2), (3, 4))
)


def test_version_1_still_runs():
    module = stepwell.load(HERE / f"version1-{target.host().architecture}.swm")
    assert_allclose(module(OLD_X), np.tanh(OLD_X @ OLD_W0) @ OLD_W1, atol=1e-6)


@pytest.mark.skipif(emulate.tools("neon") is None, reason="needs qemu-user and a cross gcc")
def test_version_1_still_runs_on_arm(tmp_path):
    (found,) = emulate.Emulator("neon", tmp_path).call(swm.read(HERE / "version1-aarch64.swm"), "main", [OLD_X])
    assert_allclose(found, np.tanh(OLD_X @ OLD_W0) @ OLD_W1, atol=1e-6)
