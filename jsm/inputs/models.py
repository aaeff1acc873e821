"""Models, families and priors from a config's tables, or from text such as "student_t(nu=4)"."""

import ast
import dataclasses
import inspect
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from jsm import families, models, priors
from jsm.common.errors import InputError, make_unknown_name_error

_KINDS: dict[str, Any] = {"type": models, "family": families, "prior": priors}
_FAMILY_KEYS = ("errors", "family", "innovations", "link")
_TEXT_KEYS = ("exclude", "scheme", "varying")
_ALIASES = {"t": "student_t", "logit": "logistic", "probit": "normal"}
_MAX_CHARACTERS = 10_000


class _Call(NamedTuple):
    name: Any
    positional: list[Any]
    named: dict[str, Any]


def check_keys(prefix: str, table: Mapping[str, Any], known: Any) -> None:
    for key in table:
        if key not in known:
            raise make_unknown_name_error(
                "config key", prefix + key, [prefix + each for each in known]
            )


def _convert_to_snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()


def _get_public_classes(module: Any) -> dict[str, Any]:
    public = {name: getattr(module, name) for name in module.__all__}
    return {
        _convert_to_snake_case(name): each
        for name, each in public.items()
        if inspect.isclass(each) and not inspect.isabstract(each) and each is not priors.Prior
    }


def build_model(table: Mapping[str, Any]) -> models.Model:
    return _build_instance(
        _convert_table_to_call({"type": "regression", **table}, "type", "model"), "type", "model"
    )


def _convert_table_to_call(table: Mapping[str, Any], tag: str, path: str) -> _Call:
    if tag not in table:
        raise InputError(
            f"{path} needs the key {tag!r}, one of {', '.join(_get_public_classes(_KINDS[tag]))}"
        )
    return _Call(table[tag], [], {key: value for key, value in table.items() if key != tag})


def _build_instance(call: _Call, tag: str, path: str) -> Any:
    classes, name = _get_public_classes(_KINDS[tag]), _convert_to_snake_case(str(call.name))
    if tag == "family" and name == "robit":
        name = "student_t"
        call = call._replace(positional=call.positional or [4] * (not call.named))
    if (name := _ALIASES.get(name, name) if tag == "family" else name) not in classes:
        raise make_unknown_name_error(f"{path}.{tag}", call.name, classes)
    fields = {field.name: field for field in dataclasses.fields(classes[name])}
    order = [key for key, field in fields.items() if field.kw_only is not True]
    if len(call.positional) > len(order) or set(order[: len(call.positional)]) & set(call.named):
        raise InputError(f"{path}: too many values for {name}({', '.join(order)})")
    given = dict(zip(order, call.positional, strict=False)) | call.named
    check_keys(f"{path}.", given, fields)
    for key, field in fields.items():
        if key not in given and field.default is field.default_factory is dataclasses.MISSING:
            raise InputError(f"{path}: {tag} {name!r} needs the key {key!r}")
    arguments = {key: _build_argument(key, value, f"{path}.{key}") for key, value in given.items()}
    try:
        return classes[name](**arguments)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _build_argument(key: str, value: Any, path: str) -> Any:
    tag = "family" if key in _FAMILY_KEYS else "prior"
    if key in _TEXT_KEYS:
        return value
    if isinstance(value, list):
        return [_build_argument(key, each, path) for each in value]
    if isinstance(value, str):
        value = read_value(value)
    if isinstance(value, str):  # a bare name takes its defaults
        value = _Call(value, [], {})
    value = _convert_table_to_call(value, tag, path) if isinstance(value, dict) else value
    return _build_instance(value, tag, path) if isinstance(value, _Call) else value


def read_value(text: str) -> Any:
    """A number, true or false, a name, a list or a call. Nothing is evaluated."""

    def read(node: ast.expr) -> Any:
        if isinstance(node, ast.Name):
            return {"true": True, "false": False}.get(node.id, node.id)
        if isinstance(node, ast.List):
            return [read(each) for each in node.elts]
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
            named = {str(each.arg): read(each.value) for each in node.keywords}
            return _Call(node.func.id, [read(each) for each in node.args], named)
        if isinstance(value := ast.literal_eval(node), bool | int | float | str):
            return value
        raise ValueError

    try:
        if len(text) <= _MAX_CHARACTERS:
            return read(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        pass
    raise InputError(
        f"cannot read {text[:60]!r}; write a number, a name, a [list], or a form such as "
        "student_t(nu=4), with quotes round a name that has spaces"
    )
