"""The options that several commands take."""

from typing import Annotated, Any

import typer


def make_option(text: str, *names: str) -> Any:
    return typer.Option(*names, help=text, show_default=False)


AsJson = Annotated[bool, make_option("Print one JSON object.", "--json")]
Force = Annotated[bool, make_option("Replace the output file if it exists.", "--force")]
Sheet = Annotated[str | None, make_option("The sheet of a workbook.")]
Sep = Annotated[str | None, make_option("A text file's separator, or tab or space.")]
Decimal = Annotated[str | None, make_option("Its decimal mark.")]
Thousands = Annotated[str | None, make_option("Its thousands mark.")]
Encoding = Annotated[str | None, make_option("Its encoding, if not UTF-8, UTF-16 or Windows-1252.")]


def drop_none_values(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def build_file_options(sep: str | None, **others: str | None) -> dict[str, Any]:
    return drop_none_values(
        sep={"tab": "\t", r"\t": "\t", "space": " "}.get(sep or "", sep), **others
    )
