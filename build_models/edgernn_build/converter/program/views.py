"""See an ONNX tensor as a program's value.

A program has only vectors and sequences of vectors, while a graph transposes, reshapes and tiles tensors of any
rank. A `View` follows those moves without computing anything: it records where each element is in a node.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgernn.artifact.operations import REDUCTIONS, Node, Settings, Weights, apply, constant, joined, make, part
from edgernn.artifact.schema import require

_MOST_SLICES = 16
_MOST_GROUPS = 256
_SMALL_TENSOR = 1024  # Beyond it, spreading a value out is left to onnxruntime, whose products need no such copy.
_ANY_LENGTH = 1 << 28  # less than the number with which tf2onnx means the end of an axis


@dataclass(frozen=True)
class Length:
    """An open size in a shape: the steps of `sequence`, or the number of rows if that is None."""

    sequence: Node | None = None

    def is_same(self, other: Size) -> bool:
        return isinstance(other, Length) and (self.sequence and self.sequence.steps) == (
            other.sequence and other.sequence.steps
        )


Size = int | Length


@dataclass(frozen=True)
class View:
    node: Node
    places: np.ndarray
    """For each element, its feature in `node`. The axes of the batch and of time have size 1 here."""
    batch: int | None
    time: int | None = None
    """It equals `batch` where TimeDistributed has folded the steps into the batch."""

    @property
    def shape(self) -> list[Size]:
        require(self.time is None or self.time != self.batch, "it asks for the size of a folded batch")
        sizes: list[Size] = list(self.places.shape)
        if self.time is not None:
            sizes[self.time] = self.length
        return [Length() if axis == self.batch else size for axis, size in enumerate(sizes)]

    @property
    def length(self) -> Size:
        return (self.node.steps and self.node.steps.fixed) or Length(self.node)

    def axis(self, number: int) -> int:
        require(number % self.places.ndim != self.batch, "it works across rows")
        return number % self.places.ndim

    def with_axes(self, order: Sequence[int | None]) -> View:
        """In this order. None is a new axis of size 1, and an axis left out must have size 1."""
        kept = [axis for axis in order if axis is not None]
        require({self.batch, self.time} <= {None, *kept}, "it drops the batch or the time axis")
        places = self.places.transpose(kept + [axis for axis in range(self.places.ndim) if axis not in kept])
        shape = [1 if axis is None else self.places.shape[axis] for axis in order]
        batch, time = (None if axis is None else order.index(axis) for axis in (self.batch, self.time))
        return View(self.node, places.reshape(shape), batch, time)

    def with_rank(self, rank: int) -> View:
        return self.with_axes([*[None] * (rank - self.places.ndim), *range(self.places.ndim)])

    def holding(self, node: Node, shape: Sequence[int]) -> View:
        """Another node, whose features are the elements of `shape` in order, with this view's special axes."""
        return replace(self, node=node, places=np.arange(node.width).reshape(shape))

    def in_order(self) -> Node:
        """A node whose features are this view's elements."""
        places = self.places.ravel()
        if self.node.op == "constant":
            return constant(self.node.values[places])
        if len(places) > 1 and (places == places[0]).all():
            return part(self.node, int(places[0]), 1) * constant(np.ones(len(places)))
        runs = np.split(places, np.flatnonzero(np.diff(places) != 1) + 1)
        if len(runs) <= _MOST_SLICES:
            return joined([part(self.node, int(run[0]), len(run)) for run in runs])
        require(len(places) <= max(_SMALL_TENSOR, 4 * self.node.width), "it combines every step with every other")
        return make("gather", [self.node], weights=Weights(places.astype(np.float32)))

    def without_repeats(self) -> View:
        """With size 1 on each axis along which nothing changes."""
        places = self.places
        for axis in range(places.ndim):
            first = places.take([0], axis)
            places = first if (places == first).all() else places
        return replace(self, places=places)

    def as_vector(self) -> View:
        """With the steps laid end to end as features."""
        if self.time is None:
            return self
        require(
            isinstance(self.length, int) and self.time != self.batch,
            "it mixes steps with each other or with features, and their number is not fixed",
        )
        node = make("flatten", [self.node])
        starts = np.arange(0, node.width, self.node.width).reshape(-1, *[1] * (self.places.ndim - 1 - self.time))
        return View(node, self.places + starts, self.batch)

    def as_sequence(self, axis: int) -> View:
        if self.time == axis:
            return self
        vector = self.as_vector()
        require(vector.node.steps is None, "it has a second time axis")
        steps, compact = vector.places.shape[axis], vector.without_repeats()
        step = replace(vector, places=vector.places.take([0], axis), time=axis)
        if compact.places.shape[axis] == 1:
            return replace(step, node=make("repeat", [vector.node], Settings(size=steps)))
        by_step = replace(compact, places=np.moveaxis(compact.places, axis, 0)).in_order()
        node = make("unflatten", [by_step], Settings(size=steps))
        return step.holding(node, compact.places.take([0], axis).shape).spread_to(step.places.shape)

    def reversed(self) -> View:
        """In time."""
        return replace(self, node=self.node.inputs[0] if self.node.op == "reverse" else make("reverse", [self.node]))

    def spread_to(self, shape: Sequence[int]) -> View:
        return replace(self, places=np.broadcast_to(self.places, shape))


