"""Turn Keras's TextVectorization layer into rules that give exactly the same ids."""

import string
from dataclasses import replace
from typing import Any

from edgernn.features.tokenizer import Rules, Tokenizer
from edgernn_build.backend import all_layers, keras
from edgernn_build.converter.loading.companions.tokenizers import TextSettings, Vocabulary
from edgernn_build.errors import ConversionError

_STANDARDIZATIONS = (None, "lower", "strip_punctuation", "lower_and_strip_punctuation")
_SPLITS: dict[Any, Any] = {"whitespace": "ascii-whitespace", "character": "characters"}


def lifted_tokenizer(model: Any) -> Tokenizer | None:
    """The rules of the model's own TextVectorization, if it has one."""
    layers = [layer for layer in all_layers(model) if isinstance(layer, keras.layers.TextVectorization)]
    rules = [_vectorization_rules(layer) for layer in layers]
    if any(other != rules[0] for other in rules):
        raise ConversionError(
            f"layers {[layer.name for layer in layers]} tokenize differently; an artifact holds one tokenizer"
        )
    return Tokenizer(rules[0]) if rules else None


def vocabulary_of_layer(layer: Any, settings: TextSettings) -> tuple[Vocabulary, TextSettings]:
    """For a layer that was used outside the model. Unless told otherwise, it has padded and cut at the end."""
    rules = _vectorization_rules(layer)
    return Vocabulary(rules), replace(
        settings,
        padding=settings.padding or "post",
        truncating=settings.truncating or "post",
        length=settings.length or rules.length,
    )


def _vectorization_rules(layer: Any) -> Rules:
    config = layer.get_config()
    usable = {"output_mode": ("int",), "standardize": _STANDARDIZATIONS, "split": tuple(_SPLITS), "ragged": (False,)}
    for key, values in usable.items():
        if config[key] not in values:
            raise ConversionError(
                f"layer {layer.name!r} has a {key} that cannot be stored as rules; use one of {values}, or "
                "convert the model without that layer and pass it ids"
            )
    vocabulary = layer.get_vocabulary()
    if len(vocabulary) <= 2:
        raise ConversionError(f"layer {layer.name!r} has no vocabulary; call its adapt method first")
    standardize, ngrams = config["standardize"] or "", config["ngrams"] or 1
    return Rules(
        lower="ascii" if "lower" in standardize else None,
        replace=dict.fromkeys(string.punctuation, "") if "punctuation" in standardize else {},
        split=_SPLITS[config["split"]],
        ngrams=list(range(1, ngrams + 1) if isinstance(ngrams, int) else ngrams),
        oov_id=1,
        length=config["output_sequence_length"],
        vocabulary={str(token): number for number, token in enumerate(vocabulary) if number > 1},
    )
