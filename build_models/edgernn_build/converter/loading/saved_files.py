"""Find the architecture, the release and the weights in what Keras wrote, telling files apart by content."""

import io
import json
import re
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import h5py

from edgernn_build.converter.loading.checkpoints import is_checkpoint, read_checkpoint
from edgernn_build.converter.loading.companions.contents import parse_json
from edgernn_build.converter.loading.companions.stand_ins import Budget
from edgernn_build.converter.loading.expansion import compute_expansion_limit, read_zip_members
from edgernn_build.converter.loading.foreign_files import create_format_error
from edgernn_build.converter.loading.layer_classes import entries_inside
from edgernn_build.converter.loading.releases import KERAS_3, MASKED_DIFFERENTLY_SINCE_3_4, Release
from edgernn_build.converter.loading.saved_weights import Group, read_hdf5
from edgernn_build.converter.loading.wiring import MODELS, Entry
from edgernn_build.errors import ConversionError

_CONFIG, _METADATA, _WEIGHTS = "config.json", "metadata.json", "model.weights.h5"
_VOCABULARY = re.compile(r"assets[/\\](.*)[/\\]vocabulary\.txt")
_WEIGHT_SUFFIXES = (".h5", ".hdf5", ".weights.h5")
_LARGEST_ARCHITECTURE = 64 << 20  # bytes


@dataclass(frozen=True)
class Saved:
    """What a file says. Any of it may be absent."""

    entry: Entry | None = None
    version: str | None = None
    weights: Group | None = None
    backend: str | None = None

    @property
    def release(self) -> Release:
        if self.version:
            return Release.named(self.version)
        entries = list(entries_inside(self.entry))
        if not any("module" in entry or "batch_shape" in (entry.get("config") or ()) for entry in entries):
            raise ConversionError("it does not say which release of Keras saved it, and their layers differ")
        # Keras 3 writes no version in its JSON. It has written types as policies since 3.4.
        if not any(entry["class_name"].endswith("DTypePolicy") for entry in entries):
            return KERAS_3
        kinds = {entry["class_name"] for entry in entries}
        is_masked = "Masking" in kinds or any((entry.get("config") or {}).get("mask_zero") for entry in entries)
        if is_masked and (changed := sorted(kinds & MASKED_DIFFERENTLY_SINCE_3_4)):
            raise ConversionError(
                f"it does not say which release of Keras 3 saved it, and {changed[0]} treats a mask differently "
                "from one to another; load it in that release and save it as .keras"
            )
        return Release(3, 4)


def read_file(path: Path) -> Saved:
    if path.is_dir():
        if not (path / _CONFIG).is_file() or not (path / _WEIGHTS).is_file():
            raise create_format_error(path)
        names = [file.relative_to(path).as_posix() for file in path.rglob("*") if file.is_file()]
        members = {name: (path / name).read_bytes() for name in filter(_is_model_member, names)}
        return _from_archive(members, compute_expansion_limit(len(members[_WEIGHTS])))
    if is_checkpoint(path):
        return Saved(weights=read_checkpoint(path))
    max_bytes = compute_expansion_limit(path.stat().st_size)
    with path.open("rb") as file:
        is_zip = file.read(4) == b"PK\x03\x04"
    # HDF5 also looks for its signature at 512, 1024 and so on, where the weights inside a .keras file may start.
    if not is_zip and h5py.is_hdf5(path):
        root = read_hdf5(path, max_bytes)
        config, weights = root.text("model_config"), root.groups.get("model_weights", root)
        version, backend = (root.text(key) or weights.text(key) for key in ("keras_version", "backend"))
        return Saved(json.loads(config) if config else None, version, weights, backend)
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if _WEIGHTS in (names := archive.namelist()):
                return _from_archive(
                    read_zip_members(archive, [*filter(_is_model_member, names)], max_bytes), max_bytes
                )
            if _CONFIG in names:
                raise ConversionError(f"it has no {_WEIGHTS}")
    if entry := _architecture(path):
        return Saved(entry, entry.get("keras_version"), backend=entry.get("backend"))
    raise create_format_error(path)


