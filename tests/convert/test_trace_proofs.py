"""What is decided from a trace alone: whether rows are independent, and what an output holds."""

import pytest
from random_models import L, LeakyCell

from edgernn_build.backend import keras, tf
from edgernn_build.converter.tracing.interception import intercepted
from edgernn_build.converter.tracing.output_range import output_kind
from edgernn_build.converter.tracing.row_flow import keeps_rows_apart
from edgernn_build.converter.tracing.source_model import SourceModel
from edgernn_build.converter.tracing.time_flow import follow_time
from edgernn_build.converter.tracing.trace import record

ops = keras.ops
pytestmark = pytest.mark.filterwarnings("ignore:Layer .* was passed an input with a mask")


def recorded(function, steps=None):
    x = keras.Input((steps, 4))
    source = SourceModel(keras.Model(x, function(x)))
    with intercepted():
        return record(source, source.inputs)


def inside(function):
    return lambda x: L.Lambda(function, output_shape=x.shape[1:])(x)


class CentringCell(LeakyCell):
    def call(self, x, states):
        return super().call(x - ops.mean(x, axis=0), states)


def running_sum(x, mix=lambda total: total):
    sums = tf.scan(lambda total, step: mix(total) + step, tf.transpose(x, [1, 0, 2]), tf.zeros_like(x[:, 0]))
    return tf.transpose(sums, [1, 0, 2])


APART = {
    "attention": lambda x: L.MultiHeadAttention(2, 3)(*[L.Masking()(x)] * 2, use_causal_mask=True),
    "additive attention": lambda x: L.AdditiveAttention()([L.Masking()(x)] * 2),
    "convolutions": lambda x: L.MaxPooling1D()(L.SeparableConv1D(2, 2)(L.Conv1D(3, 2, dilation_rate=2)(x))),
    "normalizations": lambda x: L.GroupNormalization(2)(L.LayerNormalization()(L.BatchNormalization()(x))),
    "repeats": lambda x: L.Dot(1)([L.UpSampling1D()(L.RepeatVector(3)(L.GRU(2)(x)))] * 2),
    "time in the batch": lambda x: L.TimeDistributed(L.GRU(2))(L.Reshape((-1, 2, 2))(x)),
    "by hand in the batch": inside(
        lambda x: tf.reshape(tf.nn.softmax(tf.reshape(x, [-1, 4])), [-1, tf.shape(x)[1], 4])
    ),
    "slices": lambda x: ops.cumsum(L.ZeroPadding1D()(L.Softmax(1)(x)), 1)[..., None, ::-1][:, -1],
    "custom cell": lambda x: L.RNN(LeakyCell(2))(L.Concatenate()([L.Masking()(x), x])),
    "positions": inside(lambda x: x + tf.cast(tf.range(tf.shape(x)[1]), tf.float32)[:, None]),
    "transposed convolution": lambda x: L.Conv1DTranspose(2, 2, activation="silu")(x),
    "own loop": inside(running_sum),
}
MIXED = {
    "clip by the batch's largest": lambda x: x / ops.maximum(ops.max(ops.abs(x)), 1e9),
    "batch size": inside(lambda x: x / tf.cast(tf.maximum(tf.shape(x)[0], 5000), tf.float32)),
    "row number": inside(lambda x: x + tf.cast(tf.range(tf.shape(x)[0]) // 5000, tf.float32)[:, None, None]),
    "first row": inside(lambda x: x - x[:1]),
    "reversed rows": inside(lambda x: x[::-1]),
    "softmax over rows": lambda x: ops.softmax(x, axis=0),
    "running sum over rows": lambda x: ops.cumsum(x, axis=0),
    "products of rows": lambda x: ops.einsum("atf,btf,btg->atg", x, x, x),
    "regrouped": inside(lambda x: tf.reshape(tf.nn.softmax(tf.reshape(x, [-1, 8])), tf.shape(x))),
    "rows as steps": lambda x: ops.swapaxes(L.GRU(2, return_sequences=True)(ops.swapaxes(x, 0, 1)), 0, 1),
    "in a cell": lambda x: L.RNN(CentringCell(2))(x),
    "in a loop": inside(lambda x: running_sum(x, lambda total: total - tf.reduce_min(total))),
}


@pytest.mark.parametrize("name", [*APART, *MIXED])
def test_rows_are_proved_independent_only_where_they_are(name):
    assert keeps_rows_apart(recorded((APART | MIXED)[name])) == (name in APART)


class Halving(L.Layer):
    """Halves each row until it is small, so the loop ends only when every row has."""

    def call(self, x):
        return ops.while_loop(lambda x: ops.any(x > 1), lambda x: (ops.where(x > 1, x / 2, x),), (x,))[0]


@pytest.mark.parametrize("is_promised", [False, True])
def test_a_loop_that_waits_for_all_rows_needs_its_layers_promise(is_promised):
    layer = Halving()
    layer.leaves_finished_rows_alone = is_promised
    assert keeps_rows_apart(recorded(layer)) == is_promised


def head(x, units=1, activation="sigmoid"):
    return L.Dense(units, activation)(x)


KINDS = {
    "probabilities": [
        lambda x: L.GlobalAveragePooling1D()(head(L.Masking()(x))),
        lambda x: 0.3 * head(x) + 0.7 * head(x),
        lambda x: head(x, 2, "softmax")[..., 1:],
        lambda x: 1 - head(x) * head(x),
        lambda x: head(x, activation="hard_sigmoid"),
        lambda x: (head(x, activation="tanh") + 1) / 2,
        lambda x: ops.exp(head(x, 3, "log_softmax")),
        lambda x: L.GRU(1, "sigmoid")(x),
    ],
    "logits": [
        lambda x: head(head(x, 3), activation=None),
        lambda x: L.BatchNormalization()(head(x, 3, None)) / 2,
        lambda x: L.GlobalAveragePooling1D()(head(L.Masking()(x), 3, None)),
        lambda x: head(x, 3, "log_softmax"),
        lambda x: ops.log(head(x, 3, "softmax") + 1e-7),
    ],
    None: [
        lambda x: head(x, activation="tanh"),
        lambda x: head(x, 3, "relu"),
        lambda x: head(x) + head(x),
        lambda x: ops.log(head(x)),
        lambda x: ops.sum(head(x) * ops.softmax(head(x, activation=None), axis=1), axis=1),
        lambda x: L.GRU(1)(x),
    ],
}


@pytest.mark.parametrize("kind", KINDS)
def test_what_an_output_holds(kind):
    assert [output_kind(recorded(function)) for function in KINDS[kind]] == [kind] * len(KINDS[kind])


@pytest.mark.parametrize(("filler", "sees_padding"), [(-1.0, False), (0.0, True)])
def test_a_maximum_ignores_padding_only_if_its_filler_never_wins(filler, sees_padding):
    def function(x):
        valid = ops.any(x != 0, axis=-1)
        states = L.LSTM(2, return_sequences=True)(x, mask=valid)
        return ops.max(ops.where(ops.expand_dims(valid, -1), states, filler), axis=1)

    assert follow_time(recorded(function), {0})[0].sees_padding == sees_padding
