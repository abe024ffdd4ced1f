"""Read labelled sequences from an .npz file, whole or a block at a time, and single arrays from an .npy file."""

import math
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from tokenize import TokenError
from typing import IO

import numpy as np

from edgernn.errors import InputError
from edgernn.tables.labelled import Labelled

_INPUT_NAMES = ("x", "x_train", "train_x", "data", "inputs", "sequences", "images", "features")
_LABEL_NAMES = ("y", "y_train", "train_y", "labels", "label", "targets", "target")
_NOT_FINITE = "it holds NaN or infinity; fill it in or remove the row"
_BLOCK_BYTES = 1 << 20
# An archive that exceeds both limits is rejected as a decompression bomb. Deflate reaches 1,032 on zeros.
_MAX_COMPRESSION_RATIO = 500
_MAX_BYTES_AT_ANY_RATIO = 256 << 20
# zipfile raises RuntimeError for encryption. numpy parses the header as a Python literal.
_READ_ERRORS = (OSError, ValueError, TypeError, EOFError, OverflowError, RuntimeError, MemoryError, SyntaxError)


def read_npy(path: Path) -> np.ndarray:
    """Map the file into memory, so that an array past the model's limits is rejected without being read."""
    try:
        with path.open("rb") as file:
            shape, is_fortran_order, dtype = _read_header(file, path.stat().st_size)
            if not math.prod(shape) * dtype.itemsize:
                raise ValueError(f"it is empty, with shape {shape} and dtype {dtype}")
            return np.memmap(file, dtype, "r", file.tell(), shape, "F" if is_fortran_order else "C")
    except (*_READ_ERRORS, TokenError) as error:
        raise InputError(f"cannot read {path} as an array ({error}); write it with numpy.save") from None


def read_npz(path: Path) -> dict[str, np.ndarray]:
    arrays = {}
    with _open_archive(path) as archive:
        for name, member in _list_members(archive).items():
            with archive.open(member) as file:
                _read_header(file, member.file_size)
                file.seek(0)
                arrays[name] = np.lib.format.read_array(file, allow_pickle=False)
    return arrays


def labelled_arrays(
    path: Path, arrays: dict[str, np.ndarray], input_name: str | None, label_name: str | None
) -> tuple[np.ndarray, list[str]]:
    items = arrays[_pick(path, arrays, input_name, _INPUT_NAMES, "--input-column")]
    labels = arrays[_pick(path, arrays, label_name, _LABEL_NAMES, "--label-column")]
    _check_items(path, items)
    labels = _one_label_each(path, labels, len(items))
    bad = ~np.isfinite(items).reshape(len(items), -1).all(axis=1)
    if labels.dtype.kind == "f":
        bad |= ~np.isfinite(labels)
    if bad.any():
        raise InputError(f"{path}, row {bad.argmax()}: {_NOT_FINITE}")
    return items, _convert_to_strings(labels)


