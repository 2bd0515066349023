"""Runs the programs of an `interpreter.run_parallel` on MPI ranks. Each rank runs this module as its script."""

from __future__ import annotations

import importlib.util
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import stepwell.dialects  # noqa: F401
from stepwell.checking.checks import Array
from stepwell.dialects import func
from stepwell.dialects.stablehlo import constant
from stepwell.errors import CompileError, RunError, StepwellError
from stepwell.ir import Builder, Context, Dense, Operation, TypedInt, constant_of, parse, symbols, to_text
from stepwell.ir.types import i32, token
from stepwell.target import resolve

RUN_PARALLEL = "interpreter.run_parallel"
_SECONDS = 240


def launcher() -> str | None:
    """The path of `mpiexec`, if MPI is installed. The variable MPIEXEC may name another."""
    if importlib.util.find_spec("mpi4py") is None:
        return None
    folders = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    return shutil.which(os.environ.get("MPIEXEC") or "mpiexec", path=folders)


def job_environment() -> dict[str, str]:
    """With a time limit, and with leave for Open MPI 4 and 5 to start more ranks than there are cores."""
    crowded = {"OMPI_MCA_rmaps_base_oversubscribe": "1", "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe"}
    return {**crowded, **os.environ, "MPIEXEC_TIMEOUT": str(_SECONDS)}


def obstacle(module: Operation) -> str | None:
    """Why the module's parallel programs cannot be run, if they cannot."""
    if any(op["is_host_transfer"] for op in module.walk("stablehlo.send", "stablehlo.recv")):
        return "it needs host transfers"
    return None if launcher() else "it needs MPI: pip install '.[mpi]' in stepwell's clone"


def with_results(source: Operation, cpu: str | None) -> Operation:
    """A copy of the module in which each run_parallel has been run, and its results are constants."""
    module = source.clone()
    programs: set[str] = set()
    for op in module.walk(RUN_PARALLEL):
        arrays, b = iter(_run(module, op, cpu)), Builder.before(op)
        op.replace(
            [
                b.value("stablehlo.create_token") if x.type is token else constant(b, next(arrays), x.type)
                for x in op.results
            ]
        )
        programs.update(name for replica in op["programs"] for name in replica)
    for name in programs:
        symbols(module)[name].erase()
    return module


def _program(module: Operation, op: Operation, name: str) -> str:
    """The text of a module in which `name` is the one public function."""
    copy = module.clone()
    copy.attributes["mhlo.num_replicas"] = TypedInt(len(op["programs"]), i32)
    copy.attributes["mhlo.num_partitions"] = TypedInt(len(op["programs"][0]), i32)
    for function in func.functions(copy):
        function.attributes["sym_visibility"] = "public" if function["sym_name"] == name else "private"
        if function.walk(RUN_PARALLEL):
            function.erase()
    return to_text(copy)


def _run(module: Operation, op: Operation, cpu: str | None) -> list[Array]:
    names = [name for replica in op["programs"] for name in replica]
    functions = {function["sym_name"]: function for function in func.functions(module)}
    if not set(names) <= set(functions):
        raise op.error("expects each of its programs to be a function of the module", CompileError)
    types = [functions[name]["function_type"] for name in names]
    written = [x.type for x in op.operands], [x.type for x in op.results]
    if written != ([t for type_ in types for t in type_.inputs], [t for type_ in types for t in type_.results]):
        raise op.error("expects the operands and results of all its programs, in order", CompileError)
    constants = [constant_of(operand) for operand in op.operands if operand.type is not token]
    if not all(isinstance(each, Dense) for each in constants):
        raise op.error("expects its operands to be constants", CompileError)
    arrays = (np.array(each.array) for each in constants)
    with tempfile.TemporaryDirectory() as folder:
        for rank, (name, type_) in enumerate(zip(names, types, strict=True)):
            arguments = [next(arrays) for each in type_.inputs if each is not token]
            Path(folder, f"{rank}.in").write_bytes(
                pickle.dumps((_program(module, op, name), str(name), arguments, cpu))
            )
        command = [str(launcher()), "-n", str(len(names)), sys.executable, "-m", __name__, folder]
        job = subprocess.run(
            command, env=job_environment(), stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False
        )
        if job.returncode:
            raise op.error(f"failed on its ranks: {(job.stderr + job.stdout).strip()[-1000:]}", RunError)
        return [x for rank in range(len(names)) for x in pickle.loads(Path(folder, f"{rank}.out").read_bytes())]


def _be_a_rank(folder: str) -> None:
    from stepwell import pipeline
    from stepwell.runtime import mpi
    from stepwell.runtime.function import Program

    rank = mpi.start().COMM_WORLD.rank
    text, name, arguments, cpu = pickle.loads(Path(folder, f"{rank}.in").read_bytes())
    results = Program(pipeline.build(parse(text), Context(resolve(None, cpu)))).function(name)(*arguments)
    listed = results if isinstance(results, tuple) else (results,)
    Path(folder, f"{rank}.out").write_bytes(pickle.dumps([np.array(result) for result in listed]))


if __name__ == "__main__":
    try:
        _be_a_rank(sys.argv[1])
    except StepwellError as error:
        sys.exit(error.message)
