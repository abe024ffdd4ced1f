"""Recurrent layers as program operations. The equations of Keras's cells stand here, for every kernel."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from edgernn.artifact.operations import Node, Settings, Weights, apply, constant, joined, make, part
from edgernn_build.converter.compact import as_int8
from edgernn_build.converter.description import SIGMOID, Activation, Cell, Recurrence
from edgernn_build.converter.onnx.stepped import factors

Step = Callable[[Node, list[Node]], tuple[Node, list[Node]]]
"""From one step's input and the states to its output and the new states."""


class Apply[T](Protocol):
    def __call__(self, function: str, /, *operands: T | float) -> T: ...


def activated[T](f: Apply[T], activation: Activation, x: T) -> T:
    """By ONNX's names. `f` applies an elementwise function to values of the type of `x`."""
    alpha, beta = activation.alpha or 0.0, activation.beta or 0.0
    match activation.name:
        case "Tanh" | "Sigmoid" | "Softplus":
            return f(activation.name.lower(), x)
        case "Relu":
            return f("max", x, 0.0)
        case "Affine":
            return x if (alpha, beta) == (1, 0) else f("add", f("mul", x, alpha), beta)
        case "HardSigmoid":
            return f("min", f("max", f("add", f("mul", x, alpha), beta), 0.0), 1.0)
        case "Softsign":
            return f("div", x, f("add", f("abs", x), 1.0))
        case "LeakyRelu":
            return f("select", f("greater", x, 0.0), x, f("mul", x, alpha))
        case "Elu":
            return f("select", f("greater", x, 0.0), x, f("mul", f("sub", f("exp", x), 1.0), alpha))
    raise ValueError(f"it has the activation {activation.name}")


def product(x: Node, matrix: np.ndarray) -> Node:
    """`matrix` is [input, output]."""
    return make("product", [x], weights=Weights(*(as_int8(matrix, input_axes=(0,)) or (matrix,))))


def built_in_step(cell: Cell) -> Step:
    """Each gate has products of its own. The generator joins those of one input where that is quicker."""
    down, recurrent = factors(cell) or (None, cell.recurrent)

    def recalled(state: Node, gates: range) -> list[Node]:
        reduced = state if down is None else product(state, down.T)
        return [product(reduced, recurrent[gate].T) for gate in gates]

    def gate(x: Node) -> Node:
        return apply("gate", x) if cell.gate_activation == SIGMOID else activated(apply, cell.gate_activation, x)

    def candidate(x: Node) -> Node:
        return activated(apply, cell.activation, x)

    def step(x: Node, states: list[Node]) -> tuple[Node, list[Node]]:
        h, biases = states[0], cell.bias + cell.recurrent_bias
        if cell.kind == "GRU" and cell.reset_after:
            biases[2] = cell.bias[2]
        fed = [product(x, kernel.T) + constant(bias) for kernel, bias in zip(cell.kernel, biases)]
        if cell.kind == "RNN":
            new = [candidate(fed[0] + recalled(h, range(1))[0])]
        elif cell.kind == "LSTM":
            i, o, f, c = (a + b for a, b in zip(fed, recalled(h, range(4))))
            memory = gate(f) * states[1] + gate(i) * candidate(c)
            new = [gate(o) * candidate(memory), memory]
        else:
            from_state = recalled(h, range(3 if cell.reset_after else 2))
            keep, reset = gate(fed[0] + from_state[0]), gate(fed[1] + from_state[1])
            if cell.reset_after:
                proposed = candidate(fed[2] + reset * (from_state[2] + constant(cell.recurrent_bias[2])))
            else:
                proposed = candidate(fed[2] + recalled(reset * h, range(2, 3))[0])
            new = [keep * h + apply("sub", 1.0, keep) * proposed]
        return new[0], new

    return step


def run_direction(
    recurrence: Recurrence, lane: int, step: Step, x: Node, mask: Node | None, initial: list[Node]
) -> tuple[Node, list[Node]]:
    """The output, as a sequence or its last value, and the final states."""
    cell = recurrence.cells[lane]
    sizes = [int(np.prod(shape)) for shape in cell.state_shapes]
    width = int(np.prod(cell.output_shape))
    # A masked step repeats the output before it, which starts at zero. Often that is just the first state.
    keeps_output = not isinstance(cell, Cell) or bool(mask and initial)
    state = make("state", [x], Settings(sizes=sizes + [width] * keeps_output))
    starts = np.cumsum([0, *sizes]).tolist()
    output, new = step(x, [part(state, start, size) for start, size in zip(starts, sizes)])
    if keeps_output and output is new[0] and not (mask and initial):
        keeps_output, state = False, make("state", [x], Settings(sizes=sizes))
        output, new = step(x, [part(state, start, size) for start, size in zip(starts, sizes)])
    start = joined(initial + [constant(np.zeros(width))] * keeps_output) if initial else constant(0)
    inputs = [state, joined(new + [output] * keeps_output), start, mask or constant(1)]
    sequence = make("recurrence", inputs, Settings(backwards=recurrence.reverse[lane]))
    final = make("final", [sequence])
    output = part(sequence if recurrence.returns_sequence else final, starts[-1] if keeps_output else 0, width)
    if mask and recurrence.returns_sequence and recurrence.zeroes_masked_steps:
        output = apply("select", mask, output, 0.0)
    return output, [part(final, start, size) for start, size in zip(starts, sizes)]
