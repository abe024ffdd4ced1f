"""The compiled back end: its choice and fallback, its arithmetic, and programs that cannot be trusted."""

import json
import math
import os
import random
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from guard_pages import guard_the_kernels
from tampering import resign

import edgernn
from edgernn import ArtifactError, DeviceError, InputError
from edgernn.artifact.operations import Settings, Steps, Weights, apply, constant, make
from edgernn.artifact.program import Input, Program, read_program
from edgernn.backends.choice import list_installed_backends

llvm = pytest.importorskip("llvmlite.binding", reason="needs the jit extra")
from edgernn.backends.jit.runner import Runner  # noqa: E402
from edgernn.kernels.targets import host  # noqa: E402

FUZZ_CASES = int(os.environ.get("EDGERNN_TEST_FUZZ_CASES", "400"))
TEXT = "The same equations have the same solutions."


@pytest.fixture
def folder(artifacts, tmp_path):
    return shutil.copytree(artifacts / "quotes", tmp_path / "quotes")


def computed(function, x, **target):
    given = Input(x.dtype.name, list(x.shape[1:]))
    output = function(given.node(0))
    return Runner(Program([given], [output], [[output.width]]), replace(host(), **target)).run([x])[0]


def test_auto_compiles_without_importing_onnxruntime(artifacts):
    code = "import sys, edgernn; m = edgernn.load(sys.argv[1], 'cpu'); m.predict('a man')\n"
    code += "print(m.backend, 'onnxruntime' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code, artifacts / "sarcasm"], text=True) == "jit False\n"


@pytest.mark.needs_onnxruntime
def test_a_system_that_forbids_generated_code(artifacts, monkeypatch):
    def refuse():
        raise OSError(13, "cannot allocate executable memory")

    monkeypatch.setattr(llvm, "check_jit_execution", refuse)
    assert edgernn.load(artifacts / "quotes", "cpu").backend == "onnxruntime"
    with pytest.raises(DeviceError, match="does not run generated code"):
        edgernn.load(artifacts / "quotes", backend="jit")


@pytest.mark.needs_onnxruntime
def test_kernels_that_differ_from_keras_are_not_used(folder):
    program = folder / "program.json"
    program.write_text(program.read_text().replace('"tanh"', '"sigmoid"', 1))
    resign(folder)
    model = edgernn.load(folder, "cpu")
    assert (model.backend, model.predict(TEXT).label) == ("onnxruntime", "Feynman")
    with pytest.raises(ArtifactError, match="differs from Keras"):
        edgernn.load(folder, backend="jit")


@pytest.mark.needs_onnxruntime
def test_an_artifact_without_a_program(artifacts):
    old = artifacts.parent / "tests" / "fixtures" / "format-1"
    assert edgernn.load(old, "cpu").backend == "onnxruntime"
    with pytest.raises(ArtifactError, match="convert the model again"):
        edgernn.load(old, backend="jit")


@pytest.mark.parametrize("settings", [{"backend": "llvm"}, {"backend": None}, {"backend": "jit", "device": "cuda"}])
def test_bad_choices(settings, artifacts):
    with pytest.raises(DeviceError, match="backend"):
        edgernn.load(artifacts / "quotes", **settings)


@pytest.mark.needs_onnxruntime
def test_any_array_gives_the_same_answer_or_the_same_refusal(artifacts):
    ours, theirs = (edgernn.load(artifacts / "forecast", "cpu", backend=name) for name in ("jit", "onnxruntime"))
    x = np.random.default_rng(0).normal(size=(37, 18, 1)).astype(np.float32)
    unaligned = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(x.shape)
    for form in (x, x[::2, ::-2], np.asfortranarray(x), x.astype(">f4"), x.astype(float), unaligned, x[:0], x[..., 0]):
        np.testing.assert_allclose(ours.run(form), theirs.run(form), atol=1e-5)
    for place in [(0, 0), (20, 5), (36, 17)]:
        for bad in (np.nan, -np.inf):
            spoiled = x.copy()
            spoiled[place] = bad
            with pytest.raises(InputError, match=f"row {place[0]}"):
                ours.run(spoiled)


