"""A user's state, which is any pytree, as the flat dict of named arrays that the engine holds."""

import contextlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from jsm.common.errors import InputError, make_unknown_name_error
from jsm.models.base import KernelState, State

_ROOT_NAME = "state"  # of a state that is one array


def is_array_literal(node: Any) -> bool:
    """Whether `node` is a list or a tuple that stands for one array, such as [0, 1]."""
    if type(node) not in (list, tuple):
        return False
    with contextlib.suppress(ValueError, TypeError):  # as for items of unequal shapes
        return np.array(jax.tree.map(_get_placeholder, node)).dtype == bool
    return False


def _get_placeholder(leaf: Any) -> np.ndarray:
    return np.zeros(np.shape(leaf), bool)


class Branch(NamedTuple):
    """An entry of a dict state, or the whole of any other state."""

    structure: Any
    names: tuple[str, ...]  # of its arrays, as paths joined by dots

    @classmethod
    def build(cls, tree: Any, prefix: tuple[str, ...]) -> "Branch":
        pairs, structure = jax.tree.flatten_with_path(tree, is_array_literal)
        return cls(structure, tuple(_format_path(prefix, path) for path, _ in pairs))

    def flatten(self, tree: Any) -> State:
        return dict(zip(self.names, self.structure.flatten_up_to(tree), strict=True))

    def unflatten(self, state: State) -> Any:
        return self.structure.unflatten([state[name] for name in self.names])


def _format_path(prefix: tuple[str, ...], path: Any) -> str:
    parts = (jax.tree_util.keystr((key,), simple=True) for key in path)
    return ".".join([*prefix, *parts]) or _ROOT_NAME


class StateTree(NamedTuple):
    items: tuple[tuple[str | None, Branch], ...]  # None is the key of a state that is not a dict
    internal_names: frozenset[str]  # of the arrays inside a `KernelState`

    @property
    def branches(self) -> dict[str | None, Branch]:
        return dict(self.items)

    @classmethod
    def build(cls, tree: Any) -> "StateTree":
        branches: dict[str | None, Branch]
        if isinstance(tree, Mapping):
            tree, branches = dict(tree), {key: Branch.build(x, (key,)) for key, x in tree.items()}
        else:
            branches = {None: Branch.build(tree, ())}
        names = [name for branch in branches.values() for name in branch.names]
        if len(set(names)) < len(names):
            repeated = next(name for name in names if names.count(name) > 1)
            raise InputError(f"two arrays of the state have the path {repeated!r}; rename one")
        nodes = jax.tree.leaves_with_path(tree, lambda node: isinstance(node, KernelState))
        internal = (
            _format_path((), path + inner)
            for path, node in nodes
            if isinstance(node, KernelState)
            for inner, _ in jax.tree.leaves_with_path(node)
        )
        return cls(tuple(branches.items()), frozenset(internal))

    def unflatten(self, state: State) -> Any:
        entries = {key: branch.unflatten(state) for key, branch in self.branches.items()}
        return entries.get(None, entries)

    def flatten(self, changes: Any, source: str) -> State:
        """Of a dict state, `changes` holds some entries. Of any other, it is a whole state."""
        if None in self.branches:
            changes = {None: changes}
        elif not isinstance(changes, Mapping):
            kind = type(changes).__name__
            raise InputError(f"{source} must return a dict of changed entries, not {kind}")
        state: State = {}
        for key, value in changes.items():
            if key not in self.branches:
                names = map(str, self.branches)
                raise InputError(
                    f"{source} sets an {make_unknown_name_error('entry of init', key, list(names))}"
                )
            try:
                state |= self.branches[key].flatten(value)
            except (TypeError, ValueError) as error:
                name = "the state" if key is None else repr(key)
                raise InputError(f"{source} changes the structure of {name}: {error}") from None
        return state
