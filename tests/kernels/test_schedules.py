"""A kernel's schedule is printed, edited as text, and obeyed."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from building import compiled_for, normal
from click.testing import CliRunner
from differential.trial import Settings, find_fault
from numpy.testing import assert_allclose

import stepwell
from stepwell.api.recipe import Recipe
from stepwell.cli import main
from stepwell.errors import CompileError

AVX2 = ("--target=x86_64-linux-gnu", "--cpu=avx2")
UNTIL_SCHEDULED = "--passes=stablehlo-to-linalg,linalg-fuse,form-kernels,bufferize,outline-kernels,schedule-kernels"
RNG = np.random.default_rng(0)
X, W = (RNG.integers(-3, 4, shape).astype(np.float32) for shape in ((63, 48), (48, 80)))
EXPECTED = np.maximum(X @ W, 0)


def opt(text, passes):
    result = CliRunner().invoke(main, ["opt", "-", passes, *AVX2], input=text, catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return result.stdout


def scheduled(function, *arrays):
    return opt(jax.jit(function).lower(*arrays).as_text(), UNTIL_SCHEDULED)


def edited(text, schedule):
    text, count = re.subn(r"(?<=stepwell.schedule = ).*(?=, stepwell.work)", schedule, text)
    assert count == 1
    return text


def product(x, w):
    return jnp.maximum(x @ w, 0)


def test_an_edit_shows_in_the_loops_and_keeps_the_values():
    recipe = Recipe.of(jax.jit(product).lower(X, W), None, "x86_64", "avx2")
    printed = recipe.text(recipe.prepare(), "linalg")
    loops = "sizes = [63, 80, 48], tile = [7, 10, 3], order = [1, 0, 2], lanes = [1], width = 5"
    module = stepwell.compile(edited(printed, f"{{fuse = [2], sweeps = [{{{loops}}}]}}"))
    vector = module.ir("vector")
    constants = dict(re.findall(r"(%\w+) = arith.constant (\d+) : index", vector[: vector.index("@main")]))
    found = [(constants[end], constants[step]) for end, step in re.findall(r"scf.for .* to (%\w+) step (%\w+)", vector)]
    assert found == [("80", "10"), ("63", "7"), ("48", "3")]
    assert len(re.findall(r"vector.fma .* : vector<5xf32>", vector)) == 7 * 2 * 3
    assert module(X, W).tolist() == EXPECTED.tolist()


@pytest.mark.parametrize("is_weights", [True, False])
def test_an_edit_of_pack_decides_the_panels(is_weights):
    arguments = (X,) if is_weights else (X, W)
    printed = scheduled(lambda x, w=W: product(x, w), *arguments)
    pack = "pack = [{sweep = 0, inputs = [1], loop = 1, width = 12}]"
    loops = "sizes = [63, 80, 48], tile = [2, 12, 1], order = [0, 1, 2], lanes = [1], width = 4"
    text = edited(printed, f"{{fuse = [2], {pack}, sweeps = [{{{loops}}}]}}")
    packed = opt(text, "--pack-operands")
    assert "pack =" not in packed and "(d1 floordiv 12, d2, d1 mod 12)" in packed
    assert re.search(rf"memref\.{'get_global' if is_weights else 'alloc'}.* : memref<7x48x12xf32>", packed)
    for each in (text, packed):
        assert stepwell.compile(each)(*arguments).tolist() == EXPECTED.tolist()


@pytest.mark.parametrize(
    ("loops", "message"),
    [
        ("sizes = [63, 80], tile = [1, 1], order = [0, 1]", r"the sizes of a sweep are \[63, 80, 48\]"),
        ("sizes = [63, 80, 48], tile = [1, 1, 1], order = [2, 0, 1]", "'order' must end with the reductions"),
        ("sizes = [63, 80, 48], tile = [1, 1, 1], order = [0, 1, 2], split = [2], block = [8]", "parallel loops"),
        ("sizes = [63, 80, 48], tile = [64, 1, 1], order = [0, 1, 2], shift = [0]", "cannot be shifted"),
    ],
)
def test_an_illegal_edit_says_which_rule_it_breaks(loops, message):
    with pytest.raises(CompileError, match=f"cannot obey its schedule: .*{message}"):
        stepwell.compile(edited(scheduled(product, X, W), f"{{fuse = [2], sweeps = [{{{loops}}}]}}"))


def test_a_radix_of_one_is_refused():
    """Its pass would scale an inverse transform a second time."""
    x = normal(8, 24).astype(np.complex64)
    printed = stepwell.compile(jax.jit(jnp.fft.ifft).lower(x)).ir("linalg")
    assert_allclose(
        stepwell.compile(re.sub(r"radices = \[.*?\]", "radices = [2, 12]", printed))(x), np.fft.ifft(x), 0, 1e-6
    )
    with pytest.raises(CompileError, match="1 cannot be among the 'radices'"):
        stepwell.compile(re.sub(r"radices = \[.*?\]", "radices = [4, 6, 1]", printed))


def test_a_scheduled_kernel_is_not_simplified_under_its_schedule():
    """With its `+ 0` folded away, this would be no sum, and could not run along the lanes."""
    text = jax.jit(lambda: jnp.zeros(45, np.int32).sum()).lower().as_text()
    assert find_fault(text, [], Settings("x86_64 avx512", resume_from="linalg")) is None


def test_attention_is_one_kernel_whatever_the_vector_width():
    """Only copies into panels run beside it, and the scores never reach the workspace."""
    heads, tokens = 4, 256

    def attention(q, k, v):
        return jax.nn.softmax(q @ k.mT / 8) @ v

    arrays = [normal(heads, tokens, 64)] * 3
    artifacts = [compiled_for(target, attention, arrays) for target in ("x86_64 avx2", "x86_64 avx512")]
    for artifact in artifacts:
        assert [(each.kind, each.calls) for each in artifact.kernels if each.kind != "copy"] == [
            ("contraction_rows", 1)
        ]
    narrow, wide = (artifact.entries[0].workspace_bytes for artifact in artifacts)
    assert narrow == wide < heads * tokens * tokens * 4


@pytest.mark.parametrize("rows", [3, 7, 14, 15])
def test_a_rolled_epilogue_writes_merged_rows_into_a_padded_image(rows):
    """The result's address jumps after every 7 rows: inside a tile, between two, and in the remainder."""
    x, w = (RNG.integers(-3, 4, shape).astype(np.float32) for shape in ((5, 7, 6), (6, 8)))

    def padded(x, w):
        return jnp.pad(product(x, w), ((0, 0), (1, 2), (0, 0)))

    printed = stepwell.compile(jax.jit(padded).lower(x, w)).ir("linalg")
    loops = f"merge = [[0, 1]], sizes = [35, 8, 6], tile = [{rows}, 8, 1], order = [0, 1, 2], lanes = [1], width = 4"
    (line,) = (line for line in printed.splitlines() if "func.func private @contraction" in line)
    text = printed.replace(line, edited(line, f"{{fuse = [2], sweeps = [{{{loops}, rolled = 0}}]}}"))
    assert stepwell.compile(text)(x, w).tolist() == padded(x, w).tolist()
