"""A Core ML NeuralNetwork as a source of graphs."""

from typing import Any

import numpy as np

from ane_arch.errors import InputError
from ane_compiler.from_coreml.importer import Importer
from ane_compiler.from_coreml.network_layers import CONVERTERS
from ane_compiler.from_coreml.operators import Blocked, Operators
from ane_compiler.from_onnx.walk import NO_CONVERTER
from ane_compiler.graph.allowance import check_count
from ane_compiler.graph.composer import Unsupported, constant
from ane_compiler.graph.core import Value
from ane_compiler.source import Declared


class Network(Importer):
    """Where Core ML maps an array to its five fixed axes, the array here gains an open batch."""

    def __init__(self, description: Any, network: Any, outputs: list[str]) -> None:
        check_count(len(network.layers), "layers")
        self._network = network
        self._is_exact = network.arrayInputShapeMapping != 0
        self._images = {f.name for f in description.input if f.type.HasField("imageType")}
        arrays = {f.name: f.type.multiArrayType for f in (*description.input, *description.output)}
        self.whole_types = {
            n: "int32" for n, array in arrays.items() if array.dataType == array.INT32
        }
        self.inputs = list(map(self._declared, description.input))
        self.own_outputs, self.labels = [output.name for output in description.output], {}
        self._scores = ""
        if "ClassLabels" in network.DESCRIPTOR.oneofs_by_name:
            # The best label is left to the user; the probabilities carry the labels.
            self._scores = (
                description.predictedProbabilitiesName or description.predictedFeatureName
            )
            labels = network.stringClassLabels.vector or network.int64ClassLabels.vector
            self.labels[self._scores] = tuple(map(str, labels))
            others = (n for n in self.own_outputs if n != description.predictedFeatureName)
            self.own_outputs = list(dict.fromkeys([self._scores, *others]))
        self.outputs = outputs or self.own_outputs

    def _declared(self, feature: Any) -> Declared:
        shape: tuple[int | None, ...]
        usual: tuple[int, ...]
        if feature.name in self._images:
            image = feature.type.imageType
            is_grey = image.colorSpace not in (image.RGB, image.BGR)
            usual = (1, 1 if is_grey else 3, image.height, image.width)
            is_open = image.WhichOneof("SizeFlexibility") is not None
            shape = (None, usual[1], *((None, None) if is_open else usual[2:]))
        elif feature.type.HasField("multiArrayType"):
            array = feature.type.multiArrayType
            usual = (1,) * (not self._is_exact) + tuple(array.shape)
            is_open = array.WhichOneof("ShapeFlexibility") is not None
            shape = tuple(None if is_open else size for size in array.shape)
            shape = (None,) * (not self._is_exact) + shape
        else:
            raise InputError(f"input {feature.name!r} is neither an array nor an image")
        return Declared(
            feature.name, shape, self.whole_types.get(feature.name, "float32"), usual=usual
        )

    def convert(self, o: Operators, values: dict[str, Value]) -> None:
        network = self._network
        for name, x in values.items():
            with o.converting(name, "input"):
                values[name] = self._prepared(o, name, x)
        defined, layers = set(values), self._needed()
        for layer in layers:
            kind = layer.WhichOneof("layer")
            with o.converting(layer.name, str(kind)):
                undefined = [name for name in layer.input if name not in defined]
                inputs = [values[name] for name in layer.input if name in values]
                defined.update(layer.output)
                for name in layer.output:
                    values.pop(name, None)
                if kind not in CONVERTERS:
                    raise Unsupported(NO_CONVERTER)
                if undefined:
                    raise Unsupported(f"it reads {undefined[0]!r}, which is not defined before it")
                if len(inputs) < len(layer.input):
                    raise Blocked
                results = CONVERTERS[kind](o, getattr(layer, kind), *inputs)
                results = [results] if isinstance(results, Value) else results
                o.c.allowance.spend_on(results, inputs)
                values.update(zip(layer.output, results, strict=True))
        if self._scores in self.outputs and self._probabilities() in values:
            values[self._scores] = values[self._probabilities()]
        for name in filter(values.__contains__, self.outputs):
            y = values[name]
            is_vector = not network.arrayInputShapeMapping and y.shape[-2:] == (1, 1)
            with o.converting(name, "output"):
                values[name] = o.c.reshape(y, y.shape[:-2]) if is_vector else y
                if dtype := self.whole_types.get(name):
                    # Layers compute in real numbers, whatever the type of an output.
                    o.integers.keep_exact(o.integers.mark(), "cast", "float32", dtype, [y])

    def _probabilities(self) -> str:
        layers = self._network.layers
        return str(self._network.labelProbabilityLayerName or (layers and layers[-1].output[0]))

    def _needed(self) -> list[Any]:
        needed = {self._probabilities() if name == self._scores else name for name in self.outputs}
        layers = []
        for layer in reversed(self._network.layers):
            if needed.intersection(layer.output) or not layer.output:
                needed.update(layer.input)
                layers.append(layer)
        return layers[::-1]

    def _prepared(self, o: Operators, name: str, x: Value) -> Value:
        c, network = o.c, self._network
        if name not in self._images:
            return c.reshape(x, (*x.shape, 1, 1)) if x.rank == 2 and not self._is_exact else x
        for step in network.preprocessing:
            if step.featureName not in ("", name):
                continue
            if step.HasField("meanImage"):
                x = c.sub(x, constant(np.reshape(list(step.meanImage.meanImage), x.shape[1:])))
                continue
            scaler = step.scaler
            colours = [scaler.redBias, scaler.greenBias, scaler.blueBias]
            biases = colours[:: -1 if name in self.bgr_inputs else 1]
            biases = biases if x.shape[1] == 3 else [scaler.grayBias]
            x = c.add(c.mul(x, scaler.channelScale or 1), c.along(constant(biases), 1, 4))
        return c.with_rank(x, 5) if self._is_exact and not network.imageInputShapeMapping else x
