"""Build a C program around exported models, with no library at all, and run it natively or under qemu."""

import platform
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

BOARD = Path(__file__).parent.parent / "examples" / "cortex-m4"
LINUX = """
static long system_call(long number, long a, long b, long c) {{
    register long n __asm__("{number}") = number, x __asm__("{a}") = a, y __asm__("{b}") = b, z __asm__("{c}") = c;
    __asm__ volatile("{instruction}" : "+r"(x), "+r"(n) : "r"(y), "r"(z) : "memory"{clobbered});
    return x;
}}
void board_print(const char *text) {{
    long n = 0;
    while (((volatile const char *)text)[n]) n++;
    system_call({write}, 1, (long)text, n);
}}
int main(void);
{attributes} void _start(void) {{ system_call({exit}, main(), 0, 0); }}
"""
_X86 = {"number": "rax", "a": "rdi", "b": "rsi", "c": "rdx", "instruction": "syscall", "write": 1, "exit": 60}
_X86 |= {"clobbered": ', "rcx", "r11"', "attributes": "__attribute__((force_align_arg_pointer))"}


def _linux(number, a, b, c, instruction, write, exit):
    return {
        "number": number,
        "a": a,
        "b": b,
        "c": c,
        "instruction": instruction,
        "write": write,
        "exit": exit,
        "clobbered": "",
        "attributes": "",
    }


@dataclass
class Toolchain:
    compiler: str
    runner: str
    system: dict | None = None
    """How to call Linux; None for a bare board."""


_QEMU = "qemu-system-arm -display none -monitor none -serial none -semihosting -machine {} -kernel"
TOOLCHAINS = {
    "host": Toolchain("gcc", "env", _X86),
    "x86-64-v3": Toolchain("gcc", "qemu-x86_64 -cpu Haswell", _X86),
    "aarch64": Toolchain(
        "aarch64-linux-gnu-gcc", "qemu-aarch64 -cpu cortex-a53", _linux("x8", "x0", "x1", "x2", "svc 0", 64, 93)
    ),
    "armv7": Toolchain(
        "arm-linux-gnueabihf-gcc -marm", "qemu-arm -cpu cortex-a8", _linux("r7", "r0", "r1", "r2", "svc 0", 4, 1)
    ),
    "cortex-m4": Toolchain(
        "arm-none-eabi-gcc -mcpu=cortex-m4 -mfloat-abi=hard -mfpu=fpv4-sp-d16", _QEMU.format("mps2-an386")
    ),
    "cortex-m7": Toolchain("arm-none-eabi-gcc -mcpu=cortex-m7 -mfloat-abi=hard", _QEMU.format("mps2-an500")),
    "riscv32": Toolchain(
        "riscv64-unknown-elf-gcc -march=rv32imafc -mabi=ilp32f -Wl,--no-relax",
        "qemu-riscv32",
        _linux("a7", "a0", "a1", "a2", "ecall", 64, 93),
    ),
}
PRINTING = """
void board_print(const char *text);
static void print_bits(const void *values, int count) {
    for (int i = 0; i < count; i++) {
        char text[10];
        for (int digit = 0; digit < 8; digit++)
            text[digit] = "0123456789abcdef"[((const uint32_t *)values)[i] >> (28 - 4 * digit) & 15];
        text[8] = ' ', text[9] = 0;
        board_print(text);
    }
}
"""


def need(*programs):
    if missing := [program for program in programs if not shutil.which(program)]:
        pytest.skip(f"needs {' and '.join(missing)}; .ci/run lists the packages")


def need_toolchain(target):
    toolchain = TOOLCHAINS[target]
    need(toolchain.compiler.split()[0], toolchain.runner.split()[0])
    if toolchain.system is _X86 and (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        pytest.skip("needs Linux on x86-64")


def c_array(values):
    return "{" + ", ".join(float(v).hex() + "f" if values.dtype.kind == "f" else str(v) for v in values.ravel()) + "}"


def run_c(target, folder, body):
    """The floats that `body`, the inside of main, prints with print_bits. It is linked with every model in `folder`."""
    toolchain = TOOLCHAINS[target]
    includes = "".join(f'#include "{header.name}"\n' for header in sorted(folder.glob("*.h")))
    start = LINUX.format(**toolchain.system) if toolchain.system else ""
    (folder / "main.c").write_text(f"{includes}{PRINTING}{start}\nint main(void) {{\n{body}\nreturn 0;\n}}\n")
    board = ["-static"] if toolchain.system else ["-T", BOARD / "board.ld", BOARD / "board.c"]
    flags = ["-O1", "-Wall", "-Werror", "-Wno-unused-function", "-ffreestanding", "-nostdlib", "-fno-stack-protector"]
    built = subprocess.run(
        [*toolchain.compiler.split(), *flags, *board, "main.c", *folder.glob("*.o"), "-o", "main"],
        cwd=folder,
        capture_output=True,
        text=True,
    )
    assert (built.returncode, built.stderr) == (0, ""), built.stderr
    result = subprocess.run([*toolchain.runner.split(), folder / "main"], capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr[-300:]
    words = (result.stdout if toolchain.system else result.stderr).split()
    return np.array([int(word, 16) for word in words], np.uint32).view(np.float32)
