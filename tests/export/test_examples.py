"""The examples for C, a Cortex-M4 and the browser, built as their own comments say."""

import functools
import http.server
import os
import re
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from c_programs import need

EXAMPLES = Path(__file__).parent.parent.parent / "examples"
# Appended to the page: once the models have loaded, it types a headline and draws a seven.
VISITOR = """
<script type="module">
  const [headline, pad] = ["headline", "pad"].map((id) => document.getElementById(id));
  while (!pad.onpointerup) await new Promise((done) => setTimeout(done, 50));
  headline.value = "how to make the most of a small kitchen";
  headline.dispatchEvent(new Event("input"));
  pad.setPointerCapture = pad.hasPointerCapture = () => true;
  pad.onpointerdown({ offsetX: 60, offsetY: 50 });
  for (const [offsetX, offsetY] of [[165, 48], [130, 110], [100, 190]]) pad.onpointermove({ offsetX, offsetY });
  pad.onpointerup();
  await fetch("done");
</script>
<img src="wait" hidden>
"""


def test_c_program_streams_readings(cli, artifacts, shipped, tmp_path):
    need("cc")
    assert cli("export", artifacts / "forecast", "--target", "host", "-o", tmp_path).exit_code == 0
    source = EXAMPLES / "c" / "stream_readings.c"
    subprocess.run(["cc", "-std=c99", "-Wall", "-Werror", "-I.", source, "forecast.o"], cwd=tmp_path, check=True)
    lines = subprocess.check_output(tmp_path / "a.out", input="58\nnan\n70\n", text=True).splitlines()
    assert len(lines) == 2
    assert list(map(float, lines[1].split())) == pytest.approx(shipped("forecast").predict([58, 70]).values, abs=0.01)


def test_firmware_reads_a_digit(tmp_path, monkeypatch):
    need("make", "arm-none-eabi-gcc", "qemu-system-arm")
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    result = subprocess.run(["make", "-C", EXAMPLES / "cortex-m4", f"BUILD={tmp_path}"], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "the digit is 7" in result.stderr


def test_page_answers_a_headline_and_a_drawing(cli, artifacts, tmp_path):
    need("chromium", "wasm-ld")
    site, done = tmp_path / "site", threading.Event()
    shutil.copytree(EXAMPLES / "browser", site, ignore=shutil.ignore_patterns("models"))
    for name in ("sarcasm", "mnist-gru"):
        assert cli("export", artifacts / name, "--target", "wasm", "-o", site / "models").exit_code == 0
    with (site / "index.html").open("a") as page:
        page.write(VISITOR)

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            if self.path == "/done":
                done.set()
            if self.path == "/wait":  # the picture holds the page's load event back, and with it Chromium's dump
                done.wait(60)
            super().do_GET()

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=site)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
        flags += " --disable-component-update --disable-sync --window-size=700,720" + " --no-sandbox" * (
            os.geteuid() == 0
        )
        places = [f"--user-data-dir={tmp_path / 'profile'}", f"--screenshot={tmp_path / 'page.png'}"]
        command = ["chromium", *flags.split(), *places, "--dump-dom", f"http://127.0.0.1:{server.server_port}/"]
        shown = subprocess.run(command, capture_output=True, text=True, timeout=180).stdout
        server.shutdown()
    assert re.search(r'id="verdict">not sarcastic \(\d+\.\d%\), in \d+ µs', shown)
    assert re.search(r'id="digit">7 \(\d+\.\d%\), in \d+ µs', shown)
