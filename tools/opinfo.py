"""Runs PyTorch's own `OpInfo` samples through `torch.compile(backend="stepwell")`, and compares with eager mode.

python -m tools.opinfo [--share 0.05] [--samples 3] [--seed 0] [--dtype float32] [--dynamic] [NAME...]

It needs the `torch` and `lapack` extras, and `expecttest`. Each op and type gets the worst outcome of its samples:

    strict      It is compiled whole, and right.
    uncaptured  It is right, but Dynamo itself broke the graph, so stepwell did not see all of it.
    eager       It is right, but stepwell left an op to eager PyTorch. Under `strict` that is an error.
    error       It raised an exception or killed its process, where eager mode did not.
    wrong       A result differs.

The exit status is 1 if there is any of the last two.
"""

import argparse
import collections
import concurrent.futures
import functools
import gc
import multiprocessing
import random
import signal
import sys
import warnings

import numpy as np
import torch
from torch._dynamo.utils import counters
from torch.testing._internal.common_methods_invocations import op_db, wrapper_set_seed
from torch.utils._pytree import tree_flatten

OUTCOMES = ("strict", "uncaptured", "eager", "error", "wrong")
OPS = {op.full_name: op for op in op_db}
SECONDS_FOR_A_SAMPLE = 20
"""Of CPU time. A worker that takes longer is ended."""
TOLERANCE = 1e-4
"""For floats: relative to each element, plus a tenth of it relative to the largest finite one."""

UNINITIALIZED = ("empty", "empty_like", "empty_permuted", "empty_strided", "new_empty", "new_empty_strided")
"""Only their shapes and types are defined."""
ANY_SIGN = ("linalg.eigh", "linalg.svd", "svd")
"""Their vectors are defined up to a sign, which each sample's own function for gradient checks removes."""
LOW_RANK = ("pca_lowrank", "svd_lowrank")
"""So are theirs. They are compared by their singular values, and by the matrix that their factors make."""
ANY_OF_EQUALS = ("kthvalue", "topk")
"""Among equal values, their indices are not defined. They are compared by the values that they select."""


def defined_part(name, sample, results):
    if name in UNINITIALIZED:
        return torch.zeros_like(results)
    if name in ANY_SIGN:
        return sample.output_process_fn_grad(results)
    if name in LOW_RANK:
        u, values, v = results
        return values, u * values[..., None, :] @ v.mT
    if name in ANY_OF_EQUALS and sample.input.dim():
        values, places = results
        axis = sample.args[1] if len(sample.args) > 1 else -1
        kept = places if places.dim() == sample.input.dim() else places.unsqueeze(axis)
        return values, sample.input.gather(axis, kept)
    return results


def assert_same(found, expected):
    found, expected = (tree_flatten(each)[0] for each in (found, expected))
    assert len(found) == len(expected), f"{len(found)} results, not {len(expected)}"
    for ours, theirs in zip(found, expected, strict=True):
        tolerances = {}
        if torch.is_tensor(theirs) and theirs.layout == torch.strided and theirs.dtype in (torch.float, torch.cfloat):
            sizes = theirs.abs().nan_to_num(0, 0, 0)
            tolerances = {
                "rtol": TOLERANCE,
                "atol": TOLERANCE / 10 * max(1, sizes.max().item() if sizes.numel() else 0),
            }
        if isinstance(theirs, torch.Tensor | int | float | complex):
            torch.testing.assert_close(ours, theirs, equal_nan=True, **tolerances)
        else:
            assert ours == theirs, f"{ours} is not {theirs}"


def without_seeding(op):
    """The op's function. Some set a seed first, which Dynamo cannot trace, and which `run` does for them all."""
    scope = getattr(op.op, "__globals__", {})
    if scope.get("wrapper_set_seed") is wrapper_set_seed:
        scope["wrapper_set_seed"] = lambda function, *args, **kwargs: function(*args, **kwargs)
    return op.op


def run(function, sample):
    torch.manual_seed(0)
    return function(sample.input, *sample.args, **sample.kwargs)


