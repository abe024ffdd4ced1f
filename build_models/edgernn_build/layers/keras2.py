"""What earlier releases of Keras meant by names that mean something else today.

converter/loading/releases.py says which release needs which of these.
"""

import functools
from typing import Any

from edgernn_build.backend import keras, tf

ops = keras.ops
registered = keras.saving.register_keras_serializable("edgernn")


@registered
def keras2_hard_sigmoid(x: Any) -> Any:
    """Keras 3's has a slope of 1/6."""
    return ops.clip(0.2 * x + 0.5, 0.0, 1.0)


@registered
class Keras2Merge(keras.layers.Layer):
    """Merges masked steps like any others, and keeps a step only if every mask does.

    Today's layers leave masked steps out of the merge, and keep a step if any input has it.
    """

    def __init__(self, kind: str, axis: int = -1, **settings: Any) -> None:
        super().__init__(**settings)
        self.kind, self.axis = kind, axis
        self.supports_masking = True

    def call(self, inputs: list[Any]) -> Any:
        if self.kind == "Concatenate":
            return ops.concatenate(inputs, self.axis)
        rank = max(len(x.shape) for x in inputs)
        inputs = [x[(slice(None), *[None] * (rank - len(x.shape)))] if len(x.shape) < rank else x for x in inputs]
        merged = functools.reduce(getattr(tf, "add" if self.kind == "Average" else self.kind.lower()), inputs)
        return merged / len(inputs) if self.kind == "Average" else merged

    def compute_mask(self, inputs: list[Any], mask: list[Any] | None = None) -> Any:
        present = [each for each in mask or [] if each is not None]
        if not present:
            return None
        if self.kind == "Concatenate" and self.axis % len(inputs[0].shape) == 1 < len(inputs[0].shape) - 1:
            ones = [ops.ones_like(x[..., 0], "bool") for x in inputs]
            return ops.concatenate([one if each is None else each for one, each in zip(ones, mask or [])], 1)
        return functools.reduce(ops.logical_and, present)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "kind": self.kind, "axis": self.axis}


class _DropsMask:
    def compute_mask(self, inputs: Any, mask: Any = None) -> None:
        return None


@registered
class Keras2Normalization(_DropsMask, keras.layers.Normalization):
    pass


@registered
class Keras2Rescaling(_DropsMask, keras.layers.Rescaling):
    pass


@registered
class MaskDroppingReLU(_DropsMask, keras.layers.ReLU):
    pass


@registered
class Keras2Identity(_DropsMask, keras.layers.Layer):
    def call(self, inputs: Any) -> Any:
        return _without_mask(inputs)


@registered
class UnmaskedSoftmax(keras.layers.Softmax):
    """Hands the mask on without applying it."""

    def call(self, inputs: Any) -> Any:
        return super().call(inputs)


@registered
class EvenSoftmax(keras.layers.Softmax):
    """Where everything is masked it gives equal shares, and today's gives zeros."""

    def call(self, inputs: Any, mask: Any = None) -> Any:
        return super().call(inputs if mask is None else _masked_scores(inputs, mask))


@registered
class EvenMultiHeadAttention(keras.layers.MultiHeadAttention):
    """With the softmax of EvenSoftmax, wherever today's layer works out the scores itself."""

    def _masked_softmax(self, attention_scores: Any, attention_mask: Any = None) -> Any:
        if attention_mask is not None:
            while len(attention_mask.shape) < len(attention_scores.shape):
                attention_mask = ops.expand_dims(attention_mask, -2 * len(self._attention_axes) - 1)
            attention_scores = _masked_scores(attention_scores, attention_mask)
        return super()._masked_softmax(attention_scores)


@registered
class Keras2MultiHeadAttention(EvenMultiHeadAttention):
    """Always works out the scores itself, and leaves the masks on its inputs for other layers to read."""

    def call(
        self,
        query: Any,
        value: Any,
        key: Any = None,
        query_mask: Any = None,
        value_mask: Any = None,
        key_mask: Any = None,
        attention_mask: Any = None,
        return_attention_scores: bool = False,
        use_causal_mask: bool = False,
    ) -> Any:
        mask = self._compute_attention_mask(
            query, value, query_mask, value_mask, key_mask, attention_mask, use_causal_mask
        )
        tensors = _without_mask([query, value, value if key is None else key])
        outputs, scores = super().call(*tensors, attention_mask=mask, return_attention_scores=True)
        return (outputs, scores) if return_attention_scores else outputs


