"""Pictures and recordings as people really make them."""

import warnings
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr
from PIL import Image, ImageDraw, ImageOps

from edgernn import EdgeRNNError, InputError
from edgernn.features.audio import read_audio
from edgernn.features.morphology import dilate_image, label_components

ROOT = Path(__file__).parents[2]
with np.load(ROOT / "build_models" / "edgernn_build" / "samples" / "digits.npz") as _file:
    DIGITS, LABELS = _file["x"][:40], _file["y"][:40].astype(str)
SPEECH, RATE = soundfile.read(ROOT / "examples" / "inputs" / "digits.wav")
SPOKEN = "seven two"
RANDOM = np.random.default_rng(0)


def off_centre(digit, size=(640, 400), side=170):
    canvas = Image.new("L", size)
    canvas.paste(Image.fromarray(digit).resize((side, side), Image.Resampling.BICUBIC), (30, 200))
    return canvas


def transparent(digit, colour):
    image = Image.new("RGBA", (640, 400), colour)
    image.putalpha(off_centre(digit))
    return image


def photographed(digit):
    light = np.linspace(110, 230, 640) * np.linspace(0.85, 1, 400)[:, None]
    gray = light * (1 - 0.6 * np.asarray(off_centre(digit)) / 255) + RANDOM.normal(0, 4, light.shape)
    gray[20:24, 500:504] = 40  # a speck
    return Image.fromarray((gray[..., None] * [1, 0.95, 0.85]).clip(0, 255).astype(np.uint8))


def cropped(digit):
    image = off_centre(digit)
    return ImageOps.invert(image.crop(image.point(lambda level: level > 60).getbbox()))


PICTURES = {
    "as it is.png": Image.fromarray,
    "inverted.png": lambda digit: Image.fromarray(255 - digit),
    "light on dark.png": off_centre,
    "dark on light.jpg": lambda digit: ImageOps.invert(off_centre(digit)),
    "black on nothing.png": lambda digit: transparent(digit, "black"),
    "white on nothing.png": lambda digit: transparent(digit, "white"),
    "photo.jpg": photographed,
    "cropped.png": cropped,
    "sixteen bits.png": lambda digit: Image.fromarray(np.asarray(off_centre(digit)).astype(np.uint16) * 257),
}


@pytest.mark.parametrize("name", PICTURES)
def test_picture_of_a_digit(name, shipped, tmp_path):
    found = []
    for digit in DIGITS:
        PICTURES[name](digit).save(tmp_path / name)
        found.append(shipped("mnist").predict(tmp_path / name).label)
    assert np.count_nonzero(found != LABELS) <= 1


def test_thin_pen_on_a_large_turned_page(shipped, tmp_path):
    page = Image.new("L", (3000, 2000), 255)
    ImageDraw.Draw(page).line([(1700, 300), (2200, 300), (1900, 1100)], fill=0, width=5)
    exif = Image.Exif()
    exif[0x0112] = 6  # as a phone held upright records it
    page.rotate(90, expand=True).save(tmp_path / "seven.jpg", exif=exif)
    assert shipped("mnist").predict(tmp_path / "seven.jpg").label == "7"


def test_blank_picture_is_refused(shipped):
    for blank in (Image.new("L", (28, 28)), Image.new("RGB", (90, 50), "white"), Image.new("RGBA", (50, 50))):
        with pytest.raises(EdgeRNNError, match="blank"):
            shipped("mnist").predict(blank)


def with_silence(level):
    padded = np.pad(SPEECH, 3 * RATE)
    return padded + RANDOM.normal(0, level, len(padded))


RECORDINGS = {
    "44 kHz": (soxr.resample(SPEECH, RATE, 44100), 44100, "PCM_16"),
    "stereo, 24 bits": (np.stack([SPEECH, SPEECH / 2], axis=1), RATE, "PCM_24"),
    "one channel dead": (np.stack([0 * SPEECH, SPEECH], axis=1), RATE, "FLOAT"),
    "opposite channels": (np.stack([SPEECH, -SPEECH], axis=1), RATE, "PCM_16"),
    "GSM, which cannot seek": (SPEECH, RATE, "GSM610"),
    "quiet": (SPEECH / 100, RATE, "PCM_16"),
    "digital silence around": (with_silence(0), RATE, "PCM_16"),
    "room noise around": (with_silence(1e-3), RATE, "PCM_16"),
}


