"""ONNX's convolutions and pools over time, as a program's `window`."""

import functools
import operator
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from edgernn.artifact.operations import Node, Settings, constant, make, part
from edgernn.artifact.schema import require
from edgernn_build.converter.program.cells import product
from edgernn_build.converter.program.views import View

Attributes = Mapping[str, "int | float | bytes | list[int]"]


def convolved(x: View, kernel: np.ndarray, attributes: Attributes) -> View:
    """`kernel` is [output, input, taps]."""
    x, settings = _over_time(x, "concat", attributes)
    channels, source = x.places.shape[1], x.in_order()
    if source.op == "window" and _only_pads(source.settings) and settings.padding == "given" and not settings.before:
        padding = source.settings
        settings = replace(
            settings, before=padding.before, after=padding.after + settings.after, padding=padding.padding
        )
        source = source.inputs[0]
    taps = source if settings == Settings("concat") else make("window", [source], settings)
    by_tap = kernel.reshape(*kernel.shape[:2], -1).transpose(2, 1, 0)
    if attributes.get("group", 1) == 1:
        node = product(taps, by_tap.reshape(-1, len(kernel)))
    else:
        require(kernel.shape[:2] == (channels, 1), "it is a grouped convolution")
        terms = [part(taps, tap * channels, channels) * constant(weights) for tap, weights in enumerate(by_tap)]
        node = functools.reduce(operator.add, terms)
    return x.holding(node, [1, node.width, *x.places.shape[2:]])


def pooled(x: View, function: str, attributes: Attributes) -> View:
    """`function` is "max" or "mean". A mean leaves the padding out."""
    x, settings = _over_time(x, "max" if function == "max" else "add", attributes)
    require(not attributes.get("ceil_mode") and not attributes.get("count_include_pad"), "it is an unusual pool")
    node = make("window", [x.in_order()], settings)
    if function == "mean":
        count: Node | float = settings.size
        if settings.padding == "same" or settings.before or settings.after:
            count = make("window", [make("repeat", [constant(1), x.node])], settings)
        node /= count
    return x.holding(node, x.places.shape)


def _over_time(x: View, function: str, attributes: Attributes) -> tuple[View, Settings]:
    """tf2onnx writes a layer over time as one over an image, channels first, that is one pixel high."""
    rank = x.places.ndim - 2

    def per_axis(name: str, default: int, count: int = rank) -> list[int]:
        given = attributes.get(name)
        return given if isinstance(given, list) else [default] * count

    sizes, pads = per_axis("kernel_shape", 1), per_axis("pads", 0, 2 * rank)
    is_flat = all(size == 1 for size in sizes[:-1] + list(x.places.shape[2:-1])) and x.time not in range(2, rank + 1)
    require(x.batch == 0 != x.time and is_flat, "it slides over more than time")
    padding = attributes.get("auto_pad", b"NOTSET")
    require(padding != b"SAME_LOWER", "it has unusual padding")
    settings = Settings(
        function,
        size=sizes[-1],
        stride=per_axis("strides", 1)[-1],
        dilation=per_axis("dilations", 1)[-1],
        before=pads[rank - 1],
        after=pads[-1],
        padding="same" if padding == b"SAME_UPPER" else "given",
    )
    return x.as_sequence(rank + 1), settings


def _only_pads(settings: Settings) -> bool:
    return settings.size == settings.stride == 1 and min(settings.before, settings.after) >= 0
