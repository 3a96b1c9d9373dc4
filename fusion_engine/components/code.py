"""Marks the components whose options can name Python code."""

from abc import ABC, abstractmethod


class NamesCode(ABC):
    """A component that imports what its options say. Loading a run refuses it unless code is allowed.

    Validating its options must import nothing: that waits until the component builds.
    """

    @abstractmethod
    def named_code(self) -> str | None:
        """Return what building would import or run, in words for the user; None if nothing."""
