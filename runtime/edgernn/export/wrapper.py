"""Bundle NAME.mjs from those modules in javascript/ that the model needs.

The modules share one scope in the bundle, so their top-level names must differ, and an import cannot be renamed.
"""

import json
import re
from collections.abc import Mapping
from importlib.resources import files

from edgernn.artifact.manifest import TOKENIZER, Manifest
from edgernn.export.header import MARK

_IMPORT = re.compile(r'^import \{[^}]*\} from "\./(\w+)\.mjs";\n', re.MULTILINE)
_USAGE = """\
// const model = await load();
// model.predict(item)   a text, numbers in their own units or a table; the result has the fields that Python's has
// model.run(sample)     one sample, flat or nested, to a Float32Array; an array of each for several inputs or outputs
// model.stream({ window, hop, stateful })   an object with predict(timesteps), run(timesteps) and reset()
"""
# The module and the function that decode the output of each task.
_DECODERS = {
    "text": ("class_decoders", "decodeLabel"),
    "sequence": ("class_decoders", "decodeLabel"),
    "image": ("class_decoders", "decodeLabel"),
    "tags": ("class_decoders", "decodeTags"),
    "ctc": ("class_decoders", "decodeCtc"),
    "language": ("class_decoders", "decodeNextToken"),
    "forecast": ("value_decoders", "decodeForecast"),
    "values": ("value_decoders", "decodeValues"),
}


def create_wrapper(manifest: Manifest, metadata: Mapping[str, object]) -> str:
    """`metadata` becomes the constant MODEL, which the modules import from "./metadata.mjs"."""
    has_tokenizer = TOKENIZER in manifest.runtime_files
    module_names, task = ["model", *["text_task"] * has_tokenizer], "null"
    if manifest.task in _DECODERS:
        decoder_module, decoder = _DECODERS[manifest.task]
        if has_tokenizer:
            task_modules, task = [], f"new TextTask(network, {decoder}, tokenizer)"
        elif manifest.task == "image":
            task_modules, task = ["image_task"], f"new ImageTask(network, {decoder})"
        elif "tableRules" in metadata:
            task_modules, task = ["sequence_task", "columns"], f"new SequenceTask(network, {decoder}, readTable)"
        else:
            task_modules, task = ["sequence_task"], f"new SequenceTask(network, {decoder})"
        module_names += [decoder_module, *task_modules]
    # Parsed from a string, in which even a label such as "__proto__" or "</script>" stays text.
    literal = json.dumps(json.dumps(metadata, allow_nan=False)).replace("<", "\\u003c")
    sources = {"metadata": f"// {MARK}\n//\n{_USAGE}\nconst MODEL = JSON.parse({literal});\n"}
    for module_name in module_names:
        _add_module(module_name, sources)
    load_function = (
        "export async function load() {\n"
        f"  const [network, tokenizer] = await Promise.all([loadNetwork(), "
        f"{'loadTokenizer()' if has_tokenizer else 'null'}]);\n"
        f"  return new Model(network, {task}, tokenizer);\n"
        "}\n"
    )
    return "\n".join([*sources.values(), load_function])


def _add_module(name: str, sources: dict[str, str]) -> None:
    """Add the module to `sources` after those that it imports, without its `import` and `export` keywords."""
    if name in sources:
        return
    source = files("edgernn.export").joinpath("javascript", f"{name}.mjs").read_text("utf-8")
    for dependency in _IMPORT.findall(source):
        _add_module(dependency, sources)
    sources[name] = re.sub(r"^export ", "", _IMPORT.sub("", source), flags=re.MULTILINE).replace("\n\n\n", "\n\n")
