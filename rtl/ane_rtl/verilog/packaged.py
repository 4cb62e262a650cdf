"""The engine with the port names that vendor tools recognise as AXI interfaces."""

from amaranth import ClockDomain, ClockSignal, Module, ResetSignal
from amaranth.lib import wiring
from amaranth.lib.cdc import ResetSynchronizer
from amaranth.lib.wiring import In, Out

_QUALIFIERS = {"lock": (1, 0), "cache": (4, 0b0011), "prot": (3, 0b011)}
"""Width and value (`ours`): not exclusive; bufferable; privileged, Non-secure data. That is how a
Linux kernel accesses memory, and a host's caches are coherent only with a like AxPROT (Intel's
Agilex 7 HPS manual, "AxPROT[2:0] Considerations"). Zero would be Secure."""


class Packaged(wiring.Component):
    """An engine as an AXI peripheral. It adds no cycle to a transfer.

    aclk, aresetn: the clock, and an active-low reset. That may fall at any time, even with the
        clock stopped: every VALID falls with it (Arm IHI 0022, "Reset"), as does every READY.
        The engine starts two clock edges after it rises.
    s_axil_*, m_axi_*, irq: the engine's, with the signals that it lacks. `s_axil_*prot` is ignored.
    """

    def __init__(self, engine: wiring.Component) -> None:
        self._engine = engine
        members = {"aclk": In(1), "aresetn": In(1), **engine.signature.members}
        for channel in ("ar", "aw"):
            members[f"s_axil_{channel}prot"] = In(3)
            members |= {f"m_axi_{channel}{name}": Out(w) for name, (w, _) in _QUALIFIERS.items()}
        super().__init__(members)

    def elaborate(self, platform: object) -> Module:
        # The engine's own reset is synchronous. The synchroniser stretches any pulse over clock
        # edges, and until the first of them the handshakes are masked.
        m = Module()
        m.domains.sync = ClockDomain()
        m.submodules.reset = ResetSynchronizer(~self.aresetn)
        m.submodules.engine = engine = self._engine
        wiring.connect(m, wiring.flipped(self.s_axil), engine.s_axil)
        wiring.connect(m, engine.m_axi, wiring.flipped(self.m_axi))
        m.d.comb += [ClockSignal().eq(self.aclk), self.irq.eq(engine.irq)]
        with m.If(ResetSignal()):
            for path, member, port in self.signature.flatten(self):
                if member.flow == Out and path[-1].endswith(("valid", "ready")):
                    m.d.comb += port.eq(0)
        for channel in ("ar", "aw"):
            for name, (_, value) in _QUALIFIERS.items():
                m.d.comb += getattr(self, f"m_axi_{channel}{name}").eq(value)
        return m
