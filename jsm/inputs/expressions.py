"""Parsing of formulas, which admits only columns, numbers, arithmetic and known transforms."""

import ast
import itertools
from collections.abc import Collection
from typing import Any

from formulaic.errors import FormulaicError
from formulaic.parser.algos.tokenize import tokenize

from jsm.common.errors import InputError, make_unknown_name_error
from jsm.inputs.evaluation import CONTRASTS, ELEMENTWISE, FUNCTIONS, OPERATORS
from jsm.inputs.terms import check_expansion, check_operators, get_tree, parse_sides

_BASES = ("bs", "poly")
_KEYWORDS = ("base", "degree", "df", "knots", "levels", "raw")
_MAX_CHARACTERS = 20_000
_MAX_BASIS_SIZE = 100


def parse_formula(
    text: Any, columns: Collection[str], reserved: Collection[str] = (), strict: bool = False
) -> "ParsedFormula":
    """Check and parse a formula. Its '.' leaves out the `reserved` columns and the response's.

    `strict` rejects operators that lose a term. A saved fit's formula is read without it.
    """
    if not isinstance(text, str):
        raise InputError(f"the formula must be text, such as 'y ~ x', not {text!r}")
    if len(text) > _MAX_CHARACTERS:
        raise InputError(f"the formula is longer than {_MAX_CHARACTERS:,} characters; use 'y ~ .'")
    try:
        check_expansion(text, len(columns))
        left = itertools.takewhile(lambda token: "~" not in token.token, tokenize(text))
        if any(token.kind.value == "operator" and "-" in token.token for token in left):
            raise InputError(f"to subtract in the response of {text!r}, write I(a - b)")
        if strict:
            check_operators(text)
        response = ParsedFormula(parse_sides(text, columns), columns, sides=["lhs"]).used
        if not response:
            raise InputError(f"the response must be a column of the table: {text!r}")
        # A column with no name is the row index that pandas and R write.
        others = [name for name in columns if name and name not in (*response, *reserved)]
        parsed = ParsedFormula(parse_sides(text, others), columns, sides=["lhs", "rhs"])
        for token in tokenize(text):  # a removed term is not among the factors
            if token.kind.value == "name" and token.token not in (".", *columns):
                raise make_unknown_name_error("column", token.token, columns)
    except InputError:
        raise
    except (RecursionError, MemoryError):  # Python's parser raises the latter for deep nesting
        raise InputError(f"the formula is nested too deeply: {text[:60]!r}") from None
    except (FormulaicError, SyntaxError, IndexError, StopIteration, ValueError) as error:
        reason = str(error).partition("\n")[0].rstrip(".")
        raise InputError(
            f"cannot parse the formula {text!r} ({reason}); Python code is not allowed, and a "
            "name with spaces needs `backticks`"
        ) from None
    return parsed


