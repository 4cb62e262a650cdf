"""Opens an ONNX model."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from ane_arch.errors import InputError
from ane_arch.modes import Format
from ane_compiler.from_onnx.call import SETTINGS
from ane_compiler.from_onnx.loading import flattened, load, needed_nodes, opset_of
from ane_compiler.from_onnx.walk import (
    NO_CONVERTER,
    Causes,
    Typed,
    Walker,
    dtype_of,
    unknown_nodes,
)
from ane_compiler.graph.composer import constant
from ane_compiler.graph.core import Dims, Graph, Terminal, Value
from ane_compiler.graph.ops import Array
from ane_compiler.graph.reference import run_onnx
from ane_compiler.source import Declared, Source, reading, refusal


class OnnxModel(Source):
    """`outputs` may name any of the model's tensors; by default they are its own."""

    def __init__(self, model: Path | onnx.ModelProto, outputs: Sequence[str] = ()) -> None:
        self._written, self.files = load(model) if isinstance(model, Path) else (model, [])
        with reading("the model"):
            self._model = flattened(self._written)
            graph = self._model.graph
            self._outputs = list(outputs or (output.name for output in graph.output))
            self._nodes = needed_nodes(graph, self._outputs)
            self._weights = {t.name: numpy_helper.to_array(t) for t in graph.initializer}
            settings = {
                name
                for node in self._nodes
                for index, name in enumerate(node.input)
                if index in SETTINGS.get(node.op_type, ())
            }
            self.inputs = [
                _declared(given, given.name in settings)
                for given in graph.input
                if given.name not in self._weights
            ]
            if not all(
                isinstance(n, str) for n in (*self._outputs, *(i.name for i in self.inputs))
            ):
                raise InputError("the name of an input or an output is not UTF-8")
            varying = {declared.name for declared in self.inputs if not declared.is_setting}
            unknown: Causes = [(o, NO_CONVERTER) for o in unknown_nodes(self._nodes, varying)]
        if unknown:
            raise refusal(unknown + self._further_causes())

    def _further_causes(self) -> Causes:
        """Those that need shapes, if the model states them."""
        try:
            shapes = {declared.name: declared.resolve(None) for declared in self.inputs}
        except InputError:
            return []
        return self._walk(shapes, {})[0].causes

    def _walk(
        self, shapes: Mapping[str, Dims], constants: Mapping[str, Array]
    ) -> tuple[Walker, dict[str, Typed]]:
        walker = Walker()
        scope = {name: walker.weight(name, data) for name, data in self._weights.items()}
        scope |= {name: Typed.of(data) for name, data in constants.items()}
        walker.composer.allowance.grant(sum(typed.value.size for typed in scope.values()))
        for name, shape in shapes.items():
            dtype = self.find(name).dtype
            format = next((f for f in Format if f.dtype == dtype), Format.FP16)
            value = Value(shape, format)
            walker.composer.graph.inputs[name] = Terminal(value, dtype)
            element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
            scope[name] = Typed(value if value.size else constant(np.zeros(shape, dtype)), element)
        walker.walk(self._nodes, scope, opset_of(self._model))
        return walker, scope

    def graph(self, shapes: Mapping[str, Dims], constants: Mapping[str, Array]) -> Graph:
        walker, scope = self._walk(shapes, constants)
        if walker.causes:
            raise refusal(walker.causes)
        graph = walker.composer.graph
        for name in self._outputs:
            if name not in scope or not scope[name].value.size:
                raise InputError(f"output {name!r} is empty")
            graph.outputs[name] = Terminal(scope[name].value, dtype_of(scope[name].element))
            walker.integers.output(name, graph.outputs[name])
        return graph

    def reference(self, inputs: Mapping[str, Array]) -> dict[str, Array] | None:
        if any(map(self._misleads_onnxruntime, self._nodes)):
            return None
        model = onnx.ModelProto()
        model.CopyFrom(self._written)
        del model.graph.output[:]
        model.graph.output.extend(map(helper.make_empty_tensor_value_info, self._outputs))
        least = helper.find_min_ir_version_for(model.opset_import, ignore_unknown=True)
        model.ir_version = min(model.ir_version, max(least, 8))
        feeds = {d.name: np.asarray(inputs[d.name], d.dtype, order="C") for d in self.inputs}
        try:
            return dict(zip(self._outputs, run_onnx(model, feeds), strict=True))
        except Exception:
            # onnxruntime lags behind ONNX's opsets and element types.
            return None

    def _misleads_onnxruntime(self, node: onnx.NodeProto) -> bool:
        """With SAME padding, it ignores a pool's dilation. And where the stride is so far beyond
        the window that the padding would be negative, it crops, while ONNX pads nothing."""
        given = {a.name: a for a in node.attribute}
        if "auto_pad" not in given or not given["auto_pad"].s.startswith(b"SAME"):
            return False
        strides, dilations, sizes = (
            list(given[name].ints) if name in given else []
            for name in ("strides", "dilations", "kernel_shape")
        )
        kernels = [self._weights[n].shape[2:] for n in node.input[1:] if n in self._weights]
        kernel = max([(), *kernels], key=len)
        sizes = sizes or [*kernel] or [1] * len(strides)
        gaps = (stride - size for stride, size in zip(strides, sizes, strict=False))
        return max(dilations, default=1) > 1 or max(gaps, default=0) > 1


def _declared(given: onnx.ValueInfoProto, is_setting: bool) -> Declared:
    tensor = given.type.tensor_type
    if not tensor.elem_type or np.dtype(dtype_of(tensor.elem_type)).kind not in "biuf":
        raise InputError(f"input {given.name!r} is not a tensor of real numbers")
    shape = tuple(d.dim_value if d.dim_value > 0 else None for d in tensor.shape.dim)
    known = tensor.HasField("shape")
    return Declared(given.name, shape if known else None, dtype_of(tensor.elem_type), is_setting)
