"""Kinds of live model that the random ones do not cover, streaming, and what must be refused."""

import numpy as np
import pytest
from random_models import L, LeakyCell, assert_close, eager, operators, padded, randomise

import edgernn
from edgernn import EdgeRNNError
from edgernn_build import backend, convert
from edgernn_build.backend import keras, tf
from edgernn_build.converter.onnx import fused
from edgernn_build.layers.cells import LayerNormCell

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(4, 9, 3)).astype(np.float32)


def sequential(*layers, steps=None):
    return randomise(keras.Sequential([keras.Input((steps, 3)), *layers]))


@pytest.fixture
def converted(tmp_path):
    def converted(model, **options):
        convert(model, tmp_path / "out", **options)
        return edgernn.load(tmp_path / "out", device="cpu")

    return converted


class Tagger(keras.Model):
    def __init__(self):
        super().__init__()
        self.embedding, self.rnn = L.Embedding(9, 3, mask_zero=True), L.GRU(4, return_sequences=True)

    @tf.function
    def call(self, inputs):
        return self.rnn(self.embedding(inputs["words"])) * inputs["gain"][:, None]


def test_subclassed_model_never_called(converted, tmp_path):
    with pytest.raises(EdgeRNNError, match="example_input"):
        converted(Tagger())
    model = Tagger()
    runtime = converted(model, example_input={"words": np.ones((1, 3), int), "gain": np.ones((1, 4))})
    x = {"words": np.array([[1, 2, 0, 3, 0], [0, 4, 5, 6, 7]]), "gain": X[:2, :4, 0]}
    assert_close(runtime.run(x), eager(model, x))
    assert "GRU" in operators(tmp_path / "out" / "model.onnx")


def test_sequential_never_built_or_built_from_data(converted):
    unbuilt, called = keras.Sequential([L.Embedding(9, 3), L.LSTM(2)]), keras.Sequential([L.GRU(2)])
    ids = RANDOM.integers(9, size=(2, 5))
    assert_close(converted(unbuilt).run(ids), eager(unbuilt, ids))
    called(X[:2, :4])
    assert_close(converted(called).run(X), eager(called, X))


def test_stateful_model_streams_and_is_left_as_it_was(converted):
    model = randomise(keras.Sequential([keras.Input(batch_shape=(4, 3, 3)), L.LSTM(5, stateful=True), L.Dense(2)]))
    wanted = [eager(model, X[:, :3])]
    runtime = converted(model)
    wanted += [eager(model, X[:, start : start + 3]) for start in (3, 6)]
    stream = runtime.stream()
    for start, outputs in zip((0, 3, 6), wanted):
        assert_close(stream.run(X[:, start : start + 3]), outputs)
    assert_close(runtime.run(X[:1, :3]), [wanted[0][0][:1]])


CAUSAL = {
    "masked": lambda: [L.Masking(), L.GRU(4, return_sequences=True), L.LSTM(3, return_sequences=True)],
    "convolution": lambda: [L.Conv1D(4, 3, padding="causal", dilation_rate=2), L.GRU(2, return_sequences=True)],
    "custom cell": lambda: [L.Masking(), L.RNN(LeakyCell(3), return_sequences=True), L.LayerNormalization()],
    "reshape": lambda: [L.Reshape((9, 3, 1)), L.TimeDistributed(L.Flatten()), L.LSTM(2, return_sequences=True)],
}


@pytest.mark.parametrize("name", CAUSAL)
def test_stream_equals_the_whole_sequence(name, converted):
    model, x = sequential(*CAUSAL[name](), steps=9), X.copy()
    x[0, 2:5], x[1, :4] = 0, 0
    stream = converted(model).stream()
    chunks = [stream.run(chunk) for chunk in np.split(x, [1, 2, 3, 7], axis=1)]
    assert_close(np.concatenate(chunks, axis=1), eager(model, x))


