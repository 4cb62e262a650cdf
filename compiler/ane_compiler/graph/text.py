"""The graph as text, a line for each node.

    %2: fp16[1, 8, 6, 6] = Conv(%1, weights=float32[8, 3, 3, 3] from -0.5 to 0.6)  # Conv 'conv1'

Settings at their defaults are left out. The model's names are quoted and escaped.
"""

from collections.abc import Iterable, Iterator
from dataclasses import fields, is_dataclass
from enum import Enum
from itertools import count
from typing import Any

from ane_compiler.graph.core import Graph, Origin, Value
from ane_compiler.weights.constants import Constant

_MOST_SHOWN = 8


def graph_text(graph: Graph) -> str:
    return "".join(f"{line}\n" for line in _lines(graph))


def origins_text(origins: Iterable[Origin]) -> str:
    return ", ".join(f"{ascii(kind)[1:-1]} {name!r}" for name, kind in origins)


def _lines(graph: Graph) -> Iterator[str]:
    names: dict[Value, str] = {}
    numbers = count()

    def defined(value: Value) -> str:
        names[value] = f"%{next(numbers)}"
        return f"{names[value]}: {value.format.name.lower()}{list(value.shape)}"

    def read(value: Value) -> str:
        return names[value] if value.constant is None else _text(value.constant)

    for name, (value, dtype, _) in graph.inputs.items():
        yield f"{defined(value)} = input {name!r} of {dtype}"
    for indices, table, rows, origin in graph.lookups:
        yield f"{defined(rows)} = lookup({_text(table)}, {indices!r})  # {origins_text([origin])}"
    for node in graph.nodes:
        call = (
            f"{type(node.op).__name__}({', '.join([*map(read, node.inputs), *_settings(node.op)])})"
        )
        yield f"{defined(node.output)} = {call}  # {origins_text(node.origins)}"
    for origin, lowest, highest, watched in graph.guards:
        what = repr(watched) if isinstance(watched, str) else ", ".join(map(read, watched))
        yield f"guard {lowest} <= {what} <= {highest}  # {origins_text([origin])}"
    for name, (value, dtype, _) in graph.outputs.items():
        yield f"output {name!r} of {dtype} = {read(value)}"


def _settings(record: Any) -> Iterator[str]:
    if is_dataclass(record):
        defaults = {field.name: field.default for field in fields(record)}
    else:
        defaults = {name: record._field_defaults.get(name) for name in record._fields}
    for name, default in defaults.items():
        if (setting := getattr(record, name)) != default:
            yield f"{name}={_text(setting)}"


def _text(setting: Any) -> str:
    if isinstance(setting, Constant):
        data = setting.now
        if data.size == 1:
            return f"{float(data.item()):g}"
        return f"{data.dtype}{list(data.shape)} from {float(data.min()):g} to {float(data.max()):g}"
    if is_dataclass(setting) or hasattr(setting, "_fields"):
        return f"{type(setting).__name__}({', '.join(_settings(setting))})"
    if isinstance(setting, tuple):
        rest = [f"... {len(setting):,} in all"] * (len(setting) > _MOST_SHOWN)
        return f"[{', '.join([*map(_text, setting[:_MOST_SHOWN]), *rest])}]"
    if isinstance(setting, Enum):
        return setting.name.lower()
    return f"{setting:g}" if isinstance(setting, float) else str(setting)
