"""From readers' plans to a store: joining sources, decoding parts, and accounting for all of it."""