def test_stream_of_two_sequences_of_different_lengths(converted):
    inputs = [keras.Input((None, 3)), keras.Input((None, 3))]
    model = randomise(keras.Model(inputs, [L.GRU(2, return_sequences=True)(x) for x in inputs]))
    stream = converted(model).stream()
    chunks = [stream.run([X[:, :1], X[:, :4]]), stream.run([X[:, 1:3], X[:, 4:]])]
    assert_close([np.concatenate(parts, axis=1) for parts in zip(*chunks)], eager(model, [X[:, :3], X]))


@pytest.mark.parametrize(
    ("layers", "reason"),
    [
        (lambda: [L.Bidirectional(L.GRU(2), name="both")], "'both' runs backwards"),
        (lambda: [L.Conv1D(2, 3, padding="same", name="wide"), L.GRU(2)], "'wide' works across steps"),
        (lambda: [L.GRU(2, return_sequences=True), L.Softmax(1, name="over_time")], "'over_time' works across"),
        (lambda: [L.GRU(2), L.RepeatVector(3, name="again"), L.GRU(2)], "'again' repeats a summary"),
    ],
)
def test_a_model_that_reads_the_future_does_not_stream(layers, reason, converted):
    with pytest.raises(EdgeRNNError, match=reason):
        converted(sequential(*layers())).stream()


@pytest.mark.parametrize(
    ("layers", "trim"),
    [
        (lambda: [L.Masking(-1.0), L.Bidirectional(L.LSTM(3))], "masked"),
        (lambda: [L.Masking(-1.0), L.GRU(3, return_sequences=True), L.GlobalMaxPooling1D()], None),
        (lambda: [L.Masking(-1.0), L.GRU(3, zero_output_for_mask=True)], None),
        (lambda: [L.Conv1D(3, 2, padding="causal"), L.LSTM(64), L.Dense(2)], None),
        (lambda: [L.LSTM(64, go_backwards=True)], None),
    ],
)
@pytest.mark.filterwarnings("ignore:Layer .* was passed an input with a mask")
def test_padding_is_cut_only_where_it_cannot_matter(layers, trim, converted):
    model = sequential(*layers(), steps=50)
    runtime = converted(model)
    assert runtime.manifest.batching.trim == trim
    x = RANDOM.normal(size=(140, 50, 3)).astype(np.float32)
    for block in np.split(x, 14):
        padded(RANDOM, block, -1 if isinstance(model.layers[0], L.Masking) else 0)
    [wanted] = eager(model, x)
    assert_close(runtime.run(x), [wanted])
    assert_close(np.concatenate([runtime.run(row[None]) for row in x]), [wanted])


@pytest.mark.parametrize(("activation", "is_skewed"), [("tanh", True), ("relu", False)])
def test_small_stack_is_skewed(activation, is_skewed, converted, tmp_path):
    model = sequential(L.Masking(), *(L.SimpleRNN(n, activation, return_sequences=n < 6) for n in (4, 5, 6)))
    x = padded(RANDOM, RANDOM.normal(size=(99, 5, 3)).astype(np.float32), 0)
    assert_close(converted(model).run(x), eager(model, x))
    assert operators(tmp_path / "out" / "few-rows.onnx").count("RNN") == (1 if is_skewed else 3)


def test_unmasked_stack_of_fixed_length_is_skewed(converted, tmp_path):
    model = sequential(L.SimpleRNN(4, return_sequences=True), L.SimpleRNN(5), steps=200)
    x = RANDOM.normal(size=(1, 200, 3)).astype(np.float32)
    assert_close(converted(model).run(x), eager(model, x))
    assert operators(tmp_path / "out" / "few-rows.onnx").count("RNN") == 1


def test_large_weights_are_stored_once(converted, tmp_path):
    converted(sequential(L.Masking(), L.GRU(200)))
    sizes = {path.name: path.stat().st_size for path in (tmp_path / "out").glob("*.onnx")}
    assert len(sizes) == 4
    assert sum(sizes.values()) < 1.1 * sizes["model.onnx"]


