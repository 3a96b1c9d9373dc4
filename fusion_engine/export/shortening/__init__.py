"""Rewrites a graph with fewer nodes.

For one row, a node's arithmetic costs almost nothing beside the call to it, so the time goes with their
number. The rewrites know operators, not formulas, and so serve any plugin.
"""

from functools import partial

from fusion_engine.export.shortening.folding import fold_affine
from fusion_engine.export.shortening.graph import Graph
from fusion_engine.export.shortening.idioms import fuse, simplify
from fusion_engine.export.shortening.parallel_chains import merge_twins
from fusion_engine.export.shortening.ranges import fold_constants, specialise
from fusion_engine.export.shortening.reshapes import drop_reshapes
from fusion_engine.export.shortening.usual import add_check, usual_ranges


def shortened(serialised: bytes) -> bytes:
    """Return an equivalent graph; the same one if it has subgraphs or shapes that depend on values."""
    graph = Graph(serialised)
    return _shortened(graph, False) if graph.is_plain else serialised


def for_usual_rows(serialised: bytes) -> bytes | None:
    """Return a shorter graph still, for finite inputs and values in their noted ranges, if there can be one.

    It has one more output, `unusual`. Unless that is 0, the others mean nothing.
    """
    graph = Graph(serialised)
    if not graph.is_plain:
        return None
    add_check(graph, specialise(graph, usual_ranges(graph)))
    graph.prune()
    return _shortened(graph, True)


def _shortened(graph: Graph, all_finite: bool) -> bytes:
    fold = partial(fold_affine, all_finite=all_finite)
    for rewrite in (fold_constants, simplify, fold_constants, merge_twins, fold, fuse, drop_reshapes):
        rewrite(graph)
        graph.share_repeats()
    return graph.serialised()
