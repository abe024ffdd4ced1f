"""Give each value its place. Offsets and sizes count features, each of which has one float for each row."""

from typing import Literal, NamedTuple

from edgernn.artifact.operations import Node
from edgernn.kernels.products import ProductGroup
from edgernn.kernels.rewrite import parts_of, underlying
from edgernn.kernels.schedule import READS_OTHER_STEPS, Group, Schedule
from edgernn.kernels.targets import Layout

Region = Literal["state", "fixed", "record"]
"""The state is what a stream carries. Fixed memory holds vectors, and sequences one step at a time. A sequence
that a later pass reads is kept whole, in records of one step each."""


class Home(NamedTuple):
    region: Region
    offset: int


class Memory:
    def __init__(self, schedule: Schedule, layout: Layout, state_alignment: int) -> None:
        self._schedule, self._layout, self._state_alignment = schedule, layout, state_alignment
        self.sizes: dict[Region, int] = {"state": 0, "fixed": 0, "record": 0}
        self._homes: dict[Node, Home] = {}
        self.rows_of_a_product, self._widest_rows = Home("fixed", 0), 0
        self.histories: dict[Node, Home] = {}
        """For a causal window, the steps that came before this call's."""
        windows = [node for node in schedule.nodes if node.op == "window" and node.settings.padding == "carried"]
        for node in sorted(schedule.states + windows, key=lambda node: node.settings.index):
            if node.op == "state":
                self._homes[node] = self._take("state", self.state_width(node))
            else:
                self.histories[node] = self._take("state", node.settings.before * self.state_width(node.inputs[0]))

    def state_width(self, node: Node) -> int:
        return -(-node.width // self._state_alignment) * self._state_alignment

    def home(self, node: Node) -> Home:
        base, start = underlying(node)
        if base.op == "final":
            base = parts_of(base.inputs[0]).states[base.settings.index]
        region, offset = self._homes[base]
        return Home(region, offset + start)

    def reserve(self, group: Group) -> None:
        for node in group:
            # A concatenation is written in whole vectors from unaligned places, so it may run over by one.
            slack = self._layout.features - 1 if node.op in ("concat", "flatten", "window") else 0
            size = self._layout.padded(node.width + slack)
            is_turned = node.op in ("input", "lookup")
            self._homes[node] = self._take(self._region([node]), self._in_squares(size) if is_turned else size)

    def reserve_products(self, products: ProductGroup) -> Home:
        home = self._take(self._region(products.nodes), self._in_squares(products.size))
        self._homes |= {node: Home(home.region, home.offset + start) for node, start in products.starts.items()}
        return home

    def reserve_rows(self, width: int) -> None:
        """For a tile's product that is computed row by row. All such products take turns in one buffer."""
        if width > self._widest_rows:
            self.rows_of_a_product, self._widest_rows = self._take("fixed", width), width

    def _in_squares(self, size: int) -> int:
        """Rows are turned into a tile as many features at a time as it has rows."""
        return size + -size % self._layout.rows

    def _region(self, nodes: Group) -> Region:
        stage_of = self._schedule.stage_of
        is_kept = any(
            node.steps and (stage_of[reader] is not stage_of[node] or reader.op in READS_OTHER_STEPS)
            for node in nodes
            for reader in self._schedule.readers[node]
        )
        return "record" if is_kept else "fixed"

    def _take(self, region: Region, size: int) -> Home:
        self.sizes[region] += size
        return Home(region, self.sizes[region] - size)
