"""A child that is forked while another thread is in the middle of a call."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")

DURING_CALLS = """
import os, signal, sys, threading, time, edgernn
model = edgernn.load(sys.argv[1], "cpu", threads=2, backend=sys.argv[2])
texts = [f"area man wins nothing {n}" for n in range(2000)]
wanted = model.predict(texts[0]).label

def serve():
    while is_serving:
        model.predict_batch(texts)

is_serving, statuses = True, []
servers = [threading.Thread(target=serve) for _ in range(2)]
for server in servers:
    server.start()
while len(statuses) < 20 and not any(statuses):
    time.sleep(0.011)
    if not (child := os.fork()):
        signal.alarm(30)
        os._exit(model.predict_batch(texts[:300])[0].label != wanted)
    statuses.append(os.waitpid(child, 0)[1])
is_serving = False
for server in servers:
    server.join()
sys.exit(any(statuses))
"""

INSIDE_ONNXRUNTIME = """
import os, sys, threading, time, edgernn, onnxruntime
is_inside, events = threading.Event(), []

def add_delay(function):
    def call_slowly(*arguments, **options):
        is_inside.set()
        time.sleep(0.3)
        result = function(*arguments, **options)
        events.append("returned")
        return result
    return call_slowly

native_session = onnxruntime.capi.onnxruntime_pybind11_state.InferenceSession
setattr(native_session, sys.argv[2], add_delay(getattr(native_session, sys.argv[2])))

def use_model():
    model = edgernn.load(sys.argv[1], "cpu", backend="onnxruntime")
    model.predict("The same")
    model.stream().predict("The same")

threading.Thread(target=use_model).start()
assert is_inside.wait(30)
if not (child_pid := os.fork()):
    os._exit(not events)
sys.exit(os.waitpid(child_pid, 0)[1] != 0)
"""

DURING_AN_IMPORT = """
import os, pathlib, signal, sys, threading, time, edgernn
model = edgernn.load(sys.argv[1], "cpu")
is_importing = threading.Event()

def dawdle(event, arguments):
    if event == "import" and arguments[0] == "edgernn.tables.delimited":
        is_importing.set()
        time.sleep(0.3)

sys.addaudithook(dawdle)
threading.Thread(target=model.predict, args=[pathlib.Path(sys.argv[2])]).start()
assert is_importing.wait(30)
if not (child := os.fork()):
    signal.alarm(30)
    os._exit(len(model.predict(pathlib.Path(sys.argv[2])).values) != 10)
sys.exit(os.waitpid(child, 0)[1] != 0)
"""


def test_during_calls(artifacts, backend):
    command = [sys.executable, "-W", "ignore:This process", "-c", DURING_CALLS, artifacts / "sarcasm", backend]
    process = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (process.returncode, process.stderr) == (0, "")


@pytest.mark.needs_onnxruntime
@pytest.mark.parametrize("method_name", ["initialize_session", "run", "run_with_iobinding"])
def test_fork_waits_until_onnxruntime_returns(method_name, artifacts):
    subprocess.run(
        [sys.executable, "-c", INSIDE_ONNXRUNTIME, artifacts / "quotes", method_name], check=True, timeout=120
    )


def test_during_the_import_of_a_first_call(artifacts, tmp_path):
    (tmp_path / "a.csv").write_text("value\n1\n2\n")
    subprocess.run(
        [sys.executable, "-c", DURING_AN_IMPORT, artifacts / "forecast", tmp_path / "a.csv"], check=True, timeout=120
    )
