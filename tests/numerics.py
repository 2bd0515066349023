"""Runs elementwise ops on native code and measures their error. As a script, prints the table of docs/numerics.md.

python tests/numerics.py [SAMPLES]
"""

import functools
import platform
import sys

import numpy as np
import scipy.special

import stepwell
from stepwell.ir.types import FLOATS, from_dtype

CPUS = (None, "baseline") if platform.machine() in ("x86_64", "AMD64") else (None,)


def type_of(dtype):
    return str(from_dtype(np.dtype(dtype)))


def run_body(body, arrays, result, cpu=None):
    """Run MLIR lines that make %y from %x0, %x1... on each element."""
    size, types = len(arrays[0]), [type_of(a.dtype) for a in arrays]
    tensors = [f"tensor<{size}x{t}>" for t in types]
    output = f"tensor<{size}x{result}>"
    maps = ", ".join(["affine_map<(i) -> (i)>"] * (len(arrays) + 1))
    text = f"""
    func.func @main({", ".join(f"%a{k}: {t}" for k, t in enumerate(tensors))}) -> {output} {{
      %empty = tensor.empty() : {output}
      %result = linalg.generic {{indexing_maps = [{maps}], iterator_types = ["parallel"]}}
          ins({", ".join(f"%a{k}" for k in range(len(arrays)))} : {", ".join(tensors)}) outs(%empty : {output}) {{
      ^bb0({", ".join(f"%x{k}: {t}" for k, t in enumerate(types))}, %old: {result}):
        {body}
        linalg.yield %y : {result}
      }} -> {output}
      return %result : {output}
    }}"""
    return stepwell.compile(text, cpu=cpu, threads=1, cache=False)(*arrays)


def run(name, *arrays, result=None, cpu=None, attributes=""):
    """Run one op, of any dialect, on 1-D arrays."""
    types = [type_of(a.dtype) for a in arrays]
    result = types[0] if result is None else type_of(result)
    operands = ", ".join(f"%x{k}" for k in range(len(arrays)))
    if not name.startswith(("chlo.", "stablehlo.")):
        return run_body(f'%y = "{name}"({operands}) : ({", ".join(types)}) -> {result}', arrays, result, cpu)
    *types, result = (f"tensor<{len(arrays[0])}x{t}>" for t in (*types, result))
    text = f"""
    func.func @main({", ".join(f"%x{k}: {t}" for k, t in enumerate(types))}) -> {result} {{
      %y = "{name}"({operands}) {{{attributes}}} : ({", ".join(types)}) -> {result}
      return %y : {result}
    }}"""
    return stepwell.compile(text, cpu=cpu, threads=1, cache=False)(*arrays)


def ulp_errors(actual, exact):
    """Errors in units of the last place. A wrong NaN, infinity or sign of zero is an infinite error."""
    info = np.finfo(actual.dtype)
    with np.errstate(all="ignore"):
        exact = exact.astype(np.longdouble)
        rounded = exact.astype(actual.dtype)
        beyond = np.ldexp(np.longdouble(1), info.maxexp)
        wide, exact = np.clip(actual.astype(np.longdouble), -beyond, beyond), np.clip(exact, -beyond, beyond)
        exponent = np.clip(np.frexp(exact)[1], info.minexp + 1, info.maxexp)
        exponent[exact == 0] = info.minexp + 1
        errors = abs(wide - exact) / np.ldexp(np.longdouble(1), exponent - 1 - info.nmant)
        errors[np.isnan(actual) != np.isnan(exact)] = np.inf
        errors[np.isnan(actual) & np.isnan(exact)] = 0
        errors[(actual == 0) & (rounded == 0) & (np.signbit(actual) != np.signbit(rounded))] = np.inf
        errors[(abs(exact) == beyond) & (actual != rounded)] += 1
    return errors.astype(float)


def special_values(dtype):
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny / 3, info.tiny, 1e-20, info.eps, 0.5, 1, 2, 3, 1e9, info.max, np.inf]
    return np.array([*sizes, *(-size for size in sizes), np.nan], dtype)


