"""Modules kept under the names of their views."""

from collections.abc import Iterator, Mapping
from typing import Generic, TypeVar

from torch import nn

Member = TypeVar("Member", bound=nn.Module)


def view_key(name: str) -> str:
    """Return a view's name as it stands in a state_dict, where it may be no attribute's and hold no dot."""
    return f"[{name.replace('%', '%25').replace('.', '%2E')}]"


class PerView(nn.Module, Generic[Member]):
    """A module for each view. It is indexed by the view's name, and iterates in the views' order."""

    def __init__(self, members: Mapping[str, Member]) -> None:
        super().__init__()
        self.names: list[str] = []
        for name, member in members.items():
            self.add(name, member)

    def add(self, name: str, member: Member) -> None:
        self.names.append(name)
        self.add_module(view_key(name), member)

    def remove(self, name: str) -> None:
        self.names.remove(name)
        delattr(self, view_key(name))

    def __getitem__(self, name: str) -> Member:
        return getattr(self, view_key(name))

    def __iter__(self) -> Iterator[Member]:
        return (self[name] for name in self.names)

    def __len__(self) -> int:
        return len(self.names)
