"""Objects for either architecture are joined into one, which LLVM's own reader and loader accept."""

import ctypes
import struct

import llvmlite.binding as llvm
import pytest

from stepwell import abi
from stepwell.backend.linker import Linker, link
from stepwell.backend.machine import compile_object
from stepwell.errors import CompileError
from stepwell.runtime.loader import Library, undefined_symbols
from stepwell.target import host, resolve

TARGETS = {"x86_64": resolve("x86_64", "avx2"), "aarch64": resolve("aarch64", "neon")}
MACHINES = {"x86_64": 62, "aarch64": 183}


def part(name, first):
    """Every part has a table, a pool of constants, zeroed data and a pointer, under the same private names."""
    return f"""
@table = private constant [3 x i64] [i64 {first}, i64 {first + 1}, i64 {first + 2}], align 32
@pointer = internal global ptr getelementptr (i64, ptr @table, i64 1)
@calls = internal global i64 0
define hidden double @{name}(i64 %i) nounwind {{
  %before = load volatile i64, ptr @calls
  %after = add i64 %before, {first}
  store volatile i64 %after, ptr @calls
  %row = load volatile ptr, ptr @pointer
  %at = getelementptr i64, ptr %row, i64 %i
  %entry = load i64, ptr %at
  %sum = add i64 %entry, %before
  %real = sitofp i64 %sum to double
  %result = fadd double %real, {first}.0009765625
  ret double %result
}}"""


CALLER = """
declare hidden double @left(i64)
declare hidden double @right(i64)
declare double @fmod(double, double)
define double @both(i64 %i) nounwind {
  %left = call double @left(i64 %i)
  %right = call double @right(i64 %i)
  %rest = call double @fmod(double %right, double 1.0e6)
  %result = fsub double %rest, %left
  ret double %result
}"""
TEXTS = (part("left", 10), CALLER, part("right", 300))


def objects_for(target):
    return [compile_object(text, target) for text in TEXTS]


def sections(code):
    return {each.name().decode(): each.data() for each in llvm.ObjectFileRef.from_data(code).sections() if each.name()}


def symbols(code):
    """The name, binding, section and value of each."""
    found = sections(code)
    rows = struct.iter_unpack("<IBBHQQ", found[".symtab"])
    return [
        (found[".strtab"][at:].partition(b"\0")[0].decode(), info >> 4, section, value)
        for at, info, _, section, value, _ in rows
    ]


def references(code):
    """For each relocation in the code: its kind, and what it points at, as a name or the first bytes there."""
    contents = [  # The file has no bytes for zeroed data, and llvmlite gives it those of the header.
        bytes(each.size()) if each.name() == b".bss" else each.data()
        for each in llvm.ObjectFileRef.from_data(code).sections()
    ]
    found, table = [], symbols(code)
    for _, kind, number, addend in struct.iter_unpack("<QIIq", sections(code)[".rela.text"]):
        name, _, section, value = table[number]
        addend += 4 * (code[18] == MACHINES["x86_64"])  # x86 counts from the end of the instruction.
        found.append((kind, name if name in ("left", "right", "fmod") else contents[section][value + addend :][:8]))
    return found


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 0, 2)])
def test_the_joined_code_runs_and_each_part_keeps_its_own_data(order):
    parts = objects_for(host())
    library = Library(link([parts[number] for number in order], ["both"]), ["both"])
    both = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_int64)(library.address("both"))
    assert [both(-1), both(1)] == [580, 870]


@pytest.mark.parametrize("architecture", TARGETS)
def test_every_reference_points_at_what_it_did(architecture):
    parts = objects_for(TARGETS[architecture])
    code = link(parts, ["both"])
    assert code[18] == MACHINES[architecture]
    assert references(code) == [reference for each in parts for reference in references(each)]
    starts = {name: value for name, _, _, value in symbols(code)}
    places = []
    for name, each in zip(("left", "both", "right"), parts, strict=True):
        assert sections(code)[".text"][starts[name] :].startswith(sections(each)[".text"])
        places += [starts[name] + at for at, *_ in struct.iter_unpack("<QIIq", sections(each)[".rela.text"])]
    assert [at for at, *_ in struct.iter_unpack("<QIIq", sections(code)[".rela.text"])] == places


@pytest.mark.parametrize("architecture", TARGETS)
def test_only_exports_and_what_is_missing_are_global(architecture):
    code = link(objects_for(TARGETS[architecture]), ["both"])
    bindings = [binding for _, binding, _, _ in symbols(code)]
    assert bindings == sorted(bindings)
    assert {name for name, binding, _, _ in symbols(code) if binding} == {"both", "fmod"}
    assert undefined_symbols(code) == ["fmod"]
    assert references(link([code], ["both"])) == references(code)


@pytest.mark.parametrize("architecture", TARGETS)
def test_data_is_added_aligned_and_no_name_is_defined_twice(architecture):
    parts = objects_for(TARGETS[architecture])
    linker = Linker(parts)
    linker.define("weights", [b"abc", b"def"])
    code = b"".join(linker.pieces(["weights"]))
    (start,) = (value for name, _, _, value in symbols(code) if name == "weights")
    assert start % abi.ALIGNMENT == 0 < start and sections(code)[".rodata"][start:] == b"abcdef"
    with pytest.raises(CompileError, match="left is defined twice"):
        link([*parts, parts[0]], [])
