"""First assignments without labels: a neighbour graph, fused over the views present, cut into clusters."""