def test_inspect_says_why_a_layer_was_not_fused(converted, cli, tmp_path):
    layers = [
        L.RNN(LayerNormCell(3), return_sequences=True, name="a"),
        L.GRU(3, "selu", return_sequences=True, name="b"),
    ]
    converted(sequential(*layers, L.GRU(2, reset_after=False, name="c")))
    text = cli("inspect", tmp_path / "out").stdout
    assert "a (RNN(LayerNormCell)): Scan loop, because LayerNormCell is a custom cell" in text
    assert "no selu activation" in text
    assert "refused: cuDNN would not take c: it resets before" in text
    assert "slow: a runs as a loop" in text


def test_convolutional_cell_and_too_short_input(converted):
    model = randomise(keras.Sequential([keras.Input((None, 5, 2)), L.ConvLSTM1D(2, 3), L.Flatten()]))
    x = RANDOM.normal(size=(3, 4, 5, 2)).astype(np.float32)
    assert_close(converted(model).run(x), eager(model, x))
    with pytest.raises(EdgeRNNError, match="needs at least 6"):
        converted(sequential(L.Conv1D(2, 3), L.MaxPooling1D(4), L.GRU(2))).run(X[:, :5])


def test_constant_tensors_that_a_layer_holds(converted):
    offsets = tf.constant(RANDOM.normal(size=(50, 3)), tf.float32)
    scaling = L.Normalization(mean=[1.0, 2, 3], variance=[3.0, 2, 1])
    model = sequential(
        scaling, L.Lambda(lambda x: x + offsets[:9]), L.GRU(2), L.Dense(2, "gelu"), L.Dense(2, "celu"), steps=9
    )
    assert_close(converted(model).run(X), eager(model, X))


def test_rows_that_see_each_other_are_not_chunked(converted):
    model = sequential(L.GRU(2), L.Lambda(lambda x: x - keras.ops.mean(x, axis=0)))
    x = RANDOM.normal(size=(700, 2, 3)).astype(np.float32)
    assert_close(converted(model).run(x), eager(model, x))


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (tf.math.lgamma, "'odd' uses the operation Lgamma"),
        (lambda x: x + tf.random.normal(tf.shape(x)), "call to call"),
    ],
)
def test_what_cannot_convert_writes_nothing(function, cause, tmp_path):
    with pytest.raises(EdgeRNNError, match=cause):
        convert(sequential(L.GRU(2), L.Lambda(function, name="odd")), tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_a_wrong_lowering_is_caught_and_the_old_artifact_kept(converted, monkeypatch, tmp_path):
    model = sequential(L.GRU(3))
    converted(model)
    before = {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    monkeypatch.setattr(fused, "_settings", lambda *_: {"linear_before_reset": 0})
    with pytest.raises(EdgeRNNError, match=r"model\.onnx differs from Keras"):
        converted(model)
    assert before == {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()}


def test_a_keras_that_drops_masks_is_refused(monkeypatch):
    monkeypatch.setattr(L.RNN, "compute_mask", lambda *_: None)
    with pytest.raises(EdgeRNNError, match="drops the mask"):
        backend.check_keras.__wrapped__()


def test_labels_give_predict(converted, tmp_path):
    model = sequential(L.Masking(), L.GRU(3), L.Dense(3))
    (tmp_path / "labels.txt").write_bytes(b"\xef\xbb\xbfup\r\n<b>[down](x)\r\nstill\r\n\r\n")
    results = converted(model, labels=tmp_path / "labels.txt").predict_batch([X[0], X[1, :4]])
    for result, x in zip(results, [X[:1], X[1:2, :4]]):
        assert list(result.scores) == ["up", "<b>[down](x)", "still"]
        assert list(result.scores.values()) == pytest.approx(np.ravel(keras.ops.softmax(model(x))), abs=1e-5)
    assert r"&lt;b&gt;\[down\]\(x\)" in (tmp_path / "out" / "README.md").read_text()
    with pytest.raises(EdgeRNNError, match="2 labels were given, and the model's output needs 3"):
        converted(model, labels=["a", "b"])
