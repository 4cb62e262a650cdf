"""The engine on a ULX3S with an LFE5U-85F. It has never run on a board."""

from amaranth import Cat, ClockDomain, ClockSignal, Instance, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.cdc import ResetSynchronizer
from amaranth.lib.wiring import In, Out

from ane_arch.config import Config
from ane_arch.host import ADDRESS_BITS
from ane_fpga.board import protocol
from ane_fpga.board.bridge import Bridge
from ane_fpga.board.ram import BoardRam
from ane_fpga.board.uart import Uart
from ane_rtl.engine import Engine
from ane_rtl.lib import axi
from ane_rtl.lib.logic import Expr

OSCILLATOR_HZ = 25_000_000
_VCO_HZ = 600_000_000
PINS = {
    "oscillator": "G2",
    "rx": "M1",
    "tx": "L4",
    "locked": "B2",
    "irq": "C2",
    "esp32_gpio0": "L2",
}
"""From amaranth-lang/amaranth-boards (amaranth_boards/ulx3s.py). `locked` and `irq` are LEDs.
They are those of revisions 3.0.x. On 3.1.6, L2 is the ESP32's GPIO22, and its GPIO0 is F1."""


class System(wiring.Component):
    """The engine and its RAM, for a host at the end of a serial line (`protocol`).

        rx, tx <-> Uart <-> Bridge <-+-> Engine's registers     below RAM_BASE
                                     +-> BoardRam <-> Engine    from RAM_BASE, and from PAGE_TABLE
                                     +-> a constant             at IDENTITY

    A bit on the line takes `divisor` cycles. `irq` is the engine's.
    """

    def __init__(self, config: Config, divisor: int = protocol.CLOCK_HZ // protocol.BAUD) -> None:
        self._config, self._divisor = config, divisor
        super().__init__({"rx": In(1), "tx": Out(1), "irq": Out(1)})

    def elaborate(self, platform: object) -> Module:
        # The bridge is the one master, and its address picks who answers.
        m = Module()
        m.submodules.uart = uart = Uart(self._divisor)
        m.submodules.bridge = bridge = Bridge(protocol.SILENCE_BITS * self._divisor)
        m.submodules.engine = engine = Engine(self._config)
        m.submodules.ram = ram = BoardRam(self._config.bus_bytes)
        wiring.connect(m, uart.received, bridge.received)
        wiring.connect(m, bridge.send, uart.send)
        wiring.connect(m, engine.m_axi, ram.engine)
        m.d.comb += [uart.rx.eq(self.rx), self.tx.eq(uart.tx), self.irq.eq(engine.irq)]

        bus, host = bridge.bus, ram.host
        m.d.comb += [getattr(host, n).eq(getattr(bus, n)) for n in ("address", "writes", "w_data")]
        to_engine = Signal()
        lite_done, lite_refused = self._as_axi(m, bus, to_engine, engine.s_axil)
        with m.If(bus.address[ADDRESS_BITS:] == 0):
            m.d.comb += [to_engine.eq(bus.valid), bus.done.eq(lite_done)]
            m.d.comb += [bus.r_data.eq(engine.s_axil.rdata), bus.refused.eq(lite_refused)]
        with m.Elif(bus.address[-1] ^ bus.address[-2]):  # RAM_BASE or PAGE_TABLE.
            m.d.comb += [host.valid.eq(bus.valid), bus.done.eq(host.done)]
            m.d.comb += [bus.r_data.eq(host.r_data), bus.refused.eq(host.refused)]
        with m.Else():
            m.d.comb += [bus.done.eq(1), bus.r_data.eq(protocol.identity(self._config))]
            m.d.comb += bus.refused.eq(bus.writes | (bus.address != protocol.IDENTITY))
        return m

    def _as_axi(self, m: Module, bus: Expr, valid: Expr, lite: Expr) -> tuple[Expr, Expr]:
        """Plays an access on AXI4-Lite, and gives whether it is done and whether it was refused.
        The engine takes a write's address and data together."""
        taken = Signal()
        done = lite.bvalid | lite.rvalid
        m.d.sync += taken.eq((taken | lite.awready | lite.arready) & ~done)
        m.d.comb += [
            Cat(lite.awvalid, lite.wvalid).eq((valid & ~taken & bus.writes).replicate(2)),
            lite.arvalid.eq(valid & ~taken & ~bus.writes),
            Cat(lite.bready, lite.rready, lite.wstrb).eq(-1),
            lite.awaddr.eq(bus.address),
            lite.araddr.eq(bus.address),
            lite.wdata.eq(bus.w_data),
        ]
        response = Mux(lite.bvalid, lite.bresp, lite.rresp)
        return done, done & (response != axi.OKAY)


class Ulx3s(wiring.Component):
    """`System` on the board's `PINS`, clocked by a PLL, and in reset until that locks."""

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__({pin: (In if pin in ("oscillator", "rx") else Out)(1) for pin in PINS})

    def elaborate(self, platform: object) -> Module:
        # The output feeds back, so the feedback divider alone sets the clock. The output divider
        # only places the PLL's own oscillator.
        m = Module()
        m.domains.sync = ClockDomain()
        output_divider = _VCO_HZ // protocol.CLOCK_HZ
        m.submodules.pll = Instance(
            "EHXPLLL",
            a_ICP_CURRENT="12",
            a_LPF_RESISTOR="8",
            p_CLKI_DIV=1,
            p_CLKFB_DIV=protocol.CLOCK_HZ // OSCILLATOR_HZ,
            p_CLKOP_DIV=output_divider,
            p_CLKOP_CPHASE=output_divider - 1,
            p_CLKOP_ENABLE="ENABLED",
            p_FEEDBK_PATH="CLKOP",
            i_CLKI=self.oscillator,
            i_CLKFB=ClockSignal(),
            i_RST=0,
            i_STDBY=0,
            o_CLKOP=ClockSignal(),
            o_LOCK=self.locked,
        )
        m.submodules.reset = ResetSynchronizer(~self.locked)
        m.submodules.system = system = System(self._config)
        m.d.comb += [system.rx.eq(self.rx), self.tx.eq(system.tx), self.irq.eq(system.irq)]
        # Low, this would make the board's ESP32 take over the FPGA.
        m.d.comb += self.esp32_gpio0.eq(1)
        return m


def constraints() -> str:
    lines = [f'FREQUENCY PORT "oscillator" {OSCILLATOR_HZ} HZ;']
    for port, site in PINS.items():
        lines += [f'LOCATE COMP "{port}" SITE "{site}";', f'IOBUF PORT "{port}" IO_TYPE=LVCMOS33;']
    return "\n".join(lines) + "\n"
