"""Save an object in each of the ways in which people save a scaler, a tokenizer or labels."""

import gzip
import pickle
from compression import zstd

import joblib

FORMS = [
    "live",
    *(f"pickle {protocol}" for protocol in range(6)),
    *(f"joblib {packer}" for packer in ("plain", "zlib", "gzip", "bz2", "xz", "lzma")),
    "joblib-2 plain",
    "gzip",
    "zstd",
]


def saved(value, form, path):
    """The path of the file, or for "live" the object itself."""
    kind, _, detail = form.partition(" ")
    if kind == "live":
        return value
    if kind == "to_json":
        path.write_text(value.to_json())
    elif kind == "pickle":
        path.write_bytes(pickle.dumps(value, int(detail)))
    elif kind in ("gzip", "zstd"):
        path.write_bytes({"gzip": gzip, "zstd": zstd}[kind].compress(pickle.dumps(value)))
    else:
        joblib.dump(value, path, 0 if detail == "plain" else (detail, 3), 2 if kind == "joblib-2" else None)
    return path
