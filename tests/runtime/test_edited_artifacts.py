"""An edited artifact with valid checksums gets an ArtifactError, under limits on memory and CPU time."""

import json
import shutil
import zipfile

import numpy as np
import pytest
from memory_limits import measure_peak_growth
from tampering import resign

from edgernn.artifact.operations import Settings, Steps, Weights, make
from edgernn.artifact.program import Input
from edgernn.artifact.program_limits import ProgramBudget

pytest.importorskip("llvmlite", reason="needs the jit extra")

# Arguments: pairs of a directory and the expected error. `inspect` reads only the manifest.
RUN_COMMANDS = """
from edgernn.verify import verify
resource.setrlimit(resource.RLIMIT_CPU, (40, 40))
for directory, expected in zip(sys.argv[1::2], sys.argv[2::2]):
    commands = [
        lambda: edgernn.load(directory, "cpu"),
        lambda: verify(directory, "cpu", "jit"),
        lambda: edgernn.cli.main.get_command(None, "export").main(
            [directory, "--target", "host", "-o", directory + "-export"], standalone_mode=False
        ),
    ]
    if "manifest" in directory.rpartition("/")[2]:
        commands.append(lambda: edgernn.cli.main.get_command(None, "inspect").main([directory], standalone_mode=False))
    for command in commands:
        try:
            command()
        except edgernn.ArtifactError as error:
            assert re.search(expected, str(error)), (directory, error)
        else:
            raise AssertionError(f"{directory} was accepted")
"""


def assert_all_rejected(source, tmp_path, edits):
    """`edits` maps a name to a function that changes a copy of `source`, and to the expected error."""
    arguments = []
    for name, (edit, expected) in edits.items():
        directory = shutil.copytree(source, tmp_path / name)
        edit(directory)
        resign(directory)
        arguments += [directory, expected]
    assert measure_peak_growth("import edgernn.export.exporting", RUN_COMMANDS, *arguments) < 400


def edit_json(file_name, change):
    def edit(directory):
        content = json.loads((directory / file_name).read_text())
        change(content)
        (directory / file_name).write_text(json.dumps(content))

    return edit


def append_operations(build):
    """`build(add, x)` returns a node, of which the program's first output `x` then depends on the maximum."""

    def change(program):
        def add(op, inputs, weights=None, **settings):
            program["operations"].append({"op": op, "inputs": inputs, "settings": settings, "weights": weights})
            return len(program["operations"])

        x = program["outputs"][0]
        maximum = add("reduce", [build(add, x)], function="max")
        program["outputs"][0] = add("elementwise", [x, maximum], function="add")

    return edit_json("program.json", change)


def add_constant(add, shape=(1,), op="constant", inputs=()):
    weights = {"file": "model.onnx", "offset": 0, "dtype": "float16", "shape": shape, "axes": list(range(len(shape)))}
    return add(op, list(inputs), weights)


def build_long_window(add, x):
    sequence = add("repeat", [add_constant(add)], size=1_000_000)
    return add("flatten", [add("window", [sequence], function="max", size=100_000, padding="same")])


def build_doubling_concat(add, x):
    for _ in range(18):
        x = add("concat", [x, x])
    for _ in range(1000):
        x = add("elementwise", [x], function="copy")
    return x


def build_shared_weights(add, x):
    x = add("slice", [x], size=1)
    for _ in range(1500):
        x = add_constant(add, (8000, 1), "product", [add_constant(add, (1, 8000), "product", [x])])
    return x


def build_large_scratch(add, x):
    sequence = add("repeat", [add_constant(add)], size=1_000_000)
    other = add("reverse", [add("repeat", [add_constant(add, (8000,))], size=2)])
    return add("concat", [add("flatten", [sequence]), add("flatten", [other])])


