"""`convert`: a user's own Keras model to an artifact."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal, get_args

from edgernn.artifact.graphs import Tensor
from edgernn.artifact.manifest import Manifest
from edgernn.features.tokenizer import Side
from edgernn.tables.encoding import use_encoding
from edgernn_build.backend import keras
from edgernn_build.compression.budget import DEFAULT_BUDGET, Compression
from edgernn_build.compression.held_out import compress_with_held_out
from edgernn_build.converter.compiler import Compiler
from edgernn_build.converter.loading.companions.beside import (
    check_unused_scalers,
    find_unused_files,
    report_unused_files,
)
from edgernn_build.converter.loading.companions.contents import Source
from edgernn_build.converter.loading.companions.example import read_example
from edgernn_build.converter.loading.companions.labels import read_labels
from edgernn_build.converter.loading.companions.scalers import read_scaler
from edgernn_build.converter.loading.companions.tokenizers import TextSettings, read_vocabulary
from edgernn_build.converter.loading.companions.vectorization import lifted_tokenizer, vocabulary_of_layer
from edgernn_build.converter.loading.custom_objects import CustomObjects
from edgernn_build.converter.loading.inference_part import inference_part
from edgernn_build.converter.loading.model_file import load_keras
from edgernn_build.converter.padding import (
    PaddingOption,
    apply_padding_option,
    check_text_padding,
    configure_sequence_padding,
)
from edgernn_build.converter.task_choice import Meaning, OutputOption, choose_interface
from edgernn_build.converter.text_input import fitted_tokenizer, require_sides
from edgernn_build.converter.units import Target, may_scale_input
from edgernn_build.errors import ConversionError
from edgernn_build.publishing.card import Prose, with_card
from edgernn_build.publishing.folder import check_target, publish
from edgernn_build.publishing.origin import CONVERTED

PathLike = str | os.PathLike[str]
_PROSE = Prose(
    "A Keras model, converted with `edgernn convert`.",
    "",
    "The conversion was checked against Keras in float32. What the model is good for is for its author to say.",
)


def convert(
    model: PathLike | keras.Model,
    out: PathLike,
    *,
    labels: Source | None = None,
    columns: Sequence[str] | None = None,
    scaler: Source | None = None,
    target: Target | None = None,
    target_scaler: Source | None = None,
    output: OutputOption | None = None,
    decode: Literal["ctc"] | None = None,
    blank: int | None = None,
    tokenizer: Source | None = None,
    padding: PaddingOption | None = None,
    truncating: Side | None = None,
    length: int | None = None,
    pad_id: int | None = None,
    num_words: int | None = None,
    oov_token: str | None = None,
    weights: PathLike | None = None,
    output_layer: str | None = None,
    example: Any = None,
    example_input: Any = None,
    custom_objects: CustomObjects | None = None,
    compress: str | None = None,
    held_out: PathLike | None = None,
    budget: float = DEFAULT_BUDGET,
    encoding: str | None = None,
    ignore_unused_files: bool = False,
    force: bool = False,
) -> Manifest:
    """Convert a Keras model, or the file of one, into the folder `out`. See docs/converting.md.

    The keywords are the options of `edgernn convert`, and a live object serves wherever a file does.
    `example_input` is another name for `example`. Nothing is written unless every graph matches eager Keras.
    """
    folder, source = Path(out), Path(model) if isinstance(model, str | os.PathLike) else None
    check_target(folder, source=source, origin=CONVERTED, force=force)
    if padding not in (None, *get_args(PaddingOption)):
        raise ConversionError(f"--padding is {padding!r}; pass pre, post or none")
    if isinstance(columns, str):
        raise ConversionError(f"columns is the string {columns!r}; pass a list of names")
    settings = TextSettings(None, truncating, length, num_words, oov_token, pad_id)
    if tokenizer is None and settings != TextSettings():
        raise ConversionError(
            "--truncating, --length, --pad-id, --num-words and --oov-token describe a tokenizer file; pass --tokenizer"
        )
    settings = apply_padding_option(settings, padding)
    if bool(compress) != bool(held_out):
        raise ConversionError("--compress and --held-out go together: the loss is measured on labelled data")
    if budget != DEFAULT_BUDGET and not compress:
        raise ConversionError(f"--budget is {budget}, but it limits only the loss of --compress; pass that too")
    passed_files = [labels, scaler, target_scaler, tokenizer]
    unused_files = find_unused_files(source, passed_files) if source and not ignore_unused_files else {}
    is_layer = isinstance(tokenizer, keras.layers.TextVectorization)
    if is_layer and (num_words or oov_token):
        raise ConversionError("a TextVectorization layer fixes its own vocabulary; omit --num-words and --oov-token")
    with use_encoding(encoding):
        meaning = Meaning(
            None if labels is None else read_labels(labels),
            None if scaler is None else read_scaler(scaler),
            target,
            None if target_scaler is None else read_scaler(target_scaler),
            output,
            decode,
            blank,
            [] if columns is None else list(columns),
        )
        vocabulary = None if tokenizer is None or is_layer else read_vocabulary(tokenizer, settings)
    example = example_input if example is None else example
    example = read_example(Path(example)) if isinstance(example, str | os.PathLike) else example

    if source:
        model = load_keras(source, custom_objects, weights=weights, output_layer=output_layer)
    else:
        model = inference_part(_live_model(model, weights), output_layer)
    own = lifted_tokenizer(model)
    if own and (tokenizer is not None or padding):
        raise ConversionError("the model has its own TextVectorization; leave out --tokenizer and --padding")
    compiler = Compiler(model, own, example)
    _check_unused_files(unused_files, compiler.traced.inputs, meaning, has_tokenizer=bool(own) or tokenizer is not None)
    if is_layer:
        vocabulary, settings = vocabulary_of_layer(tokenizer, settings)
    text = fitted_tokenizer(vocabulary, settings, compiler.traced.inputs) if vocabulary else own
    interface = choose_interface(compiler.traced, meaning, text, compiler.probes[0].inputs[0][0])
    if text and vocabulary:
        if not (interface.task == "language" and text.rules.length in (None, 1)):
            require_sides(settings)
        check_text_padding(compiler, text, padding, pad_id)
    elif not text:
        interface = configure_sequence_padding(compiler, interface, padding)

    artifact = compiler.artifact(folder.resolve().name, interface)
    if compress and held_out:
        with use_encoding(encoding):
            artifact = compress_with_held_out(
                compiler, artifact, interface, Compression(compress, budget), Path(held_out)
            )
    publish(with_card(artifact, _PROSE, {}), folder, force=force)
    return artifact.manifest


def _check_unused_files(files: dict[Path, str], inputs: list[Tensor], meaning: Meaning, has_tokenizer: bool) -> None:
    has_predict = len(inputs) == 1
    if has_predict and not (meaning.scaler or has_tokenizer):
        check_unused_scalers(files, partial(may_scale_input, x=inputs[0]))
    has_output_units = meaning.target_scaler or meaning.labels or (meaning.scaler and meaning.target is not None)
    is_missing = {
        "--scaler": has_predict and not (has_output_units and (meaning.scaler or has_tokenizer)),
        "--labels": has_predict and not meaning.labels,
        "--tokenizer": not has_tokenizer,
    }
    report_unused_files(files, [option for option in is_missing if is_missing[option]])


def _live_model(model: object, weights: PathLike | None) -> keras.Model:
    if not isinstance(model, keras.Model):
        kind = f"{type(model).__module__}.{type(model).__name__}"
        raise ConversionError(f"{kind} is not a Keras 3 model; pass one, or save it and pass the file's path")
    if weights is not None:
        raise ConversionError("weights goes with the file of an architecture; call the live model's load_weights")
    return model
