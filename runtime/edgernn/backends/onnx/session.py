"""One graph on one device. The only contact with onnxruntime's private binding is here."""

import os
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from edgernn.backends.onnx import cuda
from edgernn.backends.onnx.library import onnxruntime
from edgernn.backends.onnx.run_errors import translate_run_error
from edgernn.errors import ArtifactError
from edgernn.fork_locks import per_thread


class Session:
    def __init__(self, file: str, graphs: dict[str, bytes], gpu: int | None) -> None:
        """Open `graphs[file]`, which may keep its weights in any of `graphs` and nowhere else."""
        options = _options(graphs)
        self._graphs = graphs  # onnxruntime reads weights from these bytes for as long as the session lives
        with per_thread.fork_lock:  # around every call in which onnxruntime releases the GIL
            if gpu is not None:
                self._session = cuda.open_session(graphs[file], options, gpu)
            else:
                try:
                    self._session = onnxruntime().InferenceSession(
                        graphs[file], options, providers=["CPUExecutionProvider"], enable_fallback=False
                    )
                except Exception as error:
                    raise ArtifactError(f"onnxruntime cannot open {file} ({error}); rebuild it") from error
        self.input_names = [value.name for value in self._session.get_inputs()]
        self.output_names = [value.name for value in self._session.get_outputs()]
        # The public methods spend a third of an empty call on checks that we have already made.
        self._run = self._session._sess.run
        self._run_options = onnxruntime().RunOptions()
        self._only_input = self.input_names[0] if len(self.input_names) == 1 else None

    def run(self, arrays: list[np.ndarray]) -> list[np.ndarray]:
        feed = {self._only_input: arrays[0]} if self._only_input else dict(zip(self.input_names, arrays))
        try:
            with per_thread.fork_lock:
                outputs: list[np.ndarray] = self._run(self.output_names, feed, self._run_options)
        except Exception as error:
            raise translate_run_error(arrays, error) from error
        return outputs

    def inputs_on_gpu(self) -> list[bool]:
        """Where each input is read. A value that is bound anywhere else is copied once, and later changes are lost."""
        return [place.name == "Cuda" for place in self._session.get_input_memory_infos()]

    def bind(self, inputs: list[Any], outputs: list[Any]) -> Callable[[], None]:
        """A call that reads and writes these OrtValues, which the caller keeps alive."""
        binding = self._session.io_binding()
        for name, value in zip(self.input_names, inputs):
            binding.bind_ortvalue_input(name, value)
        for name, value in zip(self.output_names, outputs):
            binding.bind_ortvalue_output(name, value)
        run = partial(self._session._sess.run_with_iobinding, binding._iobinding, self._run_options)

        def run_bound() -> None:
            with per_thread.fork_lock:
                run()

        return run_bound


def _options(graphs: dict[str, bytes]) -> Any:
    options = onnxruntime().SessionOptions()
    # Without a pool of its own a session cannot spin, and it survives fork. `threads` splits batches.
    options.intra_op_num_threads = 1
    options.inter_op_num_threads = 1
    options.enable_mem_pattern = False  # it keeps a plan for every shape ever seen
    options.enable_cpu_mem_arena = False  # a forked child could inherit its lock held; malloc is safe, and as quick
    options.log_severity_level = 4
    # Otherwise external data is looked for in the working directory.
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", os.devnull)
    options.add_session_config_entry("session.use_external_initializer_file_buffers_directly", "1")
    buffers = list(graphs.values())
    options.add_external_initializers_from_files_in_memory(list(graphs), buffers, list(map(len, buffers)))
    return options
