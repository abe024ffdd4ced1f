"""On a real GPU, every stored model matches Keras's recorded outputs, and the CPU on larger inputs."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import edgernn
from edgernn.artifact.probes import TOLERANCE, difference, in_chunks
from edgernn.backends.onnx.cuda_engine import MAX_GPU_TIMESTEPS
from edgernn.limits import MAX_STEPS
from edgernn.verify import verify

ROOT = Path(__file__).parents[2]
PATTERNS = ("artifacts/*", "tests/fixtures/format-*", "tests/fixtures/gpu/*")
DIRECTORIES = {directory.name: directory for pattern in PATTERNS for directory in sorted(ROOT.glob(pattern))}
UNSUPPORTED_DIRECTORY = DIRECTORIES.pop("reset-before")
STREAMING_MODELS = ["forecast", "mnist", "quotes", "format-1", "masked-stack", "initial-state", "custom-cell"]


def load_on_both_devices(name):
    return edgernn.load(DIRECTORIES[name], "cuda"), edgernn.load(DIRECTORIES[name], "cpu", 4, "onnxruntime")


def create_inputs(model, batch_size, timesteps=30, padding="trailing", seed=0):
    """Masked inputs get unsorted lengths. With padding="any" they also get gaps, and one fully masked sample."""
    random, inputs = np.random.default_rng(seed), []
    for tensor in model.manifest.inputs:
        shape = [batch_size, *(size or timesteps for size in tensor.shape[1:])]
        x = random.integers(1, tensor.id_count, shape, np.int32) if tensor.id_count else random.random(shape, "f")
        if tensor.mask_value is not None:
            lengths = random.integers(1, shape[1] + 1, batch_size)
            lengths[-1] = shape[1]
            x[np.arange(shape[1]) >= lengths[:, None]] = tensor.mask_value
            if padding == "any":
                x[random.random(shape[:2]) < 0.2] = x[0] = tensor.mask_value
        inputs.append(x)
    return inputs


def to_list(outputs):
    return outputs if isinstance(outputs, list) else [outputs]


def assert_matches(actual, expected):
    assert difference(to_list(actual), to_list(expected)) <= TOLERANCE


@pytest.mark.parametrize("name", DIRECTORIES)
def test_verifies_against_keras(name):
    assert verify(DIRECTORIES[name], "cuda").device == "cuda"


def test_layer_that_cudnn_lacks_is_rejected():
    with pytest.raises(edgernn.DeviceError):
        edgernn.load(UNSUPPORTED_DIRECTORY, "cuda")


@pytest.mark.parametrize("name", DIRECTORIES)
def test_batches_match_the_cpu(name):
    gpu_model, cpu_model = load_on_both_devices(name)
    for batch_size, padding in [(1, "trailing"), (3, "any"), (700, "any"), (2000, "trailing"), (3000, "trailing")]:
        inputs = create_inputs(gpu_model, batch_size, padding=padding)
        assert_matches(gpu_model.run(inputs), cpu_model.run(inputs))
    assert_matches(gpu_model.run([x[:0] for x in inputs]), cpu_model.run([x[:0] for x in inputs]))


@pytest.mark.parametrize("name", ["forecast", "mnist-gru", "sarcasm", "masked-bidirectional", "initial-state"])
def test_batch_of_several_chunks_matches_the_cpu(name):
    gpu_model, cpu_model = load_on_both_devices(name)
    inputs = create_inputs(gpu_model, 100_000, padding="any")
    assert_matches(gpu_model.run(inputs), cpu_model.run(inputs))


@pytest.mark.parametrize("timesteps", [MAX_GPU_TIMESTEPS, MAX_STEPS])
@pytest.mark.parametrize(
    ("name", "padding"), [("forecast", "trailing"), ("quotes", "trailing"), ("masked-bidirectional", "any")]
)
def test_longest_sequences_match_the_cpu(name, padding, timesteps):
    gpu_model, cpu_model = load_on_both_devices(name)
    inputs = create_inputs(gpu_model, 3, timesteps, padding)
    assert_matches(gpu_model.run(inputs), cpu_model.run(inputs))


@pytest.mark.parametrize("name", STREAMING_MODELS)
def test_streams_match_the_cpu(name):
    gpu_model, cpu_model = load_on_both_devices(name)
    for batch_size in (2, 2000):
        inputs, stream = create_inputs(gpu_model, batch_size, padding="any"), gpu_model.stream()
        outputs = in_chunks(lambda chunk, run=stream.run: to_list(run(chunk)), gpu_model.manifest.streaming, inputs)
        assert_matches(outputs, cpu_model.run(inputs))


def test_stream_keeps_its_state_across_the_longest_chunk_and_pickling():
    gpu_model, cpu_model = load_on_both_devices("masked-stack")
    [x], stream = create_inputs(gpu_model, 2, MAX_STEPS + 20, "any"), gpu_model.stream()
    cpu_stream = cpu_model.stream()
    for chunk in np.split(x, [10, MAX_STEPS + 10, MAX_STEPS + 12], axis=1):
        assert_matches(stream.run(chunk), cpu_stream.run(chunk))
        stream = pickle.loads(pickle.dumps(stream))


@pytest.mark.parametrize("name", ["sarcasm", "speech", "masked-stack"])
def test_concurrent_calls_match_the_cpu(name):
    gpu_model, cpu_model = load_on_both_devices(name)
    batches = [create_inputs(gpu_model, 1 + 5 * seed, 20 + seed, "any", seed) for seed in range(32)]
    with ThreadPoolExecutor(8) as pool:
        for inputs, outputs in zip(batches, list(pool.map(gpu_model.run, batches))):
            assert_matches(outputs, cpu_model.run(inputs))


def test_concurrent_streams_match_the_cpu():
    gpu_model, cpu_model = load_on_both_devices("masked-stack")

    def run_stream(x):
        stream = gpu_model.stream()
        return np.concatenate([stream.run(chunk) for chunk in np.split(x, x.shape[1], axis=1)], axis=1)

    batches = [create_inputs(gpu_model, 50, padding="any", seed=seed)[0] for seed in range(16)]
    with ThreadPoolExecutor(8) as pool:
        for x, outputs in zip(batches, list(pool.map(run_stream, batches))):
            assert_matches(outputs, cpu_model.run(x))


def test_threaded_predict_batch_matches_the_cpu():
    texts = [f"area man wins {'nothing ' * (index % 17)}again {index}" for index in range(5000)]
    gpu_scores, cpu_scores = (
        np.array([result.score for result in edgernn.load(DIRECTORIES["sarcasm"], device, 4).predict_batch(texts)])
        for device in ("cuda", "cpu")
    )
    assert_matches(gpu_scores, cpu_scores)


def test_auto_starts_the_gpu_only_for_enough_work():
    model = edgernn.load(DIRECTORIES["mnist"])
    small_batch, large_batch = create_inputs(model, 8), create_inputs(model, 200_000)
    expected = model.run(small_batch)
    assert model.device == "cpu"
    assert_matches(model.run(large_batch)[:8], expected)
    assert model.device == "cuda"
