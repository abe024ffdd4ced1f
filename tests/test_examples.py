"""Each example, run as its docstring says."""

import http.client
import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parent.parent / "examples"
TEXTS = ["Area Man Wins ‘Nothing’ — again", "senate passes farm bill", "ＳTRAßE constructor\u00a0xyzzy cafe\u0301's"]


def run(*command, **settings):
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=180, **settings).stdout


def assert_answers(found, model):
    wanted = model.predict_batch(TEXTS)
    assert [answer["label"] for answer in found] == [result.label for result in wanted]
    assert [answer["score"] for answer in found] == pytest.approx([result.score for result in wanted], abs=1e-5)


def test_http_service(artifacts, shipped):
    def post(body):
        connection = http.client.HTTPConnection(address, timeout=30)
        connection.request("POST", "/", body)
        response = connection.getresponse()
        return response.status, json.load(response)

    command = [sys.executable, EXAMPLES / "http_service.py", artifacts / "sarcasm", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = server.stdout.readline().split("/")[2]
            assert_answers(post(json.dumps({"inputs": TEXTS}))[1]["results"], shipped("sarcasm"))
            assert post('{"inputs": ["a", ""]}') == (422, {"error": "row 1: the text is empty; pass some words"})
            assert post("not json")[0] == 400
            assert post(json.dumps({"inputs": ["a"] * 1001}))[0] == 413
            with ThreadPoolExecutor(64) as clients:
                assert {status for status, _ in clients.map(post, ['{"inputs": ["area man"]}'] * 256)} == {200}
        finally:
            server.kill()


def test_dask_scoring(artifacts, shipped, tmp_path):
    (tmp_path / "in.txt").write_text("\n".join([*TEXTS, " "]), "utf-8")
    run(sys.executable, EXAMPLES / "dask_scoring.py", artifacts / "sarcasm", tmp_path / "in.txt", tmp_path / "out")
    *answers, bad = map(json.loads, (tmp_path / "out" / "0.jsonl").read_text().splitlines())
    assert_answers(answers, shipped("sarcasm"))
    assert "empty" in bad["error"]


def test_live_stream(artifacts, shipped):
    lines = run(sys.executable, EXAMPLES / "live_stream.py", artifacts / "forecast", input="58\nnan\n70\n").splitlines()
    assert len(lines) == 2
    assert list(map(float, lines[1].split())) == pytest.approx(shipped("forecast").predict([58, 70]).values, abs=0.01)


@pytest.mark.parametrize("name", ["sarcasm", "quotes"])
def test_javascript(name, artifacts, shipped):
    if not shutil.which("node") or not (EXAMPLES / "javascript" / "node_modules").exists():
        pytest.skip("needs Node and `npm install --prefix examples/javascript`")
    output = run("node", EXAMPLES / "javascript" / "predict.mjs", artifacts / name, *TEXTS)
    assert_answers(list(map(json.loads, output.splitlines())), shipped(name))
