"""An assembled model as text: each layer's tasks, and where its result is left."""

from ane_compiler.graph.text import origins_text
from ane_compiler.h13.assemble import Assembly


def assembly_text(assembly: Assembly) -> str:
    lines = []
    for layer in assembly.layers:
        view = layer.view.rooted()
        where = "the chain into the next task"
        if place := assembly.places.get(view.buffer):
            memory = "L2" if place.bar is None else f"BAR {place.bar}"
            where = f"{memory} at {place.base + view.offset * view.buffer.format.size:#x}"
        lines.append(
            f"tasks {layer.tasks[0]} to {layer.tasks[-1]}: {list(view.shape)} in {where}, "
            f"strides {list(view.steps)}  # {origins_text(layer.origins)}\n"
        )
    return "".join(lines)
