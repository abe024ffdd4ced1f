"""Labelled texts. The quotes and sarcasm recipes are variants of it, each with its own public data."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from edgernn.artifact.manifest import OutputKind
from edgernn.features.tokenizer import Tokenizer
from edgernn_build.backend import keras
from edgernn_build.converter.interface import Interface
from edgernn_build.datasets import texts, vectors
from edgernn_build.datasets.labelled import Dataset, Part
from edgernn_build.recipes import baselines, classifier, text_encoding, text_networks
from edgernn_build.recipes.piece_network import FEW_LABELS, PieceNetwork, with_pieces_dropped
from edgernn_build.recipes.vector_tuning import VectorTuning
from edgernn_build.training import plan as base

_WORD_DEFAULTS: dict[str, object] = {"learning_rate": 8e-3, "dropout": 0.2}
VARIANTS: dict[str, dict[str, object]] = {
    "general": {"learning_rate": 8e-3, "dropout": 0.3},
    "characters": {"learning_rate": 0.01, "dropout": 0.2, "units": 10},
    "default": _WORD_DEFAULTS,
    "frozen": _WORD_DEFAULTS | {"dropout": 0.1},
    "scratch": _WORD_DEFAULTS,
    "pooled": _WORD_DEFAULTS,
    "word-score": {},
}
SAMPLE_OPTIONS: dict[str, dict[str, object]] = {variant: {"epochs": 6} for variant in VARIANTS}
_UNUSED = {
    "general": {"embeddings", "l1", "l2"},
    "characters": {"embeddings", "l1", "l2"},
    "scratch": {"embeddings"},
    "pooled": {"embeddings", "units"},
    "word-score": {"embeddings", "units", "l1", "l2", "dropout", *base.SCHEDULE_OPTIONS},
}
_ABOUT = {
    "general": "A word is the sum of vectors for it and its pieces. A bidirectional LSTM({units}) reads the words.",
    "characters": "Two SimpleRNN layers of {units} units read a text character by character.",
    "default": "Word vectors, tuned in training, feed two bidirectional LSTM layers and two dense ones.",
    "frozen": "Frozen word vectors feed two bidirectional LSTM layers and two dense ones.",
    "scratch": "Word vectors learnt from the training rows alone feed two bidirectional LSTM layers.",
    "pooled": "Small word vectors are averaged over the text and fed to two dense layers.",
    "word-score": "A word gains 1 for each positive row it is in and loses 1 for each other; a text scores the sum.",
}
_LIMITS = {
    "general": "It gives one of its labels for any text. A word outside the vocabulary is read by its pieces.",
    "characters": "Letter case matters. Characters outside the vocabulary are skipped and counted in `skipped`.",
}
_WORD_LIMITS = "Words outside the vocabulary all read as one unknown word."
_QUOTE_LIMITS = (
    "Four sentences are the whole data set, so the model only memorises them and is scored on them: its answer for "
    "any other text means nothing. `edgernn build text --data FILE` trains a real classifier. "
)
_HEADLINE_LIMITS = (
    "The data is The Onion against HuffPost, so the model detects the style of a satirical English headline, "
    "not sarcasm in conversation. Sampling error on the test split is about 1.2 points. "
)
_SAMPLE_HEADLINE_LIMITS = (
    'The headlines imitate satire and news, and the satirical ones share stock words such as "area" and "report", '
    "so the scores do not estimate accuracy on real headlines. "
)
_IDENTIFIER_LIMITS = "It classifies an identifier such as `get_user_name`, and gives one of its labels for any text. "
_QUOTE = "The same equations have the same solutions."
_HEADLINE = "local man wins argument with his own printer after three long years"
_MOST_CHARACTERS = 3000


@dataclass(frozen=True)
class Options(base.Options):
    variant: str = "general"
    embeddings: str | None = None
    units: int | None = None
    l1: float = 0.0
    l2: float = 0.0
    uses_quotes: bool = False
    """Selects the quotes as the built-in data. The recipe sets it, so it is neither a flag nor in the manifest."""

    def used(self) -> set[str]:
        return super().used() - {"uses_quotes"} - _UNUSED.get(self.variant, set())


@dataclass(frozen=True)
class _Network:
    tokenizer: Tokenizer
    model: keras.Model
    training: base.Training | None
    finish: Callable[[], None] = lambda: None
    credit: str = ""


def plan(options: Options) -> base.Plan:
    by_character = options.variant == "characters"
    data, data_limits = _load_dataset(options)
    if options.variant == "general" and not options.units:  # many labels need more features to tell them apart
        options = replace(options, units=64 if len(data.labels) <= FEW_LABELS else 128)
    network = {"general": _on_pieces, "characters": _on_characters}.get(options.variant, _on_words)(data, options)
    tokenizer = network.tokenizer
    example = text_encoding.example_text(tokenizer, _QUOTE if by_character else _HEADLINE)
    kind: OutputKind = "logits" if by_character or options.variant == "word-score" else "probabilities"
    inputs = [tokenizer.encode_padded([example])]
    return base.Plan(
        network.model,
        network.training,
        Interface("text", data.labels, tokenizer, {}, np.array(example), inputs, output_kind=kind),
        replace(data.source, credit=f"{data.source.credit} {network.credit}".strip()),
        classifier.evaluation(data),
        partial(baselines.on_texts, data, Tokenizer(text_encoding.WORDS_OF_ANY_SCRIPT).tokens),
        partial(baselines.score_majority_class, data),
        about=_ABOUT[options.variant].format(units=options.units),
        limits=classifier.append_sample_limits(data_limits + _LIMITS.get(options.variant, _WORD_LIMITS), data),
        finish=network.finish,
    )


def _load_dataset(options: Options) -> tuple[Dataset, str]:
    """Return the data set and its limitations for the model card. Those of a user's file are unknown."""
    if path := options.own_file:
        return texts.from_table(path, options), ""
    if options.uses_quotes:
        return texts.quotes(options), _QUOTE_LIMITS
    if options.variant == "characters":
        return texts.load_identifiers(), _IDENTIFIER_LIMITS
    return texts.headlines(options), _SAMPLE_HEADLINE_LIMITS if options.sample else _HEADLINE_LIMITS


