"""The function that runs a whole program on one row, or on one tile of rows."""

import functools
import operator

import numpy as np

from edgernn.artifact.operations import Node, Steps
from edgernn.artifact.program import Program
from edgernn.errors import ArtifactError
from edgernn.kernels import layers
from edgernn.kernels.code import BOOL, POINTER, VOID, Index, Module, Pointer, Value, element_type
from edgernn.kernels.frame import Frame, length_of
from edgernn.kernels.maths import to_float32
from edgernn.kernels.memory import Home, Memory
from edgernn.kernels.products import ROWS_AT_ONCE, ProductGroup, can_go_by_rows
from edgernn.kernels.rewrite import parts_of, rewrite
from edgernn.kernels.rows import Mover
from edgernn.kernels.schedule import Group, Schedule, Stage
from edgernn.kernels.targets import TILE_ROWS, Layout

_MAX_SCRATCH_FLOATS = 1 << 28
_REFERENCE_LENGTH = 128  # the dynamic sequence length at which the scratch size is checked


def _check_scratch_size(memory: Memory, schedule: Schedule) -> None:
    max_length = max((node.steps.evaluate(_REFERENCE_LENGTH) for node in schedule.nodes if node.steps), default=1)
    if (float_count := max_length * memory.sizes["record"]) > _MAX_SCRATCH_FLOATS:
        raise ArtifactError(
            f"the program needs {4 * float_count:,} bytes of scratch memory for one sample, and the limit is "
            f"{4 * _MAX_SCRATCH_FLOATS:,}; convert the model again"
        )