@registered
class UnmaskedMultiHeadAttention(_DropsMask, Keras2MultiHeadAttention):
    """Heeds only an explicit `attention_mask`."""

    def call(  # type: ignore[override]
        self, query: Any, value: Any, key: Any = None, attention_mask: Any = None, return_attention_scores: bool = False
    ) -> Any:
        return super().call(
            query, value, key, attention_mask=attention_mask, return_attention_scores=return_attention_scores
        )


@registered
class MaskDroppingMerge(_DropsMask, Keras2Merge):
    pass


@registered
class MaskDroppingAttention(_DropsMask, keras.layers.Attention):
    pass


@registered
class MaskDroppingAdditiveAttention(_DropsMask, keras.layers.AdditiveAttention):
    pass


class _KeepsQueryMask:
    """Also where the layer was not given it, as happens inside a nested model."""

    def compute_mask(self, inputs: list[Any], mask: Any = None) -> Any:
        return getattr(inputs[0], "_keras_mask", None)


@registered
class MaskKeepingAttention(_KeepsQueryMask, keras.layers.Attention):
    pass


@registered
class MaskKeepingAdditiveAttention(_KeepsQueryMask, keras.layers.AdditiveAttention):
    pass


@registered
class MaskOf(_DropsMask, keras.layers.Layer):
    """The mask that a sequence turns out to carry when the model runs, or None."""

    def call(self, inputs: Any, mask: Any = None) -> Any:
        return mask

    def compute_output_spec(self, inputs: Any, mask: Any = None) -> keras.KerasTensor:
        return keras.KerasTensor(inputs.shape[:2], "bool")


@registered
class InitialStateAsOutput(keras.layers.Layer):
    """Until its first unmasked step, a recurrent layer gave its initial state. Today's gives zeros.

    It takes the layer's output, and the initial state of each direction that went into that output.
    """

    def __init__(self, reverses: list[bool], merge_mode: str | None, **settings: Any) -> None:
        super().__init__(**settings)
        self.reverses, self.merge_mode = reverses, merge_mode
        self.supports_masking = True

    def call(self, outputs: Any, states: list[Any], steps_kept: Any = None) -> Any:
        if steps_kept is None:
            return outputs
        kept = tf.cast(steps_kept, outputs.dtype)[:, :, None]
        if len(outputs.shape) == 2:
            starts = [state * (1 - tf.reduce_max(kept, 1)) for state in states]
        else:
            unseen = [tf.cumsum(kept, 1, reverse=reverse) < 0.5 for reverse in self.reverses]
            starts = [state[:, None] * tf.cast(where, outputs.dtype) for state, where in zip(states, unseen)]
        start = tf.concat(starts, -1) if self.merge_mode == "concat" else sum(starts)
        return outputs + (start / 2 if self.merge_mode == "ave" else start)

    def compute_output_spec(self, outputs: Any, states: list[Any], steps_kept: Any = None) -> keras.KerasTensor:
        return keras.KerasTensor(outputs.shape, outputs.dtype)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "reverses": list(self.reverses), "merge_mode": self.merge_mode}


@registered
class Keras2Bidirectional(keras.layers.Bidirectional):
    """Repeats each direction's last output at masked steps, where today's gives zeros."""

    def __init__(self, layer: keras.Layer, **settings: Any) -> None:
        super().__init__(layer, **settings)
        self.forward_layer.zero_output_for_mask = self.backward_layer.zero_output_for_mask = False


@registered
class Keras2TimeDistributed(keras.layers.TimeDistributed):
    """Gives the mask of the layer inside. If that has none, a step is kept if any part of it was."""

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        inner = _mask_after(self.layer, inputs, mask)
        if inner is not None or mask is None or len(mask.shape) == 2:
            return mask if inner is None else inner
        return ops.any(mask, axis=list(range(2, len(mask.shape))))


def _mask_after(layer: keras.Layer, inputs: Any, mask: Any) -> Any:
    """Keras's layers work out their masks in the same way with one more leading axis."""
    if isinstance(layer, keras.Model):
        for part in layer.layers:
            mask = mask if isinstance(part, keras.layers.InputLayer) else _mask_after(part, inputs, mask)
        return mask
    makes_mask = isinstance(layer, keras.layers.Embedding | keras.layers.Masking | keras.layers.TimeDistributed)
    if makes_mask or (mask is not None and layer.supports_masking):
        return keras.tree.flatten(layer.compute_mask(inputs, mask))[0]
    return None


def _without_mask(tensors: Any) -> Any:
    """A mask is an attribute of the tensor object, so a new object has none."""
    return keras.tree.map_structure(tf.identity, tensors)


def _masked_scores(scores: Any, mask: Any) -> Any:
    return tf.where(tf.cast(mask, tf.bool), scores, -1e9)
