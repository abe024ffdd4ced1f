"""What the exported header and wrapper promise, and what `edgernn export` refuses."""

import ctypes
import json
import re
import shutil
import subprocess

import numpy as np
import pytest
from c_programs import need, need_toolchain, run_c
from guard_pages import guarded, guarded_copy
from tampering import resign

pytest.importorskip("llvmlite", reason="needs the jit extra")
LABELS = ['*/ #error "no" ??/', "</script>\\ é\n\U0001f600"]


@pytest.fixture
def export(cli, artifacts, tmp_path):
    def export(model, target="host", *options):
        result = cli("export", artifacts / model, "--target", target, "-o", tmp_path / "out", *options)
        assert result.exit_code == 0, result.stderr
        return result.stdout

    return export


def node(folder, name, script):
    need("node", "wasm-ld")
    code = f"const model = await (await import(process.argv[1])).load();\nconsole.log(JSON.stringify({script}));"
    command = ["node", "--input-type=module", "-e", code, folder / f"{name}.mjs"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def test_bad_input_is_an_error_and_leaves_the_state(export, shipped, tmp_path):
    need_toolchain("host")
    for name in ("forecast", "quotes", "mnist-gru"):
        export(name)
    body = """
        static forecast_state state; static char scratch[99999];
        float y[10], first = 58, second = 70, bad = __builtin_nanf(""), huge = __builtin_inff();
        int32_t ids[] = {3, quotes_INPUT_ID_COUNT, -1}; static float image[28 * 28];
        if (forecast_step(&state, &first, y)) return 1;
        if (forecast_step(&state, &bad, y) != forecast_BAD_VALUE) return 2;
        if (forecast_step(&state, &huge, y) != forecast_BAD_VALUE) return 3;
        if (forecast_step(&state, 0, y) != forecast_BAD_POINTER) return 4;
        if (quotes_run(ids, 2, y, scratch) != quotes_BAD_VALUE || quotes_run(ids + 2, 1, y, scratch) == 0) return 5;
        if (quotes_run(ids, 0, y, scratch) != quotes_BAD_LENGTH || quotes_run(ids, 100001, y, scratch) == 0) return 6;
        if (mnist_gru_run(image, 27, y, scratch) != mnist_gru_BAD_LENGTH) return 7;
        if (forecast_step(&state, &second, y)) return 8;
        print_bits(y, 10);
    """
    assert run_c("host", tmp_path / "out", body) == pytest.approx(
        shipped("forecast").predict([58, 70]).values, abs=1e-3
    )


@pytest.mark.parametrize("side", ["start", "end"])
def test_the_stated_sizes_suffice_at_any_address_and_a_state_may_be_copied(side, export, shipped, tmp_path):
    need_toolchain("host")
    export("forecast")
    export("sarcasm")
    folder = tmp_path / "out"
    sizes = "float n[] = {sizeof(forecast_state), sarcasm_SCRATCH_BYTES(9)}; print_bits(n, 2);"
    state_bytes, scratch_bytes = map(int, run_c("host", folder, sizes))
    subprocess.run(["gcc", "-shared", "forecast.o", "sarcasm.o", "-o", "models.so"], cwd=folder, check=True)
    models = ctypes.CDLL(str(folder / "models.so"))

    ids, score = guarded_copy(np.arange(1, 10, dtype=np.int32), side), guarded([1], np.float32, side)
    scratch = guarded([scratch_bytes + 1], np.uint8, side)[side == "start" :][:scratch_bytes]
    assert models.sarcasm_run(ids.ctypes, 9, score.ctypes, scratch.ctypes) == 0
    assert score == pytest.approx(shipped("sarcasm").run(ids[None])[0], abs=1e-5)

    state, values = np.zeros(state_bytes, np.uint8), guarded([10], np.float32, side)
    for shift in (0, 3, 1, 14, 0):
        moved = guarded([state_bytes + 4 * shift], np.uint8, side)[4 * shift * (side == "start") :][:state_bytes]
        moved[:] = state
        assert models.forecast_step(moved.ctypes, np.float32([shift]).ctypes, values.ctypes) == 0
        state = moved
    assert values == pytest.approx(shipped("forecast").predict([0, 3, 1, 14, 0]).values, abs=1e-3)


def test_names_and_labels_stay_text(artifacts, cli, tmp_path):
    need("g++")
    folder, out = shutil.copytree(artifacts / "quotes", tmp_path / "quotes"), tmp_path / "out"
    resign(folder, lambda content: content.update(name="9 é*/", labels=LABELS))
    assert cli("export", folder, "--target", "host", "-o", out).exit_code == 0
    name = "model_9_u00e9__"
    source = f'#include <cstdio>\n#include "{name}.h"\nconst char *labels[] = {name}_LABELS;\n'
    source += f'int main() {{ printf("%s|%s|%s", {name}_NAME, labels[0], labels[1]); return {name}_self_test(); }}'
    (out / "main.cpp").write_text(source)
    subprocess.run(f"g++ -std=c++11 -trigraphs -pedantic -Wall -Werror main.cpp {name}.o".split(), cwd=out, check=True)
    assert subprocess.check_output(out / "a.out").decode() == "|".join(["9 é*/", *LABELS])
    need("wasm-ld")
    assert cli("export", folder, "--target", "wasm", "-o", out).exit_code == 0
    assert node(out, name, "model.labels") == LABELS


def test_the_self_test_notices_damaged_weights(export, shipped, artifacts, tmp_path):
    need_toolchain("host")
    export("quotes")
    folder, body = tmp_path / "out", "float status = quotes_self_test(); print_bits(&status, 1);"
    assert run_c("host", folder, body) == [0]
    data = bytearray((folder / "quotes.o").read_bytes())
    one_hot = np.eye(30, dtype=np.float32)  # the embedding, in whichever form it is stored
    place, size = next(
        (data.find(t), len(t)) for t in (one_hot.tobytes(), (127 * one_hot).astype("i1").tobytes()) if t in data
    )
    data[place : place + size] = bytes(size)
    (folder / "quotes.o").write_bytes(data)
    assert run_c("host", folder, body) == [4]


@pytest.mark.parametrize(("options", "saved_floats"), [([], 28 * 28), (["--stateful"], 72)])
def test_a_microcontroller_needs_little_code_and_memory(options, saved_floats, export, tmp_path):
    """Beyond a timestep's memory, a stream saves its window, or else the GRU's state for undoing a failed step."""
    need_toolchain("cortex-m4")
    printed, folder = export("mnist-gru", "cortex-m4", *options), tmp_path / "out"
    flash = int(re.search(r"flash +([\d,]+)", printed)[1].replace(",", ""))
    text, data, zeroed = map(int, subprocess.check_output(["arm-none-eabi-size", folder / "mnist_gru.o"]).split()[6:9])
    assert (data, zeroed) == (0, 0)
    assert abs(flash - text) < 256
    assert text - 4 * 22_762 < 8000
    assert "21,600 a step" in printed
    stack_of_a_step = """
        static mnist_gru_state state; static float row[28], y[10];
        volatile uint32_t *top = __builtin_frame_address(0), *word;
        for (word = top - 1024; word < top - 16; word++) *word = 0xDEADBEEF;
        mnist_gru_step(&state, row, y);
        for (word = top - 1024; *word == 0xDEADBEEF; word++) {}
        y[0] = sizeof state + 4 * (top - word);
        print_bits(y, 1);
    """
    assert 1000 < run_c("cortex-m4", folder, stack_of_a_step)[0] - 4 * saved_floats < 2000


def test_javascript_answers_as_python_does(export, shipped, tmp_path):
    need("wasm-ld")
    out, texts = tmp_path / "out", ["Area Man Wins ‘Nothing’ — again", "senate passes xyzzy bill"]
    export("sarcasm", "wasm")
    assert sum(file.stat().st_size for file in out.iterdir()) < 4.2e6
    for found, wanted in zip(
        node(out, "sarcasm", f"{json.dumps(texts)}.map((t) => model.predict(t))"),
        shipped("sarcasm").predict_batch(texts),
    ):
        assert (found["label"], found["unknown"]) == (wanted.label, wanted.unknown)
        assert found["scores"] == pytest.approx(wanted.scores, abs=1e-5)
    export("forecast", "wasm")
    script = """((stream) => [58, [62, NaN], [62, 70]].map((readings) => {
        try { return stream.predict(readings).values } catch (error) { return error.message }
    }))(model.stream())"""
    _, refusal, values = node(out, "forecast", script)
    assert "NaN" in refusal
    assert values == pytest.approx(shipped("forecast").predict([58, 62, 70]).values, abs=1e-3)


def test_any_other_processor(export, tmp_path):
    need("riscv64-unknown-elf-nm")
    export("forecast", "riscv32", "--features", "+m,+c")
    needed = subprocess.check_output(["riscv64-unknown-elf-nm", "-uj", tmp_path / "out" / "forecast.o"], text=True)
    assert "__mulsf3" in needed
    assert all(name.startswith("__") for name in needed.split())  # the compiler's own routines, and no maths library


@pytest.mark.parametrize(
    ("model", "options", "cause"),
    [
        ("speech", ["--target", "host"], "layer '.*' cannot be compiled"),
        ("quotes", ["--target", "z80"], "there is no target 'z80'"),
        ("quotes", [], "pass --target"),
        ("quotes", ["--target", "host", "--cpu", "pentium-9"], "'pentium-9' is not a recognized processor"),
        ("quotes", ["--triple", "armeb-none-eabi"], "little-endian"),
        ("quotes", ["--target", "wasm"], "apt install lld"),
    ],
)
def test_a_refusal_writes_nothing(model, options, cause, cli, artifacts, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    result = cli("export", artifacts / model, *options, "-o", tmp_path / "out")
    assert re.search(cause, result.stderr)
    assert (result.exit_code, list(tmp_path.iterdir())) == (1, [])


def test_only_an_earlier_export_is_replaced(export, cli, artifacts, tmp_path):
    export("quotes")
    export("quotes", "cortex-m4")
    (tmp_path / "out" / "quotes.h").write_text("mine")
    assert (
        "quotes.h was not written by an export"
        in cli("export", artifacts / "quotes", "--target", "host", "-o", tmp_path / "out").stderr
    )
    assert (tmp_path / "out" / "quotes.h").read_text() == "mine"
