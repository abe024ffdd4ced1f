"""Name the format of a binary file that was given as a table."""

import io
import re

from edgernn.errors import InputError

_AUDIO_REMEDY = "this model does not read audio files, so pass the samples as an array, an .npy file or a CSV file"
_TABLE_REMEDY = "save it as CSV, or load it and pass the DataFrame to predict"
# The converter names these too, for a file that was passed as a model, a scaler or labels.
DOCUMENT_FORMATS = (
    (rb"(RIFF|RF64).{4}WAVE", "a WAV audio file", _AUDIO_REMEDY),
    (rb"fLaC[\0\x80]", "a FLAC audio file", _AUDIO_REMEDY),
    (rb"OggS\0", "an Ogg audio file", _AUDIO_REMEDY),
    (rb"FORM.{4}AIF[FC]", "an AIFF audio file", _AUDIO_REMEDY),
    (rb"ID3[\x02-\x04]|\xff[\xfb\xf3\xf2\xe3]", "an MP3 audio file", _AUDIO_REMEDY),
    (rb"\0.{3}ftyp", "an MP4 audio or video file", _AUDIO_REMEDY),
    (rb"\x89PNG", "a PNG image", "pass a CSV file"),
    (rb"\xff\xd8\xff", "a JPEG image", "pass a CSV file"),
    (rb"GIF8[79]a|RIFF.{4}WEBP|BM.{4}\0{4}", "an image", "pass a CSV file"),
    (rb"%PDF-\d", "a PDF document", "pass a CSV file"),
    (rb"PAR1\x15", "a Parquet file", _TABLE_REMEDY),
    (rb"ARROW1\0", "an Arrow (Feather) file", _TABLE_REMEDY),
    (rb"SQLite format 3\0", "an SQLite database", _TABLE_REMEDY),
    (rb"\xd0\xcf\x11\xe0", "a legacy Office file, such as an .xls workbook", "save it as .xlsx or CSV"),
)
_CONTAINER_FORMATS = (
    (rb"\x89HDF\r\n", "an HDF5 file", _TABLE_REMEDY),
    (rb"\x80[\x02-\x05]", "a pickle", _TABLE_REMEDY),
    (rb"\x93NUMPY", "a NumPy array", "pass the array that numpy.load returns, or give the file the suffix .npy"),
    (rb"PK\x03\x04", "a ZIP archive", "extract the table, or use the suffix .xlsx if it is a workbook"),
    (rb"\x1f\x8b", "compressed with gzip", "decompress it"),
    (rb"BZh\d1AY&SY", "compressed with bzip2", "decompress it"),
    (rb"\xfd7zXZ\0", "compressed with xz", "decompress it"),
    (rb"\x28\xb5\x2f\xfd", "compressed with Zstandard", "decompress it"),
)


def reject_binary_format(source: io.BufferedIOBase, name: str) -> None:
    """Raise InputError if `source` starts with the signature of a binary format. No input is consumed."""
    prefix = source.peek(16) if isinstance(source, io.BufferedReader) else b""
    for signature, description, remedy in DOCUMENT_FORMATS + _CONTAINER_FORMATS:
        if re.match(signature, prefix, re.DOTALL):
            raise InputError(f"{name} is {description}, not a text table; {remedy}")
