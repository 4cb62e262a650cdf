"""What the importers of ML Programs and of neural networks share."""

from abc import abstractmethod
from collections.abc import Collection, Mapping

from ane_arch.errors import InputError
from ane_compiler.from_coreml.operators import Operators
from ane_compiler.graph.composer import constant
from ane_compiler.graph.core import Dims, Graph, Terminal, Value
from ane_compiler.graph.ops import Array
from ane_compiler.source import Source, refusal


class Importer(Source):
    own_outputs: list[str]
    outputs: list[str]
    """Those that are asked for."""
    labels: dict[str, tuple[str, ...]]
    """The classes of a classifier's output."""
    whole_types: Mapping[str, str]
    """Of the tensors that hold integers or booleans."""
    bgr_inputs: Collection[str] = ()
    """Images are always given as RGB; the engine turns these round."""

    @abstractmethod
    def convert(self, o: Operators, values: dict[str, Value]) -> None:
        """Add each tensor to `values`, which starts with the inputs."""

    def graph(self, shapes: Mapping[str, Dims], constants: Mapping[str, Array]) -> Graph:
        o = Operators()
        graph, values = o.c.graph, {name: constant(data) for name, data in constants.items()}
        o.c.allowance.grant(sum(data.size for data in constants.values()))
        for name, shape in shapes.items():
            values[name] = Value(shape)
            graph.inputs[name] = Terminal(values[name], self.find(name).dtype)
        for name in self.bgr_inputs:
            with o.converting(name, "to BGR"):
                values[name] = o.c.take(values[name], -3, [2, 1, 0])
        self.convert(o, values)
        if o.causes:
            raise refusal(o.causes)
        for name in self.outputs:
            if name not in values or not values[name].size:
                choices = ", ".join(map(repr, self.own_outputs))
                raise InputError(f"no tensor is named {name!r}; the model's outputs are {choices}")
            dtype = self.whole_types.get(name, "float32")
            graph.outputs[name] = Terminal(values[name], dtype, self.labels.get(name, ()))
            o.integers.output(name, graph.outputs[name])
        if not graph.outputs:
            raise InputError("the model has no outputs")
        return graph
