"""The lifetime of generated code. Each scenario runs in a subprocess, because a failure is a segmentation fault."""

import os
import subprocess
import sys
import textwrap

import pytest

pytest.importorskip("llvmlite", reason="needs the jit extra")

PREAMBLE = """
import gc, os, signal, sys, threading
import llvmlite.binding as llvm
import edgernn
from edgernn.kernels.llvm_lock import lock_llvm

TEXT = "The same equations have the same solutions."
disposed = []

def record_disposal(llvm_class):
    dispose = llvm_class._dispose
    llvm_class._dispose = lambda self: (dispose(self), disposed.append(llvm_class.__name__))


def load_model():
    return edgernn.load(sys.argv[1], backend="jit")
"""


@pytest.fixture
def run_scenario(artifacts):
    def run_script(script, setup="record_disposal(llvm.ExecutionEngine); record_disposal(llvm.ContextRef)"):
        source = f"{PREAMBLE}{setup}\n{textwrap.dedent(script)}"
        command = [sys.executable, "-X", "dev", "-c", source, artifacts / "quotes"]
        process = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert (process.returncode, process.stderr) == (0, "")
        return process.stdout.split()

    return run_script


@pytest.mark.parametrize("collector_setup", ["pass", "gc.disable()", "gc.set_threshold(1)"])
def test_model_in_a_cycle_is_disposed_in_dependency_order(collector_setup, run_scenario):
    script = f"""
        {collector_setup}
        for _ in range(3):
            cycle = [load_model()]
            cycle.append(cycle)
        del cycle
        gc.collect()
        print(*disposed)
    """
    assert run_scenario(script) == ["ExecutionEngine", "ContextRef"] * 3


SERVICE_IN_A_CYCLE = """
    class Service:
        def __init__(self, model):
            self.model, self.stream, self.cycle = model, model.stream(), self
            self.stream.predict(TEXT[:3])  # the first call imports modules, which is impossible during shutdown
        def __del__(self):
            print(self.model.predict(TEXT).label, self.stream.predict(TEXT[3:]).label, len(disposed))

    model = load_model()
    gc.collect()  # older objects are finalized first
    service = Service(model)
    del model
"""


def test_finalizer_in_a_cycle_can_call_the_model(run_scenario):
    output = run_scenario(SERVICE_IN_A_CYCLE + "    del service; gc.collect(); print(*disposed)")
    assert output == ["Feynman", "Feynman", "0", "ExecutionEngine", "ContextRef"]


def test_finalizer_at_shutdown_can_call_the_model(run_scenario):
    assert run_scenario(SERVICE_IN_A_CYCLE, setup="") == ["Feynman", "Feynman", "0"]


def test_resurrected_model_keeps_its_code(run_scenario):
    script = """
        class Holder:
            def __del__(self):
                global model
                model = self.model

        holder = Holder()
        holder.model, holder.cycle = load_model(), holder
        del holder
        gc.collect()
        print(model.predict(TEXT).label, len(disposed))
        del model
        gc.collect()
        print(*disposed)
    """
    assert run_scenario(script) == ["Feynman", "0", "ExecutionEngine", "ContextRef"]


def test_failed_compilation_is_disposed_in_dependency_order(run_scenario):
    script = """
        def raise_interrupt(engine):
            raise KeyboardInterrupt

        llvm.ExecutionEngine.finalize_object = raise_interrupt
        try:
            load_model()
        except KeyboardInterrupt as error:
            error.cycle = error
        gc.collect()
        print(*disposed)
    """
    assert run_scenario(script) == ["ExecutionEngine", "ContextRef"]


def test_disposal_is_deferred_while_another_thread_uses_llvm(run_scenario):
    script = """
        models = [load_model()]
        with lock_llvm():
            thread = threading.Thread(target=lambda: (models.clear(), gc.collect()))
            thread.start()
            thread.join()
            print(len(disposed))
        print(*disposed)
    """
    assert run_scenario(script) == ["0", "ExecutionEngine", "ContextRef"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_fork_waits_for_a_disposal(run_scenario):
    script = """
        import time, warnings
        warnings.filterwarnings("ignore", "This process .* is multi-threaded")
        models, is_disposing = [load_model()], threading.Event()

        def delay_llvm_call():
            if threading.current_thread() is not threading.main_thread() and not is_disposing.is_set():
                is_disposing.set()
                time.sleep(0.3)

        llvm.ffi.register_lock_callback(delay_llvm_call, lambda: None)
        threading.Thread(target=lambda: (models.clear(), gc.collect())).start()
        assert is_disposing.wait(30)
        if not (child_pid := os.fork()):
            signal.alarm(30)
            os._exit(load_model().predict(TEXT).label != "Feynman")
        print(os.waitpid(child_pid, 0)[1])
    """
    assert run_scenario(script) == ["0"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_fork_does_not_deadlock_with_a_finalizer_under_the_llvm_lock(run_scenario):
    script = """
        import warnings
        warnings.filterwarnings("ignore", "This process .* is multi-threaded")
        edgernn.fork_locks._FORK_TIMEOUT_SECONDS = 0.2
        is_locked, is_forked = threading.Event(), threading.Event()

        def block_under_the_lock():
            with lock_llvm():
                is_locked.set()
                is_forked.wait()  # like a finalizer that waits for logging's lock, which is held during a fork

        threading.Thread(target=block_under_the_lock).start()
        assert is_locked.wait(30)
        if not (child_pid := os.fork()):
            signal.alarm(30)
            os._exit(load_model().predict(TEXT).label != "Feynman")
        is_forked.set()
        print(os.waitpid(child_pid, 0)[1])
    """
    assert run_scenario(script) == ["0"]
