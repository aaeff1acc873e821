"""Evaluating a checked formula on a table, with the state that its transforms were fitted with."""

import ast
import contextlib
import math
import operator
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from formulaic import ModelSpec, transforms
from formulaic.errors import DataMismatchWarning, FormulaicError

from jsm.common.errors import InputError
from jsm.data.dataset import MAX_COLUMNS
from jsm.inputs.terms import MAX_TERMS, get_tree

ELEMENTWISE = ("abs", "cos", "exp", "floor", "log", "log10", "log1p", "log2", "sin", "sqrt")
_STATEFUL = ("bs", "center", "poly", "scale")
CONTRASTS = {f"contr.{n}": getattr(transforms.ContrastsRegistry, n) for n in ("treatment", "sum")}
FUNCTIONS: dict[str, Any] = {
    **{prefix + name: getattr(np, name) for prefix in ("", "np.") for name in ELEMENTWISE},
    **{name: transforms.TRANSFORMS[name] for name in (*_STATEFUL, "C", "I")},
    **CONTRASTS,
}
OPERATORS: dict[type, Any] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.Mod: operator.mod,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}


class Evaluator:
    """One side of a formula. The first table that it evaluates sets its levels, centres and knots.

    formulaic's own evaluation loses the state of a call that occurs twice in one expression, and
    cannot refer to every column name. So formulaic only encodes and crosses the evaluated factors.
    """

    def __init__(self, side: Any) -> None:
        self.spec = ModelSpec(formula=side, na_action="ignore")
        factors = (factor for term in side for factor in term.factors)
        self.trees = {each.expr: tree for each in factors if (tree := get_tree(each)) is not None}
        self.states: dict[str, dict[str, Any]] = {}

    def build_matrix(self, frame: pd.DataFrame, limit_columns: bool = False) -> pd.DataFrame:
        with _translate_errors():
            for tree in self.trees.values() if limit_columns else ():
                _check_text_comparisons(tree, frame)
            values = {name: self._evaluate(tree, frame) for name, tree in self.trees.items()}
            if limit_columns:
                self._check_column_count(frame, values)
            matrix = self.spec.get_model_matrix(frame, context=values)
        self.spec = matrix.model_spec
        return matrix

    def _evaluate(self, node: ast.expr, frame: pd.DataFrame) -> Any:
        match node:
            case ast.Name(id=name):
                return frame[name]
            case ast.Attribute():
                return CONTRASTS[ast.unparse(node)]()
            case ast.List(elts=items) | ast.Tuple(elts=items) | ast.Set(elts=items):
                return [self._evaluate(item, frame) for item in items]
            case ast.UnaryOp(op=op, operand=operand):
                return _apply_operator(op, node, self._evaluate(operand, frame))
            case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]):
                operands = self._evaluate(left, frame), self._evaluate(right, frame)
                return _apply_operator(op, node, *operands)
            case ast.Call(func=function, args=arguments, keywords=keywords):
                options = {str(each.arg): self._evaluate(each.value, frame) for each in keywords}
                if (name := ast.unparse(function)) in _STATEFUL:
                    options["_state"] = self.states.setdefault(ast.dump(node), {})
                values = [self._evaluate(each, frame) for each in arguments]
                if name not in ("C", "I"):
                    values[:1] = map(_convert_flags, values[:1])
                return FUNCTIONS[name](*values, **options)
        return ast.literal_eval(node)

    def _check_column_count(self, frame: pd.DataFrame, values: dict[str, Any]) -> None:
        total = 0
        for term in self.spec.formula:
            names = [each.expr for each in term.factors if each.eval_method.value == "lookup"]
            count = math.prod(_count_columns(values[n] if n in values else frame[n]) for n in names)
            if count > MAX_COLUMNS:
                raise InputError(
                    f"the term {term} would have {count:,} columns, and the limit is "
                    f"{MAX_COLUMNS:,}; merge levels or remove the term"
                )
            total += count
        if total > MAX_TERMS:
            raise InputError(
                f"the formula would have {total:,} columns, and the limit is {MAX_TERMS:,}"
            )


def _apply_operator(op: ast.AST, node: ast.expr, *operands: Any) -> Any:
    if isinstance(op, ast.BitAnd | ast.BitOr | ast.Invert):
        # A boolean column has been converted to floats.
        if not all(np.isin(each, (0, 1)).all() for each in operands):
            raise InputError(
                f"{ast.unparse(node)!r} needs conditions, or columns of 0 and 1; put each "
                "comparison in brackets, as in (x > 1) & (z < 2)"
            )
        operands = tuple(each == 1 for each in operands)
    elif isinstance(op, ast.operator | ast.unaryop) and not isinstance(op, ast.Mult):
        operands = tuple(map(_convert_flags, operands))
    return OPERATORS[type(op)](*operands)


def _convert_flags(values: Any) -> Any:
    """To floats. For booleans, NumPy's + means 'or', and its functions use float16."""
    return values.astype(float) if getattr(values, "dtype", None) == np.bool_ else values


def _check_text_comparisons(tree: ast.expr, frame: pd.DataFrame) -> None:
    """Reject a text that equals no value only because of its type, case or spacing."""
    for node in ast.walk(tree):
        match node:
            case ast.Compare(ast.Name(name), _, [ast.Constant(str(text))]):
                values = frame[name].drop_duplicates().tolist()
            case ast.Compare(ast.Constant(str(text)), _, [ast.Name(name)]):
                values = frame[name].drop_duplicates().tolist()
            case _:
                continue
        for value in () if text in values else values:
            if isinstance(value, int | float) or str(value).casefold() == text.strip().casefold():
                raise InputError(
                    f"column {name!r} is compared with the text {text!r}, which it never equals; "
                    f"it holds values such as {value!r}"
                )


def _count_columns(values: Any) -> int:
    """The least number of columns that encode an evaluated factor."""
    metadata = getattr(values, "__formulaic_metadata__", None)
    values = getattr(values, "__wrapped__", values)
    if isinstance(values, dict):
        return len(values)
    if np.ndim(values) == 2:
        return values.shape[1]
    is_factor = metadata is not None and metadata.kind.value == "categorical"
    return pd.Series(values).nunique() - 1 if is_factor or values.dtype.kind == "O" else 1


@contextlib.contextmanager
def _translate_errors() -> Iterator[None]:
    errors = (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError)
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.simplefilter("error", DataMismatchWarning)
            yield
    except InputError:
        raise
    except (FormulaicError, DataMismatchWarning, *errors) as error:
        beyond = "extrapolation" in str(error)
        cause = "bs() has no values outside the range of the fitted rows" if beyond else error
        raise InputError(f"cannot evaluate the formula: {cause}") from None
