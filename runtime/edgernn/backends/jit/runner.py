"""One compiled program, called on whole sequences or as a stream."""

import sys

import numpy as np

from edgernn.artifact.manifest import Manifest
from edgernn.artifact.program import Program
from edgernn.backends import Shortcut
from edgernn.errors import ArtifactError, DeviceError, InputError
from edgernn.extras import suggest_onnxruntime
from edgernn.kernels import python_entry
from edgernn.kernels.in_process import CompiledProgram, Entry, aligned_zeros
from edgernn.kernels.targets import Target
from edgernn.limits import MAX_STEPS


class Runner:
    def __init__(self, program: Program, target: Target | None) -> None:
        self.program = program
        try:
            self.compiled = CompiledProgram(program, target)
        except OSError as error:
            raise DeviceError(f"this system does not run generated code ({error}); {suggest_onnxruntime()}") from None
        self.step_cycles = self.compiled.step_cycles
        self._dtypes = [np.dtype(given.dtype) for given in program.inputs]
        self._entry = self.shortcut(1, sys.maxsize)

    def shortcut(self, fewest_steps: int, most_steps: int, most_work: int = sys.maxsize) -> Entry:
        return self.compiled.entry(np.array([min(fewest_steps, most_steps), most_steps, most_work, 0, 0, 0], np.intp))

    def run(self, arrays: list[np.ndarray], entry: Entry | None = None) -> list[np.ndarray] | None:
        """None if the program cannot take these lengths or values."""
        entry = entry or self._entry
        outputs = entry(arrays[0] if len(arrays) == 1 else tuple(arrays))
        if outputs is None:  # it takes only aligned, contiguous arrays that have numpy's own dtype objects
            plain = [np.require(x, dtype, ["C", "A", "E"]).view(dtype) for x, dtype in zip(arrays, self._dtypes)]
            outputs = entry(plain[0] if len(plain) == 1 else tuple(plain))
        return [outputs] if isinstance(outputs, np.ndarray) else outputs

    def check_against(self, manifest: Manifest) -> None:
        """The program's own checks stand in for the manifest's, so the two must agree."""
        program = self.program
        takes = [(x.dtype, x.id_count, x.shape) for x in program.inputs]
        wanted = [
            (t.dtype, t.id_count, t.shape[2 if x.steps else 1 :]) for t, x in zip(manifest.inputs, program.inputs)
        ]
        if takes != wanted or len(takes) != len(manifest.inputs) or len(program.outputs) != len(manifest.outputs):
            raise ArtifactError("the program's inputs or outputs are not those of the manifest; rebuild the artifact")


class CompiledState:
    def __init__(self, runner: Runner, rows: int) -> None:
        self._runner = runner
        self._states = aligned_zeros((rows, runner.compiled.state_floats), np.dtype(np.float32))
        self._settings = np.array([1, MAX_STEPS, sys.maxsize, rows, self._states.ctypes.data, 0], np.intp)
        self._entry = runner.compiled.entry(self._settings, keeping=self._states)
        self.shortcut: Shortcut | None = self._entry if len(runner.program.inputs) == 1 else None

    def run(self, arrays: list[np.ndarray]) -> list[np.ndarray]:
        outputs = self._runner.run(arrays, self._entry)
        if outputs is None:
            shapes = ", ".join(str(array.shape) for array in arrays)
            raise InputError(f"the model cannot run on a chunk of shape {shapes}; check its lengths and values")
        return outputs

    def save(self) -> list[np.ndarray]:
        return [self._states.copy(), self._settings[[python_entry.STEPS_DONE]]]

    def restore(self, saved: list[np.ndarray]) -> None:
        self._states[...], [self._settings[python_entry.STEPS_DONE]] = saved
