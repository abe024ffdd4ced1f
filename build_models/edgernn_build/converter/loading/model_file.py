"""Open a saved model of any Keras from 2.0 on, running no code from it. See docs/model-files.md."""

import contextlib
import os
from pathlib import Path
from typing import Any

from edgernn_build import layers  # noqa: F401 (it registers the project's own layers)
from edgernn_build.backend import all_layers, keras
from edgernn_build.converter.loading.checkpoints import is_checkpoint
from edgernn_build.converter.loading.companions.stand_ins import Refusal
from edgernn_build.converter.loading.custom_objects import CustomObjects, read_custom_objects
from edgernn_build.converter.loading.expansion import ArchiveError
from edgernn_build.converter.loading.inference_part import inference_part
from edgernn_build.converter.loading.layer_classes import NeedsCode, entries_inside
from edgernn_build.converter.loading.model_maker import ModelMaker
from edgernn_build.converter.loading.saved_files import Saved, with_both_halves, with_weights
from edgernn_build.converter.loading.saved_model.folder import GRAPH_FILE, Folder
from edgernn_build.converter.loading.saved_model.rebuild import model_of_graph
from edgernn_build.converter.loading.saved_weights import expecting_every_weight, limit_variable_size
from edgernn_build.converter.loading.weights_in_lists import load_listed_weights
from edgernn_build.converter.loading.weights_in_trees import load_weight_tree
from edgernn_build.errors import ConversionError, first_cause


def load_keras(
    path: str | os.PathLike[str],
    custom_objects: CustomObjects | None = None,
    *,
    weights: str | os.PathLike[str] | None = None,
    output_layer: str | None = None,
) -> keras.Model:
    """The model as it was meant when it was saved, without its loss and optimizer.

    `custom_objects` is a dict, or a Python file of the user's. `weights` names a file that replaces or completes the
    model's own. With `output_layer`, the model ends at that layer, and the layers after it are never made.
    """
    path, custom = Path(path), read_custom_objects(custom_objects)
    if not (path.exists() or is_checkpoint(path)):
        raise ConversionError(f"{path} is missing; pass a file or folder that model.save wrote")
    try:
        with keras.saving.custom_object_scope(custom):
            other = None if weights is None else Path(weights)
            if path.name == GRAPH_FILE or (path / GRAPH_FILE).is_file():
                return _from_saved_model(Folder(path if path.is_dir() else path.parent), custom, other, output_layer)
            return _rebuilt(with_both_halves(path, other), custom, output_layer)
    except (ConversionError, Refusal, ArchiveError) as error:
        raise ConversionError(f"{path}: {error}") from None
    except Exception as error:
        raise ConversionError(
            f"{path} does not load: {first_cause(error)}. If it is whole and uses functions of your own, pass "
            "them in custom_objects, or pass a live model"
        ) from error


def _from_saved_model(
    folder: Folder, custom: dict[str, Any], weights: Path | None, output_layer: str | None
) -> keras.Model:
    """From its Keras config where it has one that can be read, and else from its graph, which needs no code."""
    needs_layers = weights is not None or output_layer is not None
    if saved := folder.keras_model():
        try:
            return _rebuilt(with_weights(saved, weights) if weights else saved, custom, output_layer)
        except NeedsCode:
            if needs_layers:
                raise
    if needs_layers:
        raise ConversionError("it holds a graph but no Keras layers, so --weights and --output-layer cannot apply")
    return model_of_graph(folder)


def _rebuilt(saved: Saved, custom: dict[str, Any], output_layer: str | None) -> keras.Model:
    assert saved.entry is not None and saved.weights is not None
    if saved.backend == "theano" and any("Conv" in entry["class_name"] for entry in entries_inside(saved.entry)):
        raise ConversionError("its convolution kernels are Theano's, which are flipped; convert them first")
    maker = ModelMaker(saved.release, custom)
    with limit_variable_size(saved.weights):
        model = maker.make(saved.entry, output_layer)
        if model.built:
            _make_late_weights(model)
    if not model.built:
        if not saved.weights.has_arrays():
            raise ConversionError("it has no weights: the model was saved before it was built or trained")
        raise ConversionError("it does not record the shape of its input; give the model an Input and save it again")
    with expecting_every_weight(model):
        if saved.weights.names("layer_names"):
            load_listed_weights(maker, model, saved.weights)
        else:
            load_weight_tree(maker, model, saved.weights)
    is_cut = output_layer is not None and saved.entry["class_name"] in ("Sequential", "Functional", "Model")
    return model if is_cut else inference_part(model, output_layer)


def _make_late_weights(model: keras.Model) -> None:
    """Some layers make their weights only when they first run, as a PReLU given as an activation does."""
    if all(layer.built for layer in all_layers(model)):
        return
    with contextlib.suppress(Exception):  # If weights are then lacking, loading them says so.
        shapes = [[size or 16 for size in x.shape] for x in model.inputs]
        ones = [keras.ops.ones(shape, x.dtype) for shape, x in zip(shapes, model.inputs)]
        model(keras.tree.pack_sequence_as(model.input, ones) if isinstance(model, keras.Function) else ones[0])