class ArrayFile:
    """The arrays to measure a model on, read row by row: x_test and y_test if the file has them."""

    def __init__(self, path: Path, input_name: str | None = None, label_name: str | None = None) -> None:
        self._path = path
        with _open_archive(path) as archive:
            self._members = _list_members(archive)
        if not input_name and "x_test" in self._members:
            input_name, label_name = "x_test", label_name or "y_test"
        only = next(iter(self._members)) if len(self._members) == 1 else None
        self.input_name = _pick(path, self._members, input_name or only, _INPUT_NAMES, "--input-column")
        self._label_name = label_name

    def items(self) -> Iterator[np.ndarray]:
        for block in self._blocks(self.input_name):
            _check_items(self._path, block)
            yield from block

    def with_targets(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        name = _pick(self._path, self._members, self._label_name, _LABEL_NAMES, "--label-column")
        try:
            yield from zip(self.items(), map(np.asarray, chain.from_iterable(self._blocks(name))), strict=True)
        except ValueError:
            raise InputError(f"{self._path}: {self.input_name} and {name} differ in length; match them") from None

    def labelled(self) -> Iterator[Labelled[np.ndarray]]:
        """Rows count from 0, as in numpy."""
        for row, (item, target) in enumerate(self.with_targets()):
            if target.dtype.kind == "f" and not np.isfinite(target).all():
                yield Labelled(row, item, "", _NOT_FINITE)
            else:
                yield Labelled(row, item, _convert_to_strings(_one_label_each(self._path, target[None], 1))[0])

    def _blocks(self, name: str) -> Iterator[np.ndarray]:
        """numpy.load would unpack the whole array."""
        member = self._members[name]
        with _open_archive(self._path) as archive, archive.open(member) as file:
            shape, is_fortran_order, dtype = _read_header(file, member.file_size)
            row_bytes = math.prod(shape[1:]) * dtype.itemsize
            if not row_bytes:
                raise ValueError(f"{name} is empty, with shape {shape} and dtype {dtype}")
            if is_fortran_order or not shape:  # its rows are not contiguous
                file.seek(0)
                yield np.atleast_1d(np.lib.format.read_array(file, allow_pickle=False))
                return
            step = max(1, _BLOCK_BYTES // row_bytes)
            for start in range(0, shape[0], step):
                rows = min(step, shape[0] - start)
                yield np.frombuffer(file.read(rows * row_bytes), dtype).reshape(rows, *shape[1:])


@contextmanager
def _open_archive(path: Path) -> Iterator[zipfile.ZipFile]:
    """Also converts the errors raised while the archive is being read to InputError."""
    try:
        with zipfile.ZipFile(path) as archive:
            _check_expansion(path, archive.infolist())
            yield archive
    except (*_READ_ERRORS, TokenError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"cannot read {path} as an .npz of plain arrays ({error}); write it with "
            "numpy.savez(path, x=sequences, y=labels), with the sequences padded to one length"
        ) from None


def _check_expansion(path: Path, members: list[zipfile.ZipInfo]) -> None:
    for member in members:  # zipfile does not bound the memory of the other methods
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError(f"{member.filename!r:.60} has compression method {member.compress_type}, not deflate")
    file_bytes, expanded_bytes = path.stat().st_size, sum(member.file_size for member in members)
    if expanded_bytes > max(_MAX_BYTES_AT_ANY_RATIO, _MAX_COMPRESSION_RATIO * file_bytes):
        raise InputError(
            f"{path} expands from {file_bytes:,} to {expanded_bytes:,} bytes, over the limit of "
            f"{_MAX_COMPRESSION_RATIO} times its size; write it without compression, with numpy.savez"
        )


def _list_members(archive: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    return {member.filename.removesuffix(".npy").casefold(): member for member in archive.infolist()}


def _read_header(file: IO[bytes], file_bytes: int) -> tuple[tuple[int, ...], bool, np.dtype]:
    """Return the shape, fortran_order and the dtype, checked against `file_bytes` before anything is allocated."""
    npy = np.lib.format
    read_fields = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, is_fortran_order, dtype = read_fields(file)
    if dtype.hasobject:
        raise ValueError("it contains pickled Python objects")
    data_bytes = file_bytes - file.tell()
    if min(shape, default=0) < 0 or math.prod(shape) * dtype.itemsize > data_bytes:
        raise ValueError(f"the header declares shape {shape} and dtype {dtype}, but {data_bytes:,} bytes follow it")
    return shape, is_fortran_order, dtype


def _convert_to_strings(labels: np.ndarray) -> list[str]:
    decoded = np.strings.decode(labels, "utf-8", "replace") if labels.dtype.kind == "S" else labels.astype(str)
    strings: list[str] = decoded.tolist()
    return strings


def _check_items(path: Path, items: np.ndarray) -> None:
    if items.ndim < 2 or items.dtype.kind not in "biuf" or not items.size:
        raise InputError(f"{path}: the sequences are {items.dtype} {items.shape}; pass numbers (rows, steps, ...)")


def _one_label_each(path: Path, labels: np.ndarray, count: int) -> np.ndarray:
    if labels.ndim == 2 and labels.dtype.kind in "biuf" and labels.shape[1] > 1 and (labels.sum(1) == 1).all():
        labels = labels.argmax(axis=1)  # one-hot
    if labels.dtype.kind == "V":
        raise InputError(f"{path}: the labels have the structured dtype {labels.dtype}; pass numbers or strings")
    if labels.size != count:
        raise InputError(f"{path} has {count} sequences and labels of shape {labels.shape}; give each one")
    return labels.ravel()


def _pick(path: Path, names: Iterable[str], given: str | None, usual: tuple[str, ...], option: str) -> str:
    found = [name for name in names if name in ([given.casefold()] if given else usual)]
    if len(found) != 1:
        raise InputError(f"{path} has the arrays {list(names)}; name the right one with {option}")
    return found[0]
