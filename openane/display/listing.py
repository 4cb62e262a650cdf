"""A program as text."""

from collections import defaultdict
from collections.abc import Iterator

from ane_arch import tensors
from ane_arch.fields import Field
from ane_arch.formats.anez import Model
from ane_arch.modes import TaskType
from ane_arch.program import Port
from ane_arch.task import BLOCKS, HEADER, Task
from openane.display.text import printable

_MOST_LOST = 4


def notes(model: Model) -> dict[str, list[str]]:
    """What was done besides running the model on the engine as it is written."""
    host = [
        f"{lookup.name!r} looks up the rows that {lookup.indices!r} picks"
        for lookup in model.lookups
    ]
    return {"host": host, "repairs": list(model.repairs), "lost_constants": list(model.lost)}


def lost_lines(model: Model) -> list[str]:
    """The gravest of the constants that FP16 loses. A large model has a few in many layers."""
    lines = [f"Constant in {printable(sentence)}" for sentence in model.lost[:_MOST_LOST]]
    if more := len(model.lost) - len(lines):
        lines.append(f"FP16 loses elements of {more:,} more constants; `compile --json` lists them")
    return lines


def port_line(port: Port) -> str:
    role = "output" if port.is_output else "input"
    return f"{role} {port.name!r}: bar{port.bar}, {port.format.dtype} {port.shape}"


def summary(task: Task) -> str:
    kind = _value(Task.task_type, task.task_type)
    if task.task_type == TaskType.NE:
        kind += f" {_value(Task.ne_op, task.ne_op)} {task.kernel_height}x{task.kernel_width}"
    source, result = (
        _value(Task.src1_route, task.src1_route),
        _value(Task.result_route, task.result_route),
    )
    before, after = tuple(tensors.in_shape(task)), tuple(tensors.out_shape(task))
    return f"{kind}, {source} {before} -> {result} {after}"


def lines(task: Task) -> Iterator[str]:
    """Each word that is not zero, with its fields and any bits that have no name."""
    fields = defaultdict(list)
    for field in Task.fields.values():
        fields[field.address].append(field)
    for block, (first, count) in {"header": (HEADER, 11), **BLOCKS}.items():
        yield f"  {block}"
        for address in range(first, first + 4 * count, 4):
            word = unnamed = task.words.get(address, 0)
            parts = []
            for field in fields[address]:
                unnamed &= ~field.place(field.limit)
                if field.extract(word) or field.enum:
                    parts.append(f"{field.name}={_value(field, field.extract(word))}")
            parts += [f"unnamed={unnamed:#x}"] * bool(unnamed)
            place = f"word {(address - HEADER) // 4}" if first == HEADER else f"{address:#07x}"
            if word:
                yield f"    {place:<7}  {word:08x}  {' '.join(parts)}"


def _value(field: Field, value: int) -> str:
    if field.enum and value in list(field.enum):
        return field.enum(value).name
    is_pattern = field.width == 32 or "FP16" in field.meaning
    return f"{value:#x}" if is_pattern else str(value)
