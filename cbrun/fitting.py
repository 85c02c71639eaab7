"""Reading what a person typed by the type of the field that it is for."""

import re
from typing import Any, Self

from msgspec import inspect
from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor

SWITCHES = {"yes": True, "on": True, "no": False, "off": False}


class _Unquoted(str):
    """A scalar as it was typed. YAML takes `1.10` and `0755` for numbers, and so would change a version or a mode."""

    value: Any

    @classmethod
    def construct(cls, constructor: SafeConstructor, node: Any) -> Self:
        scalar = cls(node.value)
        scalar.value = SafeConstructor.yaml_constructors[node.tag](constructor, node)
        return scalar


class _Constructor(SafeConstructor):
    pass


for _tag in ("int", "float", "bool", "timestamp"):
    _Constructor.add_constructor(f"tag:yaml.org,2002:{_tag}", _Unquoted.construct)


def load_yaml(text: str, kind: Any) -> Any:
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _Constructor
    return fit(yaml.load(text), kind)


def fit(data: Any, kind: Any) -> Any:
    """Plain data for `msgspec.convert`. What fits no type stays as it is, for that to refuse."""
    return _fit(data, inspect.type_info(kind))


def _fit(data: Any, info: Any) -> Any:
    options = {type(member): member for member in getattr(info, "types", (info,))}
    sequence = options.get(inspect.VarTupleType) or options.get(inspect.ListType)
    if isinstance(data, list):
        return [_fit(item, sequence and sequence.item_type) for item in data]
    if isinstance(data, dict) and (record := options.get(inspect.StructType)):
        types = {field.encode_name: field.type for field in record.fields}
        optional = {field.encode_name for field in record.fields if not field.required}
        given = {str(key): value for key, value in data.items() if value is not None or key not in optional}
        return {key: _fit(value, types.get(key)) for key, value in given.items()}
    if isinstance(data, dict):
        table = options.get(inspect.DictType)
        return {_fit(key, table and table.key_type): _fit(v, table and table.value_type) for key, v in data.items()}
    if type(data) is int and inspect.StrType in options:
        return str(data)
    if not isinstance(data, str):
        return data
    word = data.strip().lower()
    if inspect.StrType in options:
        return str(data)
    if word in getattr(options.get(inspect.LiteralType), "values", ()):
        return word
    if inspect.BoolType in options and word in SWITCHES:
        return SWITCHES[word]
    # With a comma or a space it may be meant as several.
    if sequence and re.fullmatch(r"[^\s,]+", data):
        return [_fit(data, sequence.item_type)]
    return data.value if isinstance(data, _Unquoted) else data
