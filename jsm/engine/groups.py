"""Consecutive groups of chains that share a start, for nested R-hat."""

from typing import Any

import numpy as np

from jsm.common.errors import check_count


def check_groups(groups: Any, chains: int) -> int:
    """Their number, or zero if each chain is a group of its own."""
    return check_count("groups", groups, min(2, chains), chains) % chains


def compute_group_indices(chains: int, groups: int) -> np.ndarray:
    return np.arange(chains) * (groups or chains) // chains
