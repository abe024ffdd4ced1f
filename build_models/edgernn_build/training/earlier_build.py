"""`--weights`: take the weights of an earlier build, together with the record of the training that made them."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from edgernn.artifact.folder import Artifact, read_checked
from edgernn.artifact.manifest import TOKENIZER, Manifest
from edgernn.errors import EdgeRNNError
from edgernn.features.scaling import scalings
from edgernn.features.tokenizer import Tokenizer
from edgernn_build.converter.loading.model_file import load_keras
from edgernn_build.publishing.origin import Origin
from edgernn_build.training.plan import Options, Plan, Report

KERAS_FILE = "model.keras"
_IMPLIED_IN_FORMAT_1: dict[str, dict[str, Any]] = {
    "forecast": {"variant": "textbook"},
    "speech": {"frame_range_db": 80.0},
}


def record_of(options: Options) -> dict[str, Any]:
    """For the manifest. Paths would tell of the machine, and the data is named in `trained_on`."""
    unused = set(asdict(options)) - options.used()
    return {name: _recorded(name, value) for name, value in asdict(options).items() if name not in {"data", *unused}}


def _recorded(name: str, value: object) -> object:
    if name == "embeddings" and isinstance(value, str):
        return Path(value).name
    return list(value) if isinstance(value, tuple) else value


@dataclass(frozen=True)
class EarlierBuild:
    folder: Path
    manifest: Manifest
    tokenizer: Tokenizer | None
    origin: Origin

    @classmethod
    def read(cls, folder: Path, recipe: str) -> EarlierBuild:
        artifact = Artifact.read(folder)
        manifest, rules = artifact.manifest, artifact.files.get(TOKENIZER)
        origin = Origin.of(manifest.name, manifest.trained_on, manifest.training)
        if origin.recipe != recipe or KERAS_FILE not in manifest.checksums:
            raise EdgeRNNError(f"{folder} holds {origin}, and not a build of {recipe}; check --weights")
        if manifest.compression.get("int8") and "recipe" not in manifest.training:  # format 1 quantized only its graphs
            raise EdgeRNNError(f"{folder} is from an older int8 method; use the uncompressed build, with --compress")
        return cls(folder, manifest, Tokenizer.from_bytes(rules) if rules else None, origin)

    @property
    def options(self) -> dict[str, Any]:
        """As they were for the training."""
        options = dict(self.manifest.training["options"])
        columns = options.get("input_column") or ()
        options["input_column"] = (columns,) if isinstance(columns, str) else tuple(columns)  # format 1 had one
        return _IMPLIED_IN_FORMAT_1.get(self.origin.recipe or "", {}) | options

    def refuse_other_options(self, given: dict[str, Any]) -> None:
        recorded = self.options
        for name, value in given.items():
            if name in recorded and _recorded(name, value) != (was := _recorded(name, recorded[name])):
                raise EdgeRNNError(
                    f"the weights in {self.folder} were trained with --{name.replace('_', '-')} "
                    f"{'unset' if was is None else was}; leave that option out, or leave out --weights to train again"
                )

    def load_into(self, plan: Plan, origin: Origin) -> None:
        same_content = self.origin.data_checksum in (None, origin.data_checksum)  # format 1 has no checksum
        if self.origin.data_name != origin.data_name or not same_content:
            raise EdgeRNNError(f"{self.folder} holds {self.origin}, and this data differs; pass the same --data")
        if not self._reads_input_as(plan):
            raise EdgeRNNError(
                f"{self.folder} has another vocabulary, labels or scaling than this data now gives; "
                "leave out --weights to train again"
            )
        read_checked(self.folder, self.manifest, KERAS_FILE)
        try:
            plan.model.set_weights(load_keras(self.folder / KERAS_FILE).get_weights())
        except ValueError:
            raise EdgeRNNError(f"the model in {self.folder} has other layers; leave out --weights") from None

    def report(self) -> Report:
        plots = [name for name in self.manifest.checksums if name.endswith(".png")]
        return Report(self.manifest.scores, {name: read_checked(self.folder, self.manifest, name) for name in plots})

    def _reads_input_as(self, plan: Plan) -> bool:
        old, new = self.manifest, plan.interface
        if old.labels != new.labels or getattr(self.tokenizer, "rules", None) != getattr(new.tokenizer, "rules", None):
            return False
        if scaling := scalings(old)[0]:
            found, wanted = np.r_[scaling.offset, scaling.scale], new.series.input_offset + new.series.input_scale
            return len(found) == len(wanted) and np.allclose(found, wanted, rtol=1e-9, atol=0)
        return old.preprocessing.items() <= new.preprocessing.items()