class Kernel:
    """`function` takes (inputs, outputs, lengths, state, scratch, steps done, rows).

    `inputs` and `outputs` point to an address for each row of each tensor, and `lengths` to the open lengths.
    With no steps done, the state is started afresh. Of any other count, only whether it is odd matters.
    A tile with fewer than 16 rows repeats its last one.
    """

    def __init__(self, module: Module, program: Program, layout: Layout, for_export: bool) -> None:
        self._program, self.layout = program, layout
        self.schedule = schedule = Schedule(rewrite(program, layout, may_grow_weights=not for_export), layout)
        self._code = code = module.function("kernel", VOID, [*[POINTER] * 5, module.index_type, module.index_type])
        self.function = code.function
        # In Python a state may move between layouts and machines, so there its form depends on neither.
        memory = Memory(schedule, layout, state_alignment=layout.features if for_export else TILE_ROWS)
        self._products: dict[Node, tuple[ProductGroup, Home]] = {}
        self._by_rows: dict[Node, ProductGroup] = {}
        self._tables: dict[Node, tuple[Pointer, Pointer | None]] = {}
        for stage in schedule.stages:
            self._reserve(memory, stage.groups, stage.is_ahead)
        for groups in schedule.body_groups.values():
            self._reserve(memory, groups)
        _check_scratch_size(memory, schedule)

        self._frame, self._mover = Frame(code, layout, memory, code.pointer(3), code.pointer(4)), Mover(code, layout)
        self._lengths, self._done, self._rows = code.pointer(2, module.index_type), code.value(5), code.value(6)
        for stage in schedule.stages:
            self._stage(stage)
        code.builder.ret_void()

        self.all_steps = {node.steps: None for node in schedule.nodes if node.steps}.keys()
        # A read that starts inside a value runs past its end by less than a vector, or than a square of a tile.
        self.slack_floats = TILE_ROWS * TILE_ROWS if layout.rows > 1 else layout.lanes - 1
        self.state_floats = memory.sizes["state"] * layout.rows
        self.fixed_floats = memory.sizes["fixed"] * layout.rows
        self.record_floats = self._frame.record_floats

    def _reserve(self, memory: Memory, groups: list[Group], is_ahead: bool = False) -> None:
        for group in groups:
            first = group[0]
            if first.op == "product":
                products = ProductGroup(self._code, self.layout, group, is_ahead)
                self._products[first] = products, memory.reserve_products(products)
                if can_go_by_rows(first, self.layout):
                    self._by_rows[first] = ProductGroup(self._code, Layout(self.layout.target, 1), group, True)
                    memory.reserve_rows(self._by_rows[first].size)
            elif first.op not in ("loop", "final", "output"):
                memory.reserve(self.schedule.stored(group))
            if first.op == "lookup" and first.weights:
                scales = None if first.weights.scales is None else self._code.constant(first.weights.scales)
                self._tables[first] = self._code.constant(first.weights.values, is_large=True), scales

    def _length(self, steps: Steps | None) -> Index:
        return length_of(steps, self._lengths) if steps else 1

    def _stage(self, stage: Stage) -> None:
        code, frame, length, groups = self._code, self._frame, self._length(stage.steps), stage.groups
        if stage.steps is None:
            for group in groups:
                self._group(group)
            return
        if stage.is_ahead:
            for group in groups:
                self._products_ahead(group[0], code.index(length))
            return
        windows = [node for node in stage.nodes if node in frame.memory.histories]
        # A stream goes on only along an open length. A fixed one belongs to an input that each chunk brings whole.
        done = code.index(0) if stage.steps.fixed else self._done
        with code.when(done.equals(0)), frame.scope():
            for loop in stage.loops:
                for state, initial in zip(parts_of(loop).states, parts_of(loop).initials):
                    layers.elementwise(frame, [], [], {state: initial}, None)
            for node in windows:
                size = node.settings.before * frame.memory.state_width(node.inputs[0])
                layers.fill(frame, frame.address_of(frame.memory.histories[node]), size, 0.0)
        with code.loop(length) as turn, frame.at_step(length - 1 - turn if stage.is_backwards else turn):
            for group in groups:
                if group[0].op == "loop":
                    self._loop(group[0], turn + done)
                else:
                    self._group(group)
        for node in windows:
            layers.keep_history(frame, node, self._length(node.inputs[0].steps))

    def _loop(self, loop: Node, steps_done: Value) -> None:
        """One step of a recurrence."""
        frame, (mask, states, updates, initials) = self._frame, parts_of(loop)
        is_valid = ~frame.read(mask, 0).equals(0.0) if mask else None
        if is_valid and self.layout.rows == 1:
            is_valid = is_valid.spread(1)
        row_mask = is_valid if self.layout.rows > 1 else None
        is_first, is_odd = steps_done.equals(0), (steps_done & 1).equals(1)
        zeros = {s: is_first for s, start in zip(states, initials) if start.op == "constant" and not start.values.any()}
        groups = self.schedule.body_groups[loop]
        assigned = self.schedule.assigned_by(groups[-1]) if groups else {}
        with self._code.when(is_valid.any() if is_valid else None), frame.scope():
            for group in groups:
                if group[0].op == "product":
                    self._multiply(group[0], zeros, is_odd)
                elif group is groups[-1] and assigned:
                    layers.elementwise(frame, group, self.schedule.stored(group), assigned, row_mask)
                else:
                    self._group(group)
            for state, new in zip(states, updates):
                if state not in assigned:
                    layers.elementwise(frame, [], [], {state: new}, row_mask)

    def _multiply(self, first: Node, zeros: dict[Node, Value], is_odd: Value | None) -> None:
        frame, (products, home) = self._frame, self._products[first]
        xs, target = [frame.address(x) for x in products.inputs], frame.address_of(home)
        are_zero = [zeros.get(x) or self._code.number(0, BOOL) for x in products.inputs]
        if first not in self._by_rows:
            frame.remember(home, products.multiply(xs, target, are_zero, is_odd))
            return
        by_rows, buffer = self._by_rows[first], frame.address_of(frame.memory.rows_of_a_product)
        has_few_rows = self._rows <= TILE_ROWS - ROWS_AT_ONCE

        def read(row: Index, start: Index, count: int) -> Value:
            return (buffer + ((self._rows - 1).at_most(row) * by_rows.size + start)).load(count)

        with self._code.when(~has_few_rows):
            products.multiply(xs, target, are_zero, None)
        with self._code.when(has_few_rows):
            by_rows.multiply_rows(xs, buffer, are_zero, self._rows)
            self._mover.bring_in(target, first.width, read)

    def _products_ahead(self, first: Node, length: Value) -> None:
        code, frame, (products, home) = self._code, self._frame, self._products[first]
        mask, size = self.schedule.mask_for(first), products.steps_at_once
        together = length // size
        for count, start, steps in ((together, 0, size), (length - together * size, together * size, 1)):
            with code.repeat(count) as turn:
                step = turn * steps + start
                marks = [frame.address(mask, step + later).load() for later in range(steps)] if mask else []
                is_needed = functools.reduce(operator.or_, (~mark.equals(0.0) for mark in marks)) if marks else None
                with code.when(is_needed):
                    x, target = frame.address(products.inputs[0], step), frame.address_of(home, step)
                    products.multiply_steps(x, target, steps, frame.record_floats)

    def _group(self, group: Group) -> None:
        frame, node, rows = self._frame, group[0], self.layout.rows
        source = node.inputs[0] if node.inputs else node
        match node.op:
            case "elementwise":
                layers.elementwise(frame, group, self.schedule.stored(group), {}, None)
            case "product":
                self._multiply(node, {}, None)
            case "input":
                self._input(node)
            case "output":
                self._mover.send_out(frame.address(source), node.width, lambda row: self._row(1, node, row))
            case "lookup":
                layers.lookup(frame, self._mover, node, self._tables)
            case "concat":
                layers.concat(frame, node)
            case "gather":
                layers.gather(frame, node)
            case "reduce":
                layers.reduce(frame, node)
            case "window":
                layers.window(frame, node, self._length(source.steps), self._length(node.steps))
            case "after":
                state = parts_of(source).states[node.settings.index]
                layers.copy(frame, frame.address(state), frame.address(node), node.width)
            case "reverse":
                mirrored = self._length(node.steps) - 1 - frame.step
                layers.copy(frame, frame.address(source, mirrored), frame.address(node), node.width)
            case "unflatten":
                layers.copy(
                    frame, frame.address(source) + frame.step * (node.width * rows), frame.address(node), node.width
                )
            case "flatten":
                with self._code.loop(self._length(source.steps)) as step:
                    target = frame.address(node) + step * (source.width * rows)
                    layers.copy(frame, frame.address(source, step), target, source.width)

    def _input(self, node: Node) -> None:
        dtype = np.dtype(self._program.inputs[node.settings.index].dtype)

        def read(row: Index, start: Index, count: int) -> Value:
            return to_float32((self._row(0, node, row, dtype) + start).load(count), dtype)

        self._mover.bring_in(self._frame.address(node), node.width, read)

    def _row(self, argument: int, node: Node, row: Index, dtype: np.dtype = np.dtype(np.float32)) -> Pointer:  # noqa: B008
        """The current step of one of the caller's rows."""
        addresses = self._code.pointer(argument, POINTER) + (node.settings.index * self.layout.rows + row)
        return addresses.follow(element_type(dtype)) + (self._frame.step * node.width if node.steps else 0)
