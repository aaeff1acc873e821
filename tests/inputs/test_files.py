"""Nonstandard files parse to the same data as a clean file, or raise an error with the cause."""

import itertools
import unicodedata

import numpy as np
import pandas as pd
import polars as pl
import pytest

import jsm
from references import ROOT

CLEAN = "y,x,g\n1.5,1000,a\n2,2,b\n4.25,3,a\n"
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
EXAMPLES = ["stackloss", "vaso", "satisfaction", "nile", "sp500"]


def write_and_read_csv(tmp_path, content, text="y ~ x + g", **options):
    path = tmp_path / "data.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return jsm.formula(text, path, **options)


def assert_data_equal(data, clean):
    np.testing.assert_allclose(data.y, clean.y, rtol=1e-15)
    np.testing.assert_allclose(data.X, clean.X, rtol=1e-15)
    assert data.column_names == clean.column_names


def load_example(name):
    frame = pd.read_csv(ROOT / "configs" / f"{name}.csv")
    frame = frame.iloc[:: len(frame) // 60 + 1]
    text = f"{frame.columns[0]} ~ {'.' if frame.shape[1] > 1 else 1}"
    return frame, text, jsm.formula(text, frame)


@pytest.mark.parametrize("name", EXAMPLES)
def test_examples_parse_identically_in_every_csv_dialect(name, tmp_path):
    frame, text, clean = load_example(name)
    marks = [(",", "."), (";", ","), (";", "."), ("\t", "."), ("\t", ","), ("|", ".")]
    for (sep, decimal), title, untidy in itertools.product(marks, range(3), (False, True)):
        lines = frame.to_csv(sep=sep, decimal=decimal, index=False).splitlines()
        blank = sep * (frame.shape[1] - 1)
        if untidy:  # in a single column, a blank line would be a missing value
            lines = [f" {line.replace(sep, f' {sep} ')} " for line in lines] + [blank, ""]
            lines[5:5] = ["", blank] if blank else []
        lines[:0] = [
            [],
            ["Table 1: results"],
            [f"Results{blank}", blank, f"2024{blank}"[: 99 * bool(blank)]],
        ][title]
        content = "\ufeff" + "\r\n".join(lines) if untidy else "\n".join(lines)
        assert_data_equal(write_and_read_csv(tmp_path, content, text), clean)


@pytest.mark.parametrize("name", EXAMPLES)
def test_examples_parse_identically_from_xlsx_parquet_and_polars(name, tmp_path):
    frame, text, clean = load_example(name)
    frame.to_parquet(tmp_path / "a.parquet", index=False)
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        frame.to_excel(book, sheet_name="Data", index=False, startrow=3, startcol=1)
        book.sheets["Data"]["B1"] = "A title"
    for table in (tmp_path / "a.parquet", tmp_path / "a.xlsx", pl.DataFrame(frame.to_dict("list"))):
        assert_data_equal(jsm.formula(text, table), clean)


def test_workbook_with_multiple_sheets_requires_valid_sheet_and_parses_dates(tmp_path):
    path = tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"y": [1, "2,5", 3]}).to_excel(book, sheet_name="Text", index=False)
        days = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=3), "y": [1, None, 3.5]})
        days.to_excel(book, sheet_name="Days", index=False)
    for sheet, message in (
        (None, "'Text', 'Days'; set sheet"),
        ("Text", "'2,5'"),
        ("Day", "'Days'"),
    ):
        with pytest.raises(jsm.InputError, match=message):
            jsm.formula("y ~ 1", path, sheet=sheet)
    data = jsm.formula("y ~ 1", path, sheet="Days", dates="day")
    assert data.labels.dates[-1] == pd.Timestamp("2020-01-03") and np.isnan(data.y[1])


