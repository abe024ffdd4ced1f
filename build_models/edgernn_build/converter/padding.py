"""Decide how `predict` pads a text or a numeric sequence, so that the model gets what it got in training."""

from dataclasses import replace
from typing import Literal

import numpy as np

from edgernn.features.tokenizer import Side, Tokenizer
from edgernn.notices import report_notice
from edgernn_build.converter.compiler import Compiler
from edgernn_build.converter.interface import Interface
from edgernn_build.converter.loading.companions.tokenizers import TextSettings
from edgernn_build.converter.text_input import text_input
from edgernn_build.errors import ConversionError

PaddingOption = Literal["pre", "post", "none"]
_SAMPLE_COUNT = 8
_TOLERANCE = 1e-5
_MAX_PLAUSIBLE_MAGNITUDE = 3  # of a scaled observation


def apply_padding_option(settings: TextSettings, padding: PaddingOption | None) -> TextSettings:
    """Return `settings` with the side of --padding. Without padding, the sides have no effect and get a default."""
    if padding == "none":
        return replace(settings, padding="pre", truncating=settings.truncating or "pre")
    return replace(settings, padding=padding)


def check_text_padding(
    compiler: Compiler, tokenizer: Tokenizer, padding: PaddingOption | None, pad_id: int | None
) -> None:
    """Reject options under which a text would reach the model without the padding of training."""
    length = tokenizer.rules.length
    if padding == "none":
        if (length or 1) > 1:
            raise ConversionError(f"--padding is none, but texts must have {length} tokens; pass --padding pre|post")
        if pad_id is not None:
            raise ConversionError(f"--padding is none, so --pad-id {pad_id} would not be used; omit one of them")
    elif length is None and (padding or pad_id is not None) and not _ignores_text_padding(compiler, tokenizer):
        raise ConversionError(
            "the model takes any sequence length and its output depends on the padding, but the padded length is "
            "unknown; pass the maxlen of training as --length, or --padding none if training did not pad"
        )


def configure_sequence_padding(compiler: Compiler, interface: Interface, padding: PaddingOption | None) -> Interface:
    """Return `interface` with the padding rules of a model that masks timesteps of its numeric input."""
    traced, series = compiler.traced, interface.series
    x, y = traced.inputs[0], traced.outputs[0]
    if interface.task == "tensor" or x.mask_value is None or len(x.shape) != 3 or not x.shape[2]:
        if padding:
            raise ConversionError("--padding needs --tokenizer, or a model with one input and a Masking layer; omit it")
        return interface
    if padding == "none":
        return interface
    length, trims_output = x.shape[1], 0 in traced.sequence_outputs and y.shape[1:2] == x.shape[1:2]
    if padding and not length:
        raise ConversionError(f"--padding is {padding}, but the model takes any length, so nothing is padded; omit it")
    if trims_output and len(y.shape) > 2 and len(series.output_scale) > (y.shape[-1] or 1):
        if padding:
            raise ConversionError(
                "--target-scaler has a scale for each timestep, so none can be padded; omit --padding"
            )
    elif length and not padding and len(series.input_scale) <= x.shape[2]:
        padding = "post" if _ignores_padding_side(compiler, length, x.shape[2], x.mask_value, trims_output) else None
    if x.shape[2] == len(series.input_scale) == 1:
        scaled_mask = (x.mask_value - series.input_offset[0]) / series.input_scale[0]
        if scaled_mask != x.mask_value and abs(scaled_mask) <= _MAX_PLAUSIBLE_MAGNITUDE:
            report_notice(
                f"an input value of {x.mask_value:g}, the model's mask_value, is treated as padding; "
                "pass --padding none if it is an observation"
            )
    series = replace(
        series,
        preserves_padding=bool(series.input_scale),
        padding_side=padding,
        trims_output=trims_output and bool(padding),
    )
    return replace(interface, series=series)


def _ignores_text_padding(compiler: Compiler, tokenizer: Tokenizer) -> bool:
    traced, rules = compiler.traced, tokenizer.rules
    tensor = text_input(traced.inputs, tokenizer)[0]
    is_masked, trims_output = tensor.mask_value == rules.pad_id, 0 in traced.sequence_outputs
    if len(traced.inputs) > 1 or len(tensor.shape) != 2:
        return is_masked
    is_causal = trims_output and traced.stream_refusal is None
    if not (is_masked or (is_causal and rules.padding == "post")):
        return False
    length = max(16, compiler.probes[0].inputs[0].shape[1])
    ids = np.random.default_rng(0).choice(list(rules.vocabulary.values()), (_SAMPLE_COUNT, length))
    return _are_close(
        _run_padded(compiler, ids, 0, rules.padding, rules.pad_id, trims_output),
        _run_padded(compiler, ids, length, rules.padding, rules.pad_id, trims_output),
    )


def _ignores_padding_side(compiler: Compiler, length: int, width: int, mask_value: float, trims_output: bool) -> bool:
    timestep_count = (length + 1) // 2
    samples = np.random.default_rng(0).normal(size=(_SAMPLE_COUNT, timestep_count, width))
    return _are_close(
        _run_padded(compiler, samples, length - timestep_count, "pre", mask_value, trims_output),
        _run_padded(compiler, samples, length - timestep_count, "post", mask_value, trims_output),
    )


def _run_padded(
    compiler: Compiler, samples: np.ndarray, padding_count: int, side: Side, value: float, trims_output: bool
) -> np.ndarray:
    """Return the first output of Keras for padded `samples`, without the padded timesteps if `trims_output`."""
    start = padding_count if side == "pre" else 0
    widths = [(0, 0), (start, padding_count - start), *[(0, 0)] * (samples.ndim - 2)]
    padded = np.pad(samples, widths, constant_values=value).astype(compiler.traced.inputs[0].dtype)
    with compiler.source.in_float32_from_zero_state():
        output = compiler.source.eager([padded])[0]
    return output[:, start : start + samples.shape[1]] if trims_output else output


def _are_close(first: np.ndarray, second: np.ndarray) -> bool:
    return first.shape == second.shape and np.allclose(first, second, rtol=_TOLERANCE, atol=_TOLERANCE)