def view_of(values: np.ndarray | float) -> View:
    array = np.asarray(values)
    require(array.dtype != object, "it computes with the size of an axis")
    return View(constant(array.astype(np.float32)), np.arange(array.size).reshape(array.shape), None)


def row_view(node: Node, shape: Sequence[int], has_time: bool) -> View:
    """Of shape (batch, *shape), or (batch, steps, *shape)."""
    return View(node, np.arange(node.width).reshape(*[1] * (1 + has_time), *shape), 0, 1 if has_time else None)


def aligned(views: list[View]) -> list[View]:
    """With one rank, and with the batch and time on the same axes. A vector that varies over time gets steps."""
    rank = max(view.places.ndim for view in views)
    views = [view.with_rank(rank) for view in views]
    first_time = next((view.time for view in views if view.time is not None), None)
    views = [view if view.time == first_time else view.as_vector() for view in views]
    batches, times = ({getattr(view, name) for view in views} - {None} for name in ("batch", "time"))
    require(len(batches) <= 1, "it combines different rows")
    batch, time = next(iter(batches), None), next(iter(times), None)
    require(batch is None or all(view.places.shape[batch] == 1 for view in views), "it works across rows")
    if time is not None:
        require(time != batch or all(view.time == time or view.batch is None for view in views), "it mixes rows")
        views = [view.as_sequence(time) if view.places.shape[time] > 1 else view for view in views]
    return [replace(view, batch=batch, time=time) for view in views]


def elementwise(function: str, *operands: View | float) -> View:
    views = aligned([operand if isinstance(operand, View) else view_of(operand) for operand in operands])
    compact = [view.without_repeats() for view in views]
    shape = np.broadcast_shapes(*(view.places.shape for view in compact))
    nodes = [(view if view.places.size == 1 else view.spread_to(shape)).in_order() for view in compact]
    whole_shape = np.broadcast_shapes(*(view.places.shape for view in views))
    return views[0].holding(apply(function, *nodes), shape).spread_to(whole_shape)


def concatenated(views: list[View], axis: int) -> View:
    axis = next(view for view in views if view.batch is not None).axis(axis)
    views = aligned([view.as_vector() if view.time == axis else view for view in views])
    nodes = [view.in_order() for view in views]
    starts = np.cumsum([0, *(node.width for node in nodes)])
    places = [np.arange(view.places.size).reshape(view.places.shape) + start for view, start in zip(views, starts)]
    return replace(views[0], node=joined(nodes), places=np.concatenate(places, axis))


def reduced(view: View, function: str, axes: Sequence[int]) -> View:
    """The axes stay, with size 1. `function` may also be "mean"."""
    axes = sorted({view.axis(axis) for axis in axes})
    if function == "mean":
        total = elementwise("div", reduced(view, "add", axes), math.prod(view.places.shape[axis] for axis in axes))
        if view.time not in axes:
            return total
        is_fixed = isinstance(view.length, int)
        count = constant(view.length) if is_fixed else over_time("add", make("repeat", [constant(1), view.node]))  # type: ignore[arg-type]
        return replace(total, node=total.node / count)
    shape = [1 if axis in axes else size for axis, size in enumerate(view.places.shape)]
    groups = np.moveaxis(view.places, axes, range(-len(axes), 0)).reshape(math.prod(shape), -1)
    if groups.shape[1] > 1:
        require(len(groups) <= _MOST_GROUPS, "it reduces too many groups of values")
        members = [replace(view, places=group).in_order() for group in groups]
        view = view.holding(joined([make("reduce", [member], Settings(function)) for member in members]), shape)
    return replace(view, node=over_time(function, view.node), time=None) if view.time in axes else view


