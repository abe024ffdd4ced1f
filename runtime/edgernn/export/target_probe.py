"""Compile a small function for a triple, CPU and features, and read the target's properties from its assembly.

LLVM has no API that lists the features which a CPU implies.
"""

import re
from contextlib import ExitStack
from dataclasses import dataclass, replace

import llvmlite.binding as llvm

from edgernn.errors import EdgeRNNError
from edgernn.kernels.llvm_lock import lock_llvm
from edgernn.kernels.targets import Target, describe_target

_PROBE_IR = """define void @probe(ptr %floats, ptr %integers, ptr %scalar) nounwind {
  %a = load <16 x float>, ptr %floats
  %sum = fadd <16 x float> %a, %a
  store <16 x float> %sum, ptr %floats
  %b = load <4 x i32>, ptr %integers
  %shifted = add <4 x i32> %b, <i32 2, i32 3, i32 4, i32 5>
  store <4 x i32> %shifted, ptr %integers
  %c = load float, ptr %scalar
  %root = call float @llvm.sqrt.f32(float %c)
  store float %root, ptr %scalar
  ret void
}"""
_ADDITION = re.compile(r"^\s+(v?addps|v?addss|fadd|vadd\.f32|f32(x4)?\.add)\b", re.MULTILINE)
_NON_CPU_ARCHITECTURES = ("amdgcn", "r600", "nvptx", "bpf", "spir", "dxil")
_PLACEHOLDERS = ("", "unknown", "none", "elf")


@dataclass(frozen=True)
class TargetRequest:
    triple: str
    cpu: str = ""
    features: str = ""
    is_triple_default: bool = False
    """Whether the triple came from `--target`, so that its float ABI may follow `cpu` and `features`."""

    @property
    def has_specific_cpu(self) -> bool:
        return bool(self.cpu) and not self.cpu.startswith("generic")


@dataclass(frozen=True)
class TargetProbe:
    target: Target
    assembly: str

    @property
    def has_fpu(self) -> bool:
        return not re.search("__addsf3|__aeabi_fadd", self.assembly)

    def get_directive(self, pattern: str) -> str:
        """The operand that follows `pattern` in the assembly, or an empty string."""
        match = re.search(rf"{pattern}\s+(\S+)", self.assembly)
        return match[1] if match else ""


def probe_target(request: TargetRequest, abi: str = "") -> TargetProbe:
    """`request.triple` must be normalized. LLVM aborts the process for some invalid requests."""
    scalar_target = replace(describe_target(request.triple, request.cpu, request.features, lanes=1), abi=abi)
    with lock_llvm(), ExitStack() as llvm_objects:
        machine = llvm_objects.enter_context(scalar_target.machine(is_in_process=False))
        data_layout = str(machine.target_data)
        pointer_bits = int(match[1]) if (match := re.search(r"-p:(\d+)", data_layout)) else 64
        if not data_layout.startswith("e") or pointer_bits not in (32, 64):
            raise EdgeRNNError("only little-endian processors of 32 or 64 bits are supported")
        assembly = machine.emit_assembly(llvm_objects.enter_context(llvm.parse_assembly(_PROBE_IR)))
    addition_count = len(_ADDITION.findall(assembly))
    lanes = 16 // addition_count if addition_count in (1, 2, 4) else 1
    target = describe_target(request.triple, request.cpu, request.features, lanes)
    target = replace(target, abi=abi, pointer_bytes=pointer_bits // 8, has_square_root="sqrtf" not in assembly)
    return TargetProbe(target, assembly)


def normalize_triple(triple: str) -> str:
    """Return `architecture-vendor-system[-environment]`.

    Compilers accept a triple without its vendor, but LLVM's code generator reads the components by index. It would
    ignore the "eabihf" of thumbv7em-none-eabihf, and write an ELF object for x86_64-windows-msvc.
    """
    if not re.fullmatch(r"[\w.-]+", triple, re.ASCII):
        raise EdgeRNNError("a triple has the form architecture-vendor-system-environment")
    architecture, *components = triple.split("-")
    parts = llvm.get_triple_parts(triple)
    if parts.Arch == "unknown" or parts.Arch.startswith(_NON_CPU_ARCHITECTURES):
        raise EdgeRNNError(f"{architecture!r} is not a CPU architecture that LLVM knows")
    has_system = parts.OS != "unknown" or "none" in components or "elf" in components
    for index, component in enumerate(components):
        is_vendor = index == 0 and has_system  # any vendor is valid, as in x86_64-alpine-linux-musl
        is_known = llvm.get_triple_parts(f"x86_64-{component}") != llvm.get_triple_parts("x86_64")
        if not (is_vendor or is_known or component in _PLACEHOLDERS):
            raise EdgeRNNError(f"{component!r} is not a vendor, operating system or environment that LLVM knows")

    def add_version(name: str) -> str:
        """Keep the version of macos14.0 or android21."""
        versioned = (re.fullmatch(rf"{name.removesuffix('x')}x?([\d.]+)", component) for component in components)
        return name + next((match[1] for match in versioned if match), "")

    is_bare_metal = parts.OS == "unknown" and ("none" in components or parts.Arch in ("arm", "thumb"))
    system = "none" if is_bare_metal else add_version(parts.OS)
    suffixes = [add_version(parts.Env)] * (parts.Env != "unknown") + ["elf"] * ("elf" in components)
    vendor = "apple" if parts.ObjectFormat == "MachO" else "pc" if "pc" in components else parts.Vendor
    normalized = [architecture.replace("amd64", "x86_64"), vendor, system, *suffixes]
    return "-".join(normalized).replace("-unknown-unknown-elf", "-unknown-elf")