@pytest.mark.parametrize("suffix", ["xlsx", "parquet"])
def test_corrupt_file_is_rejected(suffix, tmp_path):
    (path := tmp_path / f"a.{suffix}").write_text(CLEAN)
    with pytest.raises(jsm.InputError, match="is corrupt"):
        jsm.formula("y ~ x", path)


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (CLEAN.replace("\n", ",\n"), {}),
        (("Title\n\n" + CLEAN).replace("\n", "\r"), {}),
        (("\n" + CLEAN).replace("\n", "\r\r\n"), {}),
        (CLEAN.replace("\n", ",,\n").replace("b,,", "b,mean,3"), {}),
        ("sep=;\n" + EUROPEAN, {}),
        ("Results, by site, in full\n" + EUROPEAN, {"sep": ";"}),
        (",y,x,g\n0,1.5,1000,a\n1,2,2,b\n2,4.25,3,a\n", {}),
        (CLEAN.replace(",a", ",a;1").replace(",b", ",b;1"), {}),
        (CLEAN.replace("1000", '"1,000"'), {"thousands": ","}),
        (EUROPEAN.replace("1000", "1.000"), {"thousands": "."}),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
    ],
)
def test_nonstandard_csv_layouts_are_parsed(tmp_path, content, options):
    data = write_and_read_csv(tmp_path, content, **options)
    assert data.y.tolist() == [1.5, 2, 4.25] and data.X.tolist() == [[1000, 0], [2, 1], [3, 0]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("y;x;g\n1;1.000;a\n2;2;b\n", "'1.000' could be a decimal or a count of thousands"),
        ("y;x;g\n1;1,000;a\n2;2;b\n", "holds the text '1,000'; set decimal or thousands"),
        (EUROPEAN.replace("1000", "1.000"), "'x' looks numeric"),
        (CLEAN.replace("1000", '"1,5"'), "'x' looks numeric, but row 1 holds the text '1,5'"),
        (CLEAN.replace("1000", "n.d."), "row 1 holds the text 'n.d.'"),
        (CLEAN.replace("1000", "10%"), "row 1 holds the text '10%'"),
        (CLEAN.replace("a\n", "a,9\n").replace("b\n", "b,9\n"), "is not a table"),
        (CLEAN.replace("b\n", "b,9\n"), "is not a table"),
        (CLEAN.partition("\n")[2], "unknown column"),
        (CLEAN + CLEAN[6:] * 2 + "23.25,3015,Total\n", "row 10 looks like a total"),
        (
            "y,x,g,rate\n" + "1.5,70,a,2\n2,5,b,3\n" * 4 + "14,300,b,2.5\nSource\n",
            "row 9 looks like a total",
        ),
        ("y;x;g\n15;1.234;03.01\n25;950;04.01\n", "'1.234' could be a decimal"),
        ("y;x;g\n15;1,234;1,3\n25;950;2\n", "'1,234'; set decimal or thousands"),
        (
            "y,x,g\n" + "1,0,a\n2,1,b\n" * 3 + "3,Refused,a\n4,Unknown,a\n5,.,a\n",
            "'x' looks numeric",
        ),
        ("y,x,g\n1,R$ 10,a\n2,\u00a520,b\n", "'x' looks numeric"),
        ('g,y,x\nA,1,2\n",3,4\n",5,7\nB,6,1\n', "unbalanced quote"),
        (CLEAN + "\nSource: a survey\n", "'Source: a survey', looks like a note"),
        (CLEAN.replace("3,a", "3,A"), "both 'a' and 'A'"),
        (CLEAN.replace("y", "Y"), "did you mean 'Y'"),
        ("y\n#DIV/0!\n1.5\n", "unknown column 'x'; choose from y"),
        (CLEAN.replace("g", "x"), "unknown column 'g'"),
        ("y,x,g,x\n1,2,a,3\n2,3,b,4\n", "more than one column named 'x'"),
        (CLEAN.encode("utf-16-le"), "not utf-8 text"),
        (CLEAN.replace("b", "NA "), "'g' is missing in row 2"),
        (CLEAN.replace(",a", ',"a'), "unbalanced quote"),
        ("y,x,g\n1,.,a\n2,.,b\n3,.,a\n4,<0.5,a\n5,2,a\n", "'x' looks numeric"),
        ("y,x,g\n", "no rows"),
        ("", "is empty"),
    ],
)
def test_ambiguous_file_error_states_the_cause(tmp_path, content, message):
    with pytest.raises(jsm.InputError, match=message):
        write_and_read_csv(tmp_path, content)


