"""The cocotb benches by name. Each module has `design()`, `WAVES` and its tests."""

from importlib import import_module
from pathlib import Path

from ane_rtl.export import Exporter
from ane_sim import waves
from ane_sim.cocotb_runner import build_bench, run_bench

_ROOT = Path(__file__).parents[2]
BENCHES = {
    path.stem.removeprefix("bench_"): ".".join(path.relative_to(_ROOT).with_suffix("").parts)
    for path in sorted((_ROOT / "tb").rglob("bench_*.py"))
}


def summary(name):
    return import_module(BENCHES[name]).__doc__.splitlines()[0].rstrip(".")


def run(name, trace=None):
    module = import_module(BENCHES[name])
    exporter = getattr(module, "exporter", Exporter)()
    built = build_bench(Path(module.__file__).read_text(), module.design, exporter, bool(trace))
    if trace:
        waves.write_layout(trace, module.WAVES)
    return run_bench(built, module.__name__, trace)