class ParsedFormula:
    """A formula and the roles of its columns. The constructor rejects disallowed expressions."""

    def __init__(self, formula: Any, columns: Collection[str], sides: list[str]) -> None:
        self.formula, self.columns = formula, columns
        self.used: dict[str, set[str]] = {}  # as "term", "factor", "comparison" or "number"
        self.degrees: dict[str, int] = {}  # of polynomials
        self.discontinuous_names: set[str] = set()  # in terms with floor, % or a comparison
        for side in sides:
            for factor in (factor for term in getattr(formula, side) for factor in term.factors):
                self.read_factor(factor)

    def read_factor(self, factor: Any) -> None:
        if (tree := get_tree(factor)) is not None:
            self.validate_expression(tree)
            if any(map(_is_discontinuous, nodes := list(ast.walk(tree)))):
                self.discontinuous_names |= {
                    node.id for node in nodes if isinstance(node, ast.Name)
                }
        elif factor.eval_method.value == "lookup":
            self.register_column(factor.expr, "term")

    def register_column(self, name: str, role: str) -> None:
        if name not in self.columns:
            only = next(iter(self.columns)) if len(self.columns) == 1 else ""
            for sep in set(";\t|") & set(only):
                raise InputError(f"the table has the single column {only!r}; set sep to {sep!r}")
            if [each.strip() for each in name.split(",")] == list(self.columns):
                raise InputError(
                    f"{name!r} was read as the names of separate columns; if it is one column with "
                    "decimal commas, set decimal to ','"
                )
            raise make_unknown_name_error("column", name, self.columns)
        self.used.setdefault(name, set()).add(role)

    def validate_expression(self, node: ast.expr, role: str = "number") -> None:
        """Validate an expression with one value per row. Reject constant expressions, which could
        allocate huge objects."""
        match node:
            case ast.Name(id=name):
                self.register_column(name, role)
            case ast.UnaryOp(op=ast.USub() | ast.UAdd() | ast.Invert(), operand=operand):
                self.validate_expression(operand)
            case ast.BinOp(left=left, op=op, right=right) if type(op) in OPERATORS:
                self.validate_operands(node, [left, right], text_allowed=False)
            case ast.BinOp(op=ast.BitXor()):
                raise InputError(f"write a power with **, and not as {ast.unparse(node)!r}")
            case ast.Compare(left=left, ops=[op], comparators=[right]) if type(op) in OPERATORS:
                if _joins_non_conditions(left) or _joins_non_conditions(right):
                    raise InputError(
                        f"in {ast.unparse(node)!r}, & or | applies before the comparison; put each "
                        "comparison in brackets, as in flag & (x > 1)"
                    )
                self.validate_operands(node, [left, right], text_allowed=True)
            case ast.Call(args=[first, *_]):
                self.validate_call(node)
                function = ast.unparse(node.func)
                self.validate_expression(first, "factor" if function == "C" else "number")
                if function == "poly" and isinstance(first, ast.Name):
                    options = [
                        *node.args[1:2],
                        *(k.value for k in node.keywords if k.arg == "degree"),
                    ]
                    degree = getattr(options[0], "value", 1) if options else 1
                    self.degrees[first.id] = degree if isinstance(degree, int) else 1
            case _:
                raise _make_not_allowed_error(node)

    def validate_operands(
        self, node: ast.expr, operands: list[ast.expr], text_allowed: bool
    ) -> None:
        variable = [each for each in operands if not _is_literal(each, text_allowed)]
        if not variable:
            raise _make_not_allowed_error(node)
        for each in variable:
            self.validate_expression(each, "comparison" if text_allowed else "number")

    def validate_call(self, node: ast.Call, options_from: int = 1) -> None:
        if (name := ast.unparse(node.func)) not in FUNCTIONS:
            names = ", ".join(each for each in FUNCTIONS if "." not in each)
            raise InputError(f"{name!r} is not allowed in a formula; the functions are {names}")
        if name.removeprefix("np.") in ELEMENTWISE and len(node.args) + len(node.keywords) > 1:
            raise InputError(f"more than one argument is not allowed in {ast.unparse(node)!r}")
        for keyword in node.keywords:
            if keyword.arg not in _KEYWORDS:
                raise make_unknown_name_error("option in a formula", keyword.arg, _KEYWORDS)
        for option in [*node.args[options_from:], *(keyword.value for keyword in node.keywords)]:
            if isinstance(option, ast.Call) and ast.unparse(option.func).startswith("contr."):
                self.validate_call(option, options_from=0)
            elif isinstance(option, ast.Attribute) and ast.unparse(option) in CONTRASTS:
                continue
            elif not all(_is_literal(each, True) for each in getattr(option, "elts", [option])):
                raise _make_not_allowed_error(option)
            size = getattr(option, "value", 0)
            if name in _BASES and isinstance(size, int) and size > _MAX_BASIS_SIZE:
                raise InputError(f"{name}() can make at most {_MAX_BASIS_SIZE} columns, not {size}")


def _is_discontinuous(node: ast.AST) -> bool:
    rounds = isinstance(node, ast.Call) and ast.unparse(node.func).endswith("floor")
    return rounds or isinstance(node, ast.Compare | ast.Mod)


def _joins_non_conditions(node: ast.expr) -> bool:
    is_joint = isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitAnd | ast.BitOr)
    return is_joint and not any(isinstance(each, ast.Compare) for each in ast.walk(node))


def _is_literal(node: ast.expr, text_allowed: bool) -> bool:
    """A number, a ratio of numbers, or perhaps text."""
    match node:
        case ast.Constant(value=value):
            return isinstance(value, int | float) or (text_allowed and isinstance(value, str))
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return _is_literal(operand, False)
        case ast.BinOp(left=left, op=ast.Div(), right=right):
            return _is_literal(left, False) and _is_literal(right, False)
    return False


def _make_not_allowed_error(node: ast.expr) -> InputError:
    return InputError(
        f"{ast.unparse(node)!r} is not allowed in a formula, which may hold columns, arithmetic on "
        "them and known functions; a name with dots or spaces needs `backticks`"
    )
