import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pytest

import jsm
from jsm.inputs.encoder import Encoder

TABLE = {
    "y": [1.5, 2.0, 4.0, 3.0],
    "x": [1, 2, 3, 4],
    "my dose": [4.0, 1.0, 9.0, 16.0],
    "g": ["a", "b", "c", "a"],
}


@pytest.mark.parametrize(
    "kind", [dict, pl.DataFrame, lambda t: pd.DataFrame(t, index=[7, 7, 3, 1])]
)
def test_formula_encodes_transforms_factors_and_interactions(kind):
    data = jsm.formula("log(y) ~ x + sqrt(`my dose`) + g + I(x**2) + x:`my dose`", kind(TABLE))
    assert data.intercept and data.column_names[:4] == ["x", "sqrt(`my dose`)", "g[T.b]", "g[T.c]"]
    np.testing.assert_allclose(data.y, np.log(TABLE["y"]))
    np.testing.assert_array_equal(data.X[2], [3, 3, 0, 1, 9, 27])


def test_formula_supports_intercept_removal_dot_weights_and_offset():
    assert not jsm.formula("y ~ x - 1", TABLE).intercept
    assert jsm.formula("y ~ 1", TABLE).X.shape == (4, 0)
    data = jsm.formula("y ~ .", TABLE, weights="x", offset="my dose")
    assert data.column_names == ["g[T.b]", "g[T.c]"]
    assert list(data.weights) == TABLE["x"] and list(data.offset) == TABLE["my dose"]
    assert jsm.formula("y ~ C(g, contr.treatment('b')) + poly(x, 2)", TABLE).X.shape == (4, 4)
    assert jsm.formula("y ~ (x + `my dose`)**2 + I(g == 'a')", TABLE).X.shape == (4, 4)


def test_column_references_resolve_in_dot_factor_and_quoted_terms():
    assert "y" not in jsm.formula("scale(y) ~ .", TABLE | {"": [0, 1, 2, 3]}).column_names
    assert jsm.formula("y ~ .", {"y": [1, 2], "": [0, 1], "x": [3, 1]}).column_names == ["x"]
    assert jsm.formula("y ~ C(x) + x:`my dose`", TABLE).X.shape == (4, 4)
    table = TABLE | {"my-dose": [1, 2, 3, 4], "my dose 2": [1, 0, 0, 0], "class": [0, 0, 1, 0]}
    data = jsm.formula("y ~ I(`my dose` - `my-dose` + `my dose 2` + `class`) + exp(`x`)", table)
    np.testing.assert_allclose(data.X.T, [[4, -1, 7, 12], np.exp(TABLE["x"])])


def test_integer_powers_do_not_overflow():
    assert jsm.formula("y ~ I(x**3)", {"y": [1, 2], "x": [1, 2 * 10**9]}).X[1, 0] == 8e27


