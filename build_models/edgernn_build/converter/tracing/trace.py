"""Trace a model, and gather what the runtime and the lowerings need to know about it."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, get_args

import numpy as np

from edgernn.artifact.graphs import DType, Tensor
from edgernn_build.backend import tf
from edgernn_build.converter.description import Lookup, MarkedGraph, Recurrence
from edgernn_build.converter.tracing.interception import intercepted
from edgernn_build.converter.tracing.mask_origin import padding_values
from edgernn_build.converter.tracing.output_range import OutputKind, output_kind
from edgernn_build.converter.tracing.recording import Recording
from edgernn_build.converter.tracing.row_flow import keeps_rows_apart
from edgernn_build.converter.tracing.size_branches import layer_that_differs, reject_size_branches
from edgernn_build.converter.tracing.source_model import Input, SourceModel, around_calls, with_steps
from edgernn_build.converter.tracing.time_flow import Flow, follow_time
from edgernn_build.errors import ConversionError, first_cause


@dataclass(frozen=True)
class Traced:
    marked: MarkedGraph
    inputs: list[Tensor]
    outputs: list[Tensor]
    id_limits: dict[int, int]
    """For each input that reaches an embedding by any route, the size of the smallest one."""
    sequence_inputs: list[int]
    sequence_outputs: list[int]
    stream_refusal: str | None
    ignores_padding: bool
    output_kind: OutputKind | None
    """What the first output holds, if that is certain."""
    keeps_rows_apart: bool
    """Proved: no row's outputs depend on the other rows of its batch."""
    padding_values: dict[int, np.ndarray]
    """For each input that the model compares with a constant, that constant."""
    shapes: set[tuple[int | None, ...]]
    """Of one row of each tensor in the model."""


def trace(source: SourceModel, text_length: int | None) -> Traced:
    """A text input becomes an input of `text_length` ids."""
    declared = as_numbers(source, text_length)
    with intercepted():
        try:
            recording = as_declared = record(source, declared)
        except ConversionError:
            raise
        except Exception as error:
            raise ConversionError(f"the model cannot be traced: {first_cause(error)}") from error
        if source.has_own_code():
            reject_size_branches(partial(record, source), declared, as_declared)
        sequences = _sequence_inputs(recording)
        opened = with_steps(declared, sequences, None)
        flows = [Flow(sees_padding=True, obstacle="it needs all of its fixed number of steps at once")]
        with contextlib.suppress(Exception):  # Streams and the cutting of padding need other lengths than a fixed one.
            recording = recording if opened == declared else record(source, opened)
            if not (source.has_own_code() and layer_that_differs(as_declared, recording)):
                flows = follow_time(recording, sequences)
    refusal = next((flow.obstacle for flow in flows if flow.obstacle), None if sequences else "it reads no sequence")
    mask_values = as_declared.mask_values
    ignores_padding = len(declared) == len(mask_values) == 1 and not any(f.has_steps or f.sees_padding for f in flows)
    if refusal and not ignores_padding:
        recording = as_declared
    try:
        marked = recording.to_onnx()
    except ConversionError:
        raise
    except Exception as error:
        raise ConversionError(f"tf2onnx cannot convert the model: {first_cause(error)}") from error
    id_counts, id_limits = _id_ranges(recording)
    inputs = [
        Tensor(
            x.name, _dtype(x.dtype), [None, *x.shape], id_counts.get(i), mask_values.get(i), x is not source.inputs[i]
        )
        for i, x in enumerate(declared)
    ]
    return Traced(
        marked,
        inputs,
        _outputs(as_declared.outputs, source),
        id_limits,
        sorted(sequences),
        [index for index, flow in enumerate(flows) if flow.has_steps],
        refusal,
        ignores_padding,
        output_kind(as_declared),
        keeps_rows_apart(as_declared),
        padding_values(as_declared),
        _row_shapes(as_declared),
    )


