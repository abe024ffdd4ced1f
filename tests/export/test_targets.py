"""The ABI, instruction set and compiler flags of an export follow from its triple, CPU and features."""

import re
import subprocess

import pytest
from c_programs import BOARD, LINUX, TOOLCHAINS, need

from edgernn import EdgeRNNError

targets = pytest.importorskip("edgernn.export.targets", reason="needs the jit extra")

ARM_BOARD = "qemu-system-arm -display none -monitor none -serial none -semihosting -machine {} -kernel"
# Each entry has the export options, the compiler, and an emulator that has only that processor's instructions.
CROSS_TARGETS = [
    ("--target cortex-m4 --cpu cortex-m3", "arm-none-eabi-gcc", ARM_BOARD.format("mps2-an385")),
    ("--target cortex-m4 --features -fpregs", "arm-none-eabi-gcc", ARM_BOARD.format("mps2-an386")),
    ("--target cortex-m4 --triple thumbv6m-none-eabi", "arm-none-eabi-gcc", ARM_BOARD.format("mps2-an385")),
    ("--triple thumbv7em-none-eabihf", "arm-none-eabi-gcc", ARM_BOARD.format("mps2-an386")),
    ("--triple arm-none-eabi --cpu cortex-m7", "arm-none-eabi-gcc", ARM_BOARD.format("mps2-an500")),
    ("--target armv7 --cpu cortex-a7", "arm-linux-gnueabihf-gcc", "qemu-arm -cpu cortex-a7"),
    ("--triple arm-linux-gnueabihf", "arm-linux-gnueabihf-gcc", "qemu-arm -cpu arm1176"),
    ("--target riscv32 --features +m,+c", "riscv64-unknown-elf-gcc", "qemu-riscv32 -cpu sifive-e31"),
    ("--target riscv32 --cpu sifive-e76", "riscv64-unknown-elf-gcc", "qemu-riscv32 -cpu sifive-e34"),
    ("--triple riscv64-linux-gnu --cpu sifive-u74", "riscv64-unknown-elf-gcc", "qemu-riscv64 -cpu sifive-u54"),
]


@pytest.mark.parametrize(("options", "compiler", "emulator"), CROSS_TARGETS, ids=[row[0] for row in CROSS_TARGETS])
def test_the_flags_in_the_header_build_a_program_that_runs(options, compiler, emulator, cli, artifacts, tmp_path):
    need(compiler, emulator.split()[0])
    assert cli("export", artifacts / "quotes", *options.split(), "-o", tmp_path).exit_code == 0
    flags = re.search(r"compile\s+with\s+([^)]+)", (tmp_path / "quotes.h").read_text())[1].split()
    source = '#include "quotes.h"\nint main(void) { return quotes_self_test(); }\n'
    if "qemu-system" in emulator:
        flags += ["-T", BOARD / "board.ld", BOARD / "board.c"]
    else:
        source += LINUX.format(**TOOLCHAINS["riscv32" if "riscv" in compiler else "armv7"].system)
        flags += ["-static", "-Wl,--no-relax"]
    (tmp_path / "main.c").write_text(source)
    command = [compiler, *flags, "-O1", "-ffreestanding", "-nostdlib", "main.c", "quotes.o", "-lgcc", "-o", "main"]
    subprocess.run(command, cwd=tmp_path, check=True)
    subprocess.run([*emulator.split(), tmp_path / "main"], check=True, timeout=60)


@pytest.mark.parametrize(
    ("triple", "magic_number"),
    [("x86_64-windows-msvc", b"\x64\x86"), ("x86_64-w64-mingw32", b"\x64\x86"), ("arm64-macos14", b"\xcf\xfa\xed\xfe")],
)
def test_the_object_format_follows_a_triple_without_a_vendor(triple, magic_number, cli, artifacts, tmp_path):
    assert cli("export", artifacts / "quotes", "--triple", triple, "-o", tmp_path).exit_code == 0
    assert (tmp_path / "quotes.o").read_bytes().startswith(magic_number)


@pytest.mark.parametrize(
    ("triple", "cpu", "lanes", "pointer_bytes"),
    [("x86_64-linux-gnux32", "haswell", 8, 4), ("arm64_32-apple-watchos", None, 4, 4), ("amd64-freebsd", None, 4, 8)],
)
def test_vector_and_pointer_widths(triple, cpu, lanes, pointer_bytes):
    target = targets.choose_target(None, triple, cpu, None)
    assert (target.lanes, target.pointer_bytes) == (lanes, pointer_bytes)


@pytest.mark.parametrize(
    ("name", "triple", "cpu", "features", "cause"),
    [
        (None, "arm-none-eabi", None, None, "'arm' has no architecture version; pass --cpu"),
        (None, "thumbv7em-none-eabihf", "cortex-m3", None, "'cortex-m3'.*hard-float ABI needs an FPU"),
        (None, "x86_64-linx-gnu", None, None, "'linx' is not"),
        (None, "riscv64-linux-gnu", "sifive-e31", None, "'sifive-e31'.*RV64"),
        ("cortex-m4", None, None, "+neon", "cortex-m4 has at most fpv4-sp-d16"),
        ("cortex-m4", None, None, "+mve", "need armv8.1-m.main, but cortex-m4 implements armv7e-m"),
        ("riscv32", None, None, "+m,c", "--features has 'c'"),
        ("riscv32", None, None, "+neon", r"'\+neon' is not a recognized feature"),
        ("aarch64", None, None, "-fp-armv8", "needs the floating-point unit"),
        ("x86-64-v3", None, None, "-sse2", "needs SSE2"),
    ],
)
def test_an_invalid_combination_is_named(name, triple, cpu, features, cause):
    with pytest.raises(EdgeRNNError, match=cause):
        targets.choose_target(name, triple, cpu, features)