def test_edited_programs_are_rejected(artifacts, tmp_path):
    def set_length_index(program):
        program["inputs"][0]["steps"]["base"] = 9

    edits = {
        "window": (append_operations(build_long_window), "multiply-adds"),
        "operands": (append_operations(lambda add, x: add("concat", [x] * 200_000)), "operands"),
        "width": (append_operations(build_doubling_concat), "buffer elements"),
        "weights": (append_operations(build_shared_weights), "weights"),
        "scratch": (append_operations(build_large_scratch), "scratch memory"),
        "length": (edit_json("program.json", set_length_index), "steps.base=9"),
    }
    assert_all_rejected(artifacts / "forecast", tmp_path, edits)


def test_edited_manifests_are_rejected(artifacts, tmp_path):
    def edit_streaming(**fields):
        return edit_json("manifest.json", lambda manifest: manifest["streaming"].update(fields))

    huge_state = {"name": "state_0", "dtype": "float32", "shape": [1, None, 10**9]}
    edits = {
        "manifest_input": (edit_streaming(sequence_inputs=[5]), "sequence_inputs"),
        "manifest_no_input": (edit_streaming(sequence_inputs=[]), "sequence_inputs"),
        "manifest_output": (edit_streaming(sequence_outputs=[-1]), "sequence_outputs"),
        "manifest_state": (edit_streaming(states=[huge_state]), "states has 1,000,000,000"),
        "manifest_graphs": (edit_streaming(graphs=[{"file": "stream.onnx", "lowering": ""}] * 1000), "graphs"),
    }
    assert_all_rejected(artifacts / "forecast", tmp_path, edits)


def test_edited_probes_are_rejected(artifacts, tmp_path):
    def replace_arrays(**arrays):
        return lambda directory: np.savez_compressed(
            directory / "probes.npz", **(dict(np.load(directory / "probes.npz")) | arrays)
        )

    def append_zeros(directory):
        with zipfile.ZipFile(directory / "probes.npz", "a", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("zeros.npy", bytes(150 << 20), compresslevel=1)

    edits = {
        "expansion": (append_zeros, "expands to"),
        "samples": (replace_arrays(probe_0_input_0=np.zeros((100, 10_000, 1), np.float32)), "timesteps"),
        "rank": (replace_arrays(probe_0_input_0=np.zeros(3, np.float32)), "probe 0 has float32"),
        "text": (replace_arrays(probe_0_output_0=np.array(["a"])), "non-numeric"),
        "tolerance": (replace_arrays(tolerances=np.array([np.nan])), "tolerance=nan"),
        "empty": (replace_arrays(tolerances=np.zeros(0)), "0 probes"),
    }
    assert_all_rejected(artifacts / "forecast", tmp_path, edits)


def test_edited_tokenizers_are_rejected(artifacts, tmp_path):
    def edit_rules(**fields):
        return edit_json("tokenizer.json", lambda rules: rules.update(fields))

    edits = {
        "ngrams": (edit_rules(ngrams=[99] * 100_000), "ngrams"),
        "replacement": (edit_rules(replace={"a": "a " * 100_000}), "replacement"),
        "ranges": (edit_rules(isolate_ranges=[[0, 0xFFFF - index] for index in range(20_000)]), "isolate_ranges"),
    }
    assert_all_rejected(artifacts / "quotes", tmp_path, edits)


@pytest.mark.parametrize(
    ("length", "widths"),
    [(None, [1024, 4096, 4096, 250_000]), (100_000, [8, 1024, 1024]), (300, [16, 50_000])],
)
def test_limits_admit_large_models(length, widths):
    nodes = [Input("float32", widths[:1], Steps(None, length) if length else Steps(0)).node(0)]
    for width in widths[1:]:
        matrix = np.broadcast_to(np.float32(1), (nodes[-1].width, width))
        nodes.append(make("product", nodes[-1:], weights=Weights(matrix)))
    budget = ProgramBudget(sum(node.weights.values.size for node in nodes[1:]))  # one byte a weight, as with int8
    for node in nodes:
        budget.charge_node(node)
    budget.check_run_cost(nodes, [make("reduce", nodes[-1:], Settings("max"))])
