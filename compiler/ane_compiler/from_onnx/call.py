"""One ONNX node as its converter sees it, and the table of converters."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from ane_compiler.graph.composer import Composer, Unsupported
from ane_compiler.graph.core import Dims, Value


@dataclass(frozen=True)
class Call:
    kind: str
    inputs: Sequence[Value | None]
    attributes: dict[str, Any]
    opset: int
    shapes: Sequence[Dims | None]
    """Of the outputs, by ONNX's shape inference."""
    input_dtype: str
    output_dtype: str

    @property
    def x(self) -> Value:
        return self[0]

    @property
    def shape(self) -> Dims:
        if self.shapes[0] is None:
            raise Unsupported("the result's shape depends on the data")
        return self.shapes[0]

    def __getitem__(self, index: int) -> Value:
        value = self.optional(index)
        if value is None:
            raise Unsupported(f"input {index} is missing")
        return value

    def optional(self, index: int) -> Value | None:
        return self.inputs[index] if index < len(self.inputs) else None

    def get(self, name: str, default: Any = None) -> Any:
        return self.attributes.get(name, default)

    def setting(self, name: str, index: int, default: Any = None) -> Any:
        """A list that is an attribute in older opsets, and a constant input in newer ones."""
        value = self.optional(index)
        if value is None or not value.size:
            return self.get(name, default)
        if value.constant is None:
            raise Unsupported(f"its {name} must be constant")
        return value.constant.read().ravel().tolist()


Converter = Callable[[Composer, Call], Value | Sequence[Value]]
_C = TypeVar("_C", bound=Converter)
CONVERTERS: dict[str, Converter] = {}
SETTINGS: dict[str, Sequence[int]] = {}
"""The inputs of each operator that decide shapes or axes."""


def converts(*kinds: str, settings: Sequence[int] = ()) -> Callable[[_C], _C]:
    def register(converter: _C) -> _C:
        for kind in kinds:
            CONVERTERS[kind], SETTINGS[kind] = converter, settings
        return converter

    return register
