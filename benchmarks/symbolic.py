"""Times code that is compiled once for every size: against code made for each shape, and against ONNX Runtime.

python -m benchmarks.symbolic [minilm] [resnet18] [stream]

Imports are local, so that the process whose memory is measured holds only its own engine.
"""

import functools
import os
import statistics
import tempfile
import time
from pathlib import Path

import click
import numpy as np

from benchmarks.isolate import fresh, memory

LENGTHS = [(1, 1), (1, 7), (1, 13), (1, 23), (1, 77), (1, 131), (1, 509), (2, 37), (3, 11), (5, 61), (7, 19), (32, 9)]
IMAGES = [(1, 33, 33), (1, 57, 91), (1, 97, 65), (1, 127, 129), (1, 161, 43), (1, 223, 225), (1, 250, 333)]
IMAGES += [(2, 71, 71), (2, 111, 150), (3, 45, 131), (5, 63, 59), (7, 35, 49)]
TOLERANCE = 1e-4
_STREAM = 500


def _minilm():
    from examples.models import minilm

    def inputs(shape):
        return np.random.default_rng(0).integers(1000, 9000, shape, np.int32), np.ones(shape, np.float32)

    return minilm.embed, minilm.load(), inputs, "batch, length", ["length <= 512"], (1, 128), LENGTHS


def _resnet():
    from examples.models import resnet

    def inputs(shape):
        return (np.random.default_rng(0).standard_normal((*shape, 3), np.float32),)

    return resnet.classify, resnet.load(), inputs, "batch, height, width", [], (1, 224, 224), IMAGES


MODELS = {"minilm": _minilm, "resnet18": _resnet}


def _compiler(name: str):
    """What compiles the model for a shape, or for any if given None; and the model's inputs and shapes."""
    import jax

    import stepwell.cache

    function, weights, inputs, symbols, constraints, typical, shapes = MODELS[name]()
    bound = dict(enumerate(jax.tree.leaves(weights)))

    def compile_for(shape, cache=False):
        shape = shape or jax.export.symbolic_shape(symbols, constraints=constraints)
        specs = [jax.ShapeDtypeStruct((*shape, *x.shape[len(shape) :]), x.dtype) for x in inputs(typical)]
        exported = jax.export.export(jax.jit(function, keep_unused=True))(weights, *specs)
        stepwell.cache.recent_objects.clear()
        start = time.perf_counter()
        return stepwell.compile(exported, bind=bound, cache=cache), time.perf_counter() - start

    return compile_for, inputs, typical, shapes


def _against_fixed(name: str, rounds: int) -> None:
    from benchmarks.race import turn

    compile_for, inputs, typical, shapes = _compiler(name)
    general, _ = compile_for(None)
    pairs = [[compile_for(shape)[1] for shape in (None, typical)] for _ in range(3)]
    once, fixed = map(statistics.median, zip(*pairs, strict=True))
    print(f"{name}: {once:.2f} s to compile for any size, {fixed:.2f} s for {typical}: {once / fixed:.2f} times")
    print("| Shape | Any size, ms | That shape, ms | Ratio |\n|---|---|---|---|")
    ratios = []
    for shape in shapes:
        calls = [functools.partial(module, *inputs(shape)) for module in (general, compile_for(shape, cache=True)[0])]
        found, expected = (call() for call in calls)
        assert general["main"].select(inputs(shape)).sizes.size, "it was compiled for this shape"
        np.testing.assert_allclose(found, expected, atol=TOLERANCE * np.abs(expected).max())
        ours, theirs = map(statistics.median, zip(*([*map(turn, calls)] for _ in range(rounds)), strict=True))
        ratios.append(ours / theirs)
        print(f"| {'x'.join(map(str, shape))} | {ours * 1e3:.2f} | {theirs * 1e3:.2f} | {ratios[-1]:.2f} |", flush=True)
    print(f"{name}: geometric mean {statistics.geometric_mean(ratios):.2f}, worst {max(ratios):.2f}")


def _sentences() -> list[np.ndarray]:
    """Token ids. The lengths are log-normal around 24, as those of queries and short passages are."""
    rng = np.random.default_rng(0)
    return [rng.integers(1000, 9000, (1, n)) for n in np.clip(rng.lognormal(3.2, 0.8, _STREAM).astype(int), 3, 256)]


def _server(engine: str, path: str):
    if engine == "stepwell":
        import stepwell

        module = stepwell.load(path)
        return lambda ids: module(ids.astype(np.int32), np.ones(ids.shape, np.float32))
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    session = onnxruntime.InferenceSession(path, options)

    def embed(ids):
        feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        total = session.run(None, feeds)[0].sum(1)
        return total / np.linalg.norm(total)

    return embed


def _serve(engine: str, path: str) -> tuple[float, int, np.ndarray]:
    embed, sentences = _server(engine, path), _sentences()
    start = time.perf_counter()
    vectors = np.concatenate([embed(ids) for ids in sentences])
    return time.perf_counter() - start, memory("VmHWM"), vectors


def _stream(rounds: int) -> None:
    """Each engine serves the stream in a new process, so it pays for the first call at each length."""
    from huggingface_hub import hf_hub_download

    with tempfile.TemporaryDirectory() as folder:
        paths = {"stepwell": str(Path(folder, "minilm.swm"))}
        paths["ONNX Runtime"] = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
        _compiler("minilm")[0](None, cache=True)[0].save(paths["stepwell"])
        runs = list(zip(*([fresh(_serve, *pair) for pair in paths.items()] for _ in range(rounds)), strict=True))
    np.testing.assert_allclose(runs[0][0][2], runs[1][0][2], atol=TOLERANCE)
    seconds = [statistics.median(run[0] for run in each) for each in runs]
    for engine, each, taken in zip(paths, runs, seconds, strict=True):
        print(f"{engine}: {_STREAM} sentences in {taken:.2f} s, peak {max(run[1] for run in each) >> 20} MiB")
    print(f"stepwell is {seconds[1] / seconds[0]:.2f} times as fast")


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice([*MODELS, "stream"]))
@click.option("--rounds", type=click.IntRange(1), default=3, show_default=True)
def main(names: tuple[str, ...], rounds: int) -> None:
    for name in names or (*MODELS, "stream"):
        _stream(rounds) if name == "stream" else _against_fixed(name, rounds)


if __name__ == "__main__":
    main()
