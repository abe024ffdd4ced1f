"""Convert a pickle's inert calls, or a live object, to scalars, lists, dicts, `Saved` objects and `Frame` tables.

Nothing here imports or calls what a pickle names. A shared value is charged to the budget at each reference.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from edgernn_build.converter.loading.companions import dataframes, stand_ins
from edgernn_build.converter.loading.companions.stand_ins import (
    BYTES_PER_VALUE,
    CONTAINER_COST,
    Budget,
    Call,
    Name,
    Refusal,
    Saved,
)

SCALERS = ("MinMaxScaler", "StandardScaler", "RobustScaler", "MaxAbsScaler")
LABEL_ENCODERS = ("LabelEncoder", "LabelBinarizer", "MultiLabelBinarizer", "OneHotEncoder", "OrdinalEncoder")
_INPUT_ATTRIBUTES = ("feature_names_in_", "n_features_in_")
_SCALER_ATTRIBUTES = (
    *("scale_", "min_", "data_min_", "data_max_", "mean_", "center_", "feature_range", "clip"),
    *("with_mean", "with_std", "with_centering", "with_scaling", *_INPUT_ATTRIBUTES),
)
# The supported classes, as patterns of their qualified names, and the attributes that determine their output.
# Other attributes, such as callbacks and metadata requests, are skipped whatever they contain.
_ATTRIBUTES_BY_CLASS = {
    r"(keras|tf_keras|tensorflow)[\w.]*preprocessing\.text\.Tokenizer": (
        *("word_index", "num_words", "nb_words", "oov_token", "filters", "split", "lower", "char_level", "analyzer"),
    ),
    rf"sklearn\.preprocessing\._?data\.({'|'.join(SCALERS)})": _SCALER_ATTRIBUTES,
    rf"sklearn\.preprocessing\._?(label|encoders)\.({'|'.join(LABEL_ENCODERS)})": (
        *("classes_", "categories_", "drop_idx_", "_infrequent_enabled"),
    ),
    r"sklearn\.preprocessing\._function_transformer\.FunctionTransformer": ("func", *_INPUT_ATTRIBUTES),
    r"sklearn\.pipeline\.Pipeline": ("steps",),
    r"sklearn\.compose\._column_transformer\.ColumnTransformer": (
        *("transformers_", "transformer_weights", "_transformer_to_input_indices", *_INPUT_ATTRIBUTES),
    ),
}
_FUNCTION_ATTRIBUTES = ("func", "analyzer")
_MAX_DEPTH = 64
_SET_ERROR = "it holds a set, which has no order; save a list or a dict"


def convert_to_plain_data(value: object, budget: Budget) -> Any:
    return _Converter(budget).convert(value, 0)


class _Converter:
    def __init__(self, budget: Budget) -> None:
        self._budget = budget

    def convert(self, value: Any, depth: int) -> Any:
        if type(value) in (str, bytes, bytearray):
            self._budget.spend(1 + len(value) // BYTES_PER_VALUE)
            return bytes(value) if type(value) is bytearray else value
        if type(value) in stand_ins.SCALARS:
            self._budget.spend(1 + value.bit_length() // 64 if type(value) is int else 1)
            return value
        if (depth := depth + 1) > _MAX_DEPTH:
            raise Refusal(f"it is nested over {_MAX_DEPTH} levels deep, or contains itself")
        self._budget.spend(CONTAINER_COST)
        match value:
            case list():
                return [self.convert(item, depth) for item in value]
            case Name():
                raise stand_ins.create_unsupported_error(value)
            case Call():
                return self._convert_call(value, depth)
            case tuple():
                return tuple(self.convert(item, depth) for item in value)
            case Mapping():
                return {stand_ins.key(self.convert(k, depth)): self.convert(item, depth) for k, item in value.items()}
            case set() | frozenset():
                raise Refusal(_SET_ERROR)
        return self._convert_live_object(value, depth)

    def _convert_live_object(self, value: Any, depth: int) -> Any:
        if isinstance(value, slice | str | bytes | int | float) and not isinstance(value, np.generic):
            return value
        if (table := dataframes.convert_live_table(value, lambda item: self.convert(item, depth))) is not None:
            return table
        if hasattr(value, "tolist"):
            return self.convert(value.tolist(), depth)
        if isinstance(value, Iterable):
            return [self.convert(item, depth) for item in value]
        class_name = Name(type(value).__module__, type(value).__name__)
        if saved := self._convert_instance(class_name, getattr(value, "__dict__", {}), depth):
            return saved
        raise Refusal(f"{class_name} is not a supported class")

    def _convert_instance(self, class_name: Name, state: object, depth: int) -> Saved | None:
        """Return None if `class_name` is not a supported class."""
        for pattern, names in _ATTRIBUTES_BY_CLASS.items():
            if re.fullmatch(pattern, str(class_name)):
                if not isinstance(state, dict):
                    raise ValueError(f"the state of its {class_name.name} is not a dict")
                attributes = {
                    name: self._convert_attribute(name, state[name], depth) for name in names if name in state
                }
                return Saved(class_name.name, attributes)
        return None

    def _convert_attribute(self, name: str, value: Any, depth: int) -> object:
        if name in _FUNCTION_ATTRIBUTES and value is not None:  # reduced to its name, for the reader's error
            function = value.callee if isinstance(value, Call) else value
            return function.name if isinstance(function, Name) else getattr(function, "__name__", "a function")
        if name == "transformers_" and isinstance(
            value, list
        ):  # the column selectors are resolved in another attribute
            self._budget.spend(len(value))
            value = [entry[:2] for entry in value]
        return self.convert(value, depth)

    def _convert_call(self, call: Call, depth: int) -> Any:
        def convert(value: object) -> Any:
            return self.convert(value, depth)

        if saved := self._convert_instance(call.callee, call.state, depth):
            return saved
        if call.callee.module.partition(".")[0] in ("pandas", "pyarrow"):
            return dataframes.convert_pickled_table(call, convert, self._budget)
        match str(call.callee).replace("numpy.core.", "numpy._core."), call.arguments, call.state:
            case "numpy.dtype", (str(code), *_), (_, byte_order, *_):
                return stand_ins.dtype_of(code, byte_order)
            case "numpy._core._internal._convert_to_stringdtype_kwargs", _, _:
                return np.dtype(object)  # the elements of a StringDType array are pickled as a list
            case "numpy._core.multiarray._reconstruct", (Name("numpy"), *_), (_, shape, dtype, is_fortran, data):
                return stand_ins.array_values(convert(dtype), shape, bool(is_fortran), convert(data), self._budget)
            case "numpy._core.numeric._frombuffer", (data, dtype, shape, "C" | "F" as order), _:
                return stand_ins.array_values(convert(dtype), shape, order == "F", convert(data), self._budget)
            case "numpy._core.multiarray.scalar", (dtype, data), _:
                dtype = convert(dtype)
                return stand_ins.array_values(dtype, (), False, convert(data), self._budget) if dtype.itemsize else ""
            case "collections.defaultdict", _, _:
                return convert(call.items)
            case "collections.OrderedDict" | "collections.Counter", () | (_,), _:
                items = (
                    dict.items(content) if isinstance(content := convert((*call.arguments, [])[0]), dict) else content
                )
                return {stand_ins.key(key): value for key, value in items} | convert(call.items)
            case "builtins.bytes" | "builtins.bytearray", () | (bytes() | Call(),), _:
                return convert((*call.arguments, b"")[0])
            case "_codecs.encode" | "builtins.bytearray", (str(text), "latin1" | "latin-1"), _:  # protocols 0 to 2
                return convert(text).encode("latin-1")
            case "builtins.slice", (_, _, _), _:
                return slice(*convert(call.arguments))
            case "builtins.range" | "builtins.xrange", (int(start), int(stop), int(step)), _:
                return dataframes.expand_range(start, stop, step, self._budget)
            case "builtins.set" | "builtins.frozenset", _, _:
                raise Refusal(_SET_ERROR)
            case "builtins.bytes" | "builtins.bytearray" | "numpy.ndarray" | "numpy.dtype", _, _:
                raise Refusal(f"it calls {call.callee.name} in a way that no tokenizer, scaler or list of labels does")
        raise stand_ins.create_unsupported_error(call.callee)
