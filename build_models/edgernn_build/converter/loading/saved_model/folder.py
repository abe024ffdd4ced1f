"""Open a SavedModel folder, and find the Keras config and weights that Keras 2 left in it."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow.python.keras.protobuf import saved_metadata_pb2

from edgernn_build.backend import tf
from edgernn_build.converter.loading.checkpoints import Checkpoint
from edgernn_build.converter.loading.saved_files import Saved
from edgernn_build.converter.loading.saved_weights import Group
from edgernn_build.converter.loading.wiring import MODELS
from edgernn_build.errors import ConversionError

GRAPH_FILE = "saved_model.pb"


class Folder:
    def __init__(self, path: Path) -> None:
        try:
            self.graph = saved_model_pb2.SavedModel.FromString((path / GRAPH_FILE).read_bytes()).meta_graphs[0]
            self._metadata = self._keras_metadata(path / "keras_metadata.pb")
        except DecodeError, IndexError:
            raise ConversionError("a .pb file in it is cut short, or is not a SavedModel's; save it again") from None
        self.objects = self.graph.object_graph_def.nodes
        if not self.objects:
            raise ConversionError("it is a SavedModel of TensorFlow 1; save the Keras model as HDF5 instead")
        self.nodes = {node.name: node for node in self.graph.graph_def.node}
        self._checkpoint = Checkpoint(path / "variables" / "variables")

    def _keras_metadata(self, path: Path) -> dict[int, dict[str, Any]]:
        """By the number of the object. It moved to a file of its own in TensorFlow 2.5."""
        if path.is_file():
            nodes = saved_metadata_pb2.SavedMetadata.FromString(path.read_bytes()).nodes
            texts = {node.node_id: node.metadata for node in nodes}
        else:
            texts = {number: node.user_object.metadata for number, node in enumerate(self.graph.object_graph_def.nodes)}
        return {number: json.loads(text) for number, text in texts.items() if text}

    def keras_model(self) -> Saved | None:
        """None if Keras 3 exported it, or if the model was of a class of the user's."""
        root = self._metadata.get(0, {})
        if root.get("class_name") not in MODELS or "layers" not in (root.get("config") or {}):
            return None
        groups: dict[int, Group] = {}
        weights = self._checkpoint.tree(groups)
        for number, group in groups.items():
            if "name" in self._metadata.get(number, {}):
                group.attributes["name"] = self._metadata[number]["name"]
            if (table := self._child(number, "lookup_table")) is not None:
                group.vocabulary = self._vocabulary(table)
        entry = {"class_name": root["class_name"], "config": root["config"]}
        entry["build_config"] = {"input_shape": root.get("build_input_shape")}
        return Saved(entry, root.get("keras_version", "2.4"), weights)

    def captured(self, function: str) -> list[np.ndarray | list[str] | None]:
        """What a function takes after its arguments: arrays, the words of tables, and None for anything else."""
        return [
            self._vocabulary(n) if self.objects[n].HasField("resource") else self._value(n)
            for n in self._bound(function)
        ]

    def _bound(self, function: str) -> list[int]:
        functions = self.graph.object_graph_def.concrete_functions
        return list(functions[function].bound_inputs) if function in functions else []

    def _value(self, number: int) -> np.ndarray | None:
        saved = self.objects[number]
        if saved.HasField("constant"):
            return np.asarray(tf.make_ndarray(self.nodes[saved.constant.operation].attr["value"].tensor))
        return self._checkpoint.arrays(number).get("VARIABLE_VALUE")

    def _child(self, number: int, name: str) -> int | None:
        children = self.objects[number].children if number < len(self.objects) else []
        return next((int(child.node_id) for child in children if child.local_name == name), None)

    def _vocabulary(self, table: int) -> list[str] | None:
        """A table is either in the checkpoint, or filled from two constants: its words and their ids."""
        saved = self._checkpoint.arrays(table)
        found = [saved[key] for key in ("table-keys", "table-values") if key in saved]
        if not found and (initialize := self._child(table, "_initialize")) is not None:
            [function] = self.objects[initialize].function.concrete_functions
            found = [value for value in map(self._value, self._bound(function)) if value is not None]
        if len(found) != 2 or not np.array_equal(np.diff(np.sort(found[1])), np.ones(found[1].size)[1:]):
            return None
        words = found[0][np.argsort(found[1])].tolist()
        return [word.decode() if isinstance(word, bytes) else str(word) for word in words]