def test_none_is_a_level_and_thousands_must_be_grouped(tmp_path):
    assert write_and_read_csv(tmp_path, CLEAN.replace("a", "None")).X.shape == (3, 2)
    with pytest.raises(jsm.InputError, match="'1,5' does not use ',' for thousands"):
        write_and_read_csv(tmp_path, CLEAN.replace("1000", '"1,5"'), thousands=",")


def test_blank_line_in_single_column_file_is_a_missing_value(tmp_path):
    assert len(write_and_read_csv(tmp_path, "y\n1\n2\n\n", "y ~ 1").y) == 2
    with pytest.raises(jsm.InputError, match="'y' is missing in row 2"):
        write_and_read_csv(tmp_path, "y\n1\n\n2\n", "y ~ 1")


def test_numeric_factor_codes_are_read_verbatim(tmp_path):
    assert write_and_read_csv(tmp_path, "y,x\n1,1.1\n2,1.10\n3,2\n", "y ~ C(x)").X.shape == (3, 2)
    encoder = write_and_read_csv(tmp_path, "y,x\n1,01\n2,02\n3,A3\n", "y ~ C(x)").labels.encoder
    (path := tmp_path / "new.csv").write_text("x\n02\n")
    assert encoder.encode(path).X.tolist() == [[1, 0]]


def test_workbook_row_of_error_cells_is_not_skipped_as_blank(tmp_path):
    pd.DataFrame({"y": [1, "#DIV/0!", 3], "x": [2, "#N/A", 1]}).to_excel(
        tmp_path / "a.xlsx", index=False
    )
    with pytest.raises(jsm.InputError, match="'#DIV/0!' in row 2"):
        jsm.formula("y ~ 1", tmp_path / "a.xlsx", keep_missing=True)
    with pytest.raises(jsm.InputError, match="'x' is missing in row 2"):
        jsm.formula("x ~ 1", tmp_path / "a.xlsx")


def test_missing_responses_are_rejected_unless_keep_missing_is_set(tmp_path):
    content = "a,b\n1,2\nNA,NA\n,\n3,1\nNA,4\n,\n"
    actual = write_and_read_csv(tmp_path, content, "a ~ 1", keep_missing=True).y
    np.testing.assert_array_equal(actual, [1, np.nan, np.nan, 3, np.nan])
    assert (
        np.isnan(write_and_read_csv(tmp_path, content, "I(a > 2) ~ 1", keep_missing=True).y).sum()
        == 3
    )
    assert (
        len(write_and_read_csv(tmp_path, 'a\n1\n2\n""\nNA\n\n', "a ~ 1", keep_missing=True).y) == 4
    )
    with pytest.raises(jsm.InputError, match="'b' is missing in row 2"):
        write_and_read_csv(tmp_path, content, "b ~ 1")


def test_column_names_with_spaces_and_accents_match_in_nfc_and_nfd(tmp_path):
    header = unicodedata.normalize("NFD", "Größe (cm);durée;dose µg;m²")
    text = "log(`Größe (cm)`) ~ log(durée) + `dose µg` + `m²`"
    data = write_and_read_csv(tmp_path, f"{header}\n1;1;4;1\n1,5;2;9;2\n", text)
    np.testing.assert_allclose(data.X, [[0, 4, 1], [np.log(2), 9, 2]])
    data = write_and_read_csv(
        tmp_path, "y,m²,m2,dose_µg\n1,4,1,9\n2,9,2,1\n", "y ~ I(`m²` - m2) + sqrt(dose_µg)"
    )
    assert data.X.tolist() == [[3, 3], [7, 1]]
    assert data.column_names == ["I(`m²` - m2)", "sqrt(dose_µg)"]
