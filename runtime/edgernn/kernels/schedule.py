"""Decide in which order things are computed.

A stage is one pass over the steps of a sequence, or a run of work on plain vectors. As much as possible shares
a pass: its values then need memory for one step only, and the processor overlaps narrow layers.
"""

from collections import defaultdict
from dataclasses import dataclass, field

from edgernn.artifact.operations import Node, Steps, in_order
from edgernn.kernels.rewrite import parts_of, underlying
from edgernn.kernels.targets import Layout

READS_OTHER_STEPS = ("window", "reverse", "flatten")
_WITHOUT_CODE = ("constant", "state", "slice")
_MOVABLE = ("input", "lookup", "product", "elementwise", "gather", "concat", "reduce")
_LEAST_DEPTH_AHEAD = 8

Group = list[Node]
"""Nodes that are computed in one loop: elementwise ones of one width, or products of one input, or a lone node."""


@dataclass
class Stage:
    steps: Steps | None
    is_ahead: bool = False
    """It holds products that take several steps at a time, ahead of the layers that need them."""
    nodes: list[Node] = field(default_factory=list)
    groups: list[Group] = field(default_factory=list)

    @property
    def loops(self) -> list[Node]:
        return [node for node in self.nodes if node.op == "loop"]

    @property
    def is_backwards(self) -> bool:
        return any(loop.settings.backwards for loop in self.loops)


def sources(node: Node) -> list[Node]:
    """The computed nodes that `node` reads."""
    found = (underlying(source)[0] for source in node.inputs)
    return [source for source in found if source.op not in _WITHOUT_CODE]


def weight_bytes(nodes: list[Node], layout: Layout) -> int:
    matrices = [node.weights.values for node in nodes if node.op == "product" and node.weights]
    return sum(len(matrix) * layout.padded(matrix.shape[1]) * matrix.itemsize for matrix in matrices)


