"""Fits the polynomials of the maths functions, and writes src/stepwell/passes/math/coefficients.py.

    python tools/fit_polynomials.py        # needs mpmath

Each fit makes the largest relative error of the finished function as small as it can, by Lawson's reweighted least
squares. Coefficients are rounded one at a time, lowest first, and the rest are fitted again to absorb the rounding.
"""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import mpmath as mp
import numpy as np

mp.mp.dps = 60
OUTPUT = Path(__file__).parent.parent / "src/stepwell/passes/math/coefficients.py"
POINTS = 400
LINE_LENGTH = 120
Function = Callable[[mp.mpf], mp.mpf]


@dataclass(frozen=True)
class Fit:
    name: str
    meaning: str
    target: Function
    interval: tuple[float, float]
    degrees: dict[int, int]
    """The degree for each float width."""
    weight: Function | None = None
    """The finished function's relative error for each unit of the polynomial's error. By default 1 / target."""
    fixed: tuple[float, ...] = ()
    """The lowest coefficients, where they must be exact."""
    denominator: int = 0
    """The degree of a monic denominator, which is written as NAME_DENOMINATOR."""


def of_root(function: Function) -> Function:
    return lambda z: function(mp.sqrt(z))


def erfcx(x: mp.mpf) -> mp.mpf:
    return mp.erfc(x) * mp.exp(x * x)


def erfinv_excess(w: mp.mpf) -> mp.mpf:
    x = mp.sqrt(-mp.expm1(-w))
    return mp.erfinv(x) / x - 1


FITS = [
    Fit("EXP", "exp(r)", mp.exp, (-0.347, 0.347), {32: 6}, fixed=(1, 1)),
    Fit("EXP_WIDE", "exp(r)", mp.exp, (-0.694, 0.694), {32: 7, 64: 13}, fixed=(1,)),
    Fit("EXP2", "2^r", lambda r: 2**r, (-0.5, 0.5), {32: 6}, fixed=(1,)),
    Fit(
        "EXPM1", "(exp(r) - 1 - r) / r^2", lambda r: (mp.expm1(r) - r) / r**2, (-0.347, 0.347), {32: 5, 64: 10},
        weight=lambda r: r * r / mp.expm1(r),
    ),
    Fit("TANH", "tanh(r) / r, of r^2", of_root(lambda r: mp.tanh(r) / r), (0, 0.0301), {32: 3, 64: 6}, fixed=(1,)),
    Fit(
        "LOG", "(2 atanh(s) - 2s) / s^3, of s^2", of_root(lambda s: 2 * (mp.atanh(s) - s) / s**3), (0, 0.0295),
        {32: 2, 64: 6}, weight=lambda z: z / 2,
    ),
    Fit(
        "SIN", "(sin(r) - r) / r^3, of r^2", of_root(lambda r: (mp.sin(r) - r) / r**3), (0, 0.617), {32: 2, 64: 5},
        weight=lambda z: z,
    ),
    Fit("COS", "cos(r), of r^2", of_root(mp.cos), (0, 0.617), {32: 4, 64: 7}, fixed=(1, -0.5)),
    Fit(
        "ATAN", "(atan(t) - t) / t^3, of t^2", of_root(lambda t: (mp.atan(t) - t) / t**3), (0, 1), {32: 8, 64: 19},
        weight=lambda z: z,
    ),
    Fit(
        "ERF", "57/64 erf(x) / sqrt(1 - erf(x)^2) / x - 1, of x^2",
        of_root(lambda x: 57 / 64 * mp.erf(x) / mp.sqrt(1 - mp.erf(x) ** 2) / x - 1), (0, 16), {32: 9},
        weight=of_root(lambda x: x * (1 - mp.erf(x) ** 2) ** 1.5 / mp.erf(x)),
    ),
    Fit(
        "ERFC", "sqrt(pi) - (exp(-x^2) / erfc(x) - 1) / x, with sqrt(pi) as an f32",
        lambda x: float(np.float32(np.sqrt(np.pi))) - (1 / erfcx(x) - 1) / x, (0, 10.1), {32: 4},
        weight=lambda x: x * erfcx(x), denominator=4,
    ),
    Fit(
        "ERFINV_CENTRE", "erfinv(x) / x - 1, of w - 2, where w = -log(1 - x^2)", lambda t: erfinv_excess(t + 2),
        (-2, 3), {32: 11, 64: 23}, weight=lambda t: 1 / (1 + erfinv_excess(t + 2)),
    ),
    Fit(
        "ERFINV_TAIL", "the same, of sqrt(w) - 3", lambda t: erfinv_excess((t + 3) ** 2), (-0.765, 1), {32: 9, 64: 24}
    ),
    Fit("ERFINV_FAR", "the same, of sqrt(w) - 5", lambda t: erfinv_excess((t + 5) ** 2), (-1, 1.01), {64: 17}),
    Fit("LGAMMA", "lgamma(2 + t) / t", lambda t: mp.loggamma(2 + t) / t, (-0.5, 0.5), {64: 18}),
    Fit("BESSEL_NEAR", "I1(x) / x, of x^2", of_root(lambda x: mp.besseli(1, x) / x), (0, 144), {64: 17}),
    Fit(
        "BESSEL_FAR", "I1(x) exp(-x) sqrt(x), of 1 / x", lambda t: mp.besseli(1, 1 / t) * mp.exp(-1 / t) / mp.sqrt(t),
        (0, 1 / 12), {64: 16},
    ),
]  # fmt: skip


