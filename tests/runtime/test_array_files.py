"""Damaged .npy and .npz files, and those that declare more data than they contain."""

import io
import sys
import zipfile

import numpy as np
import pytest
from memory_limits import measure_peak_growth

from edgernn.tables.arrays import ArrayFile, labelled_arrays, read_npy, read_npz


def build_npy(shape, descr="<f4", fortran_order=False):
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(file, {"descr": descr, "fortran_order": fortran_order, "shape": shape})
    return file.getvalue() + bytes(64)


def write_npz(path, content, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as archive:
        archive.writestr("x.npy", content)
        archive.writestr("y.npy", build_npy((2,)))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_bad_file_is_rejected_without_allocating(tmp_path):
    valid = build_npy((2, 8))
    contents = [
        build_npy((10**12, 8)),
        build_npy((2, 10**12)),
        build_npy((10**5, 10**5), fortran_order=True),
        build_npy((10**18, 0)),
        build_npy((10**30, 10**30)),
        build_npy((-1, 8)),
        build_npy((2, 2), "<U100000000"),
        build_npy((2, 2), "|O"),
        valid[:-1],
        valid[:20],
        valid.replace(b"}", b"["),
        b"",
    ]
    for index, content in enumerate(contents):
        (tmp_path / f"{index}.npy").write_bytes(content)
        write_npz(tmp_path / f"{index}.npz", content)
    write_npz(tmp_path / "archive.npy", valid)
    write_npz(tmp_path / "bzip2.npz", valid, zipfile.ZIP_BZIP2)
    (tmp_path / "array.npz").write_bytes(valid)
    write_npz(tmp_path / "encrypted.npz", valid)
    archive = bytearray((tmp_path / "encrypted.npz").read_bytes())
    archive[archive.index(b"PK\1\2") + 8] |= 1
    (tmp_path / "encrypted.npz").write_bytes(archive)
    np.savez_compressed(tmp_path / "zeros.npz", x=np.broadcast_to(np.uint8(0), (2, 135_000_000)), y=[0, 1])
    setup = "import pathlib, pytest; from edgernn.tables.arrays import *"
    code = """
def read_whole(path):
    labelled_arrays(path, read_npz(path), None, None)
readers = {".npy": [read_npy], ".npz": [read_whole, lambda path: list(ArrayFile(path).labelled())]}
for path in pathlib.Path(sys.argv[1]).iterdir():
    for read in readers[path.suffix]:
        with pytest.raises(edgernn.InputError, match=path.name):
            read(path)
"""
    assert measure_peak_growth(setup, code, tmp_path) < 30


@pytest.mark.parametrize("order", ["C", "F"])
def test_valid_arrays_keep_their_values(order, tmp_path):
    inputs, labels = np.arange(12, dtype=">f4").reshape(2, 3, 2).copy(order), ["été", "hiver"]
    np.save(tmp_path / "a.npy", inputs)
    np.savez(path := tmp_path / "a.npz", x=inputs, y=np.strings.encode(labels, "utf-8"))
    np.testing.assert_array_equal(read_npy(tmp_path / "a.npy"), inputs)
    np.testing.assert_equal(labelled_arrays(path, read_npz(path), None, None), (inputs, labels))
    np.testing.assert_equal([(row.item, row.label) for row in ArrayFile(path).labelled()], list(zip(inputs, labels)))
