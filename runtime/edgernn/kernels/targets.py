"""What the generator needs to know about a processor, and how it spreads values over vectors."""

import functools
import re
from dataclasses import dataclass

import llvmlite.binding as llvm

from edgernn.kernels.llvm_lock import lock_llvm

TILE_ROWS = 16


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: str
    lanes: int
    """The float32 values in a vector register."""
    registers: int
    cache_bytes: int
    """What the first-level cache holds of the weights. 0 where memory is too small to trade for speed."""
    pointer_bytes: int
    has_square_root: bool
    """Whether `llvm.sqrt` is an instruction. Otherwise LLVM would call the C library."""
    abi: str = ""
    compiler_flags: str = ""
    """The GCC and Clang flags for C code that links with an object for this target."""

    @property
    def architecture(self) -> str:
        return self.triple.partition("-")[0]

    def machine(self, is_in_process: bool) -> llvm.TargetMachine:
        _start_llvm()
        # In a process, code and constants may be mapped gigabytes apart, which only the JIT's code model allows.
        is_position_independent = self.pointer_bytes == 8 or re.search("linux|bsd|apple|qnx", self.triple)
        return llvm.Target.from_triple(self.triple).create_target_machine(
            self.cpu,
            self.features,
            opt=2,
            reloc="pic" if is_position_independent and not is_in_process else "static",
            codemodel="jitdefault" if is_in_process else "default",
            jit=is_in_process,
            abiname=self.abi,
        )


@dataclass(frozen=True)
class Layout:
    """For one row, a vector holds neighbouring features. For a tile of rows, it holds one feature of each row.

    So a tile runs the code of a processor without vectors, on 16 rows at once, and no width is ever padded.
    """

    target: Target
    rows: int

    @property
    def features(self) -> int:
        """In one vector."""
        return self.target.lanes if self.rows == 1 else 1

    @property
    def lanes(self) -> int:
        return self.features * self.rows

    @property
    def sums(self) -> int:
        """How many vectors a product can add up in registers, leaving some for its operands."""
        return max(1, self.target.registers * 3 // 4 * self.target.lanes // self.lanes)

    def vectors(self, width: int) -> int:
        return -(-width // self.features)

    def padded(self, width: int) -> int:
        return self.vectors(width) * self.features


def describe_target(triple: str, cpu: str, features: str, lanes: int | None = None) -> Target:
    """Without `lanes`, `features` must be complete, as the host's are: a CPU's implied features are not looked up."""
    architecture, enabled = triple.partition("-")[0], set(features.split(","))
    is_aarch64 = architecture.startswith(("aarch64", "arm64"))
    if lanes is None and architecture == "x86_64":
        lanes = 16 if "+avx512f" in enabled else 8 if "+avx" in enabled else 4
    elif lanes is None:
        lanes = 4 if is_aarch64 or "+neon" in enabled else 1
    if lanes == 1 or architecture.startswith("wasm"):  # a WebAssembly engine on x86 reserves some of the 16
        registers = 12
    elif is_aarch64 or lanes == 16:
        registers = 32
    else:
        registers = 16
    return Target(
        triple,
        cpu,
        features,
        lanes,
        registers,
        cache_bytes=32 << 10 if lanes > 1 else 0,
        pointer_bytes=8 if "64" in architecture or architecture == "s390x" else 4,
        has_square_root=lanes > 1,
    )


@functools.cache
@lock_llvm()
def host() -> Target:
    _start_llvm()
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot ask every system
        features = ""
    return describe_target(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)


@functools.cache
def _start_llvm() -> None:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
