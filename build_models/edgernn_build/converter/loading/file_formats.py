"""Identify a file's format from its content, for an error that names it. Nothing is unpickled or executed."""

import re
import zipfile
from dataclasses import dataclass
from typing import IO

from edgernn.tables.signatures import DOCUMENT_FORMATS

HEADER_BYTES = 1 << 20
# Protocols 2 to 5 state their number. Protocols 0 and 1 start with a class, a container or a string, and memoize it.
PICKLE_SIGNATURE = re.compile(
    rb"\x80[\x02-\x05]|\({0,8}(c[\w.]+\n\w+\n(p\d+\n|q[\0\1]|\()|\([dl]p\d+\n|[}\]]q[\0\1]|V.*\np0\n|X[\s\S]\0\0\0.*q\0)"
)
NPY_SIGNATURE = b"\x93NUMPY"


@dataclass(frozen=True)
class FileFormat:
    description: str
    remedy: str | None = None
    """None where the remedy is to pass a file of the expected format."""

    def format_error(self, default_remedy: str) -> str:
        return f"it is {self.description}; {self.remedy or default_remedy}"


NPZ = FileFormat("a NumPy .npz archive")
PICKLE = FileFormat("a pickle, and loading one runs code")
ARTIFACT = FileFormat("an edgernn artifact, which is already converted")
_PYTORCH = FileFormat("a PyTorch file")

# Each pattern matches at the start of the file. A printable signature also requires bytes that no token list has.
_SIGNATURES = {
    rb"version https://git-lfs": FileFormat("a Git LFS pointer", "fetch the file with `git lfs pull`"),
    rb"(?i)(\xef\xbb\xbf)?\s*+(<!doctype html|<html[ >].{0,500}<head[ >].*</head>)": FileFormat(
        "an HTML page", "download the raw file, not the page that displays it"
    ),
    rb"\x89HDF\r\n\x1a\n": FileFormat("an HDF5 file, such as a Keras model or its weights"),
    rb".{4}TFL3": FileFormat("a TensorFlow Lite (LiteRT) model"),
    rb".{3}\0ORTM": FileFormat("an ONNX Runtime (.ort) model"),
    rb".{3}\0ET\d\d": FileFormat("a PyTorch ExecuTorch program"),
    rb".{4}\0{4}\{[ \"}]": FileFormat("a safetensors file"),
    rb"GGUF.\0\0\0": FileFormat("a GGUF model"),
    rb"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19": _PYTORCH,
    rb"\x08\x01\x12[\x80-\xff]{1,4}[\x01-\x7f]\x0a": FileFormat("the saved_model.pb of a TensorFlow SavedModel"),
    rb"\x08[\x01-\x14]\x12[\x80-\xff]?[\x01-\x7f]\x0a": FileFormat("a Core ML model"),
    rb"\x08[\x03-\x14][\x12\x1a\x22\x28\x32\x3a\x42]": FileFormat("an ONNX model"),
    rb"\x0a.{1,5}\x0a.{1,200}\x12(\x0bPlaceholder|\x05Const)": FileFormat("a frozen TensorFlow GraphDef"),
    rb"\x0a.\x0a\x05<\w{3}>\x15": FileFormat("a SentencePiece model"),
    rb"\0asm": FileFormat("a WebAssembly module"),
    rb"\x7fELF": FileFormat("an ELF object file or executable"),
    **{signature: FileFormat(description) for signature, description, _ in DOCUMENT_FORMATS},
    rb".{257}ustar[\0 ][0 ][0\0]": FileFormat("a tar archive", "extract it first"),
    rb"7z\xbc\xaf\x27\x1c": FileFormat("a 7-Zip archive", "extract it first"),
    rb"Rar!\x1a\x07": FileFormat("a RAR archive", "extract it first"),
}
# The first pattern that matches the name of any member decides.
_ZIP_MEMBERS = {
    r"model\.weights\.(h5|json|npz)": FileFormat("a Keras model"),
    r"(.*/)?(data\.pkl|archive_format)": _PYTORCH,
    r"xl/workbook\.xml": FileFormat("an Excel workbook"),
    r"[^/]*\.npy": NPZ,
}
# Keys that together identify a JSON object.
_JSON_KEYS = {
    ("modelTopology", "weightsManifest"): FileFormat("a TensorFlow.js model"),
    ("task", "inputs", "outputs"): FileFormat("the manifest of an edgernn artifact, which is already converted"),
    ("added_tokens", "pre_tokenizer", "model"): FileFormat("a Hugging Face tokenizer"),
    ("cells", "nbformat"): FileFormat("a Jupyter notebook"),
}


def identify_format(file: IO[bytes]) -> FileFormat | None:
    """Return the format that the signature of `file` indicates, except for pickle, NPY, JSON and plain text."""
    header = file.read(HEADER_BYTES)
    if header.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return _identify_zip_format(file)
    matches = (format_ for pattern, format_ in _SIGNATURES.items() if re.match(pattern, header[:8192], re.DOTALL))
    return next(matches, None)


def identify_json_format(document: object) -> FileFormat | None:
    """Return the format of the parsed JSON `document`, unless it may be a scaler, labels or a vocabulary."""
    if not isinstance(document, dict) or all(type(value) is int for value in document.values()):
        return None
    if "config" in document and document.get("class_name") in ("Sequential", "Functional", "Model"):
        return FileFormat("the architecture of a Keras model")
    return next((format_ for keys, format_ in _JSON_KEYS.items() if document.keys() >= set(keys)), None)


def _identify_zip_format(file: IO[bytes]) -> FileFormat:
    try:
        with zipfile.ZipFile(file) as archive:
            names = archive.namelist()
    except zipfile.BadZipFile, NotImplementedError, ValueError:
        return FileFormat("a ZIP or .keras archive that is damaged or cut short", "save or download it again")
    for pattern, format_ in _ZIP_MEMBERS.items():
        if any(re.fullmatch(pattern, name) for name in names):
            return format_
    return FileFormat(f"a ZIP archive of {names[:3]}", "extract it first")