def check_sample(op, samples, dynamic):
    """`samples` are two equal ones, since an op may change its operands. None if eager mode fails on them."""
    function = without_seeding(op)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            expected = defined_part(op.full_name, samples[0], run(function, samples[0]))
        except Exception:
            return None
        torch._dynamo.reset()
        counters.clear()
        compiled = torch.compile(lambda *args, **kwargs: function(*args, **kwargs), backend="stepwell", dynamic=dynamic)
        try:
            found = defined_part(op.full_name, samples[1], run(compiled, samples[1]))
        except Exception as error:
            return "error", f"{type(error).__name__}: {error}"
        try:
            assert_same(found, expected)
        except (AssertionError, TypeError) as error:
            return "wrong", str(error)
    for warning in caught:
        if str(warning.message).startswith("stepwell leaves"):
            return "eager", str(warning.message).partition(": ")[2]
    return ("uncaptured", "") if counters["graph_break"] or counters["unimplemented"] else ("strict", "")


def check(name, dtype, count=None, seed=0, dynamic=False):
    """The worst outcome of `count` of an op's samples, or of all, and what to say about it."""
    op, worst = OPS[name], ("strict", "")
    copies = []
    for _ in range(2):
        for set_seed in (torch.manual_seed, random.seed, np.random.seed):  # Samples draw from all three.
            set_seed(seed)
        copies.append(list(op.sample_inputs("cpu", dtype, set_seed=False)))
    pairs = list(enumerate(zip(*copies, strict=True)))
    for number, samples in random.Random(f"{seed} {name} {dtype}").sample(pairs, min(count or len(pairs), len(pairs))):
        outcome, detail = check_sample(op, samples, dynamic) or worst
        if OUTCOMES.index(outcome) > OUTCOMES.index(worst[0]):
            worst = outcome, f"sample {number}: {' '.join(detail.split())[:240]}"
    return worst


def cases(names, dtypes, share, seed):
    found = [(name, dtype) for name in names for dtype in dtypes if OPS[name].supports_dtype(dtype, "cpu")]
    return sorted(random.Random(seed).sample(found, round(share * len(found))), key=found.index)


def check_in_time(name, dtype, count, seed, dynamic):
    signal.setitimer(signal.ITIMER_PROF, SECONDS_FOR_A_SAMPLE * (count or 30))
    return check(name, dtype, count, seed, dynamic)


def outcomes(chosen, count, seed, dynamic):
    """They are checked in a worker, which is replaced if it dies. It is forked once PyTorch has loaded its compiler."""
    check("add", torch.float32, 1)
    gc.freeze()
    start = functools.partial(concurrent.futures.ProcessPoolExecutor, 1, multiprocessing.get_context("fork"))
    worker = start()
    for name, dtype in chosen:
        try:
            yield worker.submit(check_in_time, name, dtype, count, seed, dynamic).result()
        except concurrent.futures.process.BrokenProcessPool:
            yield "error", "the process died"
            worker = start()
    worker.shutdown()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help="ops, such as linalg.solve; by default all")
    parser.add_argument("--share", type=float, default=1, help="the part of the ops to take")
    parser.add_argument("--samples", type=int, help="how many of each op's samples to take; by default all")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--dtype", action="append", help="by default float32 and int64")
    parser.add_argument("--dynamic", action="store_true", help="compile with symbolic sizes")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in OPS]:
        parser.error(f"PyTorch has no OpInfo for {', '.join(unknown)}")
    torch.set_num_threads(1)  # OpenMP's threads do not survive a fork.
    dtypes = [getattr(torch, name) for name in options.dtype or ("float32", "int64")]
    chosen = cases(options.names or OPS, dtypes, options.share, options.seed)
    found, totals = outcomes(chosen, options.samples, options.seed, options.dynamic), collections.Counter()
    for (outcome, detail), (name, dtype) in zip(found, chosen, strict=True):
        totals[outcome] += 1
        print(f"{outcome:10} {name} {str(dtype).removeprefix('torch.')} {detail}".rstrip(), flush=True)
    print(", ".join(f"{totals[outcome]} {outcome}" for outcome in OUTCOMES), f"of {len(chosen)}")
    return int(totals["error"] + totals["wrong"] > 0)


if __name__ == "__main__":
    sys.exit(main())