def as_numbers(source: SourceModel, text_length: int | None) -> list[Input]:
    return [Input(x.name, "int32", (text_length,)) if x.dtype == "string" else x for x in source.inputs]


def record(
    source: SourceModel, inputs: list[Input], rows: int | None = None, outputs: Callable[[], list[Any]] | None = None
) -> Recording:
    """`outputs` gives other tensors of the trace, to be its outputs in place of the model's."""
    promising = [step for step in source.steps() if getattr(step, "leaves_finished_rows_alone", False)]

    def call(*tensors: Any) -> list[Any]:
        given = [
            tf.strings.as_string(tensor[:, :1] if x.shape else tensor[:, 0]) if x.dtype == "string" else tensor
            for x, tensor in zip(source.inputs, tensors)
        ]
        with around_calls(promising, _noting_loops):
            own = source.call(given)
        return [tf.identity(output) for output in (outputs() if outputs else own)]

    return Recording(call, [tf.TensorSpec((rows, *x.shape), x.dtype) for x in inputs])


def _noting_loops(_: Any, call: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    recording = Recording.current()
    earlier = len(recording.graph.get_operations()) if recording else 0
    result = call(*arguments, **keywords)
    if recording:
        recording.promised_loops |= {op.name for op in recording.graph.get_operations()[earlier:]}
    return result


def _row_shapes(recording: Recording) -> set[tuple[int | None, ...]]:
    shapes = (tensor.shape for op in recording.graph.get_operations() for tensor in op.outputs)
    return {tuple(shape[1:]) for shape in shapes if shape.rank and shape[0] is None}


def _sequence_inputs(recording: Recording) -> set[int]:
    """Those with an open time axis, and those that the first recurrence to depend on them reads step by step."""
    sequences: set[int] = set()
    seen: set[int] = set()
    for recurrence, inputs in recording.marked(Recurrence):
        sequences |= recording.inputs_feeding(inputs[:1]) - seen
        mask_sources = recording.inputs_feeding(inputs[1:2]) - seen if recurrence.is_masked else ()
        sequences |= {index for index in mask_sources if recording.inputs[index].shape[1:2] == inputs[0].shape[1:2]}
        seen |= recording.inputs_feeding(inputs)
    shapes = {index: tensor.shape for index, tensor in enumerate(recording.inputs) if tensor.shape.rank > 1}
    return {index for index, shape in shapes.items() if shape[1] is None or index in sequences}


def _id_ranges(recording: Recording) -> tuple[dict[int, int], dict[int, int]]:
    """The embedding size of inputs that are ids, and of inputs that ids are computed from."""
    direct: dict[int, int] = {}
    reaching: dict[int, int] = {}
    for lookup, [ids] in sorted(recording.marked(Lookup), key=lambda pair: -len(pair[0].table)):
        index = recording.input_behind(ids, ("Reshape", "Squeeze", "ExpandDims"))
        direct |= {} if index is None else {index: len(lookup.table)}
        reaching |= dict.fromkeys(recording.inputs_feeding([ids]), len(lookup.table))
    return direct, reaching


def _outputs(tensors: Sequence[Any], source: SourceModel) -> list[Tensor]:
    names = list(getattr(source.model, "output_names", None) or [])
    if source.output_keys and len(set(source.output_keys)) == len(tensors):
        names = source.output_keys
    elif len(set(names) - {x.name for x in source.inputs}) != len(tensors):
        names = [f"output_{index}" for index in range(len(tensors))]
    if any(tensor.shape.rank is None for tensor in tensors):
        raise ConversionError("an output's rank is unknown; give custom layers outputs of a definite shape")
    return [Tensor(name, _dtype(tensor.dtype.name), tensor.shape.as_list()) for name, tensor in zip(names, tensors)]


def _dtype(name: str) -> Any:
    if name not in get_args(DType):
        raise ConversionError(
            f"the model takes or returns {name}; only numbers, and text into TextVectorization, convert"
        )
    return name
