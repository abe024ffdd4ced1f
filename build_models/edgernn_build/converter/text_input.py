"""Fit a tokenizer from a file to the input that it feeds."""

from dataclasses import replace

from edgernn.artifact.graphs import Tensor
from edgernn.features.tokenizer import Tokenizer
from edgernn.tasks.language import is_padding
from edgernn_build.converter.loading.companions.tokenizers import TextSettings, Vocabulary
from edgernn_build.errors import ConversionError


def text_input(inputs: list[Tensor], tokenizer: Tokenizer) -> tuple[Tensor, int]:
    """The input that takes the text, as ids or as one-hot steps, and how many ids it has room for."""
    for tensor in inputs:
        if tensor.id_count and len(tensor.shape) == 2:
            return tensor, tensor.id_count
    shape = inputs[0].shape
    if len(inputs) == 1 and len(shape) == 3 and shape[2] in (tokenizer.id_count, tokenizer.id_count + 1):
        return inputs[0], shape[2] or 0
    raise ConversionError(
        f"no input of the model is a row of ids for an Embedding, or of one-hot steps for the tokenizer's "
        f"{tokenizer.id_count} ids; leave out --tokenizer"
    )


def fitted_tokenizer(vocabulary: Vocabulary, settings: TextSettings, inputs: list[Tensor]) -> Tokenizer:
    """With the model's fixed length, if it has one, and the padding of training."""
    if vocabulary.others:
        sizes = {x.id_count or x.shape[-1] for x in inputs}
        fitting = [part for part in (vocabulary, *vocabulary.others) if part.listed_count in sizes]
        if len(fitting) != 1:
            raise ConversionError(
                f"{len(fitting)} of the lists in the tokenizer's file fit the model; pass just the one"
            )
        vocabulary = fitting[0]
    if settings.oov_token and vocabulary.rules.oov_id is None:
        raise ConversionError(f"--oov-token is {settings.oov_token!r}, and the vocabulary has no such token")
    tokenizer = Tokenizer(vocabulary.rules)
    tensor, room = text_input(inputs, tokenizer)
    if tokenizer.id_count > room:
        raise ConversionError(
            f"the tokenizer has ids up to {tokenizer.id_count - 1} and the model's Embedding only {room} rows; "
            "check that they belong together, or pass the cut-off used in training with --num-words"
        )
    if vocabulary.listed_count not in (None, room) and "" not in vocabulary.rules.vocabulary:
        raise ConversionError(
            f"the vocabulary is a list of {vocabulary.listed_count} tokens and the model has {room} ids, so it is "
            "not certain which id the first token has; pass a mapping from token to id"
        )
    fixed = tensor.shape[1]
    if fixed and settings.length not in (None, fixed):
        raise ConversionError(f"--length is {settings.length} but the model takes {fixed} ids; leave it out")
    length = fixed or settings.length
    try:
        rules = replace(
            vocabulary.rules,
            length=length,
            padding=settings.padding or "pre",
            truncating=settings.truncating or "pre",
            pad_id=_pad_id(tokenizer, settings.pad_id, room, is_used=bool(length)),
        )
    except (ValueError, TypeError) as error:
        raise ConversionError(f"the tokenizer's options do not fit: {error}") from None
    return Tokenizer(rules)


def require_sides(settings: TextSettings) -> None:
    if settings.padding not in ("pre", "post") or settings.truncating not in ("pre", "post"):
        raise ConversionError(
            "a tokenizer does not record on which side texts were padded and truncated, and that changes the answer; "
            "pass --padding pre|post and --truncating pre|post (pad_sequences defaults to pre for both), or "
            "--padding none if training did not pad"
        )


def _pad_id(tokenizer: Tokenizer, given: int | None, room: int, is_used: bool) -> int:
    if given is not None:
        if not 0 <= given < room:
            raise ConversionError(f"--pad-id is {given}, and the model's ids go from 0 to {room - 1}")
        return given
    named = {number: token for token, number in tokenizer.rules.vocabulary.items() if token and is_padding(token)}
    if is_used and named and 0 not in named:
        number, token = named.popitem()
        raise ConversionError(
            f"the vocabulary has {token!r} at id {number}, so texts may have been padded with that and not with 0; "
            f"pass --pad-id {number} or --pad-id 0"
        )
    return 0
