"""A formula's terms: how its operators expand, and the Python syntax tree of each transform."""

import ast
import itertools
import math
import re
from collections.abc import Collection, Iterator
from typing import Any

import formulaic
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.algos.tokenize import tokenize
from formulaic.parser.types import ASTNode, Factor, Term

from jsm.common.errors import InputError

MAX_TERMS = 50_000
# A string literal, or else a name that Python's parser could reject or normalise.
_SPECIAL_NAME = re.compile(
    r"""'[^']*'|"[^"]*"|(`[^`]*`|(?<!\w)\w*[^\x00-\x7f][\w\x80-\U0010ffff]*)"""
)
_ALIAS = re.compile(r"_jsm_name_(\d+)_")


class AliasedText:
    """A formula's text, with an ASCII identifier for each special name inside a transform."""

    def __init__(self, text: str) -> None:
        self.spellings: list[str] = []
        parts, end = [], 0
        for token in tokenize(text):
            if token.kind.value == "python":
                start = text.index(token.token, end) if token.token in text[end:] else end
                parts += [text[end:start], _SPECIAL_NAME.sub(self._make_alias, token.token)]
                end = start + len(token.token)
        self.text = "".join(parts) + text[end:]

    def _make_alias(self, match: re.Match) -> str:
        if match[1] is None:
            return match[0]
        if match[1] not in self.spellings:
            self.spellings.append(match[1])
        return f"_jsm_name_{self.spellings.index(match[1])}_"

    def restore_names(self, text: str) -> str:
        return _ALIAS.sub(lambda match: self.spellings[int(match[1])], text)

    def convert_factor(self, factor: Factor) -> Factor:
        """Turn a transform into a name to look up, so that formulaic never calls `eval` on it."""
        if factor.eval_method.value != "python":
            return factor
        tree = ast.parse(factor.expr, mode="eval").body
        for node in ast.walk(tree):
            if isinstance(node, ast.Name):
                node.id = self.restore_names(node.id).strip("`")
        return Factor(
            self.restore_names(factor.expr), eval_method="lookup", metadata={"tree": tree}
        )


def get_tree(factor: Factor) -> ast.expr | None:
    """The syntax tree of a transform, whose names are columns. None for other factors."""
    return factor.metadata.get("tree")


def parse_sides(text: str, dot_columns: Collection[str]) -> Any:
    """Return a formula with an `lhs` of one term and an `rhs`."""
    aliased = AliasedText(text)
    formula = formulaic.Formula.from_spec(
        aliased.text, context={"__formulaic_variables_available__": list(dot_columns)}
    )
    sides: list[Any] = [getattr(formula, side, None) for side in ("lhs", "rhs")]
    if not all(isinstance(side, formulaic.SimpleFormula) for side in sides) or len(sides[0]) != 1:
        raise InputError(
            f"the formula needs one response, '~' and predictors, as in 'y ~ x': {text!r}"
        )
    lhs, rhs = (
        formulaic.SimpleFormula([Term(map(aliased.convert_factor, t.factors)) for t in side])
        for side in sides
    )
    return formulaic.StructuredFormula(lhs=lhs, rhs=rhs)


def check_expansion(text: str, column_count: int) -> None:
    """Reject a power that expands terms instead of exponentiating, and expansions above
    `MAX_TERMS`."""
    tokens = [token.token for token in tokenize(text)]
    # For each open bracket: the terms summed so far, and those in the current product.
    stack, pending = [[0.0, 1.0]], None
    for before, token in zip(["", *tokens], tokens, strict=False):
        if token == "(":
            stack.append([0.0, 1.0])
        elif token in ("^", "**"):
            if before not in (")", "."):
                raise InputError(
                    f"in a formula, '{token}' crosses terms; for a power write I({before}**2)"
                )
            pending = stack[-1][1]
        elif pending is not None:
            stack[-1][1] = math.inf if token not in ("1", "2", "3", "4") else pending ** int(token)
            pending = None
        elif token == ")" and len(stack) > 1:
            terms = sum(stack.pop())
            stack[-1][1] *= terms
        elif token in ("+", "-", "~"):
            stack[-1] = [sum(stack[-1]), 1.0]
        else:
            stack[-1][1] *= {"*": 2, ".": column_count}.get(token, 1)
        if sum(stack[-1]) > MAX_TERMS:
            raise InputError(f"the formula expands to more than {MAX_TERMS:,} terms")


def check_operators(text: str) -> None:
    """Reject arithmetic that the formula's operators would discard, as in `x*x` or `x - 5`."""
    aliased = AliasedText(text)
    terms: dict[int, Any] = {}  # by the id of each node; None if they depend on '.'
    for node in _walk_bottom_up(DefaultFormulaParser().get_ast(aliased.text)):
        operands = [terms[id(x)] if isinstance(x, ASTNode) else x.to_terms() for x in node.args]
        if node.operator.structural or not operands or None in operands:
            terms[id(node)] = None
            continue
        if message := _describe_lost_term(node.operator.symbol, operands):
            raise InputError(aliased.restore_names(message))
        terms[id(node)] = node.operator.to_terms(*operands)
    _check_bracketed_intercept(text)


def _check_bracketed_intercept(text: str) -> None:
    """Inside brackets, formulaic ignores '- 1' and '0': they neither subtract nor remove."""
    tokens, depth = list(tokenize(text)), 0
    for before, token in itertools.pairwise(tokens):
        if token.kind.value == "context":
            depth += 1 if token.token in "([" else -1
        is_removal = token.token == "0" or (token.token == "1" and before.token.endswith("-"))
        if depth > 0 and token.kind.value == "value" and is_removal:
            raise InputError(
                "in a formula, '- 1' or '0' inside brackets has no effect; to subtract write "
                "I(x - 1), and to remove the intercept put '- 1' outside the brackets"
            )


def _walk_bottom_up(root: Any) -> Iterator[ASTNode]:
    """Without recursion, since a sum of many terms is a deep tree."""
    nodes = [root] if isinstance(root, ASTNode) else []
    for node in nodes:
        nodes.extend(each for each in node.args if isinstance(each, ASTNode))
    return reversed(nodes)


def _describe_lost_term(symbol: str, operands: list[Any]) -> str | None:
    if symbol == "-":
        kept = operands[0] if len(operands) == 2 else ()
        removed = [term for term in operands[-1] if str(term) not in ("0", "1")]
        if removed and not any(term in kept for term in removed):
            return (
                f"in a formula, '-' removes a term, but {removed[0]} is not among the terms "
                f"before it; to subtract write I(a - {removed[0]})"
            )
    if symbol == "/" and not all(any(term.degree for term in each) for each in operands):
        return "in a formula, '/' nests terms; to divide write I(1 / x) or I(x / 2)"
    if symbol not in ("**", "^", "*", ":"):
        return None
    left, right = ([term for term in each if term.degree] for each in operands)
    if symbol in ("**", "^"):
        squared = left if len(left) == 1 else []
    else:  # crossing two sums, as in (a + b) * (a + b), is meant to give no squares
        factors = {factor for term in right for factor in term.factors}
        squared = [factor for term in left for factor in term.factors if factor in factors]
        squared = squared if min(len(left), len(right)) == 1 else []
    for each in squared:
        return (
            f"in a formula, '{symbol}' crosses terms, and {each} crossed with itself is only "
            f"{each}; for a power write I({each}**2), with any arithmetic inside I()"
        )
    return None
