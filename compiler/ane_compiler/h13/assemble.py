"""From a fused graph to a program: selects steps, plans their memory and writes their tasks."""

from dataclasses import dataclass, field, replace
from itertools import count

import numpy as np

from ane_arch.config import Config
from ane_arch.errors import InputError
from ane_arch.formats import anez
from ane_arch.formats.guards import Guard
from ane_arch.formats.recipe import Patch
from ane_arch.modes import Format
from ane_arch.program import FIRST_PORT_BAR, KERNEL_BAR
from ane_arch.tensors import Layout, Shape
from ane_compiler.graph.core import Graph, Origin, Value
from ane_compiler.h13.builder import Builder, connect_lane
from ane_compiler.h13.staging import stage
from ane_compiler.h13.tasks import lower
from ane_compiler.layers import Convolution, Elementwise, Tensor
from ane_compiler.lowering.plan import Place, Plan, plan
from ane_compiler.lowering.select import Selector
from ane_compiler.lowering.steps import Step
from ane_compiler.lowering.views import Buffer, View
from ane_compiler.weights.lost import LostConstant

_BYTE_FORMATS = {"int8": Format.INT8, "uint8": Format.UINT8, "bool": Format.UINT8}


@dataclass
class LayerRecord:
    """Nodes of the user's model that run together, and where their result is left."""

    origins: tuple[Origin, ...]
    tasks: range
    value: Value
    view: View
    lost: list[LostConstant] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.origins[0].name

    @property
    def kinds(self) -> str:
        return "+".join(origin.kind for origin in self.origins)


@dataclass(frozen=True)
class Assembly:
    model: anez.Model
    layers: list[LayerRecord]
    places: dict[Buffer, Place]


def assemble(graph: Graph, config: Config, *, chains: bool, weights_as_tiles: bool) -> Assembly:
    """Without `chains` the bits are the same, and every layer's result can be read back."""
    builder = Builder(config.l2_bytes, config.kmem_bytes)
    selector, uses = Selector(graph, config, chains, weights_as_tiles), graph.uses()
    steps = selector.steps
    ports: dict[Buffer, Place] = {}

    # The Linux driver's library expects the outputs first.
    output_ports = len(graph.outputs) + bool(graph.extremes)
    output_bars, input_bars = count(FIRST_PORT_BAR), count(FIRST_PORT_BAR + output_ports)

    def port(value: Value, format: Format, is_output: bool) -> tuple[int, View]:
        bar = next(output_bars if is_output else input_bars)
        buffer = Buffer(value.size, format, in_dram=True)
        builder.add_port(anez.dense_port(bar, is_output, format, value.shape))
        ports[buffer] = Place(bar, 0)
        return bar, View.dense(buffer, value.shape)

    inputs, outputs, lookups, patches = [], [], [], []
    for name, (value, dtype, _) in graph.inputs.items():
        bar = None
        if uses[value]:
            bar, selector.views[value] = port(value, value.format, False)
        inputs.append(anez.Variable(name, value.shape, dtype, bar))
    for number, (indices, table, rows, origin) in enumerate(graph.lookups):
        bar, selector.views[rows] = port(rows, Format.FP16, False)
        table = steps.halves(table, f"table of {origin.name!r}")
        lookups.append(anez.Lookup(origin.name, indices, bar, table.now))
        if table.term is not None:
            patches.append(Patch("table", number, table.term))

    layers: list[LayerRecord] = []

    def record(origins: tuple[Origin, ...], value: Value, view: View) -> None:
        first = layers[-1].tasks.stop if layers else 0
        if layers and origins[0] in layers[-1].origins:
            last = layers[-1]
            last.origins = tuple(dict.fromkeys(last.origins + origins))
            if first < len(steps.steps):
                last.tasks = range(last.tasks.start, len(steps.steps))
                last.value, last.view = value, view
        elif first < len(steps.steps):
            layers.append(LayerRecord(origins, range(first, len(steps.steps)), value, view))
        if layers:
            layers[-1].lost += steps.lost
            steps.lost.clear()

    for node in graph.nodes:
        try:
            selector.lower(node)
        except InputError as error:
            raise InputError(f"{node.origins[0].kind} {node.origins[0].name!r}: {error}") from None
        record(node.origins, node.output, selector.views[node.output])
    for name, (value, dtype, labels) in graph.outputs.items():
        format, is_whole = _BYTE_FORMATS.get(dtype, Format.FP16), np.dtype(dtype).kind in "biu"
        bar, target = port(value, format, True)
        steps.place(selector.view(value), target)
        record((Origin(name, "Output"),), value, target)
        outputs.append(
            anez.Variable(name, value.shape, dtype if is_whole else format.dtype, bar, labels)
        )
    guard_bar = None
    if extremes := graph.extremes:
        guard_bar, target = port(Value((len(extremes),)), Format.FP16, True)
        for number, value in enumerate(extremes):
            place = target.take(0, range(number, number + 1))
            steps.place(steps.reshaped(selector.view(value), (1,)), place)
            record((Origin("integers", "Guard"),), value, place)

    memory = plan(steps.steps, ports, config.l2_bytes)
    builder.reserve_scratch(memory.scratch_bytes)
    for number, step in enumerate(steps.steps):
        patches += _add(builder, memory, step, number)
    spans = tuple(anez.Layer(layer.name, layer.kinds, len(layer.tasks)) for layer in layers)
    model = anez.Model(builder.finish(), tuple(inputs), tuple(outputs), tuple(lookups), spans)
    guards = (
        Guard(origin.name, lowest, highest, watched if isinstance(watched, str) else None)
        for origin, lowest, highest, watched in graph.guards
    )
    model = replace(model, recipe=graph.ledger.recipe(patches), lost=_lost_sentences(layers))
    model = replace(model, guards=tuple(guards), guard_bar=guard_bar)
    return Assembly(model, layers, memory.places)