def with_both_halves(path: Path, weights: Path | None) -> Saved:
    """The model at `path`, with `weights` in place of its own, and with whatever it lacks from the files beside it."""
    saved = read_file(path)
    if saved.entry is None:
        if weights is not None:
            raise ConversionError("it has no architecture; pass the JSON as the model, and this file as --weights")
        architecture = _only(_beside(path, (".json",), lambda file: bool(_architecture(file))), "architectures")
        if architecture is None:
            raise _weights_only(saved)
        return with_weights(read_file(architecture), path)
    if weights is None and saved.weights is None:
        weights = _only(_beside(path, _WEIGHT_SUFFIXES, h5py.is_hdf5), "files of weights")
        if weights is None:
            raise ConversionError("it is an architecture with no weights; name their file with --weights")
    return saved if weights is None else with_weights(saved, weights)


def with_weights(saved: Saved, path: Path) -> Saved:
    if not (path.exists() or is_checkpoint(path)):
        raise ConversionError(f"its weights {path} are missing")
    try:
        other = read_file(path)
    except ConversionError as error:
        raise ConversionError(f"its weights {path}: {error}") from None
    if other.weights is None:
        raise ConversionError(f"{path} holds no weights")
    version, backend = saved.version or other.version, other.backend or saved.backend
    return replace(saved, weights=other.weights, version=version, backend=backend)


def _is_model_member(name: str) -> bool:
    return name in (_CONFIG, _METADATA, _WEIGHTS) or bool(_VOCABULARY.fullmatch(name))


def _from_archive(members: dict[str, bytes], max_bytes: int) -> Saved:
    weights = read_hdf5(io.BytesIO(members[_WEIGHTS]), max_bytes)
    for name, data in members.items():
        if match := _VOCABULARY.fullmatch(name):
            Budget().spend(4 * data.count(b"\n"))
            # Not splitlines, which also splits at characters that a word may hold.
            words = data.decode().replace("\r\n", "\n").removesuffix("\n").split("\n")
            weights.made_at(match[1]).vocabulary = words
    version = parse_json(members[_METADATA].decode()).get("keras_version") if _METADATA in members else None
    return Saved(parse_json(members[_CONFIG].decode()) if _CONFIG in members else None, version, weights)


def _architecture(path: Path) -> Entry | None:
    try:
        entry = json.loads(path.read_bytes()) if path.stat().st_size < _LARGEST_ARCHITECTURE else None
        entry = json.loads(entry) if isinstance(entry, str) else entry  # json.dump(model.to_json(), file)
    except ValueError, RecursionError:
        return None
    is_model = (
        isinstance(entry, dict) and "config" in entry and (entry.get("class_name") in MODELS or "module" in entry)
    )
    return entry if is_model else None


def _beside(path: Path, suffixes: tuple[str, ...], fits: Callable[[Path], bool]) -> list[Path]:
    """The files of the same name, but for words such as "weights" and "architecture"."""

    def stem(file: Path) -> str:
        name = file.stem.lower()
        for word in ("weights", "weight", "architecture", "config", "structure", "model"):
            name = name.replace(word, "")
        return "".join(filter(str.isalnum, name))

    files = [file for file in sorted(path.parent.iterdir()) if file.name.lower().endswith(suffixes) and file.is_file()]
    alike = [file for file in files if file != path and stem(file) == stem(path) and fits(file)]
    return [file for file in alike if file.stem == path.stem] or alike


def _only(files: list[Path], what: str) -> Path | None:
    if len(files) > 1:
        names = ", ".join(file.name for file in files)
        raise ConversionError(f"several {what} lie beside it ({names}); pass the JSON, and the weights with --weights")
    return files[0] if files else None


def _weights_only(saved: Saved) -> ConversionError:
    advice = (
        "it is a weights-only file, with no architecture; pass the model's JSON and name this file with --weights, "
        "or build the model in your own code, call load_weights, and pass it: edgernn_build.convert(model, folder)"
    )
    if saved.version and saved.version.startswith(("1.", "2.0", "2.1.", "2.2")):
        advice += (
            f". Keras {saved.version} may have had other defaults than yours: before Keras 2.3 and TensorFlow 2, the "
            "gates of LSTM and GRU were a hard_sigmoid of slope 0.2, and GRU had reset_after=False. For those, pass "
            "recurrent_activation=edgernn_build.layers.keras2.keras2_hard_sigmoid"
        )
    return ConversionError(advice)
