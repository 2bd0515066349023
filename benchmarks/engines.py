"""Each engine, at each of the settings that might be its best."""

import functools
import hashlib
import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import jax
import ml_dtypes
import numpy as np

import stepwell
from benchmarks.workload import Program
from stepwell import target

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "stepwell-benchmarks"
THREADS = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
IREE_FLAGS = (
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
    "--iree-opt-level=O3",
    "--iree-llvmcpu-stack-allocation-limit=1048576",
)
IREE_SETTINGS = {"plain": (), "data tiling": ("--iree-opt-data-tiling",)}


@dataclass
class Runner:
    call: Callable[[], object]
    """What is timed. Its inputs are already in the engine's own arrays."""
    results: Callable[[object], list[np.ndarray]] = lambda returned: [np.asarray(x) for x in jax.tree.leaves(returned)]


Settings = Iterator[tuple[str, Callable[[], Runner]]]


def compile_stepwell(program: Program, source: str | None = None, **options):
    bind = dict(enumerate(program.bound))
    return stepwell.compile(source or program.source, bind=bind, **program.options, **options)


def stepwell_runner(program: Program, threads: int | None = None) -> Runner:
    return Runner(functools.partial(compile_stepwell(program, threads=threads), *program.inputs))


def xla(program: Program) -> Settings:
    def prepare(function: Callable, arguments: tuple) -> Runner:
        arguments = jax.device_put(arguments)
        compiled = jax.jit(function, keep_unused=True)
        if len(program.expected) == 1:
            return Runner(lambda: compiled(*arguments).block_until_ready())
        return Runner(lambda: jax.block_until_ready(compiled(*arguments)))

    yield "weights as arguments", lambda: prepare(program.function, (program.weights, *program.inputs))
    if program.bound and program.closable:
        yield "weights closed over", lambda: prepare(lambda *x: program.function(program.weights, *x), program.inputs)


def with_constants(text: str, bound: list[np.ndarray]) -> str:
    """Wraps `main` in a function that passes it its leading arguments as constants, so that IREE can pack them."""
    if not bound:
        return text
    header = re.search(r"func\.func (?:public )?@main\((.*)\) -> (.*) \{\n", text)
    arguments, results = (re.findall(r"tensor<(?:[^<>]|<\w+>)*>", part) for part in header.groups())
    names = [f"%a{index}" for index in range(len(arguments))]
    returned = ", ".join(f"%r{index}" for index in range(len(results)))
    inputs = ", ".join(f"{name}: {type}" for name, type in list(zip(names, arguments, strict=True))[len(bound) :])
    dialect = "stablehlo" if "stablehlo." in text else "arith"
    lines = [
        f"func.func @main({inputs}) -> ({', '.join(results)}) {{",
        *(
            f'{name} = {dialect}.constant dense<"0x{array.tobytes().hex()}"> : {type}'
            for name, type, array in zip(names, arguments, bound, strict=False)
        ),
        f"{returned} = func.call @body({', '.join(names)}) : ({', '.join(arguments)}) -> ({', '.join(results)})",
        f"return {returned} : {', '.join(results)}",
        "}",
        f"func.func private @body({header[1]}) -> {header[2]} {{",
    ]
    return text[: header.start()] + "\n".join(lines) + "\n" + text[header.end() :]


def iree_tool(name: str) -> str:
    return str(Path(sys.executable).with_name(name))


def iree_compile(text: str, flags: tuple[str, ...], output: Path) -> None:
    command = [iree_tool("iree-compile"), "-", *IREE_FLAGS, *flags, "-o", str(output)]
    done = subprocess.run(command, input=text.encode(), capture_output=True, check=False)
    if done.returncode:
        report = done.stderr.decode(errors="replace")
        first_error = re.search(r"error: (.*)", report)  # The lines after it list the IR.
        raise RuntimeError(f"iree-compile failed: {first_error[1].rstrip(': ') if first_error else report}")


