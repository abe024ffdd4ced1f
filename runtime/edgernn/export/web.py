"""The files for a browser or Node: the linked WebAssembly module, its wrapper, and the tokenizer."""

import shutil
import subprocess
import tempfile
from importlib.resources import files
from pathlib import Path

from edgernn.artifact.folder import Artifact
from edgernn.artifact.manifest import TOKENIZER
from edgernn.artifact.program import Program
from edgernn.errors import EdgeRNNError
from edgernn.export.wrapper import create_wrapper
from edgernn.export.wrapper_metadata import create_metadata
from edgernn.kernels.c_entry import Interface, ObjectFile

_STACK_BYTES = 1 << 16


def find_linker() -> str:
    names = ["wasm-ld", *(f"wasm-ld-{version}" for version in range(30, 10, -1))]
    if linker := next(filter(None, map(shutil.which, names)), None):
        return linker
    raise EdgeRNNError(
        "the wasm target needs LLVM's linker, wasm-ld, on the PATH: `apt install lld` on Debian and Ubuntu, "
        "`brew install lld` on macOS, or `conda install -c conda-forge lld`"
    )


def web_files(artifact: Artifact, program: Program, interface: Interface, made: ObjectFile) -> dict[str, bytes]:
    name = interface.name
    written = {
        f"{name}.wasm": _linked(made, interface),
        f"{name}.mjs": create_wrapper(artifact.manifest, create_metadata(artifact, program, interface, made)).encode(),
    }
    if TOKENIZER in artifact.files:
        tokenizer = files("edgernn.features").joinpath("tokenizer.mjs").read_bytes()
        written |= {f"{name}.tokenizer.mjs": tokenizer, f"{name}.{TOKENIZER}": artifact.files[TOKENIZER]}
    return written


def _linked(made: ObjectFile, interface: Interface) -> bytes:
    functions = ["run", "self_test", *(["reset", "step"] if interface.streams else [])]
    stack = _STACK_BYTES + made.self_test_stack_bytes // 16 * 16
    with tempfile.TemporaryDirectory() as scratch:
        source, result = Path(scratch, "model.o"), Path(scratch, "model.wasm")
        source.write_bytes(made.content)
        options = ["--no-entry", "--strip-all", "--stack-first", "-z", f"stack-size={stack}", "--export=__heap_base"]
        exports = [f"--export={interface.name}_{function}" for function in functions]
        linking = subprocess.run(
            [find_linker(), *options, *exports, source, "-o", result], capture_output=True, text=True
        )
        if linking.returncode:
            raise EdgeRNNError(f"wasm-ld could not link the model: {linking.stderr.strip()}")
        return result.read_bytes()
