"""Block RAM that stands in for DRAM, behind a page table."""

from amaranth import Array, Cat, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In
from amaranth.utils import exact_log2

from ane_arch.sizes import PAGE
from ane_fpga.board.bridge import WordBus
from ane_fpga.board.protocol import PAGE_TABLE, RAM_BASE, RAM_PAGES, PageEntry
from ane_rtl.control.register_bus import bits
from ane_rtl.lib import axi
from ane_rtl.lib.logic import Expr, assign, registered, wire
from ane_rtl.lib.pipeline import pipeline
from ane_rtl.memory.sram import sram

_HOST_CYCLES = 4


class BoardRam(wiring.Component):
    """`RAM_PAGES` pages, each of which an entry of the table maps to one of the engine's.

    engine: a burst at a time in each direction: two cycles to begin, then a beat a cycle; read
        latency 5. A burst that no entry allows gets SLVERR, and writes nothing. The engine must
        never hold up read data.
    host: the RAM's words and, from PAGE_TABLE, the entries, which cannot be read. It goes first,
        and takes 4 cycles.
    """

    def __init__(self, bus_bytes: int) -> None:
        if bus_bytes < 4 or bus_bytes & (bus_bytes - 1):
            raise ValueError(f"bus_bytes must be a power of two from 4, not {bus_bytes}")
        self._width = bus_bytes
        super().__init__({"engine": In(axi.Full(bus_bytes)), "host": In(WordBus)})

    def elaborate(self, platform: object) -> Module:
        # A row of the RAM is a beat. The read burst has one port and the write burst the other,
        # but for one cycle in each of the host's accesses, in which both bursts pause.
        m, bus, host, width = Module(), self.engine, self.host, self._width
        m.submodules.storage = storage = sram(width, RAM_PAGES * PAGE // width)
        read = storage.read_port()
        write = storage.write_port(granularity=8)
        entries = [Signal(32, name=f"entry{n}") for n in range(RAM_PAGES)]

        # The host. One bit walks through `host_phase`, in step with the read pipeline.
        host_phase = Signal(_HOST_CYCLES)
        host_begins = wire(m, "host_begins", host.valid & ~host_phase.any())
        in_table = host.address[exact_log2(PAGE_TABLE)]
        offset = host.address[: exact_log2(RAM_BASE)]
        host_row, word = offset[exact_log2(width) :], offset[2 : exact_log2(width)]
        m.d.sync += host_phase.eq(Cat(host_begins, host_phase))
        beyond = Mux(in_table, ~host.writes | (offset >= 4 * RAM_PAGES), offset >= RAM_PAGES * PAGE)
        m.d.comb += [host.done.eq(host_phase[-1]), host.refused.eq(registered(m, "beyond", beyond))]
        host_turn = host_phase[0]
        host_writes = wire(m, "host_writes", host_turn & host.writes & ~host.refused)
        with m.If(host_writes & in_table):
            m.d.sync += Array(entries)[offset[2 : 2 + exact_log2(RAM_PAGES)]].eq(host.w_data)

        # Reads, in three stages: address, RAM, output.
        reading = self._burst(m, "ar", entries, moves=~host_turn, may_begin=1)
        with pipeline(m, valid=reading.open & ~host_turn, burst=reading) as p:
            p.stage("a", row=Mux(host_turn, host_row, reading.row))
            m.d.comb += read.addr.eq(p.row)
            p.stage("r")
            p.stage("o", data=read.data)
            m.d.comb += [bus.rvalid.eq(p.valid), bus.rid.eq(p.burst.id), bus.rdata.eq(p.data)]
            m.d.comb += [bus.rlast.eq(p.burst.left == 0), bus.rresp.eq(p.burst.fails * axi.SLVERR)]
            m.d.comb += host.r_data.eq(p.data.word_select(word, 32))

        # Writes. The response goes after the last beat, and before the next burst begins.
        writing = self._burst(
            m, "aw", entries, moves=bus.wvalid & ~host_turn, may_begin=~bus.bvalid
        )
        m.d.comb += [bus.wready.eq(writing.open & ~host_turn), bus.bid.eq(writing.id)]
        m.d.comb += bus.bresp.eq(writing.fails * axi.SLVERR)
        takes = wire(m, "takes", bus.wvalid & bus.wready)
        m.d.sync += bus.bvalid.eq((takes & bus.wlast) | (bus.bvalid & ~bus.bready))
        host_strobes = Mux(host_writes & ~in_table, 0b1111 << word.shift_left(2), 0)
        for port, from_host, from_engine in (
            (write.en, host_strobes, Mux(takes & ~writing.fails, bus.wstrb, 0)),
            (write.addr, host_row, writing.row),
            (write.data, host.w_data.replicate(width // 4), bus.wdata),
        ):
            chosen = Mux(host_turn, from_host, from_engine)
            m.d.comb += port.eq(registered(m, "w", chosen, len(port)))
        return m

    def _burst(
        self, m: Module, channel: str, entries: list[Signal], moves: Expr, may_begin: Expr
    ) -> Expr:
        """Takes a request, looks its page up, and then counts beats while `moves`. No burst
        crosses 4 KiB, so one look-up serves it whole."""
        request = {
            n: getattr(self.engine, channel + n) for n in ("valid", "ready", "id", "addr", "len")
        }
        in_page = exact_log2(PAGE // self._width)
        layout = {
            "row": in_page + exact_log2(RAM_PAGES),
            "left": 8,
            "id": axi.ID_BITS,
            "fails": 1,
            "open": 1,
        }
        burst = Signal(data.StructLayout(layout), name=f"{channel}_burst")
        page = Signal(PageEntry.page.width, name=f"{channel}_page")
        looking = Signal(name=f"{channel}_looking")
        m.d.comb += request["ready"].eq(~looking & ~burst.open & may_begin)
        with m.If(request["valid"] & request["ready"]):
            m.d.sync += [page.eq(bits(request["addr"], PageEntry.page)), looking.eq(1)]
            m.d.sync += assign(burst, id=request["id"], left=request["len"])
            m.d.sync += burst.row.eq(request["addr"][exact_log2(self._width) :])
        with m.If(looking):
            m.d.sync += [looking.eq(0), *assign(burst, open=1, fails=1), burst.row[in_page:].eq(0)]
            for n, entry in enumerate(entries):
                allowed = bits(entry, PageEntry.writable) if channel == "aw" else 1
                with m.If(
                    bits(entry, PageEntry.mapped) & allowed & (bits(entry, PageEntry.page) == page)
                ):
                    m.d.sync += [burst.fails.eq(0), burst.row[in_page:].eq(n)]
        with m.If(burst.open & moves):
            m.d.sync += assign(burst, row=burst.row + 1, left=burst.left - 1, open=burst.left != 0)
        return burst