def test_rows_are_dropped_only_with_drop_missing_and_keep_row_numbers():
    table = TABLE | {"x": [1, np.nan, 3, 4], "unused": [np.nan] * 4}
    with pytest.raises(jsm.InputError, match="'x' is missing in row 2"):
        jsm.formula("y ~ scale(x)", table)
    data = jsm.formula("y ~ scale(x) + g", table, drop_missing=True)
    assert (
        list(data.row_numbers) == [1, 3, 4] and data.labels.dropped == 1 and data.X.shape == (3, 2)
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y ~ xx", "unknown column 'xx'; did you mean 'x'"),
        ("y ~ my dose", "backticks"),
        ("y ~ x^2", r"I\(x\*\*2\)"),
        ("y ~ x + (x - 5)**2", r"'-' removes a term, but 5 .* I\(a - 5\)"),
        ("y ~ x + (x - 1)**2", r"I\(x\*\*2\)"),
        ("y ~ x + (x + 1)^2", r"I\(x\*\*2\)"),
        ("y ~ (x)^2", r"I\(x\*\*2\)"),
        ("y ~ x*x", r"I\(x\*\*2\)"),
        ("y ~ g + x:x", r"I\(x\*\*2\)"),
        ("y ~ x*g*x", r"I\(x\*\*2\)"),
        ("y ~ x:(g + x)", r"I\(x\*\*2\)"),
        ("y ~ log(`my dose`):log(`my dose`)", r"I\(log\(`my dose`\)\*\*2\)"),
        ("y ~ x - `my dose`", "'-' removes a term"),
        ("y ~ x + y", "column 'y' cannot also be among the predictors"),
        ("log(y) ~ x:I(y > 2)", "column 'y' cannot also be among the predictors"),
        pytest.param(f"y ~ I({'-' * 9000}x)", "nested too deeply", id="9000 signs"),
        pytest.param(f"y ~ I({'-' * 900}x{'+x' * 900})", "nested too deeply", id="900 signs"),
        ("y ~ I(x + 1/0)", "division by zero"),
        ("x", "needs one response"),
        ("y + x ~ g", "needs one response"),
        ("y ~ x | g", "needs one response"),
        ("y ~ (1|g)", "cannot parse"),
        ("y ~ log(x", "cannot parse"),
        ("g:x ~ x", "must be one column of numbers"),
        ("y ~ log(x - 1)", r"'log\(x - 1\)' is missing or infinite in row 1"),
        ("y ~ I(g * 100000)", "'g' is used as a number"),
        ("y ~ . - xx", "unknown column 'xx'"),
        ("1 ~ x", "response must be a column"),
        ("y ~ I(x & y == 0)", "applies before the comparison"),
        ("y ~ poly(x, 4)", "too few distinct values"),
        ("y ~ C(g, 'a')", "cannot evaluate"),
        ("y ~ C(g, levels=['a', 'b'])", "cannot evaluate"),
        ("y ~ poly(x, 1000000)", "at most 100"),
        ("y ~ (x + g)**100", "expands to more than"),
        ("y ~ " + "*".join("x" * 40), "expands to more than"),
    ],
)
def test_invalid_formula_error_states_the_cause(text, message):
    with pytest.raises(jsm.InputError, match=message):
        jsm.formula(text, TABLE)


@pytest.mark.parametrize(
    ("text", "message"),
    [("y - x ~ g", r"I\(a - b\)"), ("y ~ I(x^2)", r"with \*\*"), ("y ~ log(x, 2)", "one argument")],
)
def test_unsupported_syntax_error_includes_a_hint(text, message):
    with pytest.raises(jsm.InputError, match=message):
        jsm.formula(text, TABLE)


@pytest.mark.parametrize(
    "code",
    [
        "open('{path}', 'w')",
        "__import__('os').mkdir('{path}')",
        "x.to_csv('{path}')",
        "np.savetxt('{path}', x)",
        "I(x, open('{path}', 'w'))",
        "log(x + [open('{path}', 'w') for _ in x][0])",
        "I((lambda: open('{path}', 'w'))())",
        "{{open('{path}', 'w')}}",
        "I(x == f'{{open(chr(97))}}')",
        "I(x.__class__)",
        "I(x + 9**9**9)",
        "Q('x')",
    ],
)
def test_formula_cannot_execute_python_code(code, tmp_path):
    with pytest.raises(jsm.InputError, match="not allowed"):
        jsm.formula(f"y ~ {code.format(path=tmp_path / 'made')}", TABLE)
    assert not list(tmp_path.iterdir())


def test_string_literal_with_quotes_is_compared_as_text():
    label = '"+str(open(chr(97)))+"'
    data = jsm.formula(f"y ~ I(g == '{label}')", TABLE | {"g": [label, "b", "b", label]})
    assert data.X.ravel().tolist() == [1, 0, 0, 1]


@pytest.mark.parametrize(
    ("text", "column_count"),
    [
        ("y ~ (x + `my dose`) * (x + `my dose`)", 3),
        ("y ~ x * `my dose` - x:`my dose`", 2),
        ("y ~ -1 + x", 1),
        ("y ~ x * . - g - x:g", 3),
        ("y ~ g / x", 5),
        ("I(y - x) ~ x", 1),
        ("y ~ {`my dose` + 1} + bs(x, knots=[2.5], degree=1)", 3),
    ],
)
def test_operators_that_lose_no_term_are_accepted(text, column_count):
    assert jsm.formula(text, TABLE).X.shape[1] == column_count


@pytest.mark.parametrize("transform", ["center(x)", "scale(x)", "center(center(x) + 1)"])
def test_repeated_stateful_transform_keeps_training_state(transform):
    data = jsm.formula(f"y ~ {transform} + I({transform} * ({transform} > 0))", TABLE)
    X = data.labels.encoder.encode({"x": [10.0, 20.0, 0.0]}).X
    deviation = np.std(TABLE["x"], ddof=1) if "scale" in transform else 1
    np.testing.assert_allclose(X * deviation, [[7.5, 7.5], [17.5, 17.5], [-2.5, 0]])


