"""What the fuzzers in tests/fuzz share: seed programs, a mutator that knows MLIR's tokens, and a record of faults."""

import collections
import contextlib
import hashlib
import random
import re
import traceback
from pathlib import Path

from stepwell.dialects.func import new_function
from stepwell.errors import Source, StepwellError
from stepwell.ir import Block, Builder, parse, to_text, verify
from stepwell.ir.definition import DEFINITIONS
from stepwell.ir.parser import Parser

_LONGEST_SEED = 4000
_BLOB = re.compile(r'dense<(?:"0x\w+"|\[[^>]{200,})> : (tensor<[^>]*?(complex)?(?:<\w+>)?>)')
_ELEMENTS = ["i1", "i4", "i8", "ui8", "i32", "ui32", "i64", "ui64", "si32", "i128", "index", "f8E4M3FN", "bf16", "f16"]
_ELEMENTS += ["tf32", "f32", "f64", "complex<f32>", "complex<f64>", "complex<f16>", "!quant.uniform<i8:f32, 0.5>"]
_NUMBERS = ["0", "0", "1", "1", "2", "3", "5", "17", "-1", "-2", "64", "2147483648", "9223372036854775807", "?", "0.5"]
_TYPES = [*_ELEMENTS, "tensor<f32>", "tensor<?xi32>", "tensor<0xf32>", "memref<4xf32>", "vector<4xf32>", "tuple<>"]
_TYPES += ["!stablehlo.token", "vector<[4]xi1>", "vector<f32>", "none", "(i1) -> ()"]
_ATTRIBUTES = ["[]", "[[]]", "unit", "{}", '""', "1", "-1", "1.0", "true", "@main", "array<i64>", "array<i64: -1, 9>"]
_ATTRIBUTES += ["dense<1> : tensor<2xi64>", "dense<1.0> : tensor<f32>", "affine_map<() -> ()>", "f32", "#a.b<c>"]

# A kind of token, and what may replace it besides another of its kind from the same program.
_TOKENS = [
    (re.compile(r"(?<![%#^\w.])-?\d+|(?<=x)\d+"), _NUMBERS),
    (re.compile(r"(?:(?<=x)|\b)(?:[su]?i\d+|b?f\d+|index|complex<\w+>)\b"), _ELEMENTS),
    (re.compile(r"(?:tensor|memref|vector)<(?:[^<>]|<[^<>]*>)*>"), _TYPES),
    (re.compile(r"(?<=tensor<)(?:[\d?]+x)*"), ["", "0x", "1x", "?x", "1x1x", "3x0x"]),
    (re.compile(r"%[\w#]+"), []),
    (re.compile(r"\b[a-z]+\.[a-z_.\d]+"), sorted(DEFINITIONS)),
    (re.compile(r"(?<=\w = )(?:\[[^\]\n]*\]|array<[^>]*>|[^,}\n]+)"), _ATTRIBUTES),
    (re.compile(r", (?:%[\w#]+|-?\d+|d\d|[a-z]+<[^<>]*>|\w+ = [^,}\n]+)"), ["", "", ", 0"]),
    (re.compile(r"[@^]\w+|\b[A-Z_]{2,}\b|\bd\d\b|parallel|reduction|true|false|private|public"), []),
    (re.compile(r"(?m)^.*\n"), [""]),
    (re.compile(r"\w+|\S"), ["", "", "{", "}", "(", ")", "<", ">", "[", "]", ",", ":", '"', "\0", "é"]),
]


def _splat(found):
    return f"dense<{'(1.0, 1.0)' if found[2] else 1}> : {found[1]}"


def _cases(text):
    """The cases of a test file. Each function is one too, with the aliases that it may use."""
    for case in re.split(r"(?m)^// -----.*$", text):
        case = _BLOB.sub(_splat, re.sub(r"(?m)^\s*//.*\n", "", case))
        aliases = "".join(re.findall(r"(?m)^[#!]\w+ = .*\n", case))
        functions = [aliases + each for each in re.findall(r"(?ms)^func\.func .*?^}\n", case)]
        yield from (each for each in (case, *functions) if len(each) <= _LONGEST_SEED)


