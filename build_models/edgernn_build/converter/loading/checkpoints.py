"""Read a TensorFlow checkpoint as data: the objects that it was saved from, and their arrays."""

from pathlib import Path
from typing import Any

import numpy as np
from tensorflow.core.protobuf import trackable_object_graph_pb2

from edgernn_build.backend import tf
from edgernn_build.converter.loading.saved_weights import Group
from edgernn_build.errors import ConversionError

# Lists of what is also filed elsewhere, and what only training needs.
_SKIPPED = {
    *("keras_api", "variables", "trainable_variables", "non_trainable_variables", "layers", "signatures"),
    *("optimizer", "metrics", "layer_metrics", "regularization_losses", "layer_regularization_losses", "states"),
}
_READ_ERRORS = (tf.errors.OpError, ValueError, RuntimeError, IndexError)
_NOT_WHOLE = "its weights are missing or cut short; a checkpoint needs both its .index and its .data files"


def is_checkpoint(path: Path) -> bool:
    """By its prefix, as Keras takes it, or by its index file."""
    return (path.suffix == ".index" and path.is_file()) or (not path.exists() and Path(f"{path}.index").is_file())


class Checkpoint:
    def __init__(self, path: Path) -> None:
        # An absolute path cannot be taken for the address of a remote file system.
        prefix = str(path.absolute()).removesuffix(".index")
        try:
            self._reader = tf.train.load_checkpoint(prefix)
            graph = self._reader.get_tensor("_CHECKPOINTABLE_OBJECT_GRAPH")
        except _READ_ERRORS as error:
            raise ConversionError(_NOT_WHOLE) from error
        self.objects = trackable_object_graph_pb2.TrackableObjectGraph.FromString(graph).nodes

    def arrays(self, number: int) -> dict[str, np.ndarray]:
        """A variable has one, named VARIABLE_VALUE."""
        saved = self.objects[number].attributes if number < len(self.objects) else []
        keys = {each.name: each.checkpoint_key for each in saved if self._reader.has_tensor(each.checkpoint_key)}
        try:
            return {name: np.asarray(self._reader.get_tensor(key)) for name, key in keys.items()}
        except _READ_ERRORS as error:
            raise ConversionError(_NOT_WHOLE) from error

    def tree(self, groups: dict[int, Group], number: int = 0, above: tuple[int, ...] = ()) -> Group:
        """`groups` gathers each object's group by its number."""
        if number not in groups:
            group = groups[number] = Group()
            children: Any = self.objects[number].children
            for child in children:
                if child.local_name in _SKIPPED or child.node_id in (*above, number):
                    continue
                if (value := self.arrays(child.node_id).get("VARIABLE_VALUE")) is not None:
                    group.arrays[child.local_name] = value
                else:
                    group.groups[child.local_name] = self.tree(groups, child.node_id, (*above, number))
        return groups[number]


def read_checkpoint(path: Path) -> Group:
    return Checkpoint(path).tree({})