def rounded(value: mp.mpf, width: int) -> float:
    return float(np.float32(float(value))) if width == 32 else float(value)


def evaluate(coefficients: Sequence[mp.mpf | float], xs: np.ndarray) -> np.ndarray:
    return np.array([mp.polyval(list(coefficients)[::-1], x) for x in xs])


def minimax(matrix: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The vector that makes the largest element of `matrix @ vector - wanted` least."""
    emphasis = np.ones(len(wanted))
    norms = np.linalg.norm(matrix, axis=0)
    for _ in range(60):
        root = np.sqrt(emphasis / emphasis.sum())
        solution = np.linalg.lstsq(matrix / norms * root[:, None], wanted * root)[0] / norms
        errors = abs(matrix @ solution - wanted)
        emphasis = emphasis * errors / errors.max() + 1e-12 * emphasis.max()
    return solution


def chebyshev(count: int, low: float, high: float) -> list[np.ndarray]:
    """The monomial coefficients of the first Chebyshev polynomials on an interval."""
    scale, offset = 2 / (mp.mpf(high) - low), -(mp.mpf(high) + low) / (mp.mpf(high) - low)
    rows = [np.array([mp.mpf(1)] + [0] * count), np.array([offset, scale] + [0] * (count - 1))]
    while len(rows) < count:
        rows.append(2 * (rows[-1] * offset + np.roll(rows[-1], 1) * scale) - rows[-2])
    return [row[:count] for row in rows[:count]]


def fit_polynomial(fit: Fit, width: int, xs: np.ndarray, ys: np.ndarray, weights: np.ndarray) -> list[float]:
    count = fit.degrees[width] + 1
    low, high = fit.interval
    coefficients = np.array([mp.mpf(c) for c in fit.fixed] + [mp.mpf(0)] * (count - len(fit.fixed)))
    points = xs.astype(float)
    for free in range(len(fit.fixed), count):
        basis = np.polynomial.chebyshev.chebvander((2 * points - low - high) / (high - low), count - free - 1)
        matrix = basis * (points**free * weights.astype(float))[:, None]
        for _ in range(3 if free == len(fit.fixed) else 1):  # The solver has only 53 bits, so refine.
            step = minimax(matrix, ((ys - evaluate(coefficients, xs)) * weights).astype(float))
            for amount, row in zip(step, chebyshev(count - free, low, high), strict=True):
                coefficients[free:] += row * float(amount)
        coefficients[free] = mp.mpf(rounded(coefficients[free], width))
    return [float(c) for c in coefficients]


def fit_denominator(fit: Fit, width: int, xs: np.ndarray, ys: np.ndarray, weights: np.ndarray) -> list[float]:
    """Solve P - yQ = 0 again and again, each time dividing by the last Q."""
    xs, ys, weights = xs.astype(float), ys.astype(float), weights.astype(float)
    above = np.vander(xs, fit.degrees[width] + 1, increasing=True)
    below = np.vander(xs, fit.denominator + 1, increasing=True)
    denominator = np.ones(fit.denominator + 1)
    for _ in range(20):
        scale = weights / (below @ denominator)
        matrix = np.hstack([above, -ys[:, None] * below[:, :-1]]) * scale[:, None]
        denominator[:-1] = minimax(matrix, ys * below[:, -1] * scale)[above.shape[1] :]
    return [rounded(c, width) for c in denominator]


def table_text(name: str, table: dict[int, tuple[float, ...]]) -> str:
    """One line if that fits, or else each width's coefficients in filled lines."""
    if len(line := f"{name}: Table = {table}") <= LINE_LENGTH:
        return line
    rows = (
        textwrap.fill(f"{width}: {numbers},", LINE_LENGTH, initial_indent=" " * 4, subsequent_indent=" " * 9)
        for width, numbers in table.items()
    )
    return "\n".join([f"{name}: Table = {{", *rows, "}  # fmt: skip"])


def describe(fit: Fit) -> str:
    """The source text of one fit."""
    low, high = fit.interval
    xs = np.array([low + (high - low) * (1 - mp.cospi((k + 0.5) / POINTS)) / 2 for k in range(POINTS)])
    ys = np.array([fit.target(x) for x in xs])
    weights = abs(np.array([fit.weight(x) for x in xs]) if fit.weight else 1 / ys)
    tables: dict[str, dict[int, tuple[float, ...]]] = {fit.name: {}}
    errors = []
    for width in fit.degrees:
        divisors = np.ones(POINTS)
        if fit.denominator:
            denominator = fit_denominator(fit, width, xs, ys, weights)
            tables.setdefault(f"{fit.name}_DENOMINATOR", {})[width] = tuple(denominator)
            divisors = evaluate(denominator, xs)
        coefficients = fit_polynomial(fit, width, xs, ys * divisors, weights / divisors)
        tables[fit.name][width] = tuple(coefficients)
        errors.append(f"{float(max(abs(evaluate(coefficients, xs) / divisors - ys) * weights)):.1e}")
    comment = f"# {fit.meaning}, on [{low:.3g}, {high:.3g}]. Error {' and '.join(errors)}."
    print(fit.name, comment)
    return "\n".join([comment, *(table_text(name, table) for name, table in tables.items())])


def main() -> None:
    header = (
        '"""Polynomial coefficients, lowest first, for each float width. Written by tools/fit_polynomials.py."""\n\n'
        "Table = dict[int, tuple[float, ...]]"
    )
    OUTPUT.write_text("\n\n".join([header, *map(describe, FITS)]) + "\n")


if __name__ == "__main__":
    main()