def test_threads_share_a_batch(artifacts, shipped):
    ids = np.random.default_rng(0).integers(0, 9, (3001, 12), dtype=np.int32)
    model = edgernn.load(artifacts / "sarcasm", threads=3, backend="jit")
    assert model._shortcut(ids) is None
    np.testing.assert_allclose(model.run(ids), shipped("sarcasm").run(ids), atol=1e-5)


def test_a_call_leaks_nothing_and_a_stream_outlives_its_model(artifacts):
    stream, x = edgernn.load(artifacts / "forecast", backend="jit").stream(), np.ones((1, 1, 1), np.float32)
    stream.run(x)
    before = sys.getrefcount(x), sys.getallocatedblocks()
    for _ in range(5000):
        stream.run(x)
    assert sys.getrefcount(x) == before[0]
    assert sys.getallocatedblocks() < before[1] + 500


@pytest.mark.parametrize("lanes", [16, 1])
@pytest.mark.parametrize(
    ("name", "exact", "absolute"),
    [
        ("tanh", np.tanh, 0),
        ("sigmoid", lambda x: 1 / (1 + np.exp(-x)), 2e-38),
        ("gate", lambda x: 1 / (1 + np.exp(-x)), 2e-7),
        ("softplus", lambda x: np.logaddexp(0, x), 3e-38),
        ("exp", np.exp, 2e-38),
        ("log", np.log, 1e-7),
        ("sqrt", np.sqrt, 0),
        ("erfc", np.vectorize(math.erfc), 6e-7),
    ],
)
def test_functions_over_the_whole_range(name, exact, absolute, lanes):
    sizes = np.concatenate([np.geomspace(1e-30, 3e38, 4000), np.linspace(0, 100, 20_001)])
    x = np.concatenate([sizes, -sizes]).astype(np.float32)[None]
    with np.errstate(all="ignore"):
        expected = exact(x.astype(np.float64)).astype(np.float32)
    found = computed(lambda node: apply(name, node), x, lanes=lanes)
    np.testing.assert_allclose(found, expected, rtol=5e-7, atol=absolute)
    assert np.isnan(computed(lambda node: apply(name, (node - node) / 0.0), x[:, :3], lanes=lanes)).all()


def test_every_float16_is_widened_exactly():
    halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    halves = halves[np.isfinite(halves)][None]
    np.testing.assert_array_equal(computed(lambda node: node, halves), halves.astype(np.float32))


def test_a_decaying_state_becomes_zero_and_never_denormal():
    given = Input("float32", [1], Steps(0))
    state = make("state", [given.node(0)], Settings(sizes=[1]))
    decay = make("recurrence", [state, state * 0.5, constant(1), constant(1)])
    [found] = Runner(Program([given], [decay], [[1]]), None).run([np.zeros((17, 160, 1), np.float32)])
    assert found[found > 0].min() == np.finfo(np.float32).tiny
    assert np.float32(1e-30) * np.float32(1e-10) > 0  # and the caller's own arithmetic is as it was


def test_int8_weights_are_read_with_their_scales():
    generator = np.random.default_rng(0)
    weights = Weights(generator.integers(-127, 128, (300, 270), np.int8), generator.random((1, 270), np.float32) / 999)
    x = generator.normal(size=(17, 300)).astype(np.float32)
    found = computed(lambda node: make("product", [node], weights=weights), x)
    np.testing.assert_allclose(found, x.astype(float) @ weights.in_float32(), atol=1e-5)


def test_weights_are_stored_once(artifacts):
    for folder in artifacts.iterdir():
        if folder.name != "mnist-compressed":  # its small factors are beside the whole matrix
            assert (folder / "program.bin").stat().st_size < 3000 + 0.01 * (folder / "model.onnx").stat().st_size


