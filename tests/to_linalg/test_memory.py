"""What the conversion promises about copies, barriers and state, seen in the compiled program."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from to_linalg.oracles import array

import stepwell
from stepwell import pipeline
from stepwell.ir import Context, parse

ROWS = 4096


def build(function, *arguments, **options):
    return pipeline.build(parse(jax.jit(function, **options).lower(*arguments).as_text()), Context())


def test_producers_write_straight_into_a_concatenation():
    artifact = build(lambda x, w: jnp.concatenate([jnp.exp(x), x * 2, x + w], 1), array((ROWS, 16)), array(16))
    assert artifact.entries[0].workspace_bytes == 0
    assert not any(kernel.name.startswith("copy") for kernel in artifact.kernels)


def test_nothing_fuses_across_a_barrier():
    x = array(ROWS)
    assert len(build(lambda x: jnp.abs(x + 1), x).kernels) == 1
    assert len(build(lambda x: jnp.abs(lax.optimization_barrier(x + 1)), x).kernels) == 2


UPDATES = {
    "slice": lambda x, i: lax.dynamic_update_slice(x, x[i + 1][None] * 2, (i, 0)),
    "scatter": lambda x, i: x.at[jnp.stack([i, i + 2])].add(1.0),
    "swap": lambda x, i: x.at[i, 0].set(x[i + 1, 1]).at[i + 1, 1].set(x[i, 0]),
    "row-adds": lambda x, i: x.at[i].add(x[i + 1]).at[i + 1].add(x[i]),
    "row-swap": lambda x, i: x.at[i].set(x[i + 1]).at[i + 1].set(x[i]),
}


@pytest.mark.parametrize("in_loop", [False, True])
@pytest.mark.parametrize("name", UPDATES)
def test_updates_of_a_donated_buffer_cost_the_slice(name, in_loop):
    def function(x, i):
        return lax.fori_loop(0, i, lambda j, y: UPDATES[name](y, j), x) if in_loop else UPDATES[name](x, i)

    x = array((ROWS, 32))
    artifact = build(function, x, np.int32(3), donate_argnums=0)
    assert artifact.entries[0].workspace_bytes < x.nbytes / 8
    assert all(kernel.bytes < x.nbytes / 8 for kernel in artifact.kernels)


def test_an_unsigned_global_keeps_its_state():
    module = stepwell.compile("""
      ml_program.global private mutable @count(dense<[200, 1]> : tensor<2xui8>) : tensor<2xui8>
      func.func @main(%x: tensor<2xui8>) -> tensor<2xui8> {
        %old = ml_program.global_load @count : tensor<2xui8>
        %new = stablehlo.maximum %old, %x : tensor<2xui8>
        ml_program.global_store @count = %new : tensor<2xui8>
        return %old : tensor<2xui8>
      }""")
    seen = [module(np.uint8(x)) for x in ([7, 130], [255, 2], [0, 0])]
    assert seen[0].dtype == np.uint8
    assert np.array(seen).tolist() == [[200, 1], [200, 130], [255, 130]]