def iree_cached(text: str, bound: list[np.ndarray], flags: tuple[str, ...]) -> Path:
    machine = (target.host().cpu, sorted(target.host().features))
    digest = hashlib.sha256(repr((text, IREE_FLAGS, flags, version("iree-base-compiler"), machine)).encode())
    for array in bound:
        digest.update(array.tobytes())
    path = CACHE / f"{digest.hexdigest()[:24]}.vmfb"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}")
        iree_compile(with_constants(text, bound), flags, partial)
        partial.replace(path)
    return path


@functools.cache
def iree_config():
    import iree.runtime as runtime

    runtime.flags.parse_flags(f"--task_topology_group_count={THREADS}")
    return runtime.Config("local-task")


def iree(program: Program) -> Settings:
    import iree.runtime as runtime

    def to_device(array: np.ndarray):
        device = iree_config().device
        if array.dtype != ml_dtypes.bfloat16:
            return runtime.asdevicearray(device, array)
        placement = runtime.MemoryType.DEVICE_LOCAL, runtime.BufferUsage.DEFAULT, device
        return device.allocator.allocate_buffer_copy(*placement, array.view(np.int16), runtime.HalElementType.BFLOAT_16)

    def prepare(text: str, flags: tuple[str, ...]) -> Runner:
        path = iree_cached(text, program.bound, flags)
        module = runtime.VmModule.copy_buffer(iree_config().vm_instance, path.read_bytes())
        main = runtime.load_vm_module(module, iree_config()).main
        return Runner(
            functools.partial(main, *map(to_device, program.inputs)),
            lambda returned: [np.array(x.to_host()) for x in (returned if isinstance(returned, tuple) else [returned])],
        )

    for source, text in (("StableHLO", program.stablehlo), ("Linalg", program.linalg)):
        for name, flags in IREE_SETTINGS.items() if text else ():
            yield f"{source}, {name}", functools.partial(prepare, text, flags)


def onnx_model(program: Program, write: Callable) -> tuple[bytes, dict[str, np.ndarray]]:
    """The model, and its inputs by name."""
    from benchmarks.onnx_graph import Graph

    graph = Graph()
    return graph.model(*jax.tree.leaves(write(graph, program.weights, *program.inputs))), graph.feeds


def ort(program: Program) -> Settings:
    import onnxruntime

    def prepare(write: Callable) -> Runner:
        model, feeds = onnx_model(program, write)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = THREADS
        options.log_severity_level = 3
        session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
        return Runner(functools.partial(session.run, None, feeds))

    for name, write in program.onnx.items():
        yield name, functools.partial(prepare, write)


def openvino(precision: str, program: Program) -> Settings:
    """It computes in bf16 by default, where the CPU can. Elsewhere that precision has no settings."""
    sys.modules["openvino_telemetry"] = None  # Without this package, importing OpenVINO sends no report of its use.
    from openvino import Core, Tensor

    def prepare(write: Callable) -> Runner:
        model, feeds = onnx_model(program, write)
        settings = {"INFERENCE_PRECISION_HINT": precision, "PERFORMANCE_HINT": "LATENCY"}
        settings |= {"INFERENCE_NUM_THREADS": THREADS, "ENABLE_CPU_PINNING": False}
        request = core.compile_model(core.read_model(model), "CPU", settings).create_infer_request()
        for name, array in feeds.items():
            request.set_tensor(name, Tensor(array))
        call = functools.partial(request.infer, share_outputs=True)
        return Runner(call, lambda returned: [np.array(x) for x in returned.to_tuple()])

    core = Core()
    if precision == "f32" or "BF16" in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
        for name, write in program.onnx.items():
            yield name, functools.partial(prepare, write)


PEER_SETTINGS = {
    "xla": xla,
    "iree": iree,
    "ort": ort,
    "openvino": functools.partial(openvino, "f32"),
    "openvino-bf16": functools.partial(openvino, "bf16"),
}