def seeds(paths):
    """The valid programs in .mlir files and folders, one for each set of ops, in custom and in generic syntax."""
    files = [file for path in map(Path, paths) for file in (sorted(path.rglob("*.mlir")) if path.is_dir() else [path])]
    by_ops = {}
    for case in (case for file in files for case in _cases(file.read_text(errors="replace"))):
        key = frozenset(re.findall(r"\b[a-z]+\.[a-z_]+", case))
        if key not in by_ops and (module := valid(case)) is not None:
            by_ops[key] = case, to_text(module, generic=True)
    return [case for cases in by_ops.values() for case in cases]


def _isolated(text, rng):
    """One op of a program, as a function of its own, with other types that are written the same everywhere."""
    module = valid(text)
    ops = (
        [op for op in module.walk() if op.operands and not op.has("terminator") and not op.successors] if module else []
    )
    if not ops:
        return text
    op = rng.choice(ops)
    outside = [*op.operands, *op.captures()]
    pattern, others = rng.choice(_TOKENS[:4])
    spellings = [value.type.text for value in (*outside, *op.results)]
    if places := list(pattern.finditer(" ".join(spellings))):
        old, new, chance = rng.choice(places)[0], rng.choice(others), rng.choice([0, 0.5, 1, 1])
        spellings = [
            pattern.sub(lambda found: new if found[0] == old else found[0], each) if rng.random() < chance else each
            for each in spellings
        ]
    try:
        types = [Parser(Source("type", each)).type() for each in spellings]
    except StepwellError:
        return text
    b = Builder(Block(types[: len(outside)]))
    copy = b.clone(op, dict(zip(outside, b.block.arguments, strict=True)))
    for result, type_ in zip(copy.results, types[len(outside) :], strict=True):
        result.type = type_
    b.op("func.return", copy.results)
    function = new_function(Builder(Block()), "main", b.block, types[len(outside) :])
    text = to_text(function, generic=True)
    return to_text(function) if rng.random() < 0.5 and valid(text) else text


def mutate(text, rng: random.Random):
    if rng.random() < 0.6:
        text = _isolated(text, rng)
        if rng.random() < 0.4:
            return text
    return _with_other_tokens(text, rng)


def _with_other_tokens(text, rng):
    """Replace a token in one place, or everywhere, which more often leaves the program valid."""
    for _ in range(rng.choice([1, 1, 1, 2, 3])):
        pattern, others = rng.choice(_TOKENS)
        if places := list(pattern.finditer(text)):
            old = rng.choice(places)
            new = rng.choice(others) if others and rng.random() < 0.6 else rng.choice(places)[0]
            if rng.random() < 0.6:
                text = text[: old.start()] + new + text[old.end() :]
            else:
                text = pattern.sub(lambda found, old=old, new=new: new if found[0] == old[0] else found[0], text)
    return text


def _checked(text):
    """The verified module, or None if the text is refused with a message."""
    try:
        module = parse(text)
        verify(module)
    except StepwellError as error:
        assert str(error)
        return None
    return module


def valid(text):
    """The same, for those who leave faults to `read_back`."""
    with contextlib.suppress(Exception):
        return _checked(text)
    return None


def read_back(text):
    """Whether a program is valid. If so, what it prints as must be valid too."""
    if (module := _checked(text)) is not None:
        for generic in (False, True):
            verify(parse(to_text(module, generic=generic)))
    return module is not None


def describe(error):
    """A line that is the same for two errors with one cause."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if "stepwell" in Path(frame.filename).parts]
    places = [f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames[-2:]]
    detail = re.sub(r"[\d%]+", "", error.message)[:40] if isinstance(error, StepwellError) else ""
    return " ".join([type(error).__name__, *places, detail])


class Faults:
    """Keeps the first input of each kind of fault in a folder, so that one run finds many."""

    def __init__(self, folder, suffix):
        self.folder, self.suffix = Path(folder), suffix
        self.counts = collections.Counter()
        self.folder.mkdir(parents=True, exist_ok=True)

    def add(self, kind, data):
        self.counts[kind] += 1
        if self.counts[kind] == 1:
            path = self.folder / (hashlib.sha1(kind.encode()).hexdigest()[:8] + self.suffix)
            path.write_bytes(data)
            print(f"FOUND {path.name} {kind}", flush=True)