def _training(data: Dataset, tokenizer: Tokenizer, usual_batch: int, objective: base.Objective) -> base.Training:
    train, validation = (text_encoding.EncodedTexts(tokenizer, part) for part in (data.train, data.validation))
    size = classifier.batch_size(len(data.train), usual_batch)
    return base.Training(partial(train.batches, size), validation.batches(256), objective, steps_vary=True)


def _on_pieces(data: Dataset, options: Options) -> _Network:
    assert options.units
    tokenizer = text_encoding.piece_tokenizer(data.train.items)
    network = PieceNetwork(tokenizer, data.labels, options.units, options.dropout)
    size = classifier.batch_size(len(data.train), 64)

    def epochs_of(part: Part) -> Callable[[np.random.Generator], list[base.Batch]]:
        rows = text_encoding.EncodedTexts(tokenizer, part)
        return lambda generator: [with_pieces_dropped(batch, generator) for batch in rows.batches(size, generator)]

    training = base.Training(
        epochs_of(data.train),
        text_encoding.EncodedTexts(tokenizer, data.validation).batches(256),
        network.objective,
        average_decay=0.995,
        batches_of_all_rows=epochs_of(data.all_rows),
        usual_patience=3,
        steps_vary=True,
    )
    return _Network(tokenizer, network.model, training, partial(_round_table, network.model))


def _on_characters(data: Dataset, options: Options) -> _Network:
    assert options.units
    tokenizer = text_encoding.character_tokenizer(data, _MOST_CHARACTERS)
    model = text_networks.character_network(tokenizer.id_count, len(data.labels), options.units, options.dropout)
    training = _training(data, tokenizer, 32, classifier.objective(model, from_logits=True))
    return _Network(tokenizer, model, replace(training, decays=data.source.is_own or not options.uses_quotes))


def _on_words(data: Dataset, options: Options) -> _Network:
    variant, size = options.variant, 13_200 if options.variant == "frozen" else 30_000
    pretrained = _pretrained(options, data, size)
    # A word seen once and with no vector becomes the unknown word, which so gets trained too.
    fewest = 1 if variant == "word-score" or len(data.train) < 1000 else 2
    tokenizer = text_encoding.word_tokenizer(data, size, list(pretrained), fewest)
    if variant == "word-score":
        return _Network(tokenizer, text_networks.word_scores(tokenizer, data), None)
    penalty = keras.regularizers.L1L2(options.l1, options.l2) if options.l1 or options.l2 else None
    settings = variant, options.units, options.dropout, penalty
    model = text_networks.word_network(tokenizer, pretrained, data.labels, *settings)
    training = _training(data, tokenizer, 128, classifier.objective(model))
    tuning = VectorTuning(model, tokenizer) if variant in ("default", "scratch") else None
    if tuning:
        training = replace(training, objective=tuning.objective, extra=tuning.changes, average_decay=0.995)

    def finish() -> None:
        if tuning:
            tuning.fold_into_table()
        _round_table(model)

    credit = vectors.GLOVE_CREDIT if pretrained and options.embeddings in (None, *vectors.NAMED) else ""
    return _Network(tokenizer, model, training, finish, credit)


def _pretrained(options: Options, data: Dataset, common: int) -> dict[str, np.ndarray]:
    # GloVe is English and a download, so a sample or your own data gets it only on request.
    is_public = not (data.source.is_own or data.source.is_sample)
    takes_glove = options.variant == "frozen" or (options.variant == "default" and is_public)
    name = options.embeddings or (vectors.GLOVE if takes_glove else None)
    if not name:
        return {}
    rules = text_encoding.WORDS_OF_ANY_SCRIPT if data.source.is_own else text_encoding.WORDS
    words = {word for row in text_encoding.distinct_rows(rules, data.train.items) for word in row}
    return vectors.read_vectors(name, options.data if is_public else None, words, common)


def _round_table(model: keras.Model) -> None:
    """The converter stores a table in float16 if that changes nothing, so parity stays exact at half the size."""
    table = model.get_layer("words").embeddings
    table.assign(table.numpy().astype(np.float16).astype(np.float32))
