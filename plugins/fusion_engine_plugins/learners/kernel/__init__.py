"""Kernel ridge regression, for each view and for the views together."""
