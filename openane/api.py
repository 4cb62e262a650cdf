"""Loading a program and running it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike, NDArray

from ane_arch import program as contract
from ane_arch.config import Config, load_config
from ane_arch.containers import read_program
from ane_arch.errors import InputError
from ane_arch.memory import DeviceMemory
from ane_golden.machine import Machine
from openane.errors import EngineFault

BACKENDS = ("golden", "rtl", "fpga")


def default_config(backend: str) -> str:
    return "ulx3s" if backend == "fpga" else "m1"


@dataclass(frozen=True)
class Result:
    outputs: dict[str, NDArray[Any]]
    """By port name, in NCHW."""
    counters: dict[str, int]
    """Those of `ane_arch.host.COUNTERS`. The golden model has only the three below."""

    @property
    def tasks(self) -> int:
        return self.counters["tasks"]

    @property
    def macs(self) -> int:
        """Useful multiply-accumulates."""
        return self.counters["macs"]

    @property
    def saturations(self) -> int:
        """Results whose accumulator overflowed."""
        return self.counters["saturations"]

    @property
    def cycles(self) -> int | None:
        """None on the golden model, which has no clock."""
        return self.counters.get("cycles")


@dataclass(frozen=True)
class Program:
    """A program that is ready to run."""

    compiled: contract.Program

    @property
    def inputs(self) -> list[contract.Port]:
        return self.compiled.inputs

    @property
    def outputs(self) -> list[contract.Port]:
        return self.compiled.outputs

    def run(
        self,
        inputs: Mapping[str, ArrayLike],
        *,
        backend: str = "golden",
        config: Config | str | Path | None = None,
        compare: bool = True,
        waves: str | Path | None = None,
        port: str | None = None,
        progress: Callable[[int, int], None] | None = None,
    ) -> Result:
        """Inputs go by port name, or as `bar5` for the port at that BAR.

        On the RTL, the result is compared with the golden model's unless `compare` is off; `waves`
        names an FST file to write; and `progress` is told the tasks ended and the cycles run.
        The `fpga` back end is the RTL on a board at the serial `port`. `config` is `m1` by
        default, and `ulx3s` on a board.

        Raises `InputError`, `EngineFault`, `Mismatch` or `ToolError`.
        """
        if backend not in BACKENDS:
            raise InputError(f"no back end {backend!r}; choose from {', '.join(BACKENDS)}")
        if waves is not None and backend != "rtl":
            raise InputError("waves come from the RTL; choose that back end")
        if (port is not None) != (backend == "fpga"):
            raise InputError("the fpga back end, and no other, takes a serial port")
        engine, memory = load_config(config or default_config(backend)), DeviceMemory()
        job = self.compiled.place(memory, inputs)
        if backend == "golden":
            outcome = Machine(engine).run(memory, job)
        else:
            from openane.on_rtl import run_on_rtl  # The golden back end needs none of the tools.

            trace = None if waves is None else Path(waves)
            outcome = run_on_rtl(self.compiled, engine, memory, job, compare, trace, port, progress)
        if outcome.fault:
            raise EngineFault(outcome.fault)
        return Result(self.compiled.collect(memory, job), outcome.counters)


def load(path: str | Path) -> Program:
    """Open an `.hwx` or an `.anec` file. Raises `InputError`."""
    return Program(read_program(Path(path)))