def mutated(content, generator):
    """Mostly changes that keep the JSON well typed, so that they reach the checks of shapes, and the generator."""
    operations = content["operations"]
    if generator.random() < 0.15:
        op = generator.choice(
            ["window", "reverse", "repeat", "flatten", "unflatten", "slice", "reduce", "concat", "lookup"]
        )
        sizes = {
            key: generator.choice([-3, 0, 1, 1, 2, 5])
            for key in ("size", "stride", "before", "after")
            if generator.random() < 0.4
        }
        choices = {
            "function": generator.choice(["concat", "max", "add"]),
            "padding": generator.choice(["given", "same", "carried"]),
        }
        operation = generator.choice(operations)
        operations[operations.index(operation)] = {
            "op": op,
            "inputs": operation.get("inputs", [])[:1],
            "settings": sizes | choices,
        }
        return
    holder = generator.choice([content, *[generator.choice(operations)] * 6])
    while True:
        key = generator.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
        if not (isinstance(holder[key], dict | list) and holder[key]):
            break
        holder = holder[key]
    old = holder[key]
    near = (
        [old + generator.choice([-4, -2, -1, 1, 2, 4]), old * 2, generator.randrange(60)] * 3
        if type(old) is int
        else []
    )
    words = (
        ["max", "int8", "float16", "int64", "elementwise", "final", "state", "model.onnx"] if type(old) is str else []
    )
    holder[key] = generator.choice([*near, *words, None, -1, 2**31, 2**70, True, "../x", [], 1.5])


def test_fuzzed_programs_load_rightly_or_are_refused(artifacts, tmp_path, monkeypatch):
    guard_the_kernels(monkeypatch, "end")
    generator, outcomes = random.Random(0), dict.fromkeys(["refused", *list_installed_backends()], 0)
    for name, x in [
        ("quotes", np.arange(350, dtype=np.int32).reshape(35, 10) % 9),
        ("forecast", np.ones((35, 4, 1), "f4")),
    ]:
        folder = shutil.copytree(artifacts / name, tmp_path / name)
        original, wanted = (folder / "program.json").read_text(), edgernn.load(folder, "cpu").run(x)
        for _ in range(FUZZ_CASES // 2):
            mutated(content := json.loads(original), generator)
            (folder / "program.json").write_text(json.dumps(content))
            resign(folder)
            try:
                model = edgernn.load(folder, "cpu")
            except ArtifactError:
                outcomes["refused"] += 1
                continue
            outcomes[model.backend] += 1
            np.testing.assert_allclose(model.run(x), wanted, atol=1e-4)
    assert min(outcomes.values()) > 0, outcomes


def test_weights_cannot_reach_outside_their_file(artifacts):
    files = {path.name: path.read_bytes() for path in (artifacts / "quotes").iterdir()}
    content = json.loads(files["program.json"])
    weights = next(operation["weights"] for operation in content["operations"] if operation["op"] == "product")
    weights["offset"] = len(files[weights["file"]]) - 4
    with pytest.raises(ArtifactError, match="overrun"):
        read_program("program.json", files | {"program.json": json.dumps(content).encode()})


@pytest.mark.parametrize("batch_size", [1, 16])
def test_long_sums_keep_small_terms_and_infinity(batch_size):
    x = np.full((batch_size, 50_001), 2e-8, np.float32)
    x[:, 7] = 1
    expected = x[0].sum(dtype=np.float64)
    matrix = Weights(np.ones((x.shape[1], 2), np.float32))
    np.testing.assert_allclose(computed(lambda node: make("product", [node], weights=matrix), x), expected, rtol=6e-6)
    total = computed(lambda node: make("reduce", [node], Settings("add")), x)
    np.testing.assert_allclose(total, expected, rtol=5e-7)
    assert np.isposinf(computed(lambda node: make("reduce", [node / 0.0], Settings("add")), x)).all()
