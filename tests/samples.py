"""Small programs for the tests of the interface, the command line and shipping."""

import numpy as np


def function(arguments, results, body, name="main"):
    return f"func.func @{name}({arguments}) -> ({results}) {{\n{body}\n}}\n"


def add(type_):
    t = f"tensor<{type_}>"
    return function(f"%x: {t}, %y: {t}", t, f"  %0 = stablehlo.add %x, %y : {t}\n  return %0 : {t}")


def mlp(batch=3, inputs=24, hidden=64, outputs=6):
    """tanh(x @ w0) @ w1, with the names that JAX would record."""
    x, w0, w1 = f"tensor<{batch}x{inputs}xf32>", f"tensor<{inputs}x{hidden}xf32>", f"tensor<{hidden}x{outputs}xf32>"
    h, y = f"tensor<{batch}x{hidden}xf32>", f"tensor<{batch}x{outputs}xf32>"
    return function(
        f"""%arg0: {w0} loc("params['layers'][0]['w']"), %arg1: {w1} loc("params['out']"), %arg2: {x} loc("x")""",
        y,
        f"""  %0 = stablehlo.dot_general %arg2, %arg0, contracting_dims = [1] x [0] : ({x}, {w0}) -> {h}
  %1 = stablehlo.tanh %0 : {h}
  %2 = stablehlo.dot_general %1, %arg1, contracting_dims = [1] x [0] : ({h}, {w1}) -> {y}
  return %2 : {y}""",
    )


def mlp_arrays(batch=3, inputs=24, hidden=64, outputs=6, seed=0):
    """w0, w1, x and the result."""
    rng = np.random.default_rng(seed)
    w0, w1 = (
        rng.normal(0, rows**-0.5, (rows, n)).astype(np.float32) for rows, n in ((inputs, hidden), (hidden, outputs))
    )
    x = rng.standard_normal((batch, inputs), np.float32)
    return w0, w1, x, np.tanh(x.astype(np.float64) @ w0) @ w1


DONATING = function(
    "%x: tensor<4xf32> {tf.aliasing_output = 0 : i32}, %y: tensor<4xf32>",
    "tensor<4xf32>",
    """  %0 = stablehlo.reverse %y, dims = [0] : tensor<4xf32>
  %1 = stablehlo.add %x, %0 : tensor<4xf32>
  return %1 : tensor<4xf32>""",
)

# Steps by 2 until it meets the argument, so an odd argument makes it loop for ever.
LOOP = function(
    "%n: tensor<i32>",
    "tensor<i32>",
    """  %zero = stablehlo.constant dense<0> : tensor<i32>
  %two = stablehlo.constant dense<2> : tensor<i32>
  %0 = stablehlo.while(%i = %zero) : tensor<i32>
  cond {
    %go = stablehlo.compare NE, %i, %n, SIGNED : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %go : tensor<i1>
  } do {
    %next = stablehlo.add %i, %two : tensor<i32>
    stablehlo.return %next : tensor<i32>
  }
  return %0 : tensor<i32>""",
)

COUNTER = "ml_program.global private mutable @total(dense<[10, 0]> : tensor<2xi32>) : tensor<2xi32>\n" + function(
    "%step: tensor<2xi32>",
    "tensor<2xi32>",
    """  %0 = ml_program.global_load @total : tensor<2xi32>
  %1 = stablehlo.add %0, %step : tensor<2xi32>
  ml_program.global_store @total = %1 : tensor<2xi32>
  return %1 : tensor<2xi32>""",
)

CHECKED = function(
    "%ok: i1",
    "",
    '  cf.assert %ok, "the flag is \\"off\\" */"\n  return',
)

CUSTOM_CALL = function(
    "%x: tensor<3xf32>",
    "tensor<3xf32>",
    "  %0 = stablehlo.custom_call @triple(%x) : (tensor<3xf32>) -> tensor<3xf32>\n  return %0 : tensor<3xf32>",
)
