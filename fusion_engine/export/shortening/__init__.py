"""Rewrites the step graph with fewer nodes.

For one row, a node's arithmetic costs almost nothing beside the call to it, so the time goes with their
number. The rewrites know operators, not formulas, and so serve any plugin.
"""

from fusion_engine.export.shortening.graph import Graph
from fusion_engine.export.shortening.parallel_chains import merge_twins
from fusion_engine.export.shortening.reshapes import drop_reshapes


def shortened(serialised: bytes) -> bytes:
    """Return an equivalent graph; the same one if it has subgraphs or shapes that depend on values."""
    graph = Graph(serialised)
    if not graph.is_plain:
        return serialised
    graph.share_repeats()
    for rewrite in (merge_twins, drop_reshapes):
        rewrite(graph)
        graph.share_repeats()
    return graph.serialised()
