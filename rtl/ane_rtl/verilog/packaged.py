"""The engine with the port names that vendor tools recognise as AXI interfaces."""

from amaranth import ClockDomain, ClockSignal, Module, ResetSignal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from ane_arch.config import Config
from ane_rtl.engine import Engine

_QUALIFIERS = {"lock": (1, 0), "cache": (4, 0b0011), "prot": (3, 0)}
"""Width and value: normal, bufferable, unprivileged accesses."""


class Packaged(wiring.Component):
    """`Engine` on `aclk`, with the synchronous, active-low reset `aresetn`."""

    def __init__(self, config: Config) -> None:
        self._engine = Engine(config)
        members = {"aclk": In(1), "aresetn": In(1), **self._engine.signature.members}
        for channel in ("ar", "aw"):
            members[f"s_axil_{channel}prot"] = In(3)
            members |= {f"m_axi_{channel}{name}": Out(w) for name, (w, _) in _QUALIFIERS.items()}
        super().__init__(members)

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.domains.sync = ClockDomain()
        m.submodules.engine = engine = self._engine
        wiring.connect(m, wiring.flipped(self.s_axil), engine.s_axil)
        wiring.connect(m, engine.m_axi, wiring.flipped(self.m_axi))
        m.d.comb += [ClockSignal().eq(self.aclk), ResetSignal().eq(~self.aresetn)]
        m.d.comb += self.irq.eq(engine.irq)
        for channel in ("ar", "aw"):
            for name, (_, value) in _QUALIFIERS.items():
                m.d.comb += getattr(self, f"m_axi_{channel}{name}").eq(value)
        return m