def test_contrast_without_parentheses_equals_its_call():
    bare, called = (jsm.formula(f"y ~ C(g, contr.sum{end})", TABLE).X for end in ("", "()"))
    assert bare.tolist() == called.tolist() == [[1, 0], [0, 1], [-1, -1], [1, 0]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y ~ .", "'id' has 3,000 distinct labels in 3,000 rows"),
        ("y ~ g*h", "the term g:h would have 39,601 columns"),
        ("y ~ C(k):bs(y2, df=50)", "would have 9,950 columns"),
    ],
)
def test_oversized_design_is_rejected_before_it_is_built(text, message, monkeypatch):
    rows = np.arange(3000)
    table = {"y": rows, "id": [f"p{i}" for i in rows], "k": rows % 200, "y2": rows**0.5}
    table |= {"g": [f"g{i % 200}" for i in rows], "h": [f"h{i // 15}" for i in rows]}
    build = formulaic.ModelSpec.get_model_matrix

    def build_response_only(spec, frame, **options):
        assert list(frame) == ["y"]
        return build(spec, frame, **options)

    monkeypatch.setattr(formulaic.ModelSpec, "get_model_matrix", build_response_only)
    with pytest.raises(jsm.InputError, match=message):
        jsm.formula(text, table)


def test_saved_encoder_accepts_a_formula_that_is_rejected_for_new_fits():
    encoder = Encoder("y ~ x*x + y", list(TABLE), {}, pd.DataFrame(TABLE), {})
    assert encoder.names == ["x", "y"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        *((f"y ~ {terms}", "'/' nests terms") for terms in ("x + 1/z", "(x + z)/2", "x/2")),
        *((f"y ~ {terms}", "inside brackets") for terms in ("x*(z - 1)", "(x - 1)", "(0 + x):z")),
    ],
)
def test_arithmetic_with_a_constant_that_would_be_lost_is_rejected(text, message):
    table = {"y": [1, 2, 4], "x": [3, 1, 2], "z": [2, 4, 8]}
    with pytest.raises(jsm.InputError, match=message):
        jsm.formula(text, table)
    data = jsm.formula("y ~ (I(1/z) + I(x - 1)) - 1", table)
    assert data.X.tolist() == [[0.5, 2], [0.25, 0], [0.125, 1]] and not data.intercept


def test_comparison_with_a_text_of_the_wrong_case_or_type_is_rejected():
    table = {"y": [1, 2, 4], "g": ["a", "b", "c"], "k": [1, 2, 3]}
    for condition in ("g == 'A'", "'a ' != g", "k == '1'"):
        with pytest.raises(jsm.InputError, match="which it never equals"):
            jsm.formula(f"y ~ I({condition})", table)
    assert jsm.formula("y ~ I((g == 'a') | (g == 'd'))", table).X.tolist() == [[1], [0], [0]]


def test_names_that_differ_only_in_punctuation_stay_distinct():
    table = {"y": [1, 2], "a b": [5, 7], "a-b": [1, 2]}
    assert jsm.formula("y ~ I(`a b` - `a-b`)", table).X.tolist() == [[4], [5]]


@pytest.mark.parametrize("flag", [[True, False, True, False], [1, 0, 1, 0]])
def test_logical_operators_accept_boolean_columns(flag):
    data = jsm.formula("y ~ I(flag & (x > 1)) + I(~flag | (x > 2))", TABLE | {"flag": flag})
    np.testing.assert_array_equal(data.X.T, [[0, 0, 1, 0], [0, 1, 1, 1]])
    with pytest.raises(jsm.InputError, match="'x & flag' needs conditions"):
        jsm.formula("y ~ I(x & flag)", TABLE | {"flag": flag})


def test_arithmetic_treats_conditions_as_0_and_1():
    terms = "I((x > 1) + (x > 2)) + I(~flag + ~flag) + I(-(flag & flag)) + exp(x > 1)"
    data = jsm.formula(f"y ~ {terms}", TABLE | {"flag": [1, 0, 1, 0]})
    expected = [[0, 1, 2, 2], [0, 2, 0, 2], [-1, 0, -1, 0], np.exp([0, 1, 1, 1])]
    np.testing.assert_array_equal(data.X.T, expected)
