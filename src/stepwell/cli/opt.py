"""`stepwell opt`."""

from __future__ import annotations

import importlib
import inspect
import pkgutil
import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import click

from stepwell.cli import options
from stepwell.errors import ArgumentError, StepwellError, VerifyError, within_resources
from stepwell.frontends.sources import SEPARATOR, Text, only_text, split

if TYPE_CHECKING:
    from stepwell.ir import Context, Operation, Pass

_STEP = re.compile(r"\s*([\w-]+)\s*(?:\{([^{}]*)\})?\s*(?:,|$)")
_BOOLEANS = {"true": True, "": True, "false": False}


@dataclass(frozen=True)
class Step:
    """A pass, with its options."""

    pass_: Pass
    settings: dict[str, Any]


def registry() -> dict[str, Pass]:
    """Every pass, by name."""
    from stepwell import codegen, passes
    from stepwell.ir.passes import PASSES

    for package in (passes, codegen):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)
    return dict(sorted(PASSES.items()))


def defaults(pass_: Pass) -> dict[str, Any]:
    """A pass's options, as the command line spells them, with their defaults."""
    parameters = inspect.signature(pass_.function).parameters.values()
    return {each.name.replace("_", "-"): each.default for each in parameters if each.kind is each.KEYWORD_ONLY}


def _setting(pass_: Pass, text: str) -> tuple[str, Any]:
    key, _, value = text.partition("=")
    known, key = defaults(pass_), key.replace("_", "-")
    if key not in known:
        raise ArgumentError(f"the pass '{pass_.name}' has no option '{key}': it has {', '.join(known) or 'none'}")
    default = known[key]
    try:
        converted = _BOOLEANS[value] if isinstance(default, bool) else int(value) if isinstance(default, int) else value
    except (KeyError, ValueError):
        raise ArgumentError(f"the option '{key}' takes a value like {str(default).lower()}, not '{value}'") from None
    return key.replace("-", "_"), converted


def parse_steps(text: str) -> list[Step]:
    """The passes in `a,b{option=value other=value},c`."""
    import difflib

    known, steps, position = registry(), [], 0
    while position < len(text):
        found = _STEP.match(text, position)
        if found is None:
            raise ArgumentError(f"expected passes such as a,b{{option=value}}, found '{text[position:]}'")
        if found[1] not in known:
            close = difflib.get_close_matches(found[1], known, 1)
            advice = f"did you mean '{close[0]}'?" if close else "--list-passes shows them all"
            raise ArgumentError(f"there is no pass '{found[1]}': {advice}")
        pass_ = known[found[1]]
        steps.append(Step(pass_, dict(_setting(pass_, item) for item in (found[2] or "").split())))
        position = found.end()
    return steps


def run_steps(
    module: Operation, steps: Sequence[Step], context: Context, after: Callable[[Step], None] | None = None
) -> None:
    """Run the passes on a verified module, and verify it after each."""
    from stepwell.ir import verify

    for step in steps:
        step.pass_(module, context, **step.settings)
        if after is not None:
            after(step)
        try:
            verify(module)
        except VerifyError as error:
            raise VerifyError(f"after '{step.pass_.name}': {error.message}", error.location) from None


def _list_passes(ctx: click.Context, _: click.Parameter, wanted: bool) -> None:
    if wanted:
        for name, pass_ in registry().items():
            click.echo(f"{name:28} {pass_.summary}")
            for option, default in defaults(pass_).items():
                click.echo(f"{'':28}   {option}={str(default).lower() if isinstance(default, bool) else default}")
        ctx.exit()


class _Command(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """As with mlir-opt, a pass may be a flag: `--cse`, or `-cse`, or `--cse="option=value"`."""
        known = {} if "--help" in args else registry()

        def spelled(word: str) -> str:
            name, _, settings = word.lstrip("-").partition("=")
            return f"--passes={name}{{{settings}}}" if word.startswith("-") and name in known else word

        return super().parse_args(ctx, list(map(spelled, args)))


@click.command("opt", cls=_Command)
@click.argument("file", default="-")
@click.option("--passes", multiple=True, metavar="LIST", help="The passes to run, in order: a,b{option=value},c.")
@click.option("-o", "output", default="-", metavar="OUT", help="Write the result to a file, unless a part fails.")
@click.option("--split-input-file", is_flag=True, help=f"Treat the parts between `{SEPARATOR}` lines as files.")
@click.option(
    "--print-after-all", "--mlir-print-ir-after-all", is_flag=True, help="Print the IR after each pass, to stderr."
)
@click.option("--allow-unregistered-dialect", is_flag=True, hidden=True, expose_value=False)  # They always are.
@click.option("--remarks", is_flag=True, help="Say which rewrites fired, and why others declined, on standard error.")
@click.option("--generic", "--mlir-print-op-generic", is_flag=True, help="Print every op in the generic form.")
@click.option("--list-passes", is_flag=True, is_eager=True, expose_value=False, callback=_list_passes, help="And exit.")
@options.target
@options.cpu
@options.quantize_activations
@options.precision
def command(
    file: str,
    passes: tuple[str, ...],
    output: str,
    split_input_file: bool,
    print_after_all: bool,
    remarks: bool,
    generic: bool,
    target: str | None,
    cpu: str | None,
    quantize_activations: str | None,
    precision: str | None,
) -> None:
    """Run passes on FILE by name, and print the result. With no passes, FILE is only verified and printed."""
    from stepwell import ir
    from stepwell.api import prepare
    from stepwell.target import resolve

    steps, source, chosen = (
        parse_steps(",".join(filter(None, passes))),
        only_text(options.read_source(file)),
        resolve(target, cpu),
    )

    def process(part: str) -> str:
        def show(step: Step) -> None:
            if print_after_all:
                dump = ir.to_text(module, generic=generic)
                click.echo(f"// -----// IR Dump After {step.pass_.name} //----- //\n{dump}", err=True)

        module = prepare.parse(Text(source.name, part))
        context = ir.Context(chosen, quantize_activations, [] if remarks else None, precision=precision or "highest")
        try:
            run_steps(module, steps, context, show)
        finally:
            for remark in context.remarks or ():
                click.echo(str(remark), err=True)
        return ir.to_text(module, generic=generic)

    has_failed, texts = False, []
    for part in split(source.text) if split_input_file else [source.text]:
        try:
            with within_resources():
                texts.append(process(part))
        except StepwellError as error:
            click.echo(f"error: {error}", err=True)
            texts.append("")
            has_failed = True
    if output == "-" or not has_failed:
        options.write_text(output, f"\n{SEPARATOR}\n".join(texts))
    if has_failed:
        sys.exit(1)
