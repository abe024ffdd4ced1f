"""NAME.h. A user's text goes into it only as escaped string literals, never into a comment."""

import math
import textwrap

from edgernn.artifact.manifest import Manifest
from edgernn.artifact.operations import Node
from edgernn.artifact.program import Input, Program
from edgernn.artifact.state_inputs import find_state_inputs
from edgernn.features.scaling import scalings
from edgernn.kernels.c_calls import Status, count_values
from edgernn.kernels.c_entry import Interface, ObjectFile
from edgernn.kernels.c_stream import STATE_HEADER_WORDS

MARK = "Written by `edgernn export`."
_PLAIN = frozenset(b" !#%&'()+,-.:;<=>[]^_{|}~") | frozenset(filter(lambda byte: bytes([byte]).isalnum(), range(128)))
_INT_MAX = 2**31 - 1
_STATUSES = {
    Status.OK: "",
    Status.BAD_LENGTH: "the model does not take so many steps, or so few",
    Status.BAD_VALUE: "NaN, infinity, a value that overflows when scaled, or an id out of range",
    Status.BAD_POINTER: "a null pointer, or an input or output that overlaps the scratch memory or state",
    Status.WRONG_ANSWER: "the self-test did not get Keras's output",
    Status.BAD_RESULT: "the result is NaN, or the state overflowed; the output is overwritten",
}


def c_identifier(name: str) -> str:
    """A letter outside ASCII becomes its number, so that different names stay different."""
    spelled = "".join(c if c.isascii() and c.isalnum() else f"u{ord(c):04x}" if c.isalnum() else "_" for c in name)
    return spelled if spelled[:1].isalpha() else f"model_{spelled}"


def c_string(text: str) -> str:
    data = text.encode(errors="surrogatepass")
    return '"' + "".join(chr(byte) if byte in _PLAIN else f"\\{byte:03o}" for byte in data) + '"'


def header(manifest: Manifest, program: Program, interface: Interface, made: ObjectFile, processor: str) -> str:
    name, is_single = interface.name, len(program.inputs) == 1
    arguments = ["input" if is_single else f"input_{number}" for number in range(len(program.inputs))]
    inputs = ", ".join(f"const {'int32_t' if x.id_count else 'float'} *{a}" for x, a in zip(program.inputs, arguments))
    parts = [
        _comment(
            f"{MARK} Link with {name}.o, which was made for {processor}.",
            "It uses no heap, no library and no global state, so any number of threads may call it.",
        ),
        f"#ifndef EDGERNN_{name}_H\n#define EDGERNN_{name}_H\n\n#include <stddef.h>\n#include <stdint.h>",
        '#ifdef __cplusplus\nextern "C" {\n#endif',
        f"#define {name}_NAME {c_string(manifest.name)}",
        _comment(f"An undefined reference to one of these names means that {name}.o is from another export.")
        + "".join(f"\n#define {function} {symbol}" for function, symbol in made.versioned_symbols.items()),
        "/* What the functions return. An error leaves the state unchanged, and the output unless noted. */\n"
        + "\n".join(f"#define {name}_{s.name} {s:d}" + f" /* {why} */" * bool(why) for s, why in _STATUSES.items()),
        *(
            _input(manifest, name, number, given, argument, made.most_steps)
            for number, (given, argument) in enumerate(zip(program.inputs, arguments))
        ),
        f"#define {name}_MIN_STEPS {interface.fewest_steps}\n#define {name}_MAX_STEPS {made.most_steps}",
        _outputs(manifest, program, name, made.most_steps),
        *_lists(manifest, name),
        f"#define {name}_SCRATCH_BYTES(steps) ({made.scratch_bytes} + {made.scratch_bytes_a_step} * (size_t)(steps))",
        _comment(
            f"Runs one whole sequence, from zero state. `output` takes {name}_OUTPUT_SIZE(steps) floats. `scratch` "
            f"is {name}_SCRATCH_BYTES(steps) bytes at any address, and holds nothing between calls. `output` may "
            "overlap an input."
        )
        + f"\nint {name}_run({inputs}, int steps, float *output, void *scratch);",
        *_declare_stream(program, interface, made, inputs, arguments),
        _comment(
            "Runs a stored input and compares the result with what Keras gave. It takes about "
            f"{made.self_test_stack_bytes:,} bytes of stack."
        )
        + f"\nint {name}_self_test(void);",
        "#ifdef __cplusplus\n}\n#endif\n#endif",
    ]
    return "\n\n".join(parts) + "\n"


def _input(manifest: Manifest, name: str, number: int, given: Input, argument: str, max_steps: int) -> str:
    macro, tensor = f"{name}_{argument.upper()}", manifest.inputs[number]
    what = f"ids from 0 to {given.id_count - 1}" if given.id_count else "floats"
    lines = [f"`{argument}` holds {_shape(given.shape, _steps(given.node(number)))} {what}, in row-major order."]
    if number == 0 and scalings(manifest)[0]:
        lines.append("They are readings in their own units: the scaling is in the code.")
    elif manifest.task == "image":
        lines.append("They are pixels from 0 to 1, light on dark.")
    elif tensor.text:
        lines.append("The artifact's tokenizer.json says how a text becomes ids.")
    if isinstance(tensor.mask_value, float):
        when = "before scaling" if manifest.series.preserves_padding and number == 0 else "after any scaling"
        lines.append(f"A timestep that is all {tensor.mask_value:g}, {when}, is padding.")
    width, is_large = math.prod(given.shape), count_values(given.node(number), max_steps) > _INT_MAX
    size = f"{macro}_SIZE {_format_size(width, is_large)} /* values in {'one step' if given.steps else 'all'} */"
    if given.steps and given.steps.fixed:
        size += f"\n#define {macro}_STEPS {given.steps.fixed}"
    ids = f"\n#define {macro}_ID_COUNT {given.id_count}" if given.id_count else ""
    return f"{_comment(' '.join(lines))}\n#define {size}{ids}"


