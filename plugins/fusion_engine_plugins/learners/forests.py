"""scikit-learn's decision trees, held and evaluated as tensors."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn


class Forest(NamedTuple):
    """Fitted `sklearn.tree` classifiers. columns: where their inputs stand in a row. classes: those known."""

    trees: Sequence[Any]
    columns: np.ndarray
    classes: np.ndarray


class Forests(nn.Module):
    """Several forests over one row of columns, all of whose T trees are walked together.

    Node n asks whether `columns[n]` exceeds `thresholds[n]`, and leads to `branches[2 n + answer]`. A leaf
    leads to itself, and has the probabilities `leaves[leaf_of[n]]`. votes: (F, T) each tree's part in each
    forest. levels: as long as the deepest tree is deep.
    """

    columns: Tensor
    thresholds: Tensor
    branches: Tensor
    leaf_of: Tensor
    leaves: Tensor
    roots: Tensor
    votes: Tensor
    levels: Tensor

    def __init__(self) -> None:
        super().__init__()
        for name in ("columns", "branches", "leaf_of", "roots"):
            self.register_buffer(name, torch.empty(0, dtype=torch.int64))
        for name in ("thresholds", "leaves", "votes", "levels"):
            self.register_buffer(name, torch.empty(0))

    def hold(self, forests: Sequence[Forest], classes: int) -> None:
        """Take these forests' trees. A forest without any gives 0 for every class."""
        trees = [(tree.tree_, forest) for forest in forests for tree in forest.trees]
        roots = np.cumsum([0, *(tree.node_count for tree, _ in trees)])[:-1]
        parts = [_nodes(*tree, root, classes) for tree, root in zip(trees, roots, strict=True)]
        columns, thresholds, children, is_leaf, leaves = map(np.concatenate, zip(*parts, strict=True))
        sizes = np.array([len(forest.trees) for forest in forests])
        arrays = {
            "columns": columns,
            "thresholds": thresholds,
            "branches": children,
            "leaf_of": (is_leaf.cumsum() - 1).clip(0),
            "leaves": leaves,
            "roots": roots,
            "votes": np.repeat(np.diag(1 / sizes.clip(1)), sizes, 1),
            "levels": np.zeros(max(tree.max_depth for tree, _ in trees)),
        }
        for name, values in arrays.items():
            setattr(self, name, torch.from_numpy(values).to(getattr(self, name)))

    def forward(self, rows: Tensor) -> Tensor:
        """Return each forest's probabilities (F, B, K) for rows (B, D)."""
        nodes = self.roots.repeat(len(rows))
        for _ in range(len(self.levels)):
            values = rows.gather(1, self.columns.index_select(0, nodes).view(len(rows), -1)).flatten()
            nodes = self.branches.index_select(
                0, 2 * nodes + (values > self.thresholds.index_select(0, nodes))
            )
        leaves = self.leaves.index_select(0, self.leaf_of.index_select(0, nodes))
        return (self.votes @ leaves.view(len(rows), len(self.roots), -1)).transpose(0, 1)


def _nodes(tree: Any, forest: Forest, root: int, classes: int) -> tuple[np.ndarray, ...]:
    is_leaf = tree.children_left < 0
    children = np.stack([tree.children_left, tree.children_right], 1)
    children = root + np.where(is_leaf[:, None], np.arange(tree.node_count)[:, None], children)
    # The tree compares float32 values with float64 thresholds, so these are rounded down.
    thresholds = tree.threshold.astype(np.float32)
    thresholds = np.where(thresholds > tree.threshold, np.nextafter(thresholds, -np.inf), thresholds)
    leaves = np.zeros((is_leaf.sum(), classes), np.float32)
    leaves[:, forest.classes] = tree.value[is_leaf, 0]
    return forest.columns[tree.feature.clip(0)], thresholds, children.ravel(), is_leaf, leaves
