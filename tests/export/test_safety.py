"""Exports give the right answer or an error for extreme sizes and values, mismatched files and failed writes."""

import errno
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from c_programs import need, need_toolchain, run_c
from random_models import L, keras

from edgernn import EdgeRNNError
from edgernn.artifact.folder import Artifact
from edgernn.export import exporting
from edgernn.export.targets import choose_target
from edgernn_build import convert

HISTORY = [58, 62.5, 70]
VOCABULARY_SIZE = 30_000


def export_to(output_directory, artifact, target="host", stateful=None):
    files = exporting.export(artifact, choose_target(target, None, None, None), stateful).files
    exporting.write(files, output_directory)
    return files


def read_directory(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.fixture(scope="module")
def accumulator(tmp_path_factory):
    """The output is the sum of the inputs, which are scaled by 100."""
    model, directory = keras.Sequential([keras.Input((3, 1)), L.SimpleRNN(1, "linear")]), tmp_path_factory.mktemp("sum")
    model.set_weights([np.ones((1, 1)), np.ones((1, 1)), np.zeros(1)])
    convert(model, directory / "m", scaler={"mean_": [0.0], "scale_": [0.01]}, target=0)
    return Artifact.read(directory / "m")


@pytest.mark.parametrize("stateful", [False, True])
def test_an_overflow_is_an_error_and_leaves_the_state(stateful, accumulator, tmp_path):
    need_toolchain("host")
    export_to(tmp_path, accumulator, stateful=stateful)
    body = """
        static m_state state; static char scratch[m_SCRATCH_BYTES(3)];
        float y = 7, x[] = {3e36f, 3e36f, -1e36f}, huge = 4e36f;
        if (m_step(&state, &huge, &y) != m_BAD_VALUE || y != 7) return 1;
        if (m_step(&state, x, &y)) return 2;
        if (m_step(&state, x + 1, &y) != m_BAD_RESULT) return 3;
        if (m_step(&state, x + 2, &y)) return 4;
        print_bits(&y, 1);
        x[2] = huge;
        if (m_run(x, 3, &y, scratch) != m_BAD_VALUE) return 5;
    """
    assert run_c("host", tmp_path, body) == pytest.approx([2e36], rel=1e-5)


def test_a_nan_output_is_an_error(tmp_path):
    need_toolchain("host")
    x = keras.Input((None, 1))
    model = keras.Model(x, keras.ops.sqrt(L.SimpleRNN(1, "linear")(x) + 1e4))
    model.set_weights([np.ones((1, 1)), np.zeros((1, 1)), np.zeros(1)])
    convert(model, tmp_path / "m")
    export_to(tmp_path / "c", Artifact.read(tmp_path / "m"))
    body = """
        static m_state state; static char scratch[m_SCRATCH_BYTES(1)];
        float y, x = -2e4f;
        if (m_run(&x, 1, &y, scratch) != m_BAD_RESULT || m_step(&state, &x, &y) != m_BAD_RESULT) return 1;
        if (m_is_ready(&state) || m_step(&state, (float[]){4400}, &y)) return 2;
        print_bits(&y, 1);
    """
    assert run_c("host", tmp_path / "c", body) == pytest.approx([120])


def test_sizes_fit_their_types_at_the_maximum_length(tmp_path):
    convert(
        keras.Sequential([keras.Input((None, 1)), L.SimpleRNN(1, return_sequences=True), L.Dense(VOCABULARY_SIZE)]),
        tmp_path / "m",
    )
    body = """
        volatile int steps = m_MAX_STEPS;
        float sizes[] = {steps, (uint32_t)(m_OUTPUT_SIZE(steps) * sizeof(float) >> 10)};
        print_bits(sizes, 2);
        if (m_run(sizes, steps + 1, sizes, sizes) != m_BAD_LENGTH) return 1;
    """
    for target, max_steps in [("host", 100_000), ("cortex-m4", 2**31 // (4 * VOCABULARY_SIZE))]:
        need_toolchain(target)
        export_to(tmp_path / target, Artifact.read(tmp_path / "m"), target)
        steps, output_kib = map(int, run_c(target, tmp_path / target, body))
        assert max_steps - 5 <= steps <= max_steps
        assert output_kib == steps * VOCABULARY_SIZE * 4 >> 10


@pytest.mark.parametrize("target", ["host", "cortex-m4"])
def test_the_output_may_overlap_the_input(target, artifacts, shipped, tmp_path):
    need_toolchain(target)
    export_to(tmp_path, Artifact.read(artifacts / "forecast"), target)
    body = """
        static forecast_state state; static float scratch[forecast_SCRATCH_BYTES(3)];
        static float x[30] = {58, 62.5f, 70}, y[10] = {58};
        if (forecast_run(x, 3, x, scratch) || forecast_step(&state, y, y)) return 1;
        print_bits(x + 20, 10);
        print_bits(y, 10);
        if (forecast_run(x, 3, scratch + 8, scratch) != forecast_BAD_POINTER) return 2;
        if (forecast_step(&state, state.values, y) != forecast_BAD_POINTER) return 3;
    """
    expected = [*shipped("forecast").predict(HISTORY).values, *shipped("forecast").predict(HISTORY[:1]).values]
    assert run_c(target, tmp_path, body) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("difference", [None, "target", "option", "model"])
def test_a_header_links_only_with_its_own_object(difference, accumulator, tmp_path):
    need_toolchain("host")
    series = replace(accumulator.manifest.series, columns=["other"])
    other = replace(accumulator, manifest=replace(accumulator.manifest, series=series))
    export_to(tmp_path / "object", accumulator)
    target = "aarch64" if difference == "target" else "host"
    export_to(tmp_path, other if difference == "model" else accumulator, target, difference == "option")
    (tmp_path / "main.c").write_text('#include "m.h"\nint main(void) { m_state state; m_reset(&state); }')
    command = ["gcc", "-O2", "-Wl,--gc-sections", "main.c", "object/m.o"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode != 0, "m_reset_export_" in result.stderr) == (bool(difference),) * 2


@pytest.mark.parametrize(("name", "prefix"), [("features", "model_features"), ("int", "int")])
def test_a_reserved_name_gives_a_usable_export(name, prefix, accumulator, tmp_path):
    need("gcc")
    export_to(tmp_path, replace(accumulator, manifest=replace(accumulator.manifest, name=name)))
    source = f'#include <stdio.h>\n#include "{prefix}.h"\nint main(void) {{ return {prefix}_self_test(); }}'
    (tmp_path / "main.c").write_text(source)
    subprocess.run(["gcc", "-I.", "main.c", f"{prefix}.o"], cwd=tmp_path, check=True)
    subprocess.run(tmp_path / "a.out", check=True)


def create_files(version):
    return {"m.h": f"{exporting.MARK} {version}".encode(), "m.o": str(version).encode()}


@pytest.mark.parametrize("has_earlier_export", [False, True])
@pytest.mark.parametrize("function_name", ["fsync", "replace"])
def test_a_failed_write_changes_nothing(function_name, has_earlier_export, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("main.c").write_text("the user's own")
    if has_earlier_export:
        exporting.write(create_files(1), Path())
    expected, function, calls = read_directory(tmp_path), getattr(os, function_name), []

    def fail_on_second_call(*arguments):
        calls.append(arguments)
        if len(calls) == 2:
            raise OSError(errno.ENOSPC, "No space left on device")
        return function(*arguments)

    monkeypatch.setattr(os, function_name, fail_on_second_call)
    with pytest.raises(EdgeRNNError, match="No space left"):
        exporting.write(create_files(2), Path())
    assert read_directory(tmp_path) == expected
    exporting.write(create_files(2), Path())
    assert read_directory(tmp_path) == expected | create_files(2)


def test_concurrent_exports_leave_one_whole_export(tmp_path):
    (tmp_path / ".edgernn.replacing" / "new").mkdir(parents=True)  # as a killed process leaves it
    with ThreadPoolExecutor(4) as executor:
        list(executor.map(lambda version: exporting.write(create_files(version), tmp_path), range(12)))
    assert read_directory(tmp_path) in map(create_files, range(12))
