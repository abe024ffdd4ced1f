"""manifest.json: what an artifact holds. docs/artifact-format.md describes each field."""

import hashlib
import json
import re
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from edgernn.artifact.compiled import Compiled
from edgernn.artifact.graphs import Batching, Checks, Graph, Layer, Streaming, Tensor
from edgernn.artifact.schema import from_json, parse_json, require
from edgernn.artifact.series import Series
from edgernn.errors import ArtifactError
from edgernn.limits import MAX_STEPS

FORMAT_VERSION = 3
MANIFEST = "manifest.json"
MODEL = "model.onnx"
TOKENIZER = "tokenizer.json"
PROBES = "probes.npz"

TaskName = Literal["tensor", "text", "sequence", "image", "forecast", "speech", "values", "tags", "ctc", "language"]
OutputKind = Literal["probabilities", "logits"]


@dataclass(frozen=True)
class Manifest:
    name: str
    inputs: list[Tensor]
    outputs: list[Tensor]
    graphs: list[Graph]
    streaming: Streaming
    layers: list[Layer]
    parameters: int
    stateful: bool | None = None
    """Whether a recurrent layer of the source model has `stateful=True`. None, in older artifacts, counts as False."""
    batching: Batching | None = None
    compiled: Compiled = field(default_factory=Compiled)
    task: TaskName = "tensor"
    labels: list[str] = field(default_factory=list)
    output_kind: OutputKind | None = None
    series: Series = field(default_factory=Series)
    preprocessing: dict[str, Any] = field(default_factory=dict)
    checksums: dict[str, str] = field(default_factory=dict)
    parity_error: float = 0.0
    checks: Checks = field(default_factory=Checks)
    scores: dict[str, float] = field(default_factory=dict)
    trained_on: str | None = None
    sample: bool = False
    seed: int | None = None
    training: dict[str, Any] = field(default_factory=dict)
    compression: dict[str, Any] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        require(self.inputs and self.outputs, "it lists no inputs or no outputs")
        require(all(tensor.shape for tensor in self.inputs), "an input has no batch axis")
        require(all((size or 0) <= MAX_STEPS for t in self.inputs for size in t.shape[1:2]), "too many steps")
        for file in self.checksums:
            require(re.fullmatch(r"\w[\w.-]*", file, re.ASCII), f"{file!r} is not a file inside the folder")

    @property
    def ignores_padding(self) -> bool:
        """Whether adding or removing masked steps leaves every output as it is."""
        return self.batching is not None and self.batching.trim == "masked"

    @property
    def graph_files(self) -> list[str]:
        return [MODEL, *(graph.file for graph in self.graphs + self.streaming.graphs)]

    @property
    def runtime_files(self) -> list[str]:
        """The files that `load` reads. The card, the plots and model.keras are not among them."""
        has_text = self.task in ("text", "language") or TOKENIZER in self.checksums
        return [*self.graph_files, *self.compiled.files, PROBES, *([TOKENIZER] if has_text else [])]

    def to_bytes(self) -> bytes:
        return signed({"format_version": FORMAT_VERSION, **asdict(self)})

    @classmethod
    def from_bytes(cls, data: bytes) -> Manifest:
        content = parse_json(data, MANIFEST)
        version = content.get("format_version") if isinstance(content, dict) else None
        if type(version) is not int or version < 1:
            raise ArtifactError(f"{MANIFEST} has no valid format_version; this is not an edgernn artifact")
        if version > FORMAT_VERSION:
            raise ArtifactError(
                f"{MANIFEST} has format version {version}, newer than the version {FORMAT_VERSION} "
                "that this edgernn reads; upgrade edgernn"
            )
        if content.pop("manifest_checksum", None) != _content_checksum(content):
            raise ArtifactError(f"{MANIFEST} was edited: its checksum does not match; restore or rebuild it")
        del content["format_version"]
        manifest = from_json(cls, content, MANIFEST)
        for file in manifest.runtime_files:
            if file not in manifest.checksums:
                raise ArtifactError(f"{MANIFEST} has no checksum for {file!r}; rebuild the artifact")
        return manifest


def checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def signed(content: dict[str, Any]) -> bytes:
    """The manifest's text, with a checksum of its own content."""
    return json.dumps({**content, "manifest_checksum": _content_checksum(content)}, indent=1).encode() + b"\n"


def _content_checksum(content: dict[str, Any]) -> str:
    # Over the values and not the text, so that a formatter or changed line ends do no harm.
    return checksum(json.dumps(content, sort_keys=True).encode())
