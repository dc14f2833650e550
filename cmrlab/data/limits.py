"""The limits of what is read. Sizes are checked from headers, before anything is allocated."""

from __future__ import annotations

import math
from collections.abc import Sequence

from cmrlab.errors import InputError

# A real study has some 20 million voxels, in 500 files.
MOST_VOXELS = 500_000_000
MOST_FRAMES = 1000
LONGEST_SIDE = 4096
MOST_FILES = 100_000
MOST_UNZIPPED_BYTES = 4_000_000_000

FEWEST_FRAMES = 5  # of a slice that is taken for a cine
LONGEST_GAP = 0.35  # the share of a heartbeat that may lie between one image and the next


def check_limit(source: object, count: int, limit: int, what: str) -> None:
    if count > limit:
        raise InputError(f"{source} has {count:,} {what}, and the limit is {limit:,}; give a smaller cine alone")


def check_shape(source: object, shape: Sequence[int]) -> None:
    """Refuse a cine (frame, i, j, k) that is too large."""
    check_limit(source, math.prod(map(int, shape)), MOST_VOXELS, "voxels")
    check_limit(source, shape[0], MOST_FRAMES, "frames")
    check_limit(source, max(shape[1:]), LONGEST_SIDE, "voxels along one axis")
