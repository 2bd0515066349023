"""The CPU that code is made for, as data."""

from __future__ import annotations

import ctypes
import functools
import platform
from dataclasses import dataclass, replace
from pathlib import Path

from stepwell.errors import ArgumentError

PRECISIONS = ("highest", "high", "medium")
"""How much accuracy a product may give up to be faster on its CPU."""
MAX_VSCALE = 16
"""SVE's registers have from 128 to 2,048 bits."""

ASK_FOR_MATRICES = (158, 0x1023, 18)
"""The system call `arch_prctl(ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA)`, by which Linux lets a process use AMX."""

_AMX = frozenset({"amx-tile", "amx-bf16", "amx-int8"})
_X86_V2 = "sse2 sse3 ssse3 sse4.1 sse4.2 popcnt"
_X86_V3 = f"{_X86_V2} avx avx2 fma f16c bmi bmi2 lzcnt movbe"
_X86_V4 = f"{_X86_V3} avx512f avx512bw avx512cd avx512dq avx512vl"

# For each architecture, the CPUs that `--cpu` names: LLVM's tuning model, and the features that code may use.
# The first is the architecture's baseline.
_CPUS = {
    "x86_64": {
        "x86-64": ("x86-64", "sse2"),
        "x86-64-v2": ("x86-64-v2", _X86_V2),
        "x86-64-v3": ("x86-64-v3", _X86_V3),
        "x86-64-v4": ("x86-64-v4", _X86_V4),
        "baseline": ("x86-64", "sse2"),
        "avx2": ("x86-64-v3", _X86_V3),
        "avx512": ("x86-64-v4", _X86_V4),
        **{name: (name, _X86_V3) for name in ("haswell", "broadwell", "skylake", "znver1", "znver2", "znver3")},
        "alderlake": ("alderlake", f"{_X86_V3} avxvnni"),
        "skylake-avx512": ("skylake-avx512", _X86_V4),
        **{name: (name, f"{_X86_V4} avx512vnni") for name in ("cascadelake", "icelake-server")},
        **{name: (name, f"{_X86_V4} avx512vnni avx512bf16") for name in ("znver4", "znver5")},
        "sapphirerapids": ("sapphirerapids", f"{_X86_V4} avx512vnni avx512bf16 {' '.join(_AMX)}"),
    },
    "aarch64": {
        **{name: (name, "neon") for name in ("generic", "cortex-a53", "cortex-a57", "cortex-a72")},
        "baseline": ("generic", "neon"),
        "neon": ("generic", "neon"),
        "dotprod": ("generic", "neon dotprod"),
        "bf16": ("generic", "neon dotprod bf16"),
        "sve": ("generic", "neon dotprod sve"),
        **{name: (name, "neon dotprod") for name in ("cortex-a55", "cortex-a76", "neoverse-n1")},
        **{name: (name, "neon dotprod sve bf16") for name in ("neoverse-n2", "neoverse-v1", "neoverse-v2")},
    },
}
_ARCHITECTURES = {"x86_64": "x86_64", "x86-64": "x86_64", "amd64": "x86_64", "aarch64": "aarch64", "arm64": "aarch64"}
_KNOWN_FEATURES = frozenset(f for cpus in _CPUS.values() for _, features in cpus.values() for f in features.split())


@dataclass(frozen=True)
class Target:
    """What the cost model and the back end know about a CPU. Code uses the listed features and no others."""

    triple: str
    cpu: str
    features: frozenset[str]
    l1_bytes: int = 32 << 10
    l2_bytes: int = 512 << 10

    @property
    def facts(self) -> tuple[object, ...]:
        """All that it holds, written the same in every process."""
        return self.triple, self.cpu, *sorted(self.features), self.l1_bytes, self.l2_bytes

    @property
    def architecture(self) -> str:
        return _ARCHITECTURES[self.triple.split("-")[0]]

    @property
    def vector_bytes(self) -> int:
        return 64 if "avx512f" in self.features else 32 if "avx2" in self.features else 16

    @property
    def registers(self) -> int:
        return 32 if self.features & {"avx512f", "neon"} else 16

    @property
    def has_fma(self) -> bool:
        return bool(self.features & {"fma", "neon"})

    @property
    def has_scalable_vectors(self) -> bool:
        return "sve" in self.features

    @property
    def has_bf16_dot(self) -> bool:
        """Whether one instruction adds two bf16 products to each f32 lane."""
        return bool(self.features & {"avx512bf16", "bf16"})

    @property
    def has_matrices(self) -> bool:
        """Whether it has AMX: registers that each hold a matrix, and products of them in bf16 and in bytes."""
        return self.features >= _AMX

    @property
    def without_matrices(self) -> Target:
        return replace(self, features=self.features - _AMX)

    @property
    def has_byte_dot(self) -> bool:
        """Whether one instruction adds four byte products to each 32-bit lane."""
        return bool(self.features & {"avx512vnni", "avxvnni", "dotprod"})


def _cache_bytes(index: int, default: int) -> int:
    try:
        return int(Path(f"/sys/devices/system/cpu/cpu0/cache/index{index}/size").read_text().strip().rstrip("K")) << 10
    except (OSError, ValueError):
        return default


@functools.cache
def host() -> Target:
    """The CPU that this process runs on."""
    import llvmlite.binding as llvm

    if platform.machine().lower() not in _ARCHITECTURES:
        raise ArgumentError(f"stepwell runs on x86-64 and AArch64, and this machine is {platform.machine()}")
    present = {name for name, enabled in llvm.get_host_cpu_features().items() if enabled}
    present.add("neon" if _ARCHITECTURES[platform.machine().lower()] == "aarch64" else "sse2")
    if present & _AMX and (platform.system() != "Linux" or ctypes.CDLL(None).syscall(*ASK_FOR_MATRICES)):
        present -= _AMX
    return Target(
        llvm.get_process_triple(),
        llvm.get_host_cpu_name(),
        _KNOWN_FEATURES & present,
        _cache_bytes(0, Target.l1_bytes),
        _cache_bytes(2, Target.l2_bytes),
    )


def resolve(triple: str | None = None, cpu: str | None = None) -> Target:
    """The target that `--target` and `--cpu` name. With neither, the host; with a triple alone, its baseline."""
    if triple in (None, "host", "native") and cpu in (None, "host", "native"):
        return host()
    if triple is None or triple in ("host", "native"):
        triple = host().triple
    name, _, system = ("x86_64" + triple[6:] if triple.startswith("x86-64") else triple).partition("-")
    architecture = _ARCHITECTURES.get(name.lower())
    if architecture is None:
        raise ArgumentError(f"unknown target {triple!r}: expected an x86_64 or aarch64 triple")
    if cpu in ("host", "native"):
        if architecture != host().architecture:
            raise ArgumentError(f"cpu {cpu!r} is this machine's, which is not a {architecture} CPU")
        return host()
    if system != host().triple.partition("-")[2]:
        if system not in ("", "linux", "linux-gnu", "unknown-linux", "unknown-linux-gnu", "pc-linux-gnu"):
            raise ArgumentError(f"unknown target {triple!r}: cross-compiling is for {architecture}-linux-gnu")
        system = "unknown-linux-gnu"
    cpus = _CPUS[architecture]
    if cpu is not None and cpu not in cpus:
        raise ArgumentError(f"unknown {architecture} cpu {cpu!r}: expected one of {', '.join(cpus)}")
    model, features = cpus[cpu or "baseline"]
    return Target(f"{architecture}-{system}", model, frozenset(features.split()))
