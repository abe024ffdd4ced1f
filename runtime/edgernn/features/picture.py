"""Bring a drawn or photographed digit to MNIST's form: light on dark, 20 pixels tall, centred in 28."""

from contextlib import nullcontext
from typing import TYPE_CHECKING, cast

import numpy as np

from edgernn.errors import InputError
from edgernn.extras import import_media
from edgernn.features.media_source import MediaFile, describe_media_file
from edgernn.features.morphology import dilate_image, label_components
from edgernn.limits import MAX_PICTURE_PIXELS

if TYPE_CHECKING:
    from PIL.Image import Image

# Raster formats only: Pillow would pass EPS to Ghostscript, which runs it as a program.
_FORMATS = ("PNG", "JPEG", "GIF", "BMP", "PPM", "TIFF", "WEBP", "AVIF", "JPEG2000", "ICO", "PCX", "QOI", "TGA")
_SIDE, _BOX = 28, 20
_SEARCH_SIDE = 128  # the digit is looked for at this size, and then cut out at full size
_FIT_SIDE = 24  # the background is fitted to a grid of at least this many pixels a side
_STROKE = 2.2  # thinner strokes, in MNIST's pixels, are thickened to this


def read_digit(source: MediaFile | Image) -> np.ndarray:
    """From a path, a binary file or a Pillow image, to float32 [28, 28] between 0 and 1."""
    gray = _brightness(source)
    if gray.shape == (_SIDE, _SIDE) and (ready := _as_mnist(gray)) is not None:
        return ready
    small = _resized(gray, _SEARCH_SIDE / max(gray.shape)) if max(gray.shape) > _SEARCH_SIDE else gray
    paper = _paper(small)
    contrast = small - paper
    sign = 1 if (contrast * contrast * contrast).sum() > 0 else -1  # ink is the rarer, farther side
    peak = (sign * contrast).max()
    is_smooth = np.abs(np.diff(small.ravel())) <= peak / 15
    if peak < 0.01 or np.count_nonzero(is_smooth) < 0.25 * is_smooth.size:
        raise InputError("the picture is blank: no stroke stands out from its background; pass one of a digit")
    strokes = _main_strokes(sign * contrast > 0.35 * peak)

    # Cut the digit out of the full picture, where thin strokes have kept their contrast.
    (top, bottom), (left, right) = _extent(strokes)
    rows, columns = (full / part for full, part in zip(gray.shape, small.shape))
    near = dilate_image(strokes, 1)
    top, bottom, left, right = max(top - 1, 0), bottom + 1, max(left - 1, 0), right + 1
    cut = gray[round(top * rows) : round(bottom * rows), round(left * columns) : round(right * columns)]
    cut = _resized(cut, _SEARCH_SIDE / max(cut.shape))
    region = np.s_[top:bottom, left:right]
    ink = sign * (cut - _resized_to(paper[region], cut.shape)) * _resized_to(near[region], cut.shape)
    ink = np.clip((ink / _select_quantile(ink[ink > 0.35 * ink.max()], 0.8) - 0.15) / 0.8, 0, 1)
    return _centred(_thickened(ink))


