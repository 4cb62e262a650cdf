"""What a sweep gives."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from openane.display import tables
from openane.display.text import printable
from openane.sweeping.points import spelled
from openane.sweeping.rows import Row


@dataclass(frozen=True)
class Sweep:
    rows: list[Row]
    """In the order of the points."""

    @property
    def failures(self) -> list[Row]:
        return [row for row in self.rows if row.profile is None]

    def speedups(self) -> list[float | None]:
        """For each row, in time, over the first result with its name."""
        first: dict[str, float] = {}
        return [
            first.setdefault(row.point.name, seconds := row.profile.total.seconds) / seconds
            if row.profile
            else None
            for row in self.rows
        ]

    def records(self) -> list[dict[str, Any]]:
        """The rows, flat. A failed one has no figures."""
        return [
            {
                "model": row.point.name,
                "config": row.point.config_name,
                **{name: row.point.settings.get(name) for name in self._settings},
                "error": row.error,
                **({"speedup": speedup, **row.profile.total.figures()} if row.profile else {}),
            }
            for row, speedup in zip(self.rows, self.speedups(), strict=True)
        ]

    def show(self) -> None:
        """Print the table, and each failure."""
        headings = ["model", "config", *self._settings]
        headings += ["cycles", "us", "speed-up", "lane use", "DRAM GB/s", "bound"]
        cells = map(self._cells, self.rows, self.speedups())
        tables.show(headings, cells, words=("model", "config", "bound"))
        for row in self.failures:
            print(printable(f"Failed: {row.point}: {row.error}"))

    def write_csv(self, path: str | Path) -> None:
        tables.write_csv(Path(path), self.records())

    def plot(self, path: str | Path) -> None:
        """Draw each point's time, split by what it went on, as `.png`, `.svg` or `.pdf`."""
        from openane.sweeping import bars

        bars.draw(self.rows, self.speedups(), Path(path))

    @property
    def _settings(self) -> list[str]:
        return list(dict.fromkeys(name for row in self.rows for name in row.point.settings))

    def _cells(self, row: Row, speedup: float | None) -> list[str]:
        point = row.point
        cells = [point.name, point.config_name]
        cells += [spelled(point.settings.get(name, "")) for name in self._settings]
        if row.profile is None:
            return [*cells, "failed"]
        total = row.profile.total
        return [
            *cells,
            f"{total.cycles:,}",
            f"{total.seconds * 1e6:,.1f}",
            f"{speedup:.2f}",
            f"{total.lane_use:.1%}",
            f"{total.dram_bytes / total.seconds / 1e9:.2f}",
            total.bound,
        ]
