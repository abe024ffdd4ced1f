"""Explain a path that was passed as a model or its weights, but is neither: name its actual format."""

import io
import re
from contextlib import suppress
from pathlib import Path

from edgernn.artifact.manifest import MANIFEST
from edgernn.tables.text import is_text
from edgernn_build.converter.loading import file_formats
from edgernn_build.converter.loading.companions.contents import parse_json
from edgernn_build.converter.loading.companions.decompression import decompress_prefix, identify_compression
from edgernn_build.converter.loading.companions.scaler_statistics import has_statistics
from edgernn_build.converter.loading.companions.stand_ins import Refusal
from edgernn_build.converter.loading.file_formats import HEADER_BYTES, FileFormat
from edgernn_build.errors import ConversionError

_REMEDY = "pass the Keras model, as model.save writes it"
_COMPANION_REMEDY = "pass the Keras model as the model, and this file as "
# Patterns of the class names in a pickle or in JSON.
_COMPANION_CLASSES = {
    rb"sklearn\.preprocessing.{1,30}Scaler": ("a scikit-learn scaler", "--scaler"),
    rb"sklearn\.preprocessing.{1,30}(Encoder|Binarizer)": ("a scikit-learn label encoder", "--labels"),
    rb'preprocessing\.text.{1,6}Tokenizer|class_name\\?": \\?"Tokenizer': ("a Keras Tokenizer", "--tokenizer"),
}
_MAX_DIRECTORY_ENTRIES = 100


def create_format_error(path: Path) -> ConversionError:
    file_format = _identify_directory(path) if path.is_dir() else _identify_file(path)
    if file_format is None:
        return ConversionError("it is not a .keras, HDF5 or architecture JSON file, or it was cut short; save it again")
    return ConversionError(file_format.format_error(_REMEDY))


def _identify_directory(path: Path) -> FileFormat:
    if (path / MANIFEST).is_file():
        return FileFormat(file_formats.ARTIFACT.description, "use it with `edgernn predict`, or pass its model.keras")
    description = "a directory with neither saved_model.pb nor both config.json and model.weights.h5"
    for file_path in sorted(path.iterdir())[:_MAX_DIRECTORY_ENTRIES]:
        if file_path.is_file():
            with file_path.open("rb") as file:
                if file_format := file_formats.identify_format(file):
                    return FileFormat(f"{description} ({file_path.name} in it is {file_format.description})")
    return FileFormat(description)


def _identify_file(path: Path) -> FileFormat | None:
    with path.open("rb") as file:
        if file_format := file_formats.identify_format(file):
            return file_format
        file.seek(0)
        header = file.read(HEADER_BYTES)
    if not (compression := identify_compression(header)):
        return _identify_data(header)
    with suppress(ValueError, Refusal):
        header = decompress_prefix(header, HEADER_BYTES // 16)
        if file_formats.PICKLE_SIGNATURE.match(header):
            return _identify_data(header)
        if inner_format := file_formats.identify_format(io.BytesIO(header)) or _identify_data(header):
            return FileFormat(f"{inner_format.description}, compressed with {compression}", "decompress it first")
    return FileFormat(f"compressed with {compression}", "decompress it first")


def _identify_data(header: bytes) -> FileFormat | None:
    """Identify a pickle, an array, JSON or text from the start of the file."""
    if not header:
        return FileFormat("empty", "save or download it again")
    is_pickle = file_formats.PICKLE_SIGNATURE.match(header)
    for pattern, (description, option) in _COMPANION_CLASSES.items():
        if re.search(pattern, header[:4096], re.DOTALL):
            return FileFormat(f"a pickle of {description}" if is_pickle else description, _COMPANION_REMEDY + option)
    if is_pickle:
        return file_formats.PICKLE
    if header.startswith(file_formats.NPY_SIGNATURE):
        return FileFormat("a NumPy .npy array")
    if not is_text(text := header.decode("utf-8-sig", "replace")):
        return None
    if not text.lstrip().startswith(("{", "[")):
        return FileFormat("a text file, such as labels, a vocabulary or a table")
    with suppress(ValueError, Refusal):
        if has_statistics(document := parse_json(text)):
            return FileFormat("the JSON of a scaler", _COMPANION_REMEDY + "--scaler")
        return file_formats.identify_json_format(document) or FileFormat("JSON, but not of a Keras architecture")
    return FileFormat("JSON that is cut short, or is not of a Keras architecture")