def over_time(function: str, sequence: Node) -> Node:
    """A reduction of all steps; or "first" or "last"."""
    width, always = sequence.width, constant(1)
    if function == "add":  # Kahan's sum: a plain one would lose digits over a long sequence
        state = make("state", [sequence], Settings(sizes=[width, width]))
        total, term = part(state, 0, width), sequence - part(state, width, width)
        new_total = total + term
        update = joined([new_total, new_total - total - term])
    else:
        state = make("state", [sequence], Settings(sizes=[width]))
        update = apply(function, state, sequence) if function in REDUCTIONS else sequence
    inputs = [state, update, constant(REDUCTIONS.get(function, 0.0)), always]
    return part(make("final", [make("recurrence", inputs, Settings(backwards=function == "first"))]), 0, width)


def reshaped(view: View, target: list[Size]) -> View:
    """`target` may hold one -1."""
    first, *rest = target
    require(view.batch == 0 and (first == -1 or Length().is_same(first)), "it regroups rows")
    if view.time is not None:
        before = math.prod(view.places.shape[: view.time])
        for axis, size in enumerate(rest):
            others = [each for each in rest[:axis] + rest[axis + 1 :] if isinstance(each, int)]
            is_time = size == -1 or (size == view.length if isinstance(size, int) else size.is_same(view.length))
            if is_time and math.prod(others) == view.places.size and math.prod(others[:axis]) == before:
                return View(view.node, view.places.reshape(1, *others[:axis], 1, *others[axis:]), 0, axis + 1)
    sizes = [size for size in rest if isinstance(size, int)]
    require(sizes == rest, "it regroups steps")
    if view.time is not None and view.time <= 1 and first == -1 and math.prod(sizes) == view.places.size:
        return View(view.node, view.places.reshape(1, *sizes), 0, 0)
    vector = view.as_vector()
    return replace(vector, places=vector.places.reshape(1, *sizes))


def sliced(view: View, axis: int, where: slice) -> View:
    axis, is_whole = axis % view.places.ndim, where.indices(_ANY_LENGTH) == (0, _ANY_LENGTH, 1)
    if is_whole:
        return view
    if view.axis(axis) != view.time:
        return replace(view, places=view.places[(slice(None),) * axis + (where,)])
    # Two lengths show whether a slice of an open axis keeps its distance from the ends, or its own length.
    lengths = [view.length] if isinstance(view.length, int) else [_ANY_LENGTH, _ANY_LENGTH + 1]
    picks = [range(length)[where] for length in lengths]
    if all(pick == range(length)[::-1] for pick, length in zip(picks, lengths)):
        return view.reversed()
    for end, index in (("first", 0), ("last", -1)):
        if all(list(pick[:2]) == [range(length)[index]] for pick, length in zip(picks, lengths)):
            return replace(view, node=over_time(end, view.node), time=None)
    margins = {(pick.start, length - pick.stop, pick.step) for pick, length in zip(picks, lengths)}
    start, cut, stride = margins.pop()
    require(not margins and stride > 0, "it takes a part of a sequence of any length")
    return replace(view, node=make("window", [view.node], Settings("concat", stride=stride, before=-start, after=-cut)))


def expanded(view: View, shape: list[Size]) -> View:
    view = view.with_rank(max(len(shape), view.places.ndim))
    for axis, size in enumerate(shape, view.places.ndim - len(shape)):
        if isinstance(size, int):
            if axis != view.time and size != 1:
                require(axis != view.batch, "it fixes the number of rows")
                view = view.spread_to([size if each == axis else n for each, n in enumerate(view.places.shape)])
        elif size.sequence is None:
            require(view.batch in (None, axis) and view.places.shape[axis] == 1, "it works across rows")
            view = replace(view, batch=axis)
        elif view.time != axis:
            require(view.time is None and view.places.shape[axis] == 1, "it has a second time axis")
            view = replace(view, node=make("repeat", [view.node, size.sequence]), time=axis)
    return view


def total(function: str, views: Sequence[View]) -> View:
    return functools.reduce(functools.partial(elementwise, function), views)
