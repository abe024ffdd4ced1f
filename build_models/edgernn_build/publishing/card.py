"""The model card, README.md, written from the manifest."""

import re
from collections.abc import Sized
from dataclasses import dataclass, replace

from edgernn.artifact.folder import Artifact
from edgernn.artifact.manifest import Manifest
from edgernn.summary import compression_line, score_text, tensor_line
from edgernn.terminal import printable

_USAGE = {
    "tensor": "model.run(x)",
    "text": 'model.predict("some text").label',
    "sequence": "model.predict(sequence).label",
    "image": 'model.predict(Path("digit.png")).label',
    "forecast": "model.predict(history).values",
    "speech": 'model.predict(Path("clip.wav")).text',
    "values": "model.predict({item}).values",
    "tags": "model.predict({item}).labels",
    "ctc": "model.predict({item}).text",
    "language": 'model.generate("some text")',
}


@dataclass(frozen=True)
class Prose:
    about: str
    credit: str
    limits: str


def with_card(artifact: Artifact, prose: Prose, plots: dict[str, bytes]) -> Artifact:
    text = _card(artifact.manifest, prose, list(plots))
    return replace(artifact, files=artifact.files | plots | {"README.md": text.encode()})


def verdict(manifest: Manifest) -> str:
    """How the model compares with the simple method that was scored on the same rows."""
    baseline, score = manifest.training["baseline"], next(iter(manifest.scores.values()))
    if baseline["won"]:
        return f"The baseline won: {baseline['name']} did better than this model."
    return f"This model {'tied with' if score == baseline['score'] else 'beat'} the baseline, {baseline['name']}."


def describe_split(train: Sized, validation: Sized, test: Sized, unit: str) -> str:
    """State the size of each split and the resolution of the test accuracy. `unit` is a singular noun."""
    return (
        f"The data is split into {len(train):,} training, {len(validation):,} validation and {len(test):,} test "
        f"{unit}s, so one test {unit} changes the accuracy by {100 / len(test):.1f} points."
    )


def _escaped(text: str) -> str:
    """A label or a file name must not turn into a link, an image or HTML."""
    text = printable(text).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"([\\`*_\[\]()|#!~$:@])", r"\\\1", text)


def _card(manifest: Manifest, prose: Prose, plots: list[str]) -> str:
    parts = [f"# {_escaped(manifest.name)}", f"{prose.about} It has {manifest.parameters:,} parameters."]
    if manifest.sample:
        parts.append("**This is a sample build. It shows that the pipeline works, and is not for use.**")
    usage = _USAGE[manifest.task].format(item='"some text"' if manifest.inputs[0].text else "x")
    imports = "from pathlib import Path\n\n" if "Path(" in usage else ""
    parts += [
        "## Use",
        f'```python\n{imports}import edgernn\n\nmodel = edgernn.load("path/to/this/folder")\n{usage}\n```',
    ]
    facts = [f"Input: {_escaped(tensor_line(tensor))}" for tensor in manifest.inputs]
    facts += [f"Output: {_escaped(tensor_line(tensor))}" for tensor in manifest.outputs]
    if columns := manifest.series.columns:
        facts.append(f"Columns: {', '.join(map(_escaped, columns))}")
    if manifest.output_kind:
        facts.append(f"Labels: {', '.join(map(_escaped, manifest.labels))}")
    parts.append("\n".join(f"- {fact}" for fact in facts))
    if manifest.trained_on:
        seed = "" if manifest.seed is None else f", with seed {manifest.seed}"
        parts += ["## Data", f"Trained on {_escaped(manifest.trained_on)}{seed}. {prose.credit}".strip()]
    rows = [f"| {name} | {score_text(name, value)} |" for name, value in manifest.scores.items()]
    rows.append(f"| largest difference of its graphs from Keras, on the probes | {manifest.parity_error:.1e} |")
    parts += ["## Scores", "\n".join(["| measured through the runtime | |", "| --- | --- |", *rows])]
    if "baseline" in manifest.training:
        parts.append(verdict(manifest))
    if epochs := manifest.training.get("epochs_on_all_rows"):
        parts.append(f"After it was scored, the model trained for {epochs} more epochs on all rows, held-out ones too.")
    if manifest.compression:
        parts.append(f"Compressed, with loss: {compression_line(manifest.compression)}.")
    parts += [f"![{plot.removesuffix('.png')}]({plot})" for plot in plots]
    return "\n\n".join([*parts, "## Limits", prose.limits]) + "\n"
