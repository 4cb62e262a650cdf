"""A profile: the counters of each task, each layer and the whole."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

from ane_arch.config import Config
from ane_arch.formats.anez import Layer
from openane.backends.interface import Counters
from openane.profiling.spans import Span


@dataclass(frozen=True)
class Profile:
    config: Config
    samples: Sequence[Counters] = field(repr=False)
    """The counters so far, at the end of each task and perhaps between."""
    model_layers: Sequence[Layer] = field(default=(), repr=False)

    @cached_property
    def total(self) -> Span:
        ends = [interval.after for interval in self.intervals if interval.tasks]
        return Span(self.config, [self.intervals[0].before, *ends], "total")

    @cached_property
    def intervals(self) -> list[Span]:
        """From each sample to the next."""
        start = dict.fromkeys(self.samples[0], 0)
        return [Span(self.config, ends) for ends in pairwise([start, *self.samples])]

    @cached_property
    def tasks(self) -> list[Span]:
        """A chained pair runs as one."""
        return [Span(self.config, ends, _task_name(*ends)) for ends in pairwise(self.total.marks)]

    @cached_property
    def layers(self) -> list[Span]:
        """Layers that a chain joins are one. A program without layers gives its tasks."""
        return list(self._layers()) if self.model_layers else self.tasks

    def as_dict(self) -> dict[str, Any]:
        return {
            "config": asdict(self.config),
            **self.total.figures(),
            "layers": [layer.as_dict() for layer in self.layers],
        }

    def show(self) -> None:
        """Print the table."""
        from openane.profiling import text

        text.show(self.total, self.layers)

    def plot(self, path: str | Path) -> None:
        """Draw the roofline as `.png`, `.svg` or `.pdf`."""
        from openane.profiling import roofline

        roofline.draw(self.total, self.layers, Path(path))

    def write_timeline(self, path: str | Path) -> None:
        """Chrome trace JSON, which Perfetto opens."""
        from openane.profiling import timeline

        tracks = {"layers": self.layers if self.model_layers else [], "tasks": self.tasks}
        timeline.write(self.total, tracks, self.intervals, Path(path))

    def _layers(self) -> Iterator[Span]:
        marks = self.total.marks
        places = {mark["tasks"]: place for place, mark in enumerate(marks)}
        start = ended = 0
        joined: list[Layer] = []
        for layer in filter(lambda layer: layer.tasks, self.model_layers):
            joined.append(layer)
            ended += layer.tasks
            if end := places.get(ended):
                name, kind = " + ".join(x.name for x in joined), " + ".join(x.kind for x in joined)
                yield Span(self.config, marks[start : end + 1], name, kind)
                start, joined = end, []


def _task_name(before: Counters, after: Counters) -> str:
    numbers = range(before["tasks"], after["tasks"])
    return f"task{'s' * (len(numbers) > 1)} {' + '.join(map(str, numbers))}"
