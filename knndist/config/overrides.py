"""Values that a command line gives to dotted keys, and how they combine with nested settings."""

import tomllib
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, get_args, get_origin

from pydantic import BaseModel

from knndist.errors import InputError

SettingsClass = type[BaseModel]
"""The pydantic class of the settings. It says which keys take text, and which take lists."""


class Override(NamedTuple):
    """A value that the command line gives to one key."""

    key: str
    value: Any
    origin: str
    """How it was typed, for messages."""


def parse_overrides(overrides: Iterable[str | Override], model: SettingsClass) -> list[Override]:
    """Read each string as `section.key=value`. The value is TOML, or else a bare string."""
    return [_parsed(one, model) if isinstance(one, str) else one for one in overrides]


def _parsed(setting: str, model: SettingsClass) -> Override:
    key, equals, text = (part.strip() for part in setting.partition("="))
    if not equals:
        raise InputError(f"--set {setting}: there is no value. Write section.key=value.")
    value = toml_value(text)
    if str in _types_of(key, model) and not isinstance(value, str | list | dict):
        value = text  # A column or a file may be named 1e3 or 2024-01-31.
    return Override(key, value, f"--set {setting}")


def toml_value(text: str) -> Any:
    """Return the value that the text stands for in TOML, or else the text itself."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except (ValueError, RecursionError):
        return text


def apply_overrides(
    settings: dict[str, Any], overrides: list[Override], model: SettingsClass
) -> dict[str, Any]:
    """Replace the settings that the overrides name.

    Overrides of one list are collected. Two different values for any other key are refused.
    """
    combined: dict[str, Any] = {}
    origins: dict[str, str] = {}
    for override in overrides:
        value = override.value
        for name in reversed(override.key.split(".")):
            value = {name: value}
        _merge(combined, value, override.origin, origins, model)
    for override in overrides:
        *sections, name = override.key.split(".")
        table, values = settings, combined
        for section in sections:
            table, values = table.setdefault(section, {}), values[section]
            if not isinstance(table, dict):
                raise InputError(f"{override.origin}: {section} is a key, not a section.")
        table[name] = values[name]
    return settings


def _merge(
    table: dict[str, Any],
    added: dict[str, Any],
    origin: str,
    origins: dict[str, str],
    model: SettingsClass,
    prefix: str = "",
) -> None:
    """Add to `table` in place. `origins` records what first gave each key a value."""
    for name, value in added.items():
        key = prefix + name
        origins.setdefault(key, origin)
        if isinstance(value, dict) and isinstance(table.setdefault(name, {}), dict):
            _merge(table[name], value, origin, origins, model, f"{key}.")
        elif name not in table:
            table[name] = value
        elif tuple in _types_of(key, model) and _collects(key, table[name], value):
            table[name] = _collected(table[name], value)
        elif table[name] != value:
            raise InputError(
                f"{key} is given two different values: {origins[key]} and {origin}. "
                "Drop one of them."
            )


def _collects(key: str, *values: Any) -> bool:
    """Return whether repeated values of this key are collected into one list.

    Two single paths for `train` or `test` are more likely a mistake than a list.
    """
    return "." in key or all(isinstance(value, list) for value in values)


def _collected(first: Any, second: Any) -> list[Any]:
    old, new = (value if isinstance(value, list) else [value] for value in (first, second))
    return old + [member for member in new if member not in old]


def _types_of(key: str, model: SettingsClass) -> set[Any]:
    """Return the types that make up a key's value, such as tuple and str for a list of names."""
    annotation: Any = model
    for name in key.split("."):
        if get_origin(annotation) is dict:
            annotation = get_args(annotation)[1]
        elif name in getattr(annotation, "model_fields", ()):
            annotation = annotation.model_fields[name].annotation
        else:
            return set()
    return set(_parts(annotation))


def _parts(annotation: Any) -> Iterator[Any]:
    if isinstance(kind := get_origin(annotation) or annotation, type):
        yield kind
    if kind is not dict:
        for argument in get_args(annotation):
            yield from _parts(argument)


def dotted_keys(value: Any, key: str = "") -> Iterator[str]:
    """Yield the key of each value in nested tables."""
    if not isinstance(value, dict):
        yield key
        return
    for name, inner in value.items():
        yield from dotted_keys(inner, f"{key}.{name}" if key else name)
