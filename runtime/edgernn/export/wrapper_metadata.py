"""Describe an exported model for the JavaScript modules, which read the description as the constant MODEL."""

from dataclasses import asdict

import numpy as np

from edgernn.artifact.folder import Artifact
from edgernn.artifact.graphs import Tensor
from edgernn.artifact.manifest import TOKENIZER, Manifest
from edgernn.artifact.program import Input, Program
from edgernn.artifact.window import choose_window_length, find_sequence_inputs
from edgernn.features.tokenizer import Tokenizer
from edgernn.kernels.c_entry import Interface, ObjectFile
from edgernn.limits import MAX_STEPS, MAX_TEXT_CHARACTERS
from edgernn.tables import dates, layout, time_columns
from edgernn.tasks.encoding import TextEncoder
from edgernn.tasks.language import NextToken
from edgernn.tasks.sequence import (
    channel_count,
    get_history_length,
    get_raw_window_length,
    is_flat_window,
    lies_sideways,
)
from edgernn.tasks.tags import Tagger

type Metadata = dict[str, object]

_TABLE_RULES = {
    "fieldRanges": time_columns.FIELD_RANGES,
    "fieldAliases": time_columns.FIELD_ALIASES,
    "nextFields": time_columns.NEXT_FIELDS,
    "timestampNames": time_columns.TIMESTAMP_NAMES,
    "timeNames": time_columns.TIME_COLUMNS,
    "timeWord": time_columns.TIME_WORD.pattern,
    "rowNumberNames": time_columns.ROW_NUMBER_NAMES,
    "identifierName": layout.IDENTIFIER_NAME.pattern,
    "monthNames": dates.MONTH_NAMES,
    "valueNames": layout.VALUE_COLUMNS,
}


def create_metadata(artifact: Artifact, program: Program, interface: Interface, made: ObjectFile) -> Metadata:
    manifest, rules = artifact.manifest, artifact.files.get(TOKENIZER)
    tokenizer = Tokenizer.from_bytes(rules) if rules else None
    step_range, sequence_inputs = range(interface.fewest_steps, made.most_steps + 1), find_sequence_inputs(manifest)
    metadata: Metadata = {
        "name": interface.name,
        "task": manifest.task,
        "labels": manifest.labels,
        "outputKind": manifest.output_kind,
        "series": {
            key: getattr(manifest.series, key) for key in ("columns", "window", "hop", "low", "high", "coverage")
        },
        "inputs": [
            _describe_input(tensor, spec, step_range) | {"isSequence": index in sequence_inputs}
            for index, (tensor, spec) in enumerate(zip(manifest.inputs, program.inputs))
        ],
        "outputs": [
            {"shape": shape, "steps": node.steps and asdict(node.steps)}
            for node, shape in zip(program.outputs, program.output_shapes)
        ],
        "fixedSteps": step_range[0],
        "maxChunkSteps": MAX_STEPS,
        "maxTextCharacters": MAX_TEXT_CHARACTERS,
        "scratchBytes": made.scratch_bytes,
        "scratchBytesPerStep": made.scratch_bytes_a_step,
        "stateBytes": made.state_bytes,
        "isStateful": interface.window is None,
        "windowLength": interface.window
        or choose_window_length(manifest, tokenizer.rules.length if tokenizer else None, stateful=False),
    }
    if manifest.task == "tensor":
        return metadata
    return metadata | (_describe_text(manifest, tokenizer, step_range) if tokenizer else _describe_sequence(manifest))


def _describe_input(tensor: Tensor, spec: Input, step_range: range) -> Metadata:
    """The shape has no batch axis, and its first size is None for a dynamic length."""
    if spec.steps and spec.steps.fixed:
        step_range = range(spec.steps.fixed, spec.steps.fixed + 1)
    length = step_range[0] if len(step_range) == 1 else None
    is_integer = bool(tensor.id_count) or "float" not in tensor.dtype
    if tensor.id_count or tensor.dtype == "bool":
        min_value, max_value = 0.0, (tensor.id_count or 2) - 1.0
    else:
        limits = np.iinfo(tensor.dtype) if is_integer else np.finfo(np.float32)
        min_value, max_value = float(limits.min), float(limits.max)
    return {
        "name": tensor.name,
        "shape": [length, *spec.shape] if spec.steps else spec.shape,
        "isDynamic": bool(spec.steps and not spec.steps.fixed),
        "minSteps": step_range[0],
        "maxSteps": step_range[-1],
        "isIds": bool(spec.id_count),
        "isText": tensor.text,
        "isInteger": is_integer,
        "min": min_value,
        "max": max_value,
    }


def _describe_text(manifest: Manifest, tokenizer: Tokenizer, step_range: range) -> Metadata:
    encoder = TextEncoder(manifest, tokenizer)
    metadata: Metadata = {}
    has_token_outputs = manifest.task == "tags" and Tagger(manifest, tokenizer).reads_steps
    if manifest.task == "language":
        decoder = NextToken(manifest, tokenizer)
        has_token_outputs = decoder.reads_steps
        metadata["nextTokens"] = {"ids": list(decoder.tokens), "tokens": list(decoder.tokens.values())}
    metadata["text"] = {
        "minSteps": max(encoder.fewest, step_range[0]),
        "maxSteps": min(encoder.most, step_range[-1]),
        "oneHotSize": encoder.one_hot_size,
        "isPaddingZeros": bool(encoder.one_hot_size) and not encoder.row([], before=1).any(),
        "hasTokenOutputs": has_token_outputs,
    }
    return metadata


def _describe_sequence(manifest: Manifest) -> Metadata:
    tensor, series = manifest.inputs[0], manifest.series
    has_timestep_outputs = 0 in manifest.streaming.sequence_outputs
    sequence = {
        "channelCount": channel_count(manifest),
        "isSideways": lies_sideways(manifest),
        "isFlatSeries": lies_sideways(manifest) or is_flat_window(manifest),
        "historyLength": get_history_length(manifest),
        "rawWindowLength": None if has_timestep_outputs and len(tensor.shape) == 2 else get_raw_window_length(manifest),
        "hasTimestepOutputs": has_timestep_outputs,
        "paddedLength": tensor.shape[1] if len(tensor.shape) == 3 and tensor.mask_value is not None else None,
        "paddingSide": series.padding_side,
        "maskValue": tensor.mask_value,
        "trimsOutput": series.trims_output,
    }
    reads_tables = manifest.task != "image" and (series.columns or channel_count(manifest) == 1)
    return {"sequence": sequence, "tableRules": _TABLE_RULES} if reads_tables else {"sequence": sequence}
