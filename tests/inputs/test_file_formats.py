"""Encodings, compression, other programs' formats, and cells with misleading types."""

import csv
import zipfile

import numpy as np
import pandas as pd
import pytest

import jsm

FRAME = pd.DataFrame(
    {
        "y": [1.5, 2, 4.25, 3],
        "Größe": [1000, 2, 3, 7],
        "g": ["São Paulo", "5 €", "São Paulo", "Köln"],
    }
)
TEXT = "y ~ Größe + g"
TABLE = "y,x,z\n" + "".join(f"{i}.5,{i * i % 7},{i % 3}\n" for i in range(8))


def read_text(tmp_path, content, text, **options):
    (path := tmp_path / "data.csv").write_text(content, encoding="utf-8")
    return jsm.formula(text, path, **options)


def write_r_table(path, sep=" ", quoting=csv.QUOTE_NONNUMERIC):
    named = FRAME.set_axis(["1", "2", "3", "4"])
    named.to_csv(path, sep=sep, index_label=False, quoting=quoting)


WRITERS = {
    "windows.csv": lambda path: FRAME.to_csv(path, index=False, encoding="cp1252"),
    "unicode.txt": lambda path: FRAME.to_csv(path, index=False, sep="\t", encoding="utf-16"),
    "spaces.txt": lambda path: FRAME.to_csv(path, index=False, sep=" "),
    "commas.txt": lambda path: FRAME.to_csv(path, index=False, sep=" ", decimal=","),
    "r.txt": write_r_table,
    "r.csv": lambda path: write_r_table(path, ","),
    "r.tsv": lambda path: write_r_table(path, "\t", csv.QUOTE_MINIMAL),
    "stata.dta": lambda path: FRAME.to_stata(path, write_index=False, version=118),
    "stata.dta.gz": lambda path: FRAME.to_stata(path, write_index=False, version=118),
} | {f"a.csv.{each}": FRAME.to_csv for each in ("gz", "bz2", "xz", "zip")}


@pytest.mark.parametrize("name", WRITERS)
def test_each_file_format_matches_the_data_frame(name, tmp_path):
    WRITERS[name](tmp_path / name)
    data, expected = jsm.formula(TEXT, tmp_path / name), jsm.formula(TEXT, FRAME)
    assert data.column_names == expected.column_names
    assert data.y.tolist() == expected.y.tolist() and data.X.tolist() == expected.X.tolist()
    assert data.labels.encoder.encode(tmp_path / name).X.tolist() == expected.X.tolist()


def test_aligned_columns_are_separated_by_runs_of_spaces(tmp_path):
    data = read_text(
        tmp_path, "The first table\n\n    y     x \n  1.5  1000\n 12.0     2 \n", "y ~ ."
    )
    assert data.y.tolist() == [1.5, 12] and data.X.tolist() == [[1000], [2]]
    assert read_text(tmp_path, "stack loss\n1\n2\n", "`stack loss` ~ 1").y.tolist() == [1, 2]


def test_archive_is_rejected_if_corrupt_or_over_the_size_limit(tmp_path, monkeypatch):
    (path := tmp_path / "a.csv.gz").write_text(TABLE)
    with pytest.raises(jsm.InputError, match="is not a valid gzip archive"):
        jsm.formula("y ~ 1", path)
    pd.DataFrame({"y": np.zeros(5000)}).to_csv(path, index=False)
    monkeypatch.setattr("jsm.inputs.files._MAX_BYTES", 1000)
    with pytest.raises(jsm.InputError, match="is over"):
        jsm.formula("y ~ 1", path)


def test_partly_labelled_stata_numbers_do_not_become_a_factor(tmp_path):
    frame = pd.DataFrame({"y": [1, 2, 3], "age": [30, 99, 41]})
    frame.to_stata(tmp_path / "a.dta", value_labels={"age": {99: "refused"}})
    with pytest.raises(jsm.InputError, match="row 2 holds the text 'refused'"):
        jsm.formula("y ~ age", tmp_path / "a.dta")


@pytest.mark.parametrize("name", ["Gewicht, kg", "Gewicht,kg"])
def test_single_column_with_a_comma_in_its_name_keeps_its_decimals(name, tmp_path):
    content, text = f"{name}\n70,5\n81\n64,25\n", f"`{name}` ~ 1"
    with pytest.raises(jsm.InputError, match="set decimal to ','"):
        read_text(tmp_path, content, text)
    assert read_text(tmp_path, content, text, decimal=",").y.tolist() == [70.5, 81, 64.25]


