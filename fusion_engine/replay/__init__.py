"""Plays recordings through an export, with the faults that a robot may meet."""