class Schedule:
    def __init__(self, outputs: list[Node], layout: Layout) -> None:
        self._layout = layout
        everything = in_order(outputs)
        self.states = [node for node in everything if node.op == "state"]
        self.nodes = [node for node in everything if node.op not in _WITHOUT_CODE]
        self.readers: dict[Node, list[Node]] = defaultdict(list)
        for node in self.nodes:
            for source in sources(node):
                self.readers[source].append(node)
        self._ahead = self._products_ahead()
        self._loop_of = self._owning_loops()
        self.bodies: dict[Node, list[Node]] = {node: [] for node in self.nodes if node.op == "loop"}
        """What each loop computes in a step. A masked step skips it all."""
        self.stages: list[Stage] = []
        self.stage_of: dict[Node, Stage] = {}
        for node in self.nodes:
            if node in self._loop_of:
                self.bodies[self._loop_of[node]].append(node)
            else:
                self._place(node)
        for stage in self.stages:
            stage.groups = self._grouped(stage.nodes)
        self.body_groups = {loop: self._grouped(body) for loop, body in self.bodies.items()}

    def assigned_by(self, group: Group) -> dict[Node, Node]:
        """The states that `group` writes as it goes, with their new values. Only the last group of a step may."""
        loop = self._loop_of.get(group[0])
        if not loop or group is not self.body_groups[loop][-1] or group[0].op != "elementwise":
            return {}
        step = parts_of(loop)
        assigned = {state: new for state, new in zip(step.states, step.updates) if state.width == group[0].width}
        # A slice could read a feature that an earlier turn of the group has replaced, or a later one will compute.
        read = [*assigned.values(), *(source for node in group for source in node.inputs)]
        sliced = [node.inputs[0] for node in read if node.op == "slice"]
        return {} if any(node.op == "state" or node in group for node in sliced) else assigned

    def stored(self, group: Group) -> Group:
        """The members that must be kept in memory, because something after the group reads them."""
        loop, assigned = self._loop_of.get(group[0]), self.assigned_by(group)
        if loop and assigned:
            step = parts_of(loop)
            later = [underlying(new)[0] for state, new in zip(step.states, step.updates) if state not in assigned]
            return [node for node in group if node in later]
        return [node for node in group if any(reader not in group for reader in self.readers[node])]

    def _products_ahead(self) -> set[Node]:
        """Weights that overflow the cache are fetched again at each step, unless several steps share a fetch."""
        layout, stepwise = self._layout, [node for node in self.nodes if node.op == "product" and node.steps]
        if layout.features == 1 or weight_bytes(stepwise, layout) <= layout.target.cache_bytes:
            return set()
        return {node for node in stepwise if not node.states and node.inputs[0].width >= _LEAST_DEPTH_AHEAD}

    def _owning_loops(self) -> dict[Node, Node]:
        """A node belongs to a loop if it reads that loop's state, or if only that loop's step reads it."""
        owners: dict[Node, Node] = {}
        for node in reversed(self.nodes):
            loops = {reader if reader.op == "loop" else owners.get(reader) for reader in self.readers[node]}
            loop = loops.pop() if len(loops) == 1 else None
            can_move = node.op in _MOVABLE and node.steps is not None and node not in self._ahead
            if loop and can_move and node is not underlying(loop.inputs[0])[0]:
                owners[node] = loop
        return owners

    def mask_for(self, product: Node) -> Node | None:
        """The mask of the only loops that read `product`, which is then not needed at their masked steps."""
        loops = [self._loop_of.get(reader) for reader in self.readers[product]]
        masks = {parts_of(loop).mask if loop else None for loop in loops}
        mask = masks.pop() if len(masks) == 1 else None
        is_ready = mask in self.stage_of and self._number(mask) < self._number(product)
        return mask if is_ready and mask and mask.steps else None

    def needs(self, node: Node) -> list[Node]:
        """What must have been computed before `node`, which for a loop includes what its body reads."""
        body = self.bodies.get(node, [])
        return [
            source for reader in (node, *body) for source in sources(reader) if self._loop_of.get(source) is not node
        ]

    def _number(self, node: Node) -> int:
        return next(number for number, stage in enumerate(self.stages) if stage is self.stage_of[node])

    def _place(self, node: Node) -> None:
        if node.op == "after":
            stage = self.stage_of[node.inputs[0]]
        else:
            is_later = node.op in READS_OTHER_STEPS or node in self._ahead
            first = max((self._number(source) + is_later for source in self.needs(node)), default=0)
            stage = next((each for each in self.stages[first:] if self._fits(node, each)), None) or self._new_stage(
                node
            )
        stage.nodes.append(node)
        self.stage_of |= dict.fromkeys([node, *self.bodies.get(node, [])], stage)

    def _new_stage(self, node: Node) -> Stage:
        self.stages.append(Stage(node.steps, node in self._ahead))
        return self.stages[-1]

    def _fits(self, node: Node, stage: Stage) -> bool:
        if stage.steps != node.steps or stage.is_ahead != (node in self._ahead):
            return False
        if node.op != "loop" or not stage.loops:
            return True
        layout, together = self._layout, [each for loop in (node, *stage.loops) for each in self.bodies[loop]]
        crowds_the_cache = layout.features > 1 and weight_bytes(together, layout) > layout.target.cache_bytes
        return stage.is_backwards == node.settings.backwards and not crowds_the_cache

    def _grouped(self, nodes: list[Node]) -> list[Group]:
        """`nodes` in an order that lets as many as possible share a loop."""
        waiting, groups = dict.fromkeys(nodes), []
        dependencies = {node: self.needs(node) for node in nodes}
        while waiting:
            ready = [node for node in waiting if waiting.keys().isdisjoint(dependencies[node])]
            first = next((node for node in ready if node.op != "elementwise"), ready[0])
            if first.op == "elementwise":
                group = self._elementwise_group(first.width, waiting)
            elif first.op == "product" and self._layout.features > 1:
                group = [node for node in ready if node.op == "product" and self._can_share(first, node)]
            else:
                group = [first]
            groups.append(group)
            for node in group:
                del waiting[node]
        return groups

    def _can_share(self, first: Node, other: Node) -> bool:
        kinds = {product.weights.values.dtype for product in (first, other) if product.weights}
        has_same_mask = first not in self._ahead or self.mask_for(first) is self.mask_for(other)
        return first.inputs[0] is other.inputs[0] and len(kinds) == 1 and has_same_mask

    @staticmethod
    def _elementwise_group(width: int, waiting: dict[Node, None]) -> Group:
        group: dict[Node, None] = {}
        for node in (node for node in waiting if node.op == "elementwise" and node.width == width):
            # A slice of a member would read features that the loop has not reached.
            if all(source in group or underlying(source)[0] not in waiting for source in node.inputs):
                group[node] = None
        return list(group)
