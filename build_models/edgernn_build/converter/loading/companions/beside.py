"""Notice a scaler, a tokenizer or labels that lie beside the model and were not passed."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from edgernn.errors import EdgeRNNError
from edgernn.notices import report_notice
from edgernn_build.converter.loading.companions.contents import Source
from edgernn_build.converter.loading.companions.decompression import decompress_prefix
from edgernn_build.converter.loading.companions.scalers import Scaler, read_scaler
from edgernn_build.converter.loading.companions.stand_ins import Refusal
from edgernn_build.errors import ConversionError

_DATA_SUFFIXES = (".json", ".txt", ".csv", ".tsv", ".npy", ".npz")
_PICKLE_SUFFIXES = (".pkl", ".pickle", ".p", ".pk", ".joblib", ".jbl", ".sav", ".save", ".bin", ".dat", "")
_PACKED_SUFFIXES = (".gz", ".z", ".bz2", ".xz", ".lzma", ".zst")
# For each option: the class that a file's first bytes name, and failing that, what such a file is called.
_SIGNS = {
    "--scaler": (rb"sklearn\.preprocessing[\s\S]{1,30}Scaler", r"scaler"),
    "--labels": (rb"sklearn\.preprocessing[\s\S]{1,30}LabelEncoder", r"label|classes|tag(s|2|_?to)"),
    "--tokenizer": (
        rb'preprocessing\.text[\s\S]{1,6}Tokenizer|"Tokenizer\\?"',
        r"tokeni[sz]er|vocab|(word|char)_?(ind|2|to)",
    ),
}
_HEAD = 1 << 20  # bzip2 unpacks nothing before a whole block
_MOST_FILES = 200


def find_unused_files(model: Path, passed: list[Source]) -> dict[Path, str]:
    """Return the files in the model's directory that were not passed, each with the option that it seems to suit."""
    used = {Path(source).resolve() for source in (model, *passed) if isinstance(source, str | os.PathLike)}
    suffixes = _DATA_SUFFIXES + _PICKLE_SUFFIXES + _PACKED_SUFFIXES
    candidates = sorted(path for path in model.parent.glob("*") if path.suffix.lower() in suffixes)[:_MOST_FILES]
    return {path: option for path in candidates if path.resolve() not in used and (option := _option_for(path))}


def check_unused_scalers(unused_files: dict[Path, str], fits_input: Callable[[Scaler], bool]) -> None:
    """Reject the conversion if a file holds a scaler for the input: `predict` would accept unscaled values silently."""
    for path in (path for path, option in unused_files.items() if option == "--scaler"):
        try:
            scaler = read_scaler(path)
        except EdgeRNNError:
            continue
        if fits_input(scaler):
            raise ConversionError(
                f"{path} holds a scaler that fits the model's input, but --scaler was not passed; pass --scaler {path} "
                "if the model was trained with it, or else --ignore-unused-files"
            )


def report_unused_files(unused_files: dict[Path, str], missing_options: list[str]) -> None:
    for path, option in unused_files.items():
        if option in missing_options:
            options = "--scaler or --target-scaler" if option == "--scaler" else option
            report_notice(f"{path} lies beside the model and was not used; if it belongs to it, pass it as {options}")


def _option_for(path: Path) -> str | None:
    try:
        if not path.is_file():
            return None
        with path.open("rb") as file:
            start = decompress_prefix(file.read(_HEAD), 4096)
    except OSError, ValueError, Refusal:
        return None
    by_content = (option for option, (content, _) in _SIGNS.items() if re.search(content, start))
    by_name = (option for option, (_, name) in _SIGNS.items() if re.search(name, path.name, re.IGNORECASE))
    return next(by_content, None) or next(by_name, None)
