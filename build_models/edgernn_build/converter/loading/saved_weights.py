"""Weights as files hold them, read into memory, and the check that a model got all of its own."""

import contextlib
import inspect
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import h5py
import numpy as np

from edgernn_build.backend import all_layers, keras, tf
from edgernn_build.converter.loading.expansion import format_expansion_error
from edgernn_build.errors import ConversionError

_OPTIMIZER = ("optimizer", "optimizer_weights")
_MAX_UNSAVED_VALUES = 1 << 24  # for recurrent states, and so that a small mismatch gets its own error


@dataclass
class Group:
    """An HDF5 group, or one object of a checkpoint."""

    attributes: dict[str, Any] = field(default_factory=dict)
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    groups: dict[str, Group] = field(default_factory=dict)
    vocabulary: list[str] | None = None

    def made_at(self, path: str) -> Group:
        group = self
        for name in filter(None, path.replace("\\", "/").split("/")):  # Keras joined paths with \ on Windows.
            group = group.groups.setdefault(name, Group())
        return group

    def array_at(self, path: str) -> np.ndarray:
        folder, _, name = path.rpartition("/")
        if name not in (arrays := self.made_at(folder).arrays):
            raise ConversionError(f"its weight {path} is missing, or is kept in another file; save the model whole")
        return arrays[name]

    def text(self, attribute: str) -> str | None:
        value = self.attributes.get(attribute)
        return None if value is None else _text(value)

    def names(self, attribute: str) -> list[str]:
        """A long list is split over attributes numbered from 0."""
        keys = [key for key in self.attributes if key.rstrip("0123456789") == attribute]
        return [_text(name) for key in sorted(keys, key=lambda key: (len(key), key)) for name in self.attributes[key]]

    def has_arrays(self) -> bool:
        return bool(self.arrays) or any(group.has_arrays() for group in self.groups.values())

    def count_values(self) -> int:
        """Count the elements of all arrays. A checkpoint's group may have several parents, and counts once."""
        groups, pending = {}, [self]
        while pending:
            if id(group := pending.pop()) not in groups:
                groups[id(group)] = group
                pending += group.groups.values()
        return sum(array.size for group in groups.values() for array in group.arrays.values())


def read_hdf5(source: Path | IO[bytes], max_bytes: int) -> Group:
    """Links to other files are not followed. `max_bytes` bounds the declared size of all datasets."""
    root, total_bytes = Group(), 0

    def add(path: str, item: Any) -> None:
        nonlocal total_bytes
        folder, _, name = path.rpartition("/")
        if path.partition("/")[0] in _OPTIMIZER:
            return
        if not isinstance(item, h5py.Dataset):
            root.made_at(path).attributes.update(item.attrs)
        elif item.external or item.is_virtual:
            raise ConversionError(f"its weight {path} is kept in another file; save the model whole")
        else:
            total_bytes += max(math.prod(item.shape or ()), math.prod(item.chunks or ())) * item.dtype.itemsize
            if total_bytes > max_bytes:
                raise ConversionError(
                    f"with its weight {path} of shape {item.shape}, {format_expansion_error(max_bytes)}"
                )
            array = np.asarray(item[()])  # HDF5 has no bfloat16, so Keras writes it as two opaque bytes.
            root.made_at(folder).arrays[name] = array.view("bfloat16") if array.dtype == "V2" else array

    with h5py.File(source, "r") as file:
        root.attributes.update(file.attrs)
        file.visititems(add)
    return root


def check_finite(array: np.ndarray, owner: str) -> None:
    # -inf is left alone, since a layer may keep it in a constant mask.
    if array.dtype.kind == "f" and (np.isnan(array) | np.isposinf(array)).any():
        raise ConversionError(
            f"{owner} has weights that are NaN or infinite, so its training diverged; convert an earlier checkpoint"
        )


def assign(layer: keras.Layer, weight: keras.Variable, array: np.ndarray) -> None:
    check_finite(array, f"layer {layer.name!r}")
    if array.shape != tuple(weight.shape):
        raise ConversionError(
            f"layer {layer.name!r} needs a {weight.name} of shape {tuple(weight.shape)}, and the file's is "
            f"{array.shape}; check that the weights, and any class of your own, belong to this model"
        )
    weight.assign(array)


def count_mismatch(layer: keras.Layer, needed: int, saved: int) -> ConversionError:
    return ConversionError(
        f"layer {layer.name!r} has {needed} weights, and the file has {saved} for it; check that the weights belong "
        "to this model, and pass the layer's class in --custom-objects if it is your own"
    )


@contextlib.contextmanager
def limit_variable_size(saved_weights: Group) -> Iterator[None]:
    """Reject an architecture that is far larger than `saved_weights`, before its variables are allocated."""
    saved_count, declared_count = saved_weights.count_values(), 0
    max_count = 2 * saved_count + _MAX_UNSAVED_VALUES

    def check_count() -> None:
        if declared_count > max_count:
            raise ConversionError(
                f"its architecture declares at least {declared_count:,} weight values, but its weights have "
                f"{saved_count:,}; check that the weights belong to this model"
            )

    def create_variable(next_creator: Callable[..., object], **arguments: Any) -> object:
        nonlocal declared_count
        # Keras passes no shape, but a function that initializes the variable `self` and has not yet been called.
        if inspect.isfunction(initializer := arguments["initial_value"]):
            variable = inspect.getclosurevars(initializer).nonlocals.get("self")
            declared_count += math.prod(variable.shape) if isinstance(variable, keras.Variable) else 0
        check_count()
        return next_creator(**arguments)

    try:
        with tf.variable_creator_scope(create_variable):
            yield
    finally:
        check_count()  # Keras wraps or suppresses the errors of a layer's build


@contextlib.contextmanager
def expecting_every_weight(model: keras.Model) -> Iterator[None]:
    """A weight that the file lacks would keep its random start, so each starts as NaN, which no file may hold."""
    floats = [weight for weight in model.weights if "float" in weight.dtype]
    for weight in floats:
        weight.assign(np.full(weight.shape, np.nan, np.float32))
    yield
    missing = {id(weight) for weight in floats if np.isnan(weight.numpy()).any()}
    for layer in [*model.layers, model]:
        if any(id(weight) in missing for weight in layer.weights):
            raise ConversionError(f"the weights of layer {layer.name!r} are missing from it; save the trained model")
    for layer in all_layers(model):
        if isinstance(layer, keras.layers.Normalization):
            layer.finalize_state()  # It computes with copies of its weights.


def _text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)
