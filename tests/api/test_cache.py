"""The disk cache."""

import subprocess
import sys

import numpy as np
import pytest
import samples
from numpy.testing import assert_allclose

import stepwell
from stepwell import pipeline
from stepwell.api import cache
from stepwell.api.recipe import Recipe
from stepwell.frontends.sources import Text

W0, W1, X, EXPECTED = samples.mlp_arrays()
BIND = {0: W0, 1: W1}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("STEPWELL_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("STEPWELL_CACHE_BYTES")
    return tmp_path / "cache"


@pytest.fixture
def builds(monkeypatch):
    made, build = [], pipeline.build
    monkeypatch.setattr(pipeline, "build", lambda *args, **options: made.append(None) or build(*args, **options))
    return made


@pytest.mark.parametrize("batch", [3, "?"])
def test_the_second_compile_is_a_hit_with_the_same_bits(builds, batch):
    first, second = (stepwell.compile(samples.mlp(batch), bind=BIND)(X) for _ in range(2))
    assert len(builds) == 1
    assert first.tobytes() == second.tobytes()
    stepwell.compile(samples.mlp(batch), bind=BIND, cache=False)(X)
    assert len(builds) == 2


def test_a_hit_starts_from_the_first_state_and_still_has_ir():
    for _ in range(2):
        module = stepwell.compile(samples.COUNTER)
        assert module(np.int32([1, 1])).tolist() == [11, 1]
        assert "stablehlo.add" in module.ir("stablehlo")


def test_everything_that_matters_is_in_the_key(tmp_path, monkeypatch):
    square, changed = W0[:, :24].copy(), W0.copy()
    changed[17, 33] += 1e-3
    recipes = [
        Recipe.of(samples.mlp(), BIND),
        Recipe.of(samples.mlp().replace("tanh", "sine"), BIND),
        Recipe.of(samples.mlp(), {0: changed, 1: W1}),
        Recipe.of(samples.mlp(), {1: W0, 0: W1}),
        Recipe.of(samples.mlp(), {0: W0.view(np.int32), 1: W1}),
        Recipe.of(samples.mlp(), {0: W0.view(">f4"), 1: W1}),
        Recipe.of(samples.mlp(), {0: W0.reshape(64, 24), 1: W1}),
        Recipe.of(samples.mlp(), {0: square}),
        Recipe.of(samples.mlp(), {0: square.T}),
        Recipe.of(Text("<text>", samples.mlp(), leading=(W0,))),
        Recipe.of(Text("<text>", samples.mlp(), leading=(changed,))),
        Recipe.of(samples.mlp(), {0: 1}),
        Recipe.of(samples.mlp(), {0: 2}),
        Recipe.of(samples.mlp(), BIND, cpu="baseline"),
        Recipe.of(samples.mlp(), BIND, quantize_activations="i8"),
    ]
    keys = [cache.key(recipe) for recipe in recipes]
    assert keys[0] == cache.key(Recipe.of(samples.mlp(), {0: W0.copy(), 1: W1.copy()}))
    for w0 in (W0, changed):
        np.savez(tmp_path / "w.npz", w0)
        keys.append(cache.key(Recipe.of(samples.mlp(), tmp_path / "w.npz")))
    monkeypatch.setattr(cache, "compiler", lambda: b"another version")
    keys.append(cache.key(recipes[0]))
    assert len(set(keys)) == len(keys)


@pytest.mark.parametrize("damage", [lambda d: d[:-1], lambda d: b"", lambda d: d[:-9] + bytes([d[-9] ^ 1]) + d[-8:]])
def test_a_damaged_entry_is_rebuilt(folder, builds, damage):
    stepwell.compile(samples.mlp(), bind=BIND)
    (entry,) = folder.glob("*.swm")
    entry.write_bytes(damage(entry.read_bytes()))
    for _ in range(2):
        assert_allclose(stepwell.compile(samples.mlp(), bind=BIND)(X), EXPECTED, atol=1e-5)
    assert len(builds) == 2


def test_the_least_recently_used_go_and_other_files_stay(folder, builds, monkeypatch):
    def use(number):
        stepwell.compile(samples.mlp(), bind={0: W0 + number, 1: W1})

    use(0)
    size = next(folder.glob("*.swm")).stat().st_size
    (folder / "mine.swm").write_bytes(bytes(10 * size))
    monkeypatch.setenv("STEPWELL_CACHE_BYTES", str(int(2.5 * size)))
    for number in (1, 0, 2, 0):
        use(number)
    assert len(builds) == 3
    assert len(list(folder.glob("*.swm"))) == 3
    assert (folder / "mine.swm").exists()


def test_a_cache_that_cannot_be_written_is_no_error(folder):
    folder.write_text("a file in the way")
    assert_allclose(stepwell.compile(samples.mlp(), bind=BIND)(X), EXPECTED, atol=1e-5)


def test_processes_share_it_and_a_hit_imports_no_pass(folder):
    script = "import sys, stepwell; print(stepwell.compile(sys.argv[1])(1, 2), 'stepwell.ir' in sys.modules)"
    command = [sys.executable, "-c", script, samples.add("f32")]
    racers = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(2)]
    assert [racer.communicate()[0].split()[0] for racer in racers] == ["3.0", "3.0"]
    assert len(list(folder.glob("*.swm"))) == 1
    assert subprocess.check_output(command, text=True) == "3.0 False\n"


@pytest.mark.parametrize(("variable", "place"), [("STEPWELL_CACHE_DIR", "x"), ("XDG_CACHE_HOME", "x/stepwell")])
def test_a_tilde_that_no_shell_expanded_is_the_home_folder(tmp_path, monkeypatch, variable, place):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("STEPWELL_CACHE_DIR")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv(variable, "~/x")
    stepwell.compile(samples.add("f32"))
    assert [entry.parent for entry in tmp_path.rglob("*.swm")] == [tmp_path / "home" / place]
