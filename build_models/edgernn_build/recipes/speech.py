"""Speech to characters, sequence to sequence."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from sklearn.metrics import pairwise_distances_argmin

import edgernn
from edgernn.features.spectrogram import FrontEnd
from edgernn.results import Transcript
from edgernn_build.backend import keras, tf
from edgernn_build.converter.interface import Interface
from edgernn_build.datasets.clips import RATE, Clip, Clips, is_own_audio, spoken_digits
from edgernn_build.layers.speech import END, START, Decoder, encoder
from edgernn_build.publishing import plots
from edgernn_build.publishing.card import describe_split
from edgernn_build.recipes.roughening import roughened
from edgernn_build.recipes.sounds import trimmed
from edgernn_build.recipes.speech_strings import (
    MOST_CLIPS,
    Utterance,
    clean_strings,
    create_example_utterance,
    join_with_pauses,
    joined,
    pick,
    rough_string,
)
from edgernn_build.training import plan as base

ops = keras.ops
VARIANTS: dict[str, dict[str, object]] = {}
SAMPLE_OPTIONS: dict[str, dict[str, object]] = {"": {"epochs": 16, "learning_rate": 1e-2, "depth": 1, "units": 48}}
_PUBLIC_DATA_LIMITS = (
    "It knows only the words that it was trained on, and writes one of them for any other speech. It has "
    "heard few voices, so expect more errors on a new one."
)
_OWN_DATA_LIMITS = (
    "It knows only the words that it was trained on. The split is by clip and not by speaker, so expect more errors "
    "on a new voice. The attention plot is for a synthetic clip of two digits, and not for one of the training clips."
)
_SAMPLE_LIMITS = (
    "It was trained without augmentation, on strings of up to {max_clips} English digits in synthetic voices, so do "
    "not expect it to transcribe a human voice or any other word. The test clips have the same voices as the "
    "training clips."
)


@dataclass(frozen=True)
class _Batching:
    """How clips are joined into training utterances and batched."""

    max_clips: int
    batch_size: int
    min_utterances_per_epoch: int
    augments: bool


_FULL_BATCHING = _Batching(MOST_CLIPS, batch_size=32, min_utterances_per_epoch=384, augments=True)
# Augmented utterances need thousands of updates, and a sample build has time for a few hundred.
_SAMPLE_BATCHING = _Batching(3, batch_size=16, min_utterances_per_epoch=256, augments=False)


@dataclass(frozen=True)
class Options(base.Options):
    learning_rate: float = 3e-3
    dropout: float = 0.1
    cell: str = "gru"
    units: int = 64
    depth: int = 2
    bidirectional: bool = True
    attention: bool = True
    teacher_forcing: float = 0.9
    front_end: str = "compact"
    frame_range_db: float = 32.0

    @property
    def is_on_own_data(self) -> bool:
        return is_own_audio(self.data)


def plan(options: Options) -> base.Plan:
    clips = spoken_digits(options)
    if clips.source.is_own or clips.source.is_sample:
        return _plan(clips, options)
    speaker = min(clip.speaker for clip in clips.train)

    def without_speaker() -> base.Plan:
        train, validation = ([c for c in part if c.speaker != speaker] for part in (clips.train, clips.validation))
        unheard = [c for c in clips.train + clips.validation + clips.test if c.speaker == speaker]
        name = f"accuracy on a speaker left out of a second training ({speaker}, {len(unheard)} clips)"
        study = _plan(Clips(train, validation, unheard, clips.source), options)
        return replace(study, evaluate=lambda model, _: base.Report({name: _accuracy(model, _singles(unheard))}))

    return replace(_plan(clips, options), side_study=without_speaker)


def _plan(clips: Clips, options: Options) -> base.Plan:
    batching = _SAMPLE_BATCHING if clips.source.is_sample else _FULL_BATCHING
    symbols = ["", "", *sorted({" ", *(char for clip in clips.train for char in clip.text)})]
    strings = clean_strings(clips.train, 400, batching.max_clips) + _singles(clips.train)
    front_end = FrontEnd(
        RATE,
        32,
        round(max(len(string.samples) for string in strings) / RATE + 0.5, 1),
        # Not batching.max_clips: at this word count the runtime also decodes each half of the audio, and a model
        # trained without augmentation transcribes the fragments of a cut word as extra words.
        MOST_CLIPS * max(len(clip.text.split()) for clip in clips.train),
        options.frame_range_db,
    )
    encode = encoder(
        front_end.bins,
        options.front_end,
        options.cell,
        options.units,
        options.depth,
        options.bidirectional,
        options.dropout,
    )
    decode = Decoder(
        symbols=len(symbols),
        limit=max(len(string.text) for string in strings) * 3 // 2,
        cell=options.cell,
        units=encode.outputs[0].shape[-1],
        attends=options.attention,
        dropout=options.dropout,
        name="decoder",
    )
    spectrogram = keras.Input((None, front_end.bins), name="spectrogram")
    model = keras.Model(spectrogram, decode(encode(spectrogram)), name="speech")

    def create_clean_batches(utterances: list[Utterance]) -> list[base.Batch]:
        features = [front_end.spectrogram(utterance.samples) for utterance in utterances]
        return _batches(utterances, features, symbols, batching.batch_size)

    def create_random_batches(part: list[Clip], count: int, generator: np.random.Generator) -> list[base.Batch]:
        if not batching.augments:
            clip_counts = generator.integers(1, batching.max_clips, count, endpoint=True)
            return create_clean_batches([join_with_pauses(pick(part, n, generator), generator) for n in clip_counts])
        rough = [rough_string(part, generator) for _ in range(count)]
        features = [roughened(front_end.full_spectrogram(each.samples), each.fastest, generator) for each in rough]
        return _batches(rough, list(map(front_end.with_valleys_filled, features)), symbols, batching.batch_size)

    def batches(generator: np.random.Generator) -> list[base.Batch]:
        made = create_random_batches(clips.train, max(len(clips.train), batching.min_utterances_per_epoch), generator)
        return [
            (*made[i], np.array(generator.random() < options.teacher_forcing)) for i in generator.permutation(len(made))
        ]

    # Clean strings alone are soon all right, and would no longer tell one epoch from another.
    held_out = _singles(clips.validation) + clean_strings(clips.validation, len(clips.validation), batching.max_clips)
    validation = create_clean_batches(held_out)
    validation += create_random_batches(clips.validation, 2 * len(clips.validation), np.random.default_rng(0))
    example = create_example_utterance().samples
    encoder_layers = f"{options.depth} `{options.cell}` layer{'s' * (options.depth > 1)}"
    return base.Plan(
        model,
        base.Training(
            batches,
            [(*batch, np.array(True)) for batch in validation],
            lambda batch, training: _objective(encode, decode, batch, training),
            weight_decay=0.02,
            usual_patience=10,
            steps_vary=True,
        ),
        Interface("speech", symbols, None, asdict(front_end), example, [front_end.spectrogram(example)[None]]),
        clips.source,
        lambda model, split: _report(model, clips, split, front_end, batching.max_clips),
        lambda: _baseline(clips, front_end),
        lambda: _score_empty_transcript(clips),
        about=f"Two convolutions and {encoder_layers} encode a log-mel spectrogram. A "
        "decoder spells out the words, greedily and inside the graph.",
        limits=f"{_describe_data_limits(clips)} Long recordings are split at their pauses.",
    )


def _describe_data_limits(clips: Clips) -> str:
    if clips.source.is_sample:
        split_sizes = describe_split(clips.train, clips.validation, clips.test, "clip")
        return f"{_SAMPLE_LIMITS.format(max_clips=_SAMPLE_BATCHING.max_clips)} {split_sizes}"
    return _OWN_DATA_LIMITS if clips.source.is_own else _PUBLIC_DATA_LIMITS


def _singles(clips: list[Clip]) -> list[Utterance]:
    return [joined([clip], np.zeros(2)) for clip in clips]


def _batches(
    strings: list[Utterance], features: list[np.ndarray], symbols: list[str], batch_size: int
) -> list[base.Batch]:
    """Spectrograms, target symbols and the span of each target, for strings of about one length."""
    ids = {symbol: number for number, symbol in enumerate(symbols)}
    targets = [np.array([*(ids.get(char, ids[" "]) for char in s.text), END], np.int32) for s in strings]
    spans = [np.array(string.spans, np.float32) for string in strings]
    order = np.argsort([len(feature) for feature in features], kind="stable")
    return [
        tuple(
            keras.utils.pad_sequences([arrays[row] for row in rows], dtype=arrays[0].dtype, padding="post")
            for arrays in (features, targets, spans)
        )
        for rows in (order[start : start + batch_size] for start in range(0, len(order), batch_size))
    ]


def _objective(encode: Any, decode: Decoder, batch: Any, training: bool) -> tuple[Any, Any]:
    spectrograms, targets, spans, is_forced = batch
    encoded = encode(spectrograms, training=training)

    def own_guesses() -> Any:
        # A best guess has no gradient, so guessing first and teaching on the guesses is the same as stepping.
        guesses = decode([tf.stop_gradient(tensor) for tensor in encoded])[0]
        return tf.pad(guesses, [[0, 0], [0, tf.shape(targets)[1]]])[:, : tf.shape(targets)[1]]

    fed = tf.cond(is_forced, lambda: targets, own_guesses)
    scores, attention = decode.teach(encoded, tf.pad(fed[:, :-1], [[0, 0], [1, 0]], constant_values=START), training)
    losses = -0.95 * tf.gather(scores, targets, batch_dims=2) - 0.05 * ops.mean(scores, axis=-1)
    # Joining tells us where each word lies. Pointing the attention there saves most of the training.
    valid = ops.cast(encoded[1], "float32")
    places = ops.expand_dims((ops.cumsum(valid, axis=1) - 0.5) / ops.sum(valid, axis=1, keepdims=True), 1)
    inside = ops.cast((places >= spans[..., :1]) & (places <= spans[..., 1:]), "float32")
    losses -= 0.5 * decode.attends * ops.log(ops.sum(attention * inside, axis=-1) + 1e-3)
    counted = ops.cast(targets != START, "float32")
    is_wrong = ops.cast(ops.argmax(scores, axis=-1) != targets, "float32") * counted
    return ops.sum(losses * counted) / ops.sum(counted), ops.mean(ops.max(is_wrong, axis=1))


def _transcripts(model: edgernn.Model, strings: list[Utterance]) -> list[str]:
    results = model.predict_batch([(string.samples, RATE) for string in strings])
    return [result.text for result in results if isinstance(result, Transcript)]


def _accuracy(model: edgernn.Model, strings: list[Utterance]) -> float:
    return float(np.mean([text == string.text for text, string in zip(_transcripts(model, strings), strings)]))


def character_error_rate(found: list[str], wanted: list[str]) -> float:
    sparse = [tf.strings.unicode_decode(texts, "UTF-8").to_sparse() for texts in (found, wanted)]
    return float(np.sum(tf.edit_distance(*sparse, normalize=False)) / sum(map(len, wanted)))


def _scored_part(clips: Clips, split: base.Split) -> tuple[str, list[Clip]]:
    held_out = clips.test if split == "test" else clips.validation
    return (split, held_out) if held_out else ("training", clips.train)


def _baseline(clips: Clips, front_end: FrontEnd) -> base.Baseline:
    """The transcript of the training clip that sounds most alike, with all clips stretched to one length."""

    def features(part: list[Clip]) -> list[np.ndarray]:
        frames = (front_end.spectrogram(trimmed(clip.samples, 30)) for clip in part)
        return [each[np.linspace(0, len(each) - 1, 20).astype(int)].ravel() for each in frames]

    _, part = _scored_part(clips, "test")
    nearest_indices = pairwise_distances_argmin(features(part), features(clips.train))
    is_right = [clips.train[index].text == clip.text for index, clip in zip(nearest_indices, part)]
    return base.Baseline("nearest training clip", float(np.mean(is_right)))


def _score_empty_transcript(clips: Clips) -> base.Baseline:
    _, part = _scored_part(clips, "test")
    return base.Baseline("the empty transcript", float(np.mean([not clip.text for clip in part])))


def _report(model: edgernn.Model, clips: Clips, split: base.Split, front_end: FrontEnd, max_clips: int) -> base.Report:
    name, part = _scored_part(clips, split)
    strings = clean_strings(part, 2 * len(part), max_clips)
    error_rate = character_error_rate(_transcripts(model, strings), [string.text for string in strings])
    scores = {
        f"{name} accuracy": _accuracy(model, _singles(part)),
        f"{name} clips": len(part),
        "character error rate on joined strings": error_rate,
    }
    # The picture would show a user's recording, so for their own data it is of the sample.
    shown = create_example_utterance() if clips.source.is_own else clean_strings(part, 3, max_clips)[2]
    spectrogram = front_end.spectrogram(shown.samples)
    symbols, lengths, attention, _ = model.run(spectrogram[None])
    length = max(lengths[0], 1)
    spelled = [model.labels[symbol] for symbol in symbols[0, :length]]
    return base.Report(scores, {"attention.png": plots.attention_map(spectrogram, attention[0, :length], spelled)})