@pytest.mark.parametrize("name", RECORDINGS)
def test_recording_gives_the_same_transcript(name, shipped, tmp_path):
    soundfile.write(tmp_path / "clip.wav", *RECORDINGS[name])
    assert shipped("speech").predict(tmp_path / "clip.wav").text == SPOKEN


def test_flac_of_unknown_length(shipped, tmp_path, monkeypatch):
    soundfile.write(tmp_path / "clip.flac", SPEECH, RATE)
    data = bytearray((tmp_path / "clip.flac").read_bytes())
    data[22:42] = bytes(20)  # the length and the checksum, as an encoder that writes to a pipe leaves them
    (tmp_path / "clip.flac").write_bytes(data)
    assert shipped("speech").predict(tmp_path / "clip.flac").text == SPOKEN
    monkeypatch.setattr("edgernn.features.audio.MAX_AUDIO_SECONDS", 0.5)
    with pytest.raises(EdgeRNNError, match="the limit is"):
        read_audio(tmp_path / "clip.flac")


def test_samples_with_their_rate(shipped):
    model = shipped("speech")
    assert model.predict((SPEECH * 20000).astype(np.int16), rate=RATE).text == SPOKEN
    long = np.tile(np.pad(SPEECH, RATE // 2), 6)
    results = model.predict_batch([(SPEECH, RATE), (np.zeros(RATE), RATE), (long, RATE)])
    assert [result.text for result in results] == [SPOKEN, "", " ".join([SPOKEN] * 6)]


@pytest.mark.parametrize("seconds", [0.001, 0.3, 1, 20])
def test_silence_alone_gives_no_words(seconds, shipped):
    count = int(seconds * RATE)
    hum = 0.01 * np.sin(np.arange(count) * 2 * np.pi * 50 / RATE)
    for samples in (np.zeros(count), np.full(count, 0.1), RANDOM.normal(0, 1e-4, count), hum):
        assert shipped("speech").predict(samples, rate=RATE).text == ""


@pytest.mark.parametrize(("name", "file_name"), [("mnist", "digit.png"), ("speech", "digits.wav")])
def test_a_path_or_bytes_is_read_but_never_a_string(name, file_name, shipped):
    model, path = shipped(name), ROOT / "examples" / "inputs" / file_name
    assert model.predict_batch([path.read_bytes()]) == [model.predict(path)]
    with pytest.raises(InputError, match=r"pass a pathlib\.Path"):
        model.predict(str(path))
    with pytest.raises(InputError, match="cannot read the bytes"):
        model.predict(bytes(path))


def test_postscript_is_not_opened(shipped, tmp_path):
    off_centre(DIGITS[0]).save(tmp_path / "digit.eps")
    with pytest.raises(InputError, match="its format is unknown"):
        shipped("mnist").predict(tmp_path / "digit.eps")


def test_reading_a_picture_leaves_the_warning_filters_alone(shipped, monkeypatch):
    filters_during_call, open_image = [], Image.open

    def record_filters(*arguments, **options):
        filters_during_call.append(list(warnings.filters))
        return open_image(*arguments, **options)

    model = shipped("mnist")
    monkeypatch.setattr(Image, "open", record_filters)
    assert model.predict(ROOT / "examples" / "inputs" / "digit.png").label == "3"
    assert filters_during_call == [warnings.filters]


@pytest.mark.parametrize("seed", range(20))
def test_morphology_matches_scipy(seed):
    ndimage = pytest.importorskip("scipy.ndimage")
    generator = np.random.default_rng(seed)
    image, radius = generator.random(generator.integers(1, 30, 2)), int(generator.integers(20))
    np.testing.assert_array_equal(
        dilate_image(image, radius), ndimage.maximum_filter(image, 2 * radius + 1, mode="constant")
    )
    actual, (expected, _) = label_components(image > 0.6), ndimage.label(image > 0.6, np.ones((3, 3)))
    assert len(set(zip(actual.flat, expected.flat))) == len(np.unique(actual)) == len(np.unique(expected))
    np.testing.assert_array_equal(actual > 0, image > 0.6)
