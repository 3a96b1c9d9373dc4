"""Knows rows by their content, so that no split parts copies and no score counts training rows."""