def samples(dtype, count, reach, seed=0):
    """Special values, random bits, and values over [-reach, reach], near 0, near 1 and near multiples of pi/2."""
    rng, part = np.random.default_rng(seed), count // 8
    signs = rng.choice([-1, 1], part)
    with np.errstate(all="ignore"):
        groups = (
            special_values(dtype),
            np.frombuffer(rng.bytes(part * np.dtype(dtype).itemsize), dtype) + 0,
            rng.uniform(-reach, reach, 2 * part),
            rng.uniform(-2, 2, 2 * part),
            signs * 2 ** rng.uniform(-30, 0, part),
            signs * (1 + rng.normal(size=part) * 2 ** rng.uniform(-54, 0, part)),
            signs * np.floor(2 ** rng.uniform(0, 22, part)) * np.pi / 2,
        )
        return np.concatenate([group.astype(dtype) for group in groups])


def _in_double(function):
    return lambda x: function(x.astype(np.float64))


# An op, its exact function, how far its interesting arguments reach, and its limit in ULP for f32 and for f64.
# SciPy computes in f64, so where it is the reference the f64 limit allows for its error too.
FUNCTIONS = {
    "math.exp": (np.exp, 110, 2, 2),
    "math.exp2": (np.exp2, 155, 1.5, 1),
    "math.expm1": (np.expm1, 95, 2.5, 2.5),
    "math.log": (np.log, 10, 1.5, 1.5),
    "math.log2": (np.log2, 10, 2, 2),
    "math.log10": (np.log10, 10, 2, 2),
    "math.log1p": (np.log1p, 10, 1.5, 1.5),
    "math.tanh": (np.tanh, 21, 3, 3),
    "stablehlo.logistic": (lambda x: 1 / (1 + np.exp(-x)), 110, 3, 3),
    "math.erf": (_in_double(scipy.special.erf), 5, 3, None),
    "math.erfc": (_in_double(scipy.special.erfc), 11, 3, None),
    "chlo.erf_inv": (_in_double(scipy.special.erfinv), 1, 3, None),
    "math.rsqrt": (lambda x: 1 / np.sqrt(x), 10, 1.5, 1.5),
    "math.cbrt": (np.cbrt, 100, 0.51, None),
    "math.sin": (np.sin, 100, 2, 1.5),
    "math.cos": (np.cos, 100, 2, 1.5),
    "math.tan": (np.tan, 100, 1.5, 1),
    "math.asin": (np.arcsin, 1, 0.51, 1),
    "math.acos": (np.arccos, 1, 0.51, 1),
    "math.atan": (np.arctan, 10, 2, 1),
    "math.sinh": (np.sinh, 95, 0.51, 2),
    "math.cosh": (np.cosh, 95, 0.51, 2),
    "math.asinh": (np.arcsinh, 10, 0.51, 2),
    "math.acosh": (np.arccosh, 10, 0.51, 2.5),
    "math.atanh": (np.arctanh, 1, 0.51, 2),
    "math.atan2": (np.arctan2, 10, 2, 1),
    "math.powf": (np.power, 30, 0.51, 1),
    "chlo.lgamma": (_in_double(lambda x: np.where(np.isinf(x), np.inf, scipy.special.gammaln(x))), 30, 0.51, None),
    "chlo.bessel_i1e": (_in_double(scipy.special.i1e), 30, 0.51, None),
}
WIDTHS = {"f32": 2, "f64": 3}
"""The column of each type's limit."""


def worst_error(name, type_, count, cpu=None, seed=0):
    """The largest error in ULP, and the arguments that have it."""
    exact, reach = FUNCTIONS[name][:2]
    dtype = FLOATS[type_].dtype
    arrays = [samples(dtype, count, reach * (7 if type_ == "f64" and reach > 90 else 1), seed)]
    if name in ("math.atan2", "math.powf"):
        other = np.random.default_rng(seed).permutation(samples(dtype, count, reach, seed + 1))
        other[::5] = np.round(other[::5])
        grid = np.meshgrid(special_values(dtype), special_values(dtype))
        arrays = [np.concatenate([a, g.ravel()]) for a, g in zip((arrays[0], other), grid, strict=True)]
    with np.errstate(all="ignore"):
        wide = np.float64 if type_ == "f32" else np.longdouble
        errors = ulp_errors(run(name, *arrays, cpu=cpu), exact(*(a.astype(wide) for a in arrays)))
    return errors.max(), [a[errors.argmax()] for a in arrays]


def print_table(count):
    for name, row in FUNCTIONS.items():
        measure = functools.partial(worst_error, name)
        cells = [f"{measure(t, count, cpu)[0]:.2f}" if row[k] else "" for t, k in WIDTHS.items() for cpu in CPUS]
        print(f"| `{name.split('.')[1]}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    print_table(int(sys.argv[1]) if len(sys.argv) > 1 else 1 << 21)
