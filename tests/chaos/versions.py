"""The argument of a task in two versions of the code. The creator has the second."""

from dataclasses import dataclass


@dataclass
class First:
    label: str


@dataclass
class Second(First):
    is_new: bool = False
