"""The runtime as a guest in someone else's process."""

import multiprocessing
import os
import pickle
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest

import edgernn

TEXTS = [f"area man wins {'nothing ' * n}again" for n in range(25)]
THREAD_CALLS = int(os.environ.get("EDGERNN_TEST_THREAD_CALLS", "4000"))


def python(code, *arguments, **settings):
    environment = {key: value for key, value in os.environ.items() if key != "ORT_DISABLE_TELEMETRY"}
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=environment, timeout=120, **settings)


def test_eight_threads_get_the_single_threaded_answers(artifacts, backend):
    def answer(model, number):
        return model.predict(TEXTS[number % 25]) if number % 50 else model.predict_batch(TEXTS)

    alone, fresh = (edgernn.load(artifacts / "sarcasm", "cpu", backend=backend) for _ in range(2))
    wanted = [answer(alone, number) for number in range(50)]  # what `fresh` builds late, it builds under the race
    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(lambda number: answer(fresh, number) == wanted[number % 50], range(THREAD_CALLS)))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_multiprocessing(method, artifacts, backend):
    model = edgernn.load(artifacts / "sarcasm", device="cpu", threads=2, backend=backend)
    wanted = model.predict_batch(TEXTS * 8)
    assert pickle.loads(pickle.dumps(model)).predict_batch(TEXTS * 8) == wanted
    with multiprocessing.get_context(method).Pool(1) as pool:
        assert pool.apply_async(model.predict_batch, [TEXTS * 8]).get(60) == wanted
        with pytest.raises(edgernn.InputError):
            pool.apply_async(model.predict, [""]).get(60)


def test_a_forked_child_uses_the_parents_own_model(artifacts, backend):
    code = """
        import os, sys, edgernn
        model = edgernn.load(sys.argv[1], device="cpu", threads=2, backend=sys.argv[2])
        wanted = model.predict_batch(["area man"] * 500)
        if os.fork() == 0:
            sys.exit(model.predict_batch(["area man"] * 500) != wanted)
        sys.exit(os.wait()[1])
    """
    assert python(code, artifacts / "sarcasm", backend).returncode == 0


def test_quiet_light_offline_and_threadless(artifacts, backend):
    code = """
        import os, sys
        events = []
        sys.addaudithook(lambda event, _: event.startswith("socket.") and events.append(event))
        import edgernn
        if edgernn.extras.is_installed("onnxruntime"):
            import onnxruntime
        before = os.listdir("/proc/self/task")
        model = edgernn.load(sys.argv[1], threads=4, backend=sys.argv[2])
        model.predict_batch(["area man"] * 3000)
        import time; time.sleep(0.2)
        assert len(os.listdir("/proc/self/task")) <= len(before) or model.device == "cuda", "a thread is left to spin"
        links = [f"/proc/self/fd/{number}" for number in os.listdir("/proc/self/fd") if int(number) > 2]
        assert not events and not any("socket" in os.readlink(link) for link in links if os.path.exists(link))
        assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
        assert not {"tensorflow", "keras", "onnx", "edgernn_build", "click", "PIL"} & set(sys.modules)
    """
    if sys.platform != "linux":
        pytest.skip("reads /proc")
    result = python(code, artifacts / "sarcasm", backend)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


@pytest.mark.parametrize("wheels", [[], ["onnxruntime", "onnxruntime_gpu"]])
def test_neither_wheel_or_both_gives_the_pip_command(wheels, artifacts, tmp_path):
    (tmp_path / "onnxruntime").mkdir()
    (tmp_path / "onnxruntime" / "__init__.py").write_text("InferenceSession = 0" if wheels else "import not_installed")
    for wheel in wheels:
        (tmp_path / f"{wheel}-1.32.0.dist-info").mkdir()
    result = python(
        "import sys, edgernn; edgernn.load(sys.argv[1], backend='onnxruntime')", artifacts / "quotes", cwd=tmp_path
    )
    message = result.stderr.splitlines()[-1]
    assert message.startswith("edgernn.errors.DeviceError")
    assert 'pip install ".[cpu]"' in message
    assert ("pip uninstall -y onnxruntime onnxruntime-gpu" in message) == bool(wheels)


@pytest.mark.parametrize("settings", [{"device": "gpu"}, {"device": None}, {"threads": 0}, {"threads": "2"}])
def test_bad_settings(settings, artifacts):
    with pytest.raises(edgernn.EdgeRNNError, match=next(iter(settings))):
        edgernn.load(artifacts / "quotes", **settings)


@pytest.mark.parametrize(("setting", "expected_calls"), [(None, "['disabled']"), ("0", "[]")])
def test_telemetry_is_off_if_onnxruntime_was_imported_first(setting, expected_calls):
    code = f"""
        import os, sys, types
        if {setting!r}:
            os.environ["ORT_DISABLE_TELEMETRY"] = {setting!r}
        calls, mock = [], types.ModuleType("onnxruntime")
        mock.disable_telemetry_events = lambda: calls.append("disabled")
        sys.modules["onnxruntime"] = mock
        import edgernn
        print(calls)
    """
    assert python(code).stdout.strip() == expected_calls


@pytest.mark.parametrize(
    "caller",
    [
        "threading.Thread(target=lambda: (threading.main_thread().join(), predict())).start()",
        "atexit.register(predict)",
    ],
    ids=["after the main thread", "atexit"],
)
def test_threaded_batch_during_shutdown(caller, artifacts, backend):
    code = f"""
        import atexit, sys, threading, edgernn
        model = edgernn.load(sys.argv[1], "cpu", threads=2, backend=sys.argv[2])
        predict = lambda: print(len(model.predict_batch([[1.0, 2.0, 3.0]] * 500)))
        {caller}
    """
    result = python(code, artifacts / "forecast", backend)
    assert (result.stdout, result.stderr) == ("500\n", "")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_random_loads_calls_drops_and_forks(artifacts):
    subprocess.run([sys.executable, artifacts.parent / "scripts" / "stress_runtime.py", "4"], check=True, timeout=300)
