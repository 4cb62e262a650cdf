"""The whole engine."""

from amaranth import Module, ResetInserter
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from ane_arch.config import Config
from ane_rtl import axi
from ane_rtl.control.job_runner import JobRunner
from ane_rtl.control.monitor import Counters, DebugWindows
from ane_rtl.control.register_bus import RegisterBridge
from ane_rtl.control.task_manager import TaskManager
from ane_rtl.datapath import Datapath
from ane_rtl.logic import any_of
from ane_rtl.memory.arbiter import ReadArbiter
from ane_rtl.memory.l2 import L2
from ane_rtl.memory.result_dma import ResultDma
from ane_rtl.streams import forward, moved


class Engine(wiring.Component):
    """Registers on `s_axil`, DRAM on `m_axi`, and `irq` when a job has ended.

    Reads carry an ID for each DMA and may be answered in any order between IDs. No burst crosses
    4 KiB or is longer than 16 beats. Read data and write responses are never held up.
    """

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {"s_axil": In(axi.Lite), "m_axi": Out(axi.Full(config.bus_bytes)), "irq": Out(1)}
        )

    def elaborate(self, platform: object) -> Module:
        m, config = Module(), self._config
        datapath = Datapath(config)
        m.submodules.manager = manager = TaskManager()
        m.submodules.runner = runner = JobRunner(config)
        m.submodules.datapath = ResetInserter(runner.clear)(datapath)
        m.submodules.l2 = l2 = L2(config, readers=3)
        m.submodules.arbiter = arbiter = ReadArbiter(config, 2 + config.cores)
        m.submodules.result_dma = result_dma = ResultDma(config)
        m.submodules.counters = counters = Counters()
        m.submodules.debug = debug = DebugWindows(config)
        devices = (manager.bus, manager.queue_bus, runner.bus, counters.bus, debug.bus)
        m.submodules.bridge = bridge = RegisterBridge(len(devices))

        readers = (runner.dram, datapath.source_dram, *datapath.kernel_dram)
        for pair in (
            (wiring.flipped(self.s_axil), bridge.host),
            *zip(bridge.devices, devices, strict=True),
            *zip(readers, arbiter.clients, strict=True),
            *zip((*datapath.l2_readers, debug.l2), l2.readers, strict=True),
            (manager.job, runner.job),
            (runner.plan, datapath.plan),
            (datapath.l2_fill, l2.fill),
            (debug.kmem, datapath.peek),
        ):
            wiring.connect(m, *pair)
        for half in (arbiter.bus, result_dma.bus):
            for name, member in half.signature.members.items():
                inner, outer = getattr(half, name), getattr(self.m_axi, name)
                m.d.comb += outer.eq(inner) if member.flow == Out else inner.eq(outer)

        m.d.comb += [sink.payload.eq(datapath.writes.payload) for sink in (result_dma.i, l2.result)]
        with m.If(runner.plan.result.to_dram):
            m.d.comb += forward(datapath.writes, result_dma.i)
        with m.Else():
            m.d.comb += forward(datapath.writes, l2.result)
        m.d.comb += [
            datapath.start.eq(runner.start),
            result_dma.flush.eq(~datapath.working),
            arbiter.halt.eq(runner.clear),
            runner.task_busy.eq(datapath.working | datapath.fetching | result_dma.busy),
            runner.bus_busy.eq(arbiter.busy | result_dma.busy | datapath.writes.valid),
            runner.trouble.eq(datapath.trouble),
            runner.result_error.eq(result_dma.error),
            debug.idle.eq(manager.idle),
            self.irq.eq(manager.irq),
        ]

        kernel_beat = any_of(lane.beats.valid for lane in datapath.kernel_dram)
        events = {
            "cycles": runner.running,
            "tasks": runner.tasks_ended,
            "macs": datapath.array_events.macs,
            "saturations": datapath.saturations,
            "kernel_bytes": kernel_beat * config.bus_bytes,
            "source_bytes": datapath.source_dram.beats.valid * config.bus_bytes,
            "result_bytes": (self.m_axi.wvalid & self.m_axi.wready) * config.bus_bytes,
            "stall_control": runner.running & ~runner.task_busy,
            "stall_source": datapath.staging,
            "stall_weights": datapath.array_events.stall_weights,
            "stall_window": datapath.array_events.stall_window,
            "stall_drain": datapath.array_events.stall_drain,
            "stall_result": datapath.writes.valid & ~moved(datapath.writes),
        }
        m.d.comb += [getattr(counters.events, name).eq(event) for name, event in events.items()]
        return m
