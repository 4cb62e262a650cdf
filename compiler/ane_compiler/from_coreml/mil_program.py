"""A MIL function as a source of graphs."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ane_arch.errors import InputError
from ane_compiler.folder import Folder, read_model
from ane_compiler.from_coreml import mil, mil_arguments
from ane_compiler.from_coreml.importer import Importer
from ane_compiler.from_coreml.mil_call import Call
from ane_compiler.from_coreml.mil_ops import CONVERTERS
from ane_compiler.from_coreml.mil_text import parse
from ane_compiler.from_coreml.operators import Blocked, Operators
from ane_compiler.from_onnx.walk import NO_CONVERTER
from ane_compiler.graph.allowance import check_count
from ane_compiler.graph.composer import Unsupported, constant
from ane_compiler.graph.core import Value
from ane_compiler.graph.integers import Role, is_integer
from ane_compiler.source import Declared, reading

_INTEGER_ROLES: dict[str, Role] = {
    "cast": "cast", "reduce_argmax": "position", "reduce_argmin": "position", "quantize": "codes",
}  # fmt: skip


class MilProgram(Importer):
    def __init__(
        self,
        function: mil.Function,
        blobs: mil.Blobs,
        outputs: list[str],
    ) -> None:
        check_count(len(function.operations), "operations")
        self._blobs, self._operations, self.files = blobs, [], blobs.files(function)
        self.inputs, self.own_outputs, self.labels = [], list(function.outputs), {}
        for name, (element, shape) in function.inputs.items():
            if element not in mil.DTYPES or element == "string":
                raise InputError(f"input {name!r} is not a tensor of real numbers, but {element}")
            self.inputs.append(Declared(name, shape, mil.DTYPES[element]))
        named = [*function.inputs.items(), *(x for o in function.operations for x in o.outputs)]
        if twice := [name for name, count in Counter(n for n, _ in named).items() if count > 1]:
            raise InputError(f"the program defines {', '.join(map(repr, twice))} more than once")
        types = {name: mil.DTYPES.get(type.element, "") for name, type in named}
        self.whole_types = {n: t for n, t in types.items() if is_integer(t) or t == "bool"}
        for operation in function.operations:
            if operation.kind == "classify":
                self._classify(operation, function)
            else:
                self._operations.append(operation)
        self.outputs = outputs or self.own_outputs

    def _classify(self, operation: mil.Operation, function: mil.Function) -> None:
        """The best label is left to the user; the probabilities carry the labels."""
        (best, _), (named, _) = operation.outputs
        (classes,) = operation.arguments["classes"]
        if isinstance(classes, mil.Reference):
            writer = next(o for o in function.operations if o.outputs[0][0] == classes.name)
            (classes,) = writer.arguments["val"]
        self.labels[named] = tuple(map(str, np.asarray(classes).ravel()))
        self.own_outputs = [name for name in self.own_outputs if name != best]
        passed = {"x": operation.arguments["probabilities"]}
        self._operations.append(mil.Operation("identity", operation.outputs[1:], passed))

    def convert(self, o: Operators, values: dict[str, Value]) -> None:
        needed, operations = set(self.outputs), []
        for operation in reversed(self._operations):
            if needed.intersection(name for name, _ in operation.outputs):
                operations.append(operation)
                bound = (a for arguments in operation.arguments.values() for a in arguments)
                needed.update(a.name for a in bound if isinstance(a, mil.Reference))
        declared = set(values)
        for operation in reversed(operations):
            with o.converting(operation.outputs[0][0], operation.kind):
                # Stand-ins, so that a refusal here does not hide later ones.
                for name, (_, shape) in operation.outputs:
                    if None not in shape and not operation.kind.startswith("const"):
                        values[name] = Value(tuple(size or 0 for size in shape))
                declared.update(name for name, _ in operation.outputs)
                self._operation(o, operation, values, declared)

    def _type(self, argument: mil.Argument) -> str:
        if isinstance(argument, mil.Reference):
            return self.whole_types.get(argument.name, "float32")
        if isinstance(argument, mil.Blob):
            return mil.DTYPES.get(argument.type.element, "")
        return argument.dtype.name

    def _operation(
        self, o: Operators, operation: mil.Operation, values: dict[str, Value], declared: set[str]
    ) -> None:
        def resolve(role: str, argument: mil.Argument) -> Value:
            if not isinstance(argument, mil.Reference):
                name = operation.outputs[0][0] + f".{role}" * (operation.kind != "const")
                data = self._blobs.read(argument) if isinstance(argument, mil.Blob) else argument
                o.c.allowance.grant(data.size)
                return constant(data) if role == "name" else o.c.weight(name, data)
            if argument.name not in declared:
                raise Unsupported(f"it reads {argument.name!r}, which is not defined before it")
            if argument.name not in values:
                raise Blocked
            return values[argument.name]

        if operation.kind not in CONVERTERS:
            raise Unsupported(NO_CONVERTER)
        mil_arguments.check(operation)
        arguments = {
            role: [resolve(role, argument) for argument in bound]
            for role, bound in operation.arguments.items()
        }
        booleans = [
            name for name, bound in operation.arguments.items() if "bool" in map(self._type, bound)
        ]
        before = o.integers.mark()
        results = CONVERTERS[operation.kind](o, Call(operation.kind, arguments, booleans))
        results = [results] if isinstance(results, Value) else results
        o.c.allowance.spend_on(results, (x for bound in arguments.values() for x in bound))
        o.integers.keep_exact(
            before,
            _INTEGER_ROLES.get(operation.kind, "plain"),
            next(map(self._type, operation.arguments.get("x", ())), "float32"),
            self.whole_types.get(operation.outputs[0][0], "float32"),
            results,
        )
        for (name, (element, shape)), value in zip(operation.outputs, results, strict=True):
            agrees = len(shape) == value.rank and all(
                size in (None, own) for size, own in zip(shape, value.shape, strict=True)
            )
            if not agrees and element in mil.DTYPES:
                raise Unsupported(f"its result has shape {value.shape}, but is declared as {shape}")
            if (
                value.constant is not None
                and "int" in element
                and value.constant.now.dtype.kind == "f"
            ):
                value = constant(value.constant.astype(np.int64))
            values[name] = value


def open_mil(model: Path | str, weights: Mapping[str, bytes], outputs: Sequence[str]) -> MilProgram:
    """From a file, whose folder holds any weight files that are not given, or from the text."""
    with reading(f"{model}: the MIL program" if isinstance(model, Path) else "the MIL program"):
        if isinstance(model, str):
            return MilProgram(parse(model), mil.Blobs(weights), list(outputs))
        try:
            text = read_model(model).decode("utf-8")
        except UnicodeDecodeError as error:
            raise InputError(
                f"{model}: MIL text must be UTF-8; byte {error.start} is not"
            ) from None
        return MilProgram(parse(text), mil.Blobs(weights, model, Folder(model)), list(outputs))
