"""Sorting files and images into groups, in the order in which they come."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

Item = TypeVar("Item")


def group_by(items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def group_alike(items: Iterable[Item], are_alike: Callable[[Item, Item], bool]) -> list[list[Item]]:
    """For values that match only within a tolerance: each item joins the first group whose founder is like it."""
    groups: list[list[Item]] = []
    for item in items:
        for group in groups:
            if are_alike(group[0], item):
                group.append(item)
                break
        else:
            groups.append([item])
    return groups
