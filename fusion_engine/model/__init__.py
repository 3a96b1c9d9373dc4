"""The chain from stored rows to an answer, and how all its stages are fitted."""
