import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from to_linalg.oracles import array, assert_matches_jax, assert_matches_reference

import stepwell


def test_scalar_loop_carries():
    def function(n):
        def step(state):
            n, count, (x, y), odd = state
            return jnp.where(n % 2 == 1, 3 * n + 1, n // 2), count + 1, (y, x + 0.5), ~odd

        return lax.while_loop(lambda state: state[0] > 1, step, (n, np.uint8(200), (0.0, 1.0), False))

    assert_matches_jax(function, np.array(27, "uint32"))


def test_carries_that_swap_and_outlive_the_loop():
    def function(x, y):
        return x, lax.fori_loop(0, 5, lambda i, pair: (pair[1], pair[0].at[i].add(pair[1][i + 1])), (x, y))

    assert_matches_jax(function, array(20, "int32"), array(20, "int32"))


@pytest.mark.parametrize("choice", [-1, 0, 1, 7])
def test_case_takes_its_last_branch_when_out_of_range(choice):
    text = """func.func @main(%i: tensor<i32>, %x: tensor<3xui8>) -> tensor<3xui8> {
      %r = "stablehlo.case"(%i) ({ stablehlo.return %x : tensor<3xui8> }, {
        %y = stablehlo.not %x : tensor<3xui8>
        stablehlo.return %y : tensor<3xui8>
      }, {
        %y = stablehlo.add %x, %x : tensor<3xui8>
        stablehlo.return %y : tensor<3xui8>
      }) : (tensor<i32>) -> tensor<3xui8>
      return %r : tensor<3xui8>
    }"""
    assert_matches_reference(text, np.array(choice, "int32"), array(3, "uint8"))


def test_map_whose_body_is_not_elementwise():
    text = """func.func @main(%x: tensor<5xi32>, %table: tensor<4xi32>) -> tensor<5xi32> {
      %r = "stablehlo.map"(%x) ({
      ^bb0(%a: tensor<i32>):
        %zero = stablehlo.constant dense<0> : tensor<i32>
        %pair = stablehlo.dynamic_slice %table, %a, sizes = [2] : (tensor<4xi32>, tensor<i32>) -> tensor<2xi32>
        %sum = stablehlo.reduce(%pair init: %zero) applies stablehlo.add across dimensions = [0]
          : (tensor<2xi32>, tensor<i32>) -> tensor<i32>
        %w = stablehlo.while(%n = %sum) : tensor<i32> cond {
          %c = stablehlo.compare GT, %n, %a : (tensor<i32>, tensor<i32>) -> tensor<i1>
          stablehlo.return %c : tensor<i1>
        } do {
          %seven = stablehlo.constant dense<7> : tensor<i32>
          %m = stablehlo.subtract %n, %seven : tensor<i32>
          stablehlo.return %m : tensor<i32>
        }
        stablehlo.return %w : tensor<i32>
      }) {dimensions = array<i64: 0>} : (tensor<5xi32>) -> tensor<5xi32>
      return %r : tensor<5xi32>
    }"""
    assert_matches_reference(text, np.int32([0, 1, 2, 9, -4]), np.int32([10, 21, 35, 47]))


def test_recurrent_network_and_its_gradient():
    def loss(w, xs):
        return lax.scan(lambda h, x: (jnp.tanh(h @ w + x), h.sum()), xs[0], xs)[1].sum()

    assert_matches_jax(jax.value_and_grad(loss), array((8, 8)) / 4, array((11, 8)), tolerance=1e-5)


def test_sampler():
    def function(seed, logits):
        keys = jax.random.split(jax.random.key(seed), 4)
        drawn = jax.random.categorical(keys[0], logits), jax.random.permutation(keys[1], 150)
        return drawn, jax.random.normal(keys[2], (33,)), jax.random.randint(keys[3], (5,), -3, 1000)

    assert_matches_jax(function, np.array(42, "uint32"), array((3, 50)), tolerance=1e-6)


@pytest.mark.parametrize(
    ("test", "step"),
    [
        ("stablehlo.constant dense<true> : tensor<i1>", "%next"),
        ("stablehlo.compare LT, %i, %a : (tensor<i32>, tensor<i32>) -> tensor<i1>", "%i"),
    ],
)
def test_a_loop_that_cannot_end_is_not_folded_away(test, step):
    text = f"""func.func @main(%x: tensor<i32>, %y: tensor<i32>) -> tensor<i32> {{
      %r:2 = stablehlo.while(%a = %x, %i = %y) : tensor<i32>, tensor<i32> cond {{
        %go = {test}
        stablehlo.return %go : tensor<i1>
      }} do {{
        %next = stablehlo.add %i, %a : tensor<i32>
        stablehlo.return %a, {step} : tensor<i32>, tensor<i32>
      }}
      return %r#0 : tensor<i32>
    }}"""
    assert "scf.while" in stepwell.compile(text).ir("vector")
