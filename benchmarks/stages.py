"""python -m benchmarks.stages [NAME...]"""

import subprocess
import sys

import click
import jax

import stepwell
from benchmarks import engines, workloads
from benchmarks.workload import Program

STAGES = ("stablehlo", "linalg", "vector")
TOLERANCE = 1e-6


def faults(program: Program) -> list[str]:
    """What is wrong with the text of each stage: upstream refuses it, or it runs to other values than the source."""
    module = engines.compile_stepwell(program, cache=False)
    expected, found = jax.tree.leaves(module(*program.inputs)), []
    for stage in STAGES:
        text = module.ir(stage)
        command = [engines.iree_tool("iree-opt"), "--allow-unregistered-dialect"]
        parsed = subprocess.run(command, input=text, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
        if parsed.returncode:
            found.append(f"{stage}: iree-opt says {parsed.stderr[:500]}")
        try:
            results = stepwell.compile(text, cache=False, **program.options)(*program.inputs)
        except stepwell.StepwellError as error:
            found.append(f"{stage}: {error}")
            continue
        if (difference := program.error(jax.tree.leaves(results), expected)) > TOLERANCE:
            found.append(f"{stage}: the values differ from the source's by {difference:.1e}")
    return found


@click.command()
@click.argument("names", nargs=-1)
def main(names: tuple[str, ...]) -> None:
    """Check that each stage of each benchmark program is MLIR that upstream accepts and that stepwell can resume."""
    selected, failed = workloads.select(names), False
    if not selected:
        raise click.UsageError("no program has such a name; `python -m benchmarks --list` names them")
    for workload in selected:
        found = faults(workload.make())
        failed |= bool(found)
        click.echo("\n  ".join([f"{workload.name}: {'FAILED' if found else 'ok'}", *found]))
    sys.exit(failed)


if __name__ == "__main__":
    main()
