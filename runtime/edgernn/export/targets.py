"""Resolve `--target`, `--triple`, `--cpu` and `--features` to one target, with its ABI and its C compiler flags."""

import json
import re
import subprocess
import sys
from dataclasses import asdict, replace

from edgernn.errors import EdgeRNNError
from edgernn.export.arm_targets import resolve_arm_target
from edgernn.export.target_probe import TargetProbe, TargetRequest, normalize_triple, probe_target
from edgernn.kernels.targets import Target, host

NAMED = {
    "x86-64-v3": TargetRequest("x86_64-unknown-linux-gnu", "x86-64-v3"),
    "aarch64": TargetRequest("aarch64-unknown-linux-gnu", "generic", "+neon"),
    "armv7": TargetRequest("armv7-unknown-linux-gnueabihf", "generic", "+neon"),
    "cortex-m4": TargetRequest("thumbv7em-unknown-none-eabihf", "cortex-m4"),
    "cortex-m7": TargetRequest("thumbv7em-unknown-none-eabihf", "cortex-m7", "-fp64"),
    "riscv32": TargetRequest("riscv32-unknown-elf", "generic-rv32", "+m,+a,+f,+c"),
    "wasm": TargetRequest("wasm32-unknown-unknown", "generic", "+simd128"),
}
_FEATURE = re.compile(r"[+-][\w.-]+", re.ASCII)


def choose_target(name: str | None, triple: str | None, cpu: str | None, features: str | None) -> Target:
    """`triple`, `cpu` and `features` replace those of the named target."""
    if name is None and triple is None:
        raise EdgeRNNError(f"say what to export for: pass --target ({', '.join(['host', *NAMED])}) or --triple")
    if name not in (None, "host", *NAMED):
        raise EdgeRNNError(f"there is no target {name!r}; choose from {', '.join(['host', *NAMED])}")
    if (triple, cpu, features) == (None, None, None):
        return host() if name == "host" else _resolve_target(NAMED[str(name)])
    if name == "host":
        defaults = TargetRequest(host().triple, host().cpu, host().features)
    else:
        defaults = NAMED.get(str(name), TargetRequest(""))
    if triple and triple.partition("-")[0] not in (defaults.triple.partition("-")[0], "arm", "thumb"):
        defaults = TargetRequest(triple)  # the named target's CPU and features belong to another architecture
    if features is None:  # a CPU has its own features, which need not include those of the named target
        features = "" if cpu else defaults.features
    request = TargetRequest(triple or defaults.triple, cpu or defaults.cpu, _normalize_features(features), not triple)
    return _resolve_in_subprocess(request)


def format_target(target: Target) -> str:
    """The CPU, triple, features and compiler flags in one line, for the header and the command's output."""
    features = f", {target.features}" if target.features and target.features != host().features else ""
    flags = f"; compile with {target.compiler_flags}" if target.compiler_flags else ""
    return f"{target.cpu or 'generic'} ({target.triple}{features}{flags})"


def _normalize_features(features: str) -> str:
    names = features.replace(",", " ").split()
    for name in names:
        if not _FEATURE.fullmatch(name):  # LLVM would disable a feature that has no sign
            raise EdgeRNNError(f"--features has {name!r}; prefix each feature name with + or -, as in +m,+c")
    return ",".join(names)


def _resolve_in_subprocess(request: TargetRequest) -> Target:
    """LLVM reports an unknown CPU or feature only on stderr, and aborts the process for some combinations."""
    command = [sys.executable, "-P", "-W", "ignore", "-m", __name__, json.dumps(asdict(request))]
    process = subprocess.run(command, capture_output=True, text=True)
    if process.returncode or process.stderr:
        cause = re.split(r"\n| \(ignoring", process.stderr.strip())[0].removeprefix("LLVM ERROR: ")
        options = {"triple": request.triple, "CPU": request.cpu, "features": request.features}
        described = ", ".join(f"{key} {value!r:.80}" for key, value in options.items() if value)
        raise EdgeRNNError(f"cannot export for {described}: {cause or 'LLVM cannot generate code for it'}")
    return Target(**json.loads(process.stdout))


def _resolve_target(request: TargetRequest) -> Target:
    request = replace(request, triple=normalize_triple(request.triple))
    architecture = request.triple.partition("-")[0]
    if architecture.startswith(("aarch64", "arm64")):
        return _resolve_aarch64_target(request)
    if architecture.startswith(("arm", "thumb")):
        return resolve_arm_target(request)
    if architecture.startswith("riscv"):
        return _resolve_riscv_target(request)
    if re.fullmatch(r"i\d86|x86_64h?", architecture):
        return _resolve_x86_target(request)
    return probe_target(request).target


def _resolve_aarch64_target(request: TargetRequest) -> Target:
    probe = probe_target(request)
    if not probe.has_fpu:
        raise EdgeRNNError("the AArch64 ABI needs the floating-point unit; do not disable it in --features")
    return _add_apple_flags(probe)


def _resolve_x86_target(request: TargetRequest) -> Target:
    if request.triple.startswith("i686") and not request.cpu:  # Clang's default, which has SSE2
        request = replace(request, cpu="pentium4")
    probe = probe_target(request)
    # The kernels rely on float32 rounding, and give wrong results with the x87 unit's excess precision.
    if not re.search(r"\bv?paddd\b", probe.assembly):
        raise EdgeRNNError("x86 code needs SSE2; pass --cpu pentium4 or later, and do not disable SSE2 in --features")
    target = probe.target
    if not target.architecture.startswith("x86_64"):
        flags = "" if target.triple.endswith("msvc") else "-m32"
        return replace(target, registers=8, compiler_flags=flags)
    return replace(target, compiler_flags="-mx32") if target.pointer_bytes == 4 else _add_apple_flags(probe)


def _add_apple_flags(probe: TargetProbe) -> Target:
    target = probe.target
    if "-apple-" not in target.triple:
        return target
    return replace(target, compiler_flags=f"-arch {target.architecture.replace('aarch64', 'arm64')}")


def _resolve_riscv_target(request: TargetRequest) -> Target:
    """LLVM defaults to the soft-float ABI, whereas C compilers use the widest floating-point registers."""
    if re.search("linux|bsd", request.triple) and not request.has_specific_cpu:
        request = replace(request, features=request.features or "+m,+a,+f,+d,+c")  # the distributions' baseline
    isa = probe_target(request).get_directive(r"\.attribute\s+5,").strip('"')
    width, extensions = isa[2:4], re.findall(r"(?:^|_)([iemafdcv])\d", isa[4:])
    suffix = next((extension for extension in "edf" if extension in extensions), "")
    abi = ("lp64" if width == "64" else "ilp32") + suffix
    # Multi-letter extensions do not affect linking, and GCC selects its libraries by the single-letter ones.
    flags = f"-march=rv{width}{''.join(extensions)} -mabi={abi}"
    return replace(probe_target(request, abi).target, compiler_flags=flags)


if __name__ == "__main__":
    try:
        print(json.dumps(asdict(_resolve_target(TargetRequest(**json.loads(sys.argv[1]))))))
    except (EdgeRNNError, RuntimeError) as error:
        sys.exit(str(error))
