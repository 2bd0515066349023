"""A long differential run. From the tests folder:

python -m differential.fuzz 0 20000            try these seeds
python -m differential.fuzz 17 18 --explain    reduce each fault, name its pass, ask XLA, and write a reproducer
"""

import functools
import random
from collections import Counter

import click
from differential.programs import generate
from differential.trial import Fault, find_fault, xla_opinion
from tqdm import tqdm

from stepwell.checking.workers import Lost, Worker, run_apart
from stepwell.ir import parse, to_text
from stepwell.verification.blame import first_faulty_pass, write_reproducer
from stepwell.verification.expectation import Call, Expectation
from stepwell.verification.reduce import reduce_call

SECONDS = 120


def _try_seed(seed, buffers_only):
    program = generate(random.Random(seed), buffers_only=buffers_only)
    return find_fault(to_text(program.module), program.arguments, program.settings)


def _try_text(details):
    return find_fault(*details)


def _ask_xla(details):
    return xla_opinion(Call(parse(details[0]), "main", details[1]))


def _fault(outcome):
    return Fault("lost", outcome.reason) if isinstance(outcome, Lost) else outcome


def _explain(program, kind, ask_xla):
    worker = Worker(_try_text, SECONDS)

    def fault_of(call):
        worker.send((to_text(call.module), call.arguments, program.settings))
        return _fault(worker.receive())

    small = reduce_call(
        Call(program.module, "main", program.arguments), lambda c: getattr(fault_of(c), "kind", "") == kind
    )
    fault, context = fault_of(small), program.settings.context()
    worker.stop()
    lines = [line[:400] for line in to_text(small.module).split("{-#")[0].splitlines()]
    lines += [
        f"{program.settings}; written to {write_reproducer(small, context)}",
        fault.detail if fault else "",
    ]
    if kind == "wrong values":
        lines.append(
            "first wrong after {}: {}".format(
                *first_faulty_pass(Expectation(small, context.quantize_activations), context)
            )
        )
    if kind == "wrong values" and ask_xla:
        lines += [
            str(opinion) for _, opinion in run_apart(_ask_xla, [(to_text(small.module), small.arguments)], 1, SECONDS)
        ]
    return "\n".join(lines)


@click.command()
@click.argument("first", type=int)
@click.argument("stop", type=int)
@click.option("--jobs", "-j", default=1)
@click.option("--explain", is_flag=True)
@click.option("--xla/--no-xla", default=True)
@click.option("--buffers-only", is_flag=True, help="Many more programs, but only as far as bufferization.")
def main(first, stop, jobs, explain, xla, buffers_only):
    kinds = Counter()
    for seed, outcome in tqdm(
        run_apart(functools.partial(_try_seed, buffers_only=buffers_only), range(first, stop), jobs, SECONDS),
        total=stop - first,
        disable=None,
    ):
        if fault := _fault(outcome):
            kinds[fault.kind] += 1
            tqdm.write(f"seed {seed}: {fault.kind}: {fault.detail.splitlines()[-1][:200]}")
            if explain:
                tqdm.write(_explain(generate(random.Random(seed), buffers_only=buffers_only), fault.kind, xla))
    click.echo(f"{stop - first} programs, {kinds.total()} faults {dict(kinds) or ''}")
    raise SystemExit(bool(kinds))


if __name__ == "__main__":
    main()
