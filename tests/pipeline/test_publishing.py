"""Whatever happens while an artifact is written, its folder holds the old one or the new one."""

import errno
import os
import random
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest

from edgernn import EdgeRNNError
from edgernn.artifact.folder import Artifact
from edgernn.verify import verify
from edgernn_build.publishing import folder as publishing
from edgernn_build.publishing.folder import check_target, publish
from edgernn_build.publishing.origin import CONVERTED, Origin, data_checksum

KILLS = int(os.environ.get("EDGERNN_TEST_KILLS", "6"))
PUBLISH_FOR_EVER = """
import itertools, sys
from pathlib import Path
from edgernn.artifact.folder import Artifact
from edgernn_build.publishing.folder import publish
artifacts = [Artifact.read(folder) for folder in sys.argv[2:]]
print(flush=True)
for artifact in itertools.cycle(artifacts):
    publish(artifact, Path(sys.argv[1]), force=True)
"""


@pytest.fixture
def out(artifacts, tmp_path):
    publish(Artifact.read(artifacts / "quotes"), tmp_path / "out")
    (tmp_path / "out" / "mine").mkdir()
    (tmp_path / "out" / "mine" / "notes.txt").write_text("keep")
    return tmp_path / "out"


def assert_whole(out, *names):
    assert Artifact.read(out).manifest.name in names
    assert (out / "mine" / "notes.txt").read_text() == "keep"


def test_two_writers_killed_at_random(out, artifacts):
    generator = random.Random(0)
    command = [sys.executable, "-c", PUBLISH_FOR_EVER, out, artifacts / "mnist", artifacts / "quotes"]
    for _ in range(KILLS):
        with (
            subprocess.Popen(command, stdout=subprocess.PIPE) as first,
            subprocess.Popen(command, stdout=subprocess.PIPE) as second,
        ):
            try:
                first.stdout.readline(), second.stdout.readline()
                end = time.monotonic() + generator.uniform(0, 0.15)
                while time.monotonic() < end:  # a reader never sees a mixture either
                    assert Artifact.read(out).manifest.name in ("quotes", "mnist")
                assert first.poll() is second.poll() is None
            finally:
                first.kill(), second.kill()
        assert_whole(out, "quotes", "mnist")
        verify(out, "cpu")
    publish(Artifact.read(artifacts / "mnist"), out, force=True)
    assert list(out.parent.iterdir()) == [out]
    assert not (out / "tokenizer.json").exists()


def test_full_disk(out, artifacts, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(EdgeRNNError, match="No space left"):
        publish(Artifact.read(artifacts / "mnist"), out, force=True)
    assert_whole(out, "quotes")
    assert list(out.parent.iterdir()) == [out]


def test_without_an_atomic_swap(out, artifacts, monkeypatch):
    monkeypatch.setattr(publishing, "_exchange", lambda *_: False)
    (out.parent / ".out.staging").mkdir()
    out.rename(out.parent / ".out.staging" / "old")  # as a build killed between its two renames leaves it
    publish(Artifact.read(artifacts / "mnist"), out, force=True)
    assert_whole(out, "mnist")


def test_files_that_are_not_ours_are_never_replaced(out, artifacts):
    with pytest.raises(EdgeRNNError, match="not an edgernn artifact"):
        publish(Artifact.read(artifacts / "mnist"), out / "mine")
    publish(Artifact.read(artifacts / "mnist"), out, force=True)
    (out / "tokenizer.json").write_text("mine")
    with pytest.raises(EdgeRNNError, match=r"tokenizer\.json is not ours"):
        publish(Artifact.read(artifacts / "quotes"), out, force=True)
    assert_whole(out, "mnist")


def changed(artifact, **fields):
    return Artifact(replace(artifact.manifest, **fields), artifact.files)


@pytest.mark.parametrize(
    "fields",
    [
        {"trained_on": None},
        {"trained_on": "other.csv"},
        {"training": {"recipe": "sequence", "data_checksum": "1"}},
        {"training": {"recipe": "text", "data_checksum": "2"}},
    ],
)
def test_another_origin_takes_force(fields, artifacts, tmp_path):
    quotes = Artifact.read(artifacts / "quotes")
    old = changed(quotes, trained_on="my.csv", training={"recipe": "text", "data_checksum": "1"})
    publish(old, tmp_path / "out")
    publish(changed(old, seed=7), tmp_path / "out")  # the same origin
    with pytest.raises(EdgeRNNError, match=r"recipe text trained on my\.csv.*--force"):
        publish(changed(old, seed=8, **fields), tmp_path / "out")
    assert Artifact.read(tmp_path / "out").manifest.seed == 7
    publish(changed(old, seed=8, **fields), tmp_path / "out", force=True)
    assert Artifact.read(tmp_path / "out").manifest.seed == 8


@pytest.mark.parametrize("file", ["README.md", "model.keras"])
def test_an_edited_file_takes_force(file, artifacts, tmp_path):
    folder = Path(shutil.copytree(artifacts / "quotes", tmp_path / "out"))
    same = Origin("quotes", Artifact.read(folder).manifest.trained_on)
    (folder / "model.onnx").write_bytes(b"damaged")
    check_target(folder, origin=same)
    with pytest.raises(EdgeRNNError, match="--force"):
        check_target(folder, origin=CONVERTED)
    (folder / file).write_bytes(b"my own work")
    with pytest.raises(EdgeRNNError, match=f"{file} that was changed"):
        check_target(folder, origin=same)
    check_target(folder, origin=same, force=True)


def test_data_of_one_name_is_told_apart(tmp_path):
    checksums = set()
    for content in ("a", "b", "a"):
        (tmp_path / "train.csv").write_text(content)
        checksums.add((data_checksum(tmp_path / "train.csv"), data_checksum(tmp_path)))
    assert [len(set(column)) for column in zip(*checksums)] == [2, 2]


def test_a_mount_point_is_filled_in_place(out, artifacts, monkeypatch):
    rename, replace_file, inode = Path.rename, Path.replace, out.stat().st_ino

    def rename_within_the_mount(path, to):
        if (out in path.parents) != (out in to.parents) or out in (path, to):
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        return rename(path, to)

    def die_before_the_manifest(path, to):
        if to.name == "manifest.json":
            raise KeyboardInterrupt
        return replace_file(path, to)

    monkeypatch.setattr(Path, "rename", rename_within_the_mount)
    publish(Artifact.read(artifacts / "mnist"), out, force=True)
    assert_whole(out, "mnist")
    assert out.stat().st_ino == inode
    assert not (out / "tokenizer.json").exists()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", die_before_the_manifest)
        publish(Artifact.read(artifacts / "quotes"), out, force=True)
    check_target(out)  # the next build finishes the move
    assert_whole(out, "quotes")
    assert not list(out.glob(".*"))


def test_an_unusable_folder_or_cache_is_found_early_and_named(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    with pytest.raises(EdgeRNNError, match=r"cannot write .*out"):
        check_target(tmp_path / "file" / "out")
    monkeypatch.setenv("EDGERNN_CACHE", str(tmp_path / "file" / "cache"))
    with pytest.raises(EdgeRNNError, match="set EDGERNN_CACHE"):
        check_target(tmp_path / "fine")
