"""Exported code against Keras on every target, whole and step by step.

EDGERNN_TEST_EXPORTS=50 takes that many random models.
"""

import json
import os
import subprocess
from dataclasses import dataclass

import numpy as np
import pytest
from c_programs import TOOLCHAINS, c_array, need, need_toolchain, run_c

from edgernn.artifact.folder import Artifact
from edgernn.artifact.probes import Probe, difference, read_probes
from edgernn.export import exporting
from edgernn.export.header import c_identifier
from edgernn.export.targets import choose_target
from edgernn.features.scaling import scalings

SHIPPED = ["quotes", "sarcasm", "mnist", "mnist-gru", "mnist-compressed", "forecast"]
COUNT = int(os.environ.get("EDGERNN_TEST_EXPORTS", "3"))
NODE = """
const { load } = await import(process.argv[1]);
const [model, rows, streams] = [await load(), JSON.parse(process.argv[2]), process.argv[3] === "True"];
const stepped = (row, stream) => row.flatMap((step) => [...stream.run([step])]);
const found = rows.flatMap((row) => [...model.run(row), ...(streams ? stepped(row, model.stream()) : [])]);
console.log(JSON.stringify(found));
"""


@dataclass
class Case:
    artifact: Artifact
    rows: list[Probe]
    """Single rows, with Keras's outputs."""

    def __post_init__(self):
        self.manifest, (before, self._after) = self.artifact.manifest, scalings(self.artifact.manifest)
        self.name, self.streams = c_identifier(self.manifest.name), not self.manifest.streaming.refusal
        dtype = "int32" if self.manifest.inputs[0].id_count else "float32"
        self.inputs = [(before.undo(row.inputs[0]) if before else row.inputs[0])[0].astype(dtype) for row in self.rows]

    def c_body(self):
        name, lines = self.name, [f"if ({self.name}_self_test()) return 1;"]
        for x in self.inputs:
            kind, steps = "int32_t" if x.dtype.kind == "i" else "float", len(x)
            lines += [
                f"{{ static const {kind} x[] = {c_array(x)};",
                f"static char scratch[{name}_SCRATCH_BYTES({steps})]; static float y[{name}_OUTPUT_SIZE({steps})];",
                f"if ({name}_run(x, {steps}, y, scratch)) return 2;",
                f"print_bits(y, {name}_OUTPUT_SIZE({steps}));",
                f"static {name}_state state; {name}_reset(&state);" * self.streams,
                f"for (int t = 0; t < {steps}; t++) {{ if ({name}_step(&state, x + t * {name}_INPUT_SIZE, y)) return 3;"
                f"print_bits(y, {name}_OUTPUT_SIZE(1)); }}" * self.streams,
                "}",
            ]
        return "\n".join(lines)

    def check(self, found):
        """Takes this case's numbers off the front of `found`, and returns the rest."""
        for x, row in zip(self.inputs, self.rows):
            [expected] = row.outputs
            has_steps = self.streams and bool(self.manifest.streaming.sequence_outputs)
            stepped = self.streams * expected.size * (1 if has_steps else len(x))
            whole, steps, found = np.split(found, [expected.size, expected.size + stepped])
            for ours in [whole, steps[-expected.size :]][: 1 + self.streams]:
                ours = ours.reshape(expected.shape)
                assert difference([self._after.apply(ours) if self._after else ours], [expected]) <= row.tolerance
        return found


def single_rows(x, y, tolerance, rows):
    return [Probe([x[row : row + 1]], [y[row : row + 1]], tolerance) for row in rows]


def shipped_case(folder):
    artifact = Artifact.read(folder)
    probes = read_probes(artifact)[0]
    typical, mixed = probes[0], max(probes, key=lambda probe: len(probe.inputs[0]))
    rows = [single_rows(*p.inputs, *p.outputs, p.tolerance, picks) for p, picks in [(typical, [0]), (mixed, [4, 0])]]
    return Case(artifact, rows[0] + rows[1])


def check_on(target, cases, folder):
    need("node", "wasm-ld") if target == "wasm" else need_toolchain(target)
    for case in cases:
        exporting.write(exporting.export(case.artifact, choose_target(target, None, None, None)).files, folder)
    if target == "wasm":
        printed = []
        for case in cases:
            rows = json.dumps([x.tolist() for x in case.inputs])
            command = ["node", "--input-type=module", "-e", NODE, folder / f"{case.name}.mjs", rows, str(case.streams)]
            printed += json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
        found = np.array(printed, np.float32)
    else:
        found = run_c(target, folder, "\n".join(case.c_body() for case in cases))
    for case in cases:
        found = case.check(found)
    assert not found.size


@pytest.mark.parametrize("target", [*TOOLCHAINS, "wasm"])
def test_shipped_models_in_one_program(target, artifacts, tmp_path):
    check_on(target, [shipped_case(artifacts / name) for name in SHIPPED], tmp_path)


@pytest.mark.parametrize("first_seed", range(1000, 1000 + COUNT, 3))
def test_random_models(first_seed, tmp_path):
    from random_chains import converted_chain

    cases = []
    for seed in range(first_seed, first_seed + 3):
        _, examples = converted_chain(seed, tmp_path / f"chain-{seed}")
        x, [y] = examples[1]
        cases.append(Case(Artifact.read(tmp_path / f"chain-{seed}"), single_rows(x, y, 1e-5, range(2))))
    for target in [*TOOLCHAINS, "wasm"]:
        check_on(target, cases, tmp_path / target)