def _outputs(manifest: Manifest, program: Program, name: str, max_steps: int) -> str:
    shapes = [_shape(shape, _steps(node)) for node, shape in zip(program.outputs, program.output_shapes)]
    lines = [f"`output` holds {', then '.join(shapes)} floats."]
    if scalings(manifest)[1]:
        lines.append("They are in the series' own units.")
    if manifest.task == "forecast":
        has_ends = manifest.series.coverage is not None and not manifest.series.low
        lines.append("The three rows are the forecast and the low and high ends of its interval." * has_ends)
        lines.append("Each step has a forecast of the values after it." * bool(program.outputs[0].steps))
    if manifest.output_kind and manifest.labels:
        which = "of the second label" if program.output_shapes[0][-1:] == [1] else "in the order of the labels"
        lines.append(f"They are {manifest.output_kind}, {which}.")
    is_large = sum(count_values(node, max_steps) for node in program.outputs) > _INT_MAX
    sizes = (" * ".join(filter(None, [_format_size(node.width, is_large), _steps(node)])) for node in program.outputs)
    size = " + ".join(sizes).replace("steps", "(steps)")
    return f"{_comment(' '.join(filter(None, lines)))}\n#define {name}_OUTPUT_SIZE(steps) ({size})"


def _lists(manifest: Manifest, name: str) -> list[str]:
    series = manifest.series
    lists = {
        "LABELS": ("In UTF-8.", list(map(c_string, manifest.labels))),
        "COLUMNS": ("The channels of a step, in order, in UTF-8.", list(map(c_string, series.columns))),
        "LOW_OFFSETS": ("Added to a forecast, the low end of its interval.", [f"{x:.9e}f" for x in series.low]),
        "HIGH_OFFSETS": ("Added to a forecast, the high end of its interval.", [f"{x:.9e}f" for x in series.high]),
    }
    parts = [
        f"/* {about} Use it to initialise an array. */\n#define {name}_{key[:-1]}_COUNT {len(items)}\n"
        f"#define {name}_{key} {{ \\\n" + "".join(f"    {item}, \\\n" for item in items) + "}"
        for key, (about, items) in lists.items()
        if items
    ]
    window = f"#define {name}_WINDOW {series.window}\n#define {name}_HOP {series.hop}"
    about = "/* It was trained on windows of so many steps, so many apart. Give it windows like those. */"
    return [*parts, f"{about}\n{window}"] if series.window else parts


def _declare_stream(
    program: Program, interface: Interface, made: ObjectFile, parameters: str, arguments: list[str]
) -> list[str]:
    name, window = interface.name, interface.window
    if made.state_bytes is None:
        return [_comment("This model cannot run step by step.")]
    lines = [f"Takes the next timestep. `output` takes {name}_OUTPUT_SIZE(1) floats, and may overlap an input."]
    if window:
        early_result = "the result for the sequence so far" if interface.streams else "not to be used"
        lines.append(
            f"It is the result for the last {window} timesteps. Until there are so many, it is {early_result}."
        )
    else:
        lines.append("It is the result for the sequence so far.")
        lines += [f"`{a}` is passed whole." for x, a in zip(program.inputs, arguments) if x.steps and x.steps.fixed]
        state_inputs = find_state_inputs(program)
        effect = "restarts the stream from it" if state_inputs.are_complete_state else f"gives {name}_BAD_VALUE"
        lines += [f"`{arguments[i]}` sets the initial state; changing it {effect}." for i in state_inputs.indices]
    return [
        "/* One sequence's state. It holds no pointers, so it may be copied. */\n"
        f"typedef struct {{\n    uint32_t header[{STATE_HEADER_WORDS}];\n"
        f"    float values[{made.state_bytes // 4 - STATE_HEADER_WORDS}];\n}} {name}_state;",
        "/* Call this before the first step. A state that is all zeros is the same. */\n"
        f"void {name}_reset({name}_state *state);",
        f"{_comment(' '.join(lines))}\nint {name}_step({name}_state *state, {parameters}, float *output);",
        f"/* Returns 1 once the number of timesteps since the reset has reached {window or 1}, and 0 before. */\n"
        f"int {name}_is_ready(const {name}_state *state);",
    ]


def _format_size(size: int, is_large: bool) -> str:
    """A size is an int, so that it compares with an int index without a warning, unless a product would overflow."""
    return f"((size_t){size})" if is_large else str(size)


def _steps(node: Node) -> str | None:
    if node.steps is None or node.steps.fixed:
        return str(node.steps.fixed) if node.steps else None
    moved = f"(steps {'+-'[node.steps.offset < 0]} {abs(node.steps.offset)})" if node.steps.offset else "steps"
    return moved if node.steps.stride == 1 else f"({moved} / {node.steps.stride})"


def _shape(sizes: list[int], steps: str | None) -> str:
    return " x ".join([*filter(None, [steps]), *map(str, sizes)]) or "1"


def _comment(*paragraphs: str) -> str:
    return "/* " + "\n   ".join(line for text in paragraphs for line in textwrap.wrap(text, 110)) + " */"
