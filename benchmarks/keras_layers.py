"""Read the layers and weights of a sequential model.keras with h5py alone, for machines without TensorFlow."""

import io
import json
import re
import zipfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np

_WEIGHT_GROUPS = ("vars", "cell/vars", "forward_layer/cell/vars", "backward_layer/cell/vars", "layer/vars")


@dataclass(frozen=True)
class KerasLayer:
    """For Bidirectional and TimeDistributed, `class_name` and `config` are those of the wrapped layer."""

    class_name: str
    config: dict[str, object]
    weights: list[np.ndarray]


def read_keras_layers(path: Path) -> list[KerasLayer]:
    with zipfile.ZipFile(path) as archive:
        entries = json.loads(archive.read("config.json"))["config"]["layers"]
        weight_file = io.BytesIO(archive.read("model.weights.h5"))
    layers, name_counts = [], Counter[str]()
    with h5py.File(weight_file) as weights_by_path:
        for entry in entries:
            # Keras names a layer's group after its class, in snake case, with a suffix from the second on.
            name = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", entry["class_name"]).lower()
            prefix = f"layers/{name}_{name_counts[name]}" if name_counts[name] else f"layers/{name}"
            name_counts[name] += 1
            groups = [weights_by_path.get(f"{prefix}/{group_name}", {}) for group_name in _WEIGHT_GROUPS]
            weights = [group[str(index)][()] for group in groups for index in range(len(group))]
            inner_entry = entry["config"].get("layer", entry)
            layers.append(KerasLayer(inner_entry["class_name"], inner_entry["config"], weights))
    return [layer for layer in layers if layer.class_name not in ("InputLayer", "Dropout")]
