"""A manifest in words, for `edgernn inspect`, the build's closing table and the card."""

from pathlib import Path
from typing import Any

from edgernn.artifact.graphs import Graph, Layer, Tensor
from edgernn.artifact.manifest import MANIFEST, MODEL, TOKENIZER, Manifest
from edgernn.artifact.window import choose_window_length
from edgernn.features.tokenizer import Tokenizer


def score_text(name: str, value: float) -> str:
    if "accuracy" in name or "rate" in name:
        return f"{value:.2%}"
    return f"{value:,.0f}" if name.endswith(("rows", "clips")) else f"{value:.4g}"


def tensor_line(tensor: Tensor) -> str:
    sizes = [str(size or ("any" if axis else "batch")) for axis, size in enumerate(tensor.shape)]
    notes = [f"{tensor.name}, {tensor.dtype} ({', '.join(sizes)})"]
    notes += [f"ids below {tensor.id_count}"] if tensor.id_count else []
    notes += [f"padding is {tensor.mask_value:g}"] if tensor.mask_value is not None else []
    return ", ".join(notes + (["or strings"] if tensor.text else []))


def layer_line(layer: Layer) -> str:
    return f"{layer.name} ({layer.kind}): {layer.lowering}" + (f", because {layer.reason}" if layer.reason else "")


def compression_line(record: dict[str, Any]) -> str:
    methods = [f"rank {rank}" for rank in record["ranks"]] + (["int8"] if record["int8"] else [])
    after = record["before"] - record["loss"] / 100
    return (
        f"{', '.join(methods)}; held-out accuracy went from {record['before']:.2%} to {after:.2%}, "
        f"within a budget of {record['budget']:g} points"
    )


def runtime_size(folder: Path, manifest: Manifest) -> str:
    return f"{sum((folder / file).stat().st_size for file in {MANIFEST, *manifest.runtime_files}) / 1e6:.2f} MB"


def describe(folder: Path, manifest: Manifest) -> list[list[str]]:
    """Rows of a heading and a line; a heading is given once."""
    sections = {
        "model": [
            f"{manifest.name}: {manifest.task}, {manifest.parameters:,} parameters, {runtime_size(folder, manifest)}"
        ],
        "trained on": [manifest.trained_on + (" (a sample build)" if manifest.sample else "")]
        if manifest.trained_on
        else [],
        "inputs": list(map(tensor_line, manifest.inputs)),
        "columns": [", ".join(manifest.series.columns)] if manifest.series.columns else [],
        "outputs": list(map(tensor_line, manifest.outputs)),
        "targets": [", ".join(manifest.series.target_columns)] if manifest.series.target_columns else [],
        "labels": [", ".join(manifest.labels)] if manifest.output_kind else [],
        "scores": [f"{name}: {score_text(name, value)}" for name, value in manifest.scores.items()],
        "parity": [f"differs from Keras by at most {manifest.parity_error:.1e}"],
        "probes": [
            *(f"dropped: {line}" for line in manifest.checks.dropped),
            *(f"tolerance widened: {line}" for line in manifest.checks.widened),
        ],
        "compression": [compression_line(manifest.compression)] if manifest.compression else [],
        "layers": list(map(layer_line, manifest.layers)),
        "compiled": manifest.compiled.describe(),
        "graphs": [
            *map(_graph_line, manifest.graphs),
            f"{MODEL}: any input",
            *["masked steps are cut"] * manifest.ignores_padding,
        ],
        "rows": [] if manifest.batching else ["they may depend on each other, so `run` never splits a batch"],
        "streaming": [_describe_streaming(folder, manifest)],
        "CUDA": _cuda_lines(manifest.layers),
    }
    return [[heading * (number == 0), line] for heading, lines in sections.items() for number, line in enumerate(lines)]


def _describe_streaming(directory: Path, manifest: Manifest) -> str:
    has_tokenizer = TOKENIZER in manifest.checksums
    text_length = Tokenizer.from_bytes((directory / TOKENIZER).read_bytes()).rules.length if has_tokenizer else None
    if manifest.task != "tensor" and (window_length := choose_window_length(manifest, text_length, None)):
        return f"a sliding window of {window_length} timesteps"
    return f"no: {manifest.streaming.refusal}" if manifest.streaming.refusal else "yes"


def _cuda_lines(layers: list[Layer]) -> list[str]:
    """A recurrent node that cuDNN does not take would stay on the CPU, which is refused. A loop is only slow."""
    loops = [f"slow: {x.name} runs as a loop of plain operators, not on cuDNN" for x in layers if x.reason]
    refusals = [
        f"refused: cuDNN would not take {x.name}: {x.cudnn_obstacle}"
        for x in layers
        if x.cudnn_obstacle and not x.reason
    ]
    return refusals + loops or ["cuDNN takes every recurrent node"]


def _graph_line(graph: Graph) -> str:
    rows = "one row" if graph.max_rows == 1 else f"{graph.min_rows} or more rows"
    padding = ", padded at the end" if graph.padding == "trailing" else ""
    return f"{graph.file}: {rows}{padding}" + (f" ({graph.lowering})" if graph.lowering else "")