def _brightness(source: MediaFile | Image) -> np.ndarray:
    image_module, operations = (import_media(f"PIL.{name}", "reading a picture") for name in ("Image", "ImageOps"))
    is_image = isinstance(source, image_module.Image)
    try:
        image: Image
        with nullcontext(cast("Image", source)) if is_image else image_module.open(source, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PICTURE_PIXELS:
                raise ValueError(f"it has over {MAX_PICTURE_PIXELS:,} pixels")
            upright = operations.exif_transpose(image)
    except (OSError, ValueError, SyntaxError, Warning, image_module.DecompressionBombError) as error:
        cause = "its format is unknown" if isinstance(error, image_module.UnidentifiedImageError) else error
        name = "the image" if is_image else describe_media_file(source)
        raise InputError(f"cannot read {name} as a picture ({cause}); pass a PNG or JPEG file") from None
    if upright.mode.startswith(("I", "F")):
        levels = np.asarray(upright, np.float32)
        return levels / (np.abs(levels).max() or 1)
    if not upright.has_transparency_data:
        return np.asarray(upright.convert("L"), np.float32) / 255
    gray, alpha = (np.asarray(band, np.float32) / 255 for band in upright.convert("RGBA").convert("LA").split())
    if alpha.min() == 1 or not alpha.any():
        return gray * alpha
    visible = gray[alpha > 0.5 * alpha.max()]
    if np.ptp(visible) < 0.25 or alpha.mean() < 0.3 * alpha.max():  # only the ink is opaque
        return alpha / alpha.max()
    return gray * alpha + np.median(visible) * (1 - alpha)


def _as_mnist(gray: np.ndarray) -> np.ndarray | None:
    """A picture that already has the form is left exactly as it is."""
    ink = 1 - gray if np.median(gray) > 0.5 else gray
    if np.median(ink) > 0 or ink.max() < 0.9:
        return None
    size = max(stop - start for start, stop in _extent(ink > 0))
    return ink if abs(size - _BOX) <= 2 and np.abs(_centre_of_mass(ink) - _SIDE / 2).max() <= 1 else None


def _paper(gray: np.ndarray) -> np.ndarray:
    """The background under uneven light: a quadratic surface, refitted to the pixels that are not ink."""
    y, x = (np.linspace(-1, 1, size, dtype=np.float32) for size in gray.shape)
    row_stride, column_stride = (max(1, size // _FIT_SIDE) for size in gray.shape)
    levels = gray[row_stride // 2 :: row_stride, column_stride // 2 :: column_stride].ravel()
    v, u = map(
        np.ravel, np.meshgrid(y[row_stride // 2 :: row_stride], x[column_stride // 2 :: column_stride], indexing="ij")
    )
    terms = np.stack([np.ones_like(u), u, v, u * u, u * v, v * v], axis=1, dtype=np.float64)
    edge_level = _select_quantile(np.concatenate([gray[0], gray[-1], gray[:, 0], gray[:, -1]]), 0.5)
    level_range = np.ptp(gray)
    # Most of the picture is paper, unless it is cropped to a thick digit; then its edge is.
    is_cropped = np.count_nonzero(np.abs(levels - edge_level) < 0.1 * level_range) > 0.3 * len(levels)
    surface: float | np.ndarray = edge_level if is_cropped else _select_quantile(levels, 0.5)
    is_paper = np.zeros(len(levels), bool)
    for _ in range(6):
        residuals, was_paper = np.abs(levels - surface), is_paper
        is_paper = residuals <= max(2 * _select_quantile(residuals, 0.3), 0.05 * level_range)
        if np.array_equal(is_paper, was_paper):
            break
        coefficients = np.linalg.lstsq(terms[is_paper], levels[is_paper])[0]
        surface = terms @ coefficients
    constant, linear_x, linear_y, square_x, cross, square_y = coefficients.tolist()
    return (constant + (linear_y + square_y * y) * y)[:, None] + (linear_x + square_x * x) * x + np.outer(cross * y, x)


def _select_quantile(values: np.ndarray, fraction: float) -> float:
    """Without interpolation, and several times as fast as np.quantile on small arrays."""
    index = round(fraction * (values.size - 1))
    return float(np.partition(values, index, axis=None)[index])


def _main_strokes(is_ink: np.ndarray) -> np.ndarray:
    """The largest blot and those of some size near it: not specks, nor a frame or a shadow at the edge."""
    labels = label_components(is_ink)
    sizes = np.bincount(labels.ravel()).astype(float)
    sizes[0] = 0
    along_edge = np.bincount(np.concatenate([labels[0], labels[-1], labels[:, 0], labels[:, -1]]), minlength=len(sizes))
    sizes[along_edge > 0.6 * min(is_ink.shape)] *= 0.01
    largest = labels == sizes.argmax()
    reach = max(stop - start for start, stop in _extent(largest)) // 3
    is_nearby = np.bincount(labels[dilate_image(largest, reach)], minlength=len(sizes)) > 0
    return (is_nearby & (sizes >= 0.05 * sizes.max()))[labels]


def _thickened(ink: np.ndarray) -> np.ndarray:
    solid = ink > 0.5
    outline = int(np.count_nonzero(dilate_image(solid, 1) & ~solid))
    wanted = _STROKE * max(stop - start for start, stop in _extent(solid)) / _BOX
    radius = max(0, round((wanted - 2.4 * solid.sum() / max(outline, 1)) / 2))
    return dilate_image(np.pad(ink, radius), radius)


def _centred(ink: np.ndarray) -> np.ndarray:
    (top, bottom), (left, right) = _extent(ink > 0.25)
    digit = _resized(ink[top:bottom, left:right], _BOX / max(bottom - top, right - left))
    room = _SIDE - np.array(digit.shape)
    before = np.clip(np.round(_SIDE / 2 - _centre_of_mass(digit)).astype(int), 0, room)
    return np.pad(np.clip(digit / digit.max(), 0, 1), list(zip(before, room - before)))


def _extent(mask: np.ndarray) -> list[tuple[int, int]]:
    occupied_indices = (np.flatnonzero(mask.any(axis=axis)) for axis in (1, 0))
    return [(int(indices[0]), int(indices[-1]) + 1) for indices in occupied_indices]


def _centre_of_mass(ink: np.ndarray) -> np.ndarray:
    return np.array([(axis * ink).sum() for axis in np.indices(ink.shape)]) / ink.sum()


def _resized(values: np.ndarray, factor: float) -> np.ndarray:
    return _resized_to(values, tuple(max(1, round(size * factor)) for size in values.shape))


def _resized_to(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    image_module = import_media("PIL.Image", "reading a picture")
    image = image_module.fromarray(values.astype(np.float32, copy=False))
    return np.asarray(image.resize(shape[::-1], image_module.Resampling.HAMMING))