def _lost_sentences(layers: list[LayerRecord]) -> tuple[str, ...]:
    found = [(layer.name, constant) for layer in layers for constant in layer.lost]
    found.sort(key=lambda entry: entry[1].gravity, reverse=True)
    return tuple(dict.fromkeys(f"{name!r}: {constant}" for name, constant in found))


def _add(builder: Builder, memory: Plan, step: Step, number: int) -> list[Patch]:
    """Writes the step's task. Gives the places in it that named weights fill."""
    parts = step.layer.parts if isinstance(step.layer, Convolution) else {}
    terms = {name: part.term for name, part in parts.items() if part.term is not None}
    patches = [Patch(name, number, term) for name, term in terms.items()]

    def place(view: View) -> Place:
        view = view.rooted()
        buffer = view.buffer
        if buffer.data is not None and buffer not in memory.places:
            offset = builder.store(buffer.data.now.tobytes(), buffer.data.term, buffer.alignment)
            memory.places[buffer] = Place(KERNEL_BAR, offset)
            if buffer.data.term is not None:
                patches.append(Patch("constant", offset, buffer.data.term))
        bar, base = memory.places[buffer]
        return Place(bar, base + view.offset * buffer.format.size)

    def tensor(view: View, chained: bool) -> Tensor:
        format, shape = view.buffer.format, Shape(*view.shape)
        if chained:
            return Tensor(shape, Layout(0, 0, 0, 0), None, format, chained)
        bar, base = place(view)
        return Tensor(shape, Layout(base, *(format.size * s for s in view.steps[:3])), bar, format)

    sources = list(step.sources)
    if isinstance(step.layer, Elementwise):
        sources = [source.distinct() for source in sources]
    tensors = [tensor(source, n == step.streamed) for n, source in enumerate(sources)]
    task, streams = lower(
        step.layer, tensors, tensor(step.result, step.chained), builder.kmem_bytes
    )
    stage(task, memory.staging[number])
    task.src1_l2_base %= builder.l2_bytes  # On the ring, an area may start beyond the seam.
    task.src2_l2_base %= builder.l2_bytes
    for core, stream in enumerate(step.kernels):
        connect_lane(task, core, *place(stream), stream.size * Format.FP16.size)
        task.update(has_kernel_writer=1, kernel_writer=number - 1)
    builder.add_task(task, streams, (*terms.items(), task.round_log2) if terms else None)
    return patches