def test_error_cell_in_an_ods_file_is_rejected(tmp_path):
    cells = [
        'office:value-type="string"><text:p>y</text:p>',
        'office:value-type="float" office:value="1">',
        'office:value-type="string" office:string-value="" calcext:value-type="error">'
        "<text:p>#DIV/0!</text:p>",
        'office:value-type="float" office:value="3">',
    ]
    rows = "".join(
        f"<table:table-row><table:table-cell {cell}</table:table-cell></table:table-row>"
        for cell in cells
    )
    with zipfile.ZipFile(tmp_path / "a.ods", "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f'<table:table table:name="S">{rows}</table:table>')
    with pytest.raises(jsm.InputError, match="spreadsheet error '#DIV/0!' in row 2"):
        jsm.formula("y ~ 1", tmp_path / "a.ods", keep_missing=True)


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_missing_option_controls_whether_na_is_a_level(suffix, tmp_path):
    frame, path = pd.DataFrame({"y": [1, 2, 3], "g": ["EU", "NA", "AS"]}), tmp_path / f"a.{suffix}"
    (frame.to_csv if suffix == "csv" else frame.to_excel)(path, index=False)
    for drop_missing in (False, True):
        with pytest.raises(jsm.InputError, match=r"text 'NA' .* set missing to ''"):
            jsm.formula("y ~ g", path, drop_missing=drop_missing)
    data = jsm.formula("y ~ g", path, missing="")
    assert data.column_names == ["g[T.EU]", "g[T.NA]"]
    assert data.labels.encoder.encode(path).X.tolist() == data.X.tolist()
    assert jsm.formula("y ~ g", path, missing="NA", drop_missing=True).y.tolist() == [1, 3]
    assert jsm.formula("y ~ 1", path, missing=["2"], drop_missing=True).y.tolist() == [1, 3]


@pytest.mark.parametrize("drop_missing", [False, True])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TABLE + "\nsite,count\n1,2\n3,4\n", "'site', looks like the header of a second table"),
        (TABLE + "\nTable 2\n" + TABLE, "'Table 2', looks like .* the title of a second table"),
        (TABLE.replace("z\n", "z\nkg,cm,\n"), "'kg', looks like a row of units"),
        (TABLE.replace("7.5", "(7.5)"), "leading minus sign"),
        (TABLE.replace("7.5", "10²"), "holds the text '10²'"),
        (TABLE + TABLE, "'y', looks like the header of a second table"),
        (TABLE + "\ny,x\n" + "1,2\n" * 20, "a second table, which starts at line 11"),
        (TABLE + "\na,b,c,d\n1,2,3,4\n", "a second table"),
        (TABLE.replace("7.5", "$7.11"), r"remove the currency sign '\$'"),
        (TABLE.replace("7.5", "7.11 €"), "remove the currency sign '€'"),
        (TABLE.replace("7.5", "7.5%"), "remove the percent sign"),
        ("y,x\n1,a\n2,#REF!\n3,b\n", "spreadsheet error '#REF!' in row 2"),
        ("y,x\n1,2020-01-01\n2,2020-01-02\n", "'x' holds dates"),
    ],
)
def test_invalid_file_error_states_the_cause(content, message, drop_missing, tmp_path):
    with pytest.raises(jsm.InputError, match=message):
        read_text(tmp_path, content, "y ~ x", drop_missing=drop_missing)


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
@pytest.mark.parametrize(
    ("texts", "options"),
    [
        (["1234.5", "-2"], {}),
        (["1\N{NO-BREAK SPACE}234.5", "\N{MINUS SIGN}2"], {}),
        (["1'234.5", "-\N{FULLWIDTH DIGIT TWO}"], {}),
        (["1 234,5", -2], {"decimal": ","}),
        (["1.234,5", "-2"], {"thousands": "."}),
        (["1,234.5", "-2"], {}),
        (["1.234,5", "-2,0"], {}),
        (["1\N{NO-BREAK SPACE}234,5", "-2"], {}),
    ],
)
def test_numbers_stored_as_text_are_converted(texts, options, suffix, tmp_path):
    frame, path = pd.DataFrame({"y": [1, 2], "x": texts}), tmp_path / f"a.{suffix}"
    (frame.to_csv if suffix == "csv" else frame.to_excel)(path, index=False)
    data = jsm.formula("y ~ x", path, **options)
    assert data.X.tolist() == data.labels.encoder.encode(path).X.tolist() == [[1234.5], [-2]]


def test_workbook_text_stays_text_if_ambiguous_or_a_factor(tmp_path):
    frame = pd.DataFrame({"y": [1, 2], "x": ["1.234", "950"], "code": ["01", "02"]})
    frame.to_excel(path := tmp_path / "a.xlsx", index=False)
    with pytest.raises(jsm.InputError, match="set decimal or thousands"):
        jsm.formula("y ~ x", path)
    assert jsm.formula("y ~ C(code)", path).column_names == ["C(code)[T.02]"]


def test_row_of_group_names_above_the_header_is_skipped(tmp_path):
    assert read_text(tmp_path, "Outcome,Inputs,\n" + TABLE, "y ~ .").column_names == ["x", "z"]


def test_undecodable_text_error_suggests_encoding_option(tmp_path):
    (path := tmp_path / "a.csv").write_bytes("y,g\n1,東、\n2,西\n".encode("cp932"))
    assert jsm.formula("y ~ g", path, encoding="cp932").column_names == ["g[T.西]"]
    with pytest.raises(jsm.InputError, match="set encoding"):
        jsm.formula("y ~ g", path)
