"""Join clips into strings of words, and roughen them as other rooms and microphones would."""

from dataclasses import dataclass

import numpy as np

from edgernn_build.datasets.clips import RATE, Clip, load_sample_clips
from edgernn_build.recipes import sounds

MOST_CLIPS = 5
_LEAST_SECONDS_A_CHARACTER = 0.06
_LONGEST_SECONDS = 4.5  # no further clip is added past this


@dataclass(frozen=True)
class Utterance:
    samples: np.ndarray
    text: str
    spans: list[tuple[float, float]]
    """For each character, and for the end, the share of the audio in which its clip lies."""

    @property
    def fastest(self) -> float:
        """The most that it can be sped up. Any faster, and a model learns to hear a word in every syllable."""
        spoken = sum(stop - start for start, stop in set(self.spans)) * len(self.samples) / RATE
        return spoken / (_LEAST_SECONDS_A_CHARACTER * len(self.spans))


def joined(clips: list[Clip], gaps: np.ndarray) -> Utterance:
    """`gaps` are seconds of silence before each clip and after the last. Below zero, two clips overlap."""
    bounds, end = [], int(gaps[0] * RATE)
    for clip, gap in zip(clips, gaps[1:]):
        bounds.append((end, end + len(clip.samples)))
        end = bounds[-1][1] + max(int(gap * RATE), -len(clip.samples) // 4)
    samples = np.zeros(max(end, *(stop for _, stop in bounds)), np.float32)
    for clip, (start, stop) in zip(clips, bounds):
        samples[start:stop] += clip.samples
    # The space or the end after a word attends to that word too.
    shares = [(start / len(samples), stop / len(samples)) for start, stop in bounds]
    spans = [share for share, clip in zip(shares, clips) for _ in f"{clip.text} "]
    return Utterance(samples, " ".join(clip.text for clip in clips), spans)


def pick(clips: list[Clip], count: int, generator: np.random.Generator, one_speaker_share: float = 0.6) -> list[Clip]:
    """Up to `count` clips, usually of one speaker."""
    chosen = [clips[generator.integers(len(clips))]]
    same_speaker = generator.random() < one_speaker_share
    while len(chosen) < count:
        clip = clips[generator.integers(len(clips))]
        if sum(len(other.samples) for other in [*chosen, clip]) > _LONGEST_SECONDS * RATE:
            break
        if not same_speaker or clip.speaker == chosen[0].speaker:
            chosen.append(clip)
    return chosen


def clean_strings(clips: list[Clip], count: int, max_clips: int = MOST_CLIPS) -> list[Utterance]:
    """The same `count` strings of 2 to `max_clips` clips on every call."""
    generator = np.random.default_rng(0)
    picks = [pick(clips, 2 + number % (max_clips - 1), generator) for number in range(count)]
    return [join_with_pauses(chosen, generator) for chosen in picks]


def join_with_pauses(clips: list[Clip], generator: np.random.Generator) -> Utterance:
    """Concatenate `clips` without augmentation, with up to 0.2 s of silence between them."""
    return joined(clips, np.r_[0, generator.uniform(0, 0.2, len(clips) - 1), 0])


def create_example_utterance() -> Utterance:
    """Return "seven two" in a synthetic voice. Artifacts store it, so it must not be a user's recording."""
    clips = load_sample_clips()
    return joined([clips["7_en-gb_200"], clips["2_en-gb_175"]], np.array([0, 65 / RATE, 0]))


def rough_string(clips: list[Clip], generator: np.random.Generator) -> Utterance:
    """Words said one by one or run together, in a changed voice, often over noise. A few have no speech at all."""
    if generator.random() < 0.06:
        is_steady = generator.random() < 0.2
        length = int(generator.uniform(0.05, 2) * RATE)
        chosen = [Clip(sounds.noise(length, generator) if is_steady else sounds.other_sound(generator), "")]
        gaps = np.zeros(2)
    else:
        is_fluent = generator.random() < 0.55
        count = max(1, int(generator.integers(MOST_CLIPS + 1)))
        chosen = _changed(pick(clips, count, generator, 1 if is_fluent else 0.6), is_fluent, generator)
        shortest, longest = (-0.03, 0.03) if is_fluent else (0, generator.choice([0, 0.1, 0.2, 0.4]))
        gaps = generator.uniform(shortest, longest, len(chosen) + 1)
    gaps[[0, -1]] = generator.uniform(0, 0.22, 2) * (generator.random() < 0.4)
    utterance = joined(chosen, gaps)
    if generator.random() < 0.45:
        quietest = min(float(clip.samples.std()) for clip in chosen)
        level = quietest * 10 ** (-generator.uniform(8, 45) / 20)
        utterance.samples[:] += level * sounds.noise(len(utterance.samples), generator)
    return utterance


def _changed(clips: list[Clip], is_fluent: bool, generator: np.random.Generator) -> list[Clip]:
    """A fluent string keeps one voice throughout, or a change of voice would give away where each word begins."""
    pitch = generator.uniform(75, 230) if generator.random() < 0.3 else None
    speeds = generator.uniform(0.84, 1.2, 1 if is_fluent else len(clips)) if generator.random() < 0.8 else np.ones(1)
    changed = []
    for clip, speed in zip(clips, np.resize(speeds, len(clips))):
        samples = clip.samples
        if is_fluent:  # a word in the flow of speech loses its slow start and its fading end
            samples = sounds.trimmed(samples, generator.uniform(22, 42))
            samples = samples * 0.1 / (samples.std() + 1e-9)
        samples = sounds.resampled(samples, speed)
        if pitch:
            samples = sounds.at_another_pitch(samples, pitch, generator)
        changed.append(Clip(samples * np.float32(10 ** generator.normal(0, 0.15)), clip.text))
    return changed
