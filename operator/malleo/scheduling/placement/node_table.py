"""The nodes as rows of arrays, so that a question about thousands of nodes takes microseconds.

The table follows the cluster's changes by noting which rows they touch. An array catches up only
when it is read, and then only for those rows.
"""

from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from malleo.scheduling.model.nodes import Node
from malleo.scheduling.model.pods import PodTemplateInfo
from malleo.scheduling.placement.filters import unsuitable
from malleo.scheduling.state.changes import AllocationsChanged, NodeChanged, NodeStateChanged
from malleo.scheduling.state.cluster import Cluster

Mask = NDArray[np.bool_]
Integers = NDArray[np.integer[Any]]

MOST_AMOUNT = 2**63 - 1
MOST_COLUMNS = 1024


class NodeTable:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.rows: dict[str, int] = {}
        self.nodes: list[Node | None] = []
        """By row. The list grows in steps, and an array of another length is out of date."""
        self.version = 0
        self.spec_version = 0
        """The version of the last change to a node itself, as opposed to what runs there."""
        self.spec_versions: Integers = np.zeros(0, np.int64)
        self._unused: list[int] = []
        self._touched: dict[int, int] = {}
        """The version at which each row last changed, in rising order."""
        self._flushed = 0
        self._versions: Integers = np.zeros(0, np.int64)
        self._free: dict[str, Integers] = {}
        self._name_order: Integers | None = None
        self._columns: dict[Hashable, NodeColumn] = {}
        for node in cluster.nodes.values():
            self._node_changed(NodeChanged(node.name, None, node))
        cluster.changes.subscribe(NodeChanged, self._node_changed)
        cluster.changes.subscribe(NodeStateChanged, lambda change: self._touch(change.name))
        cluster.changes.subscribe(AllocationsChanged, self._allocations_changed)

    def rows_of(self, names: Iterable[str | None]) -> Integers:
        return np.array([self.rows[name] for name in names if name in self.rows], np.intp)

    def few_changed_since(self, version: int, most: int) -> list[int] | None:
        """The rows that have changed, or None if they are more than `most`."""
        rows: list[int] = []
        for row, latest in reversed(self._touched.items()):
            if latest <= version:
                break
            if len(rows) == most:
                return None
            rows.append(row)
        return rows

    def changed_since(self, version: int) -> Integers:
        self._flush()
        return np.flatnonzero(self._versions > version)

    def free(self, resource: str) -> Integers:
        self._flush()
        if resource not in self.cluster.queues.capacity:  # users can request any name at all
            return np.zeros(len(self.nodes), np.int64)
        if resource not in self._free:
            self._free[resource] = self._read_free(resource, range(len(self.nodes)))
        return self._free[resource]

    def name_order(self) -> Integers:
        """Each row's position among the nodes' sorted names."""
        if self._name_order is None:
            self._name_order = np.zeros(len(self.nodes), np.intp)
            self._name_order[self.rows_of(sorted(self.rows))] = np.arange(len(self.rows))
        return self._name_order

    def column(self, key: Hashable, read: Callable[[Node], Hashable]) -> "NodeColumn":
        column = self._columns.pop(key) if key in self._columns else NodeColumn(self, read)
        self._columns[key] = column
        if len(self._columns) > MOST_COLUMNS:
            del self._columns[next(iter(self._columns))]
        return column.refreshed()

    def label(self, key: str) -> "NodeColumn":
        return self.column(key, lambda node: node.labels.get(key))

    def failures(self, template: PodTemplateInfo) -> "NodeColumn":
        return self.column(template.node_rules_key, lambda node: unsuitable(node, template))

    def _node_changed(self, change: NodeChanged) -> None:
        if change.name not in self.rows:
            if not self._unused:
                self._grow()
            self.rows[change.name], self._name_order = self._unused.pop(), None
        row = self.rows[change.name]
        self._touch(change.name)
        self.nodes[row] = change.new
        self.spec_versions[row] = self.spec_version = self.version
        if change.new is None:
            self._unused.append(self.rows.pop(change.name))

    def _allocations_changed(self, change: AllocationsChanged) -> None:
        for batch in change.batches:
            self._touch(batch[0].node)

    def _touch(self, name: str | None) -> None:
        if name in self.rows:
            self.version += 1
            self._touched.pop(row := self.rows[name], None)
            self._touched[row] = self.version

    def _grow(self) -> None:
        more = 1 + len(self.nodes) // 4
        self._unused = list(range(len(self.nodes), len(self.nodes) + more))[::-1]
        self.nodes += [None] * more
        self._versions = np.pad(self._versions, (0, more))
        self.spec_versions = np.pad(self.spec_versions, (0, more))
        self._free = {resource: np.pad(free, (0, more)) for resource, free in self._free.items()}

    def _flush(self) -> None:
        if self._flushed != self.version:
            rows = self.few_changed_since(self._flushed, len(self.nodes)) or []
            self._flushed = self._versions[rows] = self.version
            for resource, free in self._free.items():
                free[rows] = self._read_free(resource, rows)

    def _read_free(self, resource: str, rows: Iterable[int]) -> Integers:
        accounts, nodes = self.cluster.accounts, map(self.nodes.__getitem__, rows)
        amounts = [accounts[node.name].free(node, resource) if node else 0 for node in nodes]
        return np.array([n if 0 <= n <= MOST_AMOUNT else (n > 0) * MOST_AMOUNT for n in amounts])


class NodeColumn:
    """A value that is read off each node, such as a label's, stored as an index into `values`.

    The code is 0 where the value is None, and -1 in rows that have no node.
    """

    def __init__(self, table: NodeTable, read: Callable[[Node], Hashable]) -> None:
        self.codes: Integers = np.zeros(0, np.int32)
        self.values: list[Any] = [None]
        self._table = table
        self._read = read
        self._code_of: dict[Hashable, int] = {}
        self._version = -1

    def refreshed(self) -> "NodeColumn":
        table = self._table
        if self._version == table.spec_version:
            return self
        if len(self.codes) != len(table.nodes) or len(self.values) > 2 * len(table.nodes):
            self.codes, self._version = np.full(len(table.nodes), -1, np.int32), 0
            self.values, self._code_of = [None], {None: 0}
        rows = np.flatnonzero(table.spec_versions > self._version)
        self.codes[rows] = [self._encode(table.nodes[row]) for row in rows.tolist()]
        self._version = table.spec_version
        return self

    def having(self, values: Iterable[Hashable]) -> Mask:
        return self._among([self._code_of[value] for value in values if value in self._code_of])

    def sharing_a_value_with(self, rows: Integers) -> Mask:
        codes = self.codes[rows]
        return self._among(codes[codes > 0])

    def totals(self, weights: Integers | Mask) -> dict[Any, int]:
        """The sum of the nodes' weights for each value whose sum is not 0."""
        rows = np.flatnonzero(weights)
        sums = np.bincount(self.codes[rows], weights[rows]).astype(np.int64)
        found = np.flatnonzero(sums)
        values = map(self.values.__getitem__, found.tolist())
        return dict(zip(values, sums[found].tolist(), strict=True))

    def _among(self, codes: Integers | list[int]) -> Mask:
        chosen = np.zeros(len(self.values) + 1, np.bool_)  # the last is for the code -1
        chosen[codes] = True
        return chosen[self.codes]

    def _encode(self, node: Node | None) -> int:
        if node is None:
            return -1
        if (value := self._read(node)) not in self._code_of:
            self._code_of[value] = len(self.values)
            self.values.append(value)
        return self._code_of[value]
