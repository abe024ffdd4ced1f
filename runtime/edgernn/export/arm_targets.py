"""32-bit Arm: derive the architecture version, the float ABI and the compiler flags from the CPU and its features."""

from dataclasses import replace

from edgernn.errors import EdgeRNNError
from edgernn.export.target_probe import TargetProbe, TargetRequest, probe_target
from edgernn.kernels.targets import Target

# GCC's -march for each value of the build attribute Tag_CPU_arch. Armv7 (10) gets its profile from another attribute.
_ARCHITECTURES = {
    1: "armv4", 2: "armv4t", 3: "armv5t", 4: "armv5te", 5: "armv5tej", 6: "armv6", 7: "armv6kz", 8: "armv6t2",
    9: "armv6k", 10: "armv7", 11: "armv6-m", 12: "armv6-m", 13: "armv7e-m", 14: "armv8-a", 15: "armv8-r",
    16: "armv8-m.base", 17: "armv8-m.main", 21: "armv8.1-m.main", 22: "armv9-a",
}  # fmt: skip
# The smallest FPU of each architecture for which LLVM has no default, as a feature for a hard-float triple.
_DEFAULT_FPU_FEATURES = {
    "armv6": "+vfp2",
    "armv6k": "+vfp2",
    "armv6kz": "+vfp2",
    "armv7-r": "+vfp3d16sp",
    "armv7e-m": "+vfp4d16sp",
    "armv8-m.main": "+fp-armv8d16sp",
    "armv8.1-m.main": "+fp-armv8d16sp",
}
# Each implements the instructions of those before it.
_M_PROFILE_FPUS = ["", "vfpv3xd", "vfpv3xd-fp16", "fpv4-sp-d16", "fpv5-sp-d16", "fpv5-d16"]


def resolve_arm_target(request: TargetRequest) -> Target:
    """As in Clang, the CPU overrides the architecture version of the triple."""
    if "-apple-" in request.triple or "-windows" in request.triple:  # one ABI each, and no build attributes
        return probe_target(request).target
    request = _add_defaults(request)
    probe = probe_target(request)
    _check_features(request, probe)
    architecture, (triple_architecture, _, platform) = _get_architecture(probe), request.triple.partition("-")
    if "-m" in architecture:
        triple_architecture = "thumb" + architecture.removeprefix("arm").replace("-", "")
    elif request.has_specific_cpu:
        is_thumb = triple_architecture.startswith("thumb") and "-m" not in _get_triple_architecture(request)
        triple_architecture = ("thumb" if is_thumb else "arm") + architecture.removeprefix("arm").replace("-", "")
    if platform.endswith("hf") and not probe.has_fpu:
        if not request.is_triple_default:
            raise EdgeRNNError(
                f"the hard-float ABI needs an FPU, and this {architecture} target has none; end the triple in "
                f"{platform.rpartition('-')[2].removesuffix('hf')}, or pass a --cpu with an FPU"
            )
        platform = platform.removesuffix("hf")
    probe = probe_target(replace(request, triple=f"{triple_architecture}-{platform}"))
    has_mve = "-m" in architecture and probe.target.lanes > 1
    registers = 8 if has_mve else probe.target.registers
    return replace(probe.target, registers=registers, compiler_flags=_format_flags(request, probe))


def _add_defaults(request: TargetRequest) -> TargetRequest:
    architecture, _, platform = request.triple.partition("-")
    if "eabi" not in platform and "android" not in platform:
        if "-none" not in platform:
            raise EdgeRNNError("the triple has no float ABI; end it in gnueabihf or gnueabi")
        platform = platform.removesuffix("-elf") + "-eabi"
    if architecture in ("arm", "thumb") and not request.has_specific_cpu:
        if "-none" in platform:  # LLVM would generate Armv4 code, which links for a Cortex-M and faults on it
            raise EdgeRNNError(f"{architecture!r} has no architecture version; pass --cpu, as in --cpu cortex-m3")
        architecture = "armv7" if "android" in platform else "armv6" if platform.endswith("hf") else "armv5te"
    request = replace(request, triple=f"{architecture}-{platform}")
    if platform.endswith("hf") and not request.has_specific_cpu and not probe_target(request).has_fpu:
        # First in the list, so that the user's features can still disable it.
        features = [_DEFAULT_FPU_FEATURES.get(_get_triple_architecture(request)), request.features]
        request = replace(request, features=",".join(filter(None, features)))
    return request


def _check_features(request: TargetRequest, probe: TargetProbe) -> None:
    """LLVM enables any feature on any CPU, and the instructions would then fault on the device."""
    baseline = probe_target(replace(request, features=""))
    architecture, baseline_architecture = _get_architecture(probe), _get_architecture(baseline)
    processor = request.cpu if request.has_specific_cpu else baseline_architecture
    is_m_profile = "-m" in baseline_architecture
    if architecture != baseline_architecture and (request.has_specific_cpu or is_m_profile):
        raise EdgeRNNError(f"the features need {architecture}, but {processor} implements {baseline_architecture}")
    if not is_m_profile:
        return
    if request.has_specific_cpu:  # LLVM gives a Cortex-M its largest optional FPU
        max_fpu = _get_fpu(baseline)
    else:
        max_fpu = _M_PROFILE_FPUS[-1] if architecture in _DEFAULT_FPU_FEATURES else ""
    if _get_fpu(probe) not in _M_PROFILE_FPUS[: _M_PROFILE_FPUS.index(max_fpu) + 1]:
        available = f"at most {max_fpu}" if max_fpu else "no FPU"
        raise EdgeRNNError(f"the features need the FPU {_get_fpu(probe)}, but {processor} has {available}")


def _format_flags(request: TargetRequest, probe: TargetProbe) -> str:
    architecture, triple = _get_architecture(probe), probe.target.triple
    flags = [f"-mcpu={request.cpu}" if request.has_specific_cpu else f"-march={architecture}"]
    if request.has_specific_cpu and architecture.endswith("m.main"):
        disabled = [name for name in ("dsp", "mve", "mve.fp") if f"-{name}" in request.features.split(",")]
        flags[0] += "".join(f"+no{name}" for name in disabled)
    if probe.has_fpu:
        flags += [f"-mfloat-abi={'hard' if triple.endswith('hf') else 'softfp'}", f"-mfpu={_get_fpu(probe)}"]
    else:
        flags.append("-mfloat-abi=soft")
    if "-m" not in architecture:
        flags.append("-mthumb" if triple.startswith("thumb") else "-marm")
    return " ".join(flags)


def _get_architecture(probe: TargetProbe) -> str:
    architecture = _ARCHITECTURES[int(probe.get_directive(r"\.eabi_attribute\s+6,") or 1)]
    profile = probe.get_directive(r"\.eabi_attribute\s+7,")  # an ASCII code: A, R or M
    return f"armv7-{chr(int(profile)).lower()}" if architecture == "armv7" and profile else architecture


def _get_triple_architecture(request: TargetRequest) -> str:
    return _get_architecture(probe_target(TargetRequest(request.triple)))


def _get_fpu(probe: TargetProbe) -> str:
    return probe.get_directive(r"\.fpu") if probe.has_fpu else ""
