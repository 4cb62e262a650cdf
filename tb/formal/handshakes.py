"""Every stream at and inside a block of the datapath keeps its offer until it is taken.

The streams are found, not listed, so a new one is proved too. Each block's function says what it
asks of its surroundings, and adds the lemmas that its induction needs.
"""

from types import SimpleNamespace

from amaranth import Cat, Const, Module, Mux, Signal
from amaranth.asserts import AnySeq
from amaranth.lib.wiring import In

from ane_arch.config import BURST_BYTES, NAMED
from ane_rtl.datapath.pooler import Pooler
from ane_rtl.datapath.tiler import Tiler
from ane_rtl.datapath.walker import Walker
from ane_rtl.layouts import Tile
from ane_rtl.memory.fetcher import Fetcher
from ane_rtl.memory.kernel_router import KernelRouter
from ane_rtl.memory.scatter import Scatter
from ane_rtl.memory.skewed import turns
from ane_rtl.memory.source_dma import SourceDma
from ane_rtl.ne.convolver import Convolver
from ane_rtl.ne.drain import Drain
from ane_rtl.ne.post import PostProcessor
from ane_rtl.ne.window import Window
from ane_rtl.pe.planar import PlanarEngine
from ane_rtl.plan import Geometry
from ane_rtl.streams import Fifo
from ane_rtl.vector_unit import VectorUnit
from tb.formal.contracts import fifo_level, stream_holds
from tb.formal.proof import Proof

PROOFS = {}
_NARROW = {"cores": 1, "lanes": 4, "vector_width": 2, "kmem_bytes": 1024, "palettes": False}
CONFIGS = NAMED | {"narrow": NAMED["small"].updated(_NARROW)}
"""Z3 is too slow on the rotations of wider windows, and of the fetcher of `m1`."""


class Handshakes(Proof):
    """The block's sinks are assumed to hold, and so are the ports of its `plan`. Of its own
    assertions, only those in `assumed` count: the benches check them. An inner stream that is
    `free` may change its offer."""

    def __init__(self, block, plan, assumed=(), free=()):
        self._wanted = assumed
        super().__init__(block, assumed)
        held = Cat(getattr(block, name) for name in plan)
        self.assume("the_plan_holds", held == self.past(held), when=self.past(1))
        for name, port, is_sink in _streams(block):
            stream_holds(self, self.assume if is_sink else self.ensure, name, port)
        for path, inner in self.inside.below():
            for name, port, _ in _streams(inner.block):
                # A lemma has no cover point: a stream into a FIFO may be one that never stalls.
                if f"{path}_{name}" not in free:
                    stream_holds(self, self.lemma, f"{path}_{name}", port)
        self.levels = {
            path: fifo_level(self, path, inner)
            for path, inner in self.inside.below()
            if isinstance(inner.block, Fifo)
        }
        for path, unit in self.inside.below():
            if isinstance(unit.block, VectorUnit):
                self._each_result_has_its_place(path, unit)

    def add_assertion(self, m, name, condition, when):
        if name in self._wanted:
            super().add_assertion(m, name, condition, when)

    def get_lane_array(self, lanes):
        """Lanes have no handshake, so any value stands in for what they compute."""
        m, captured = Module(), Signal(len(lanes.o), reset_less=True)
        with m.If(lanes.capture):
            m.d.sync += captured.eq(AnySeq(len(captured)))
        m.d.comb += lanes.o.eq(captured)
        return m

    def _each_result_has_its_place(self, path, unit):
        emitting, places = unit.emitting, unit.places.block
        self.lemma(f"{path}_places_match", self.levels[f"{path}_places"] == sum(emitting))
        self.lemma(f"{path}_place_is_in_time", places.o.valid, when=emitting[1:].any())


def _streams(block):
    """Those that can stall, each with its name and whether it is a sink."""
    if not hasattr(block, "signature"):
        return
    ports = {path: (member, value) for path, member, value in block.signature.flatten(block)}
    for (*path, last), (member, ready) in ports.items():
        if last == "ready" and not isinstance(ready, Const):
            valid, payload = (ports[*path, name][1] for name in ("valid", "payload"))
            port = SimpleNamespace(valid=valid, ready=ready, payload=payload)
            yield "_".join(map(str, path)), port, member.flow != In


def handshakes(reach, induction=1, cases=("ulx3s", "small", "m1")):
    """Lists a function of a `Config` as test_proofs.py wants a proof."""

    def add(function):
        PROOFS[f"{function.__name__}_streams"] = SimpleNamespace(
            proof=lambda name: function(CONFIGS[name]),
            CASES=cases,
            INDUCTION=induction,
            REACH=reach,
        )

    return add


@handshakes(reach=8, cases=("ulx3s", "narrow"))
def window(config):
    return Handshakes(Window(config), ["geometry", "format"])


# On `m1` it has more input bits than Amaranth allows.
@handshakes(reach=8, cases=("ulx3s", "small"))
def drain(config):
    return Handshakes(Drain(config), ["geometry", "run_limit"])


@handshakes(reach=32, cases=("narrow", "ulx3s"))
def convolver(config):
    plan = ["geometry", "weights", "format", "run_limit"]
    p = Handshakes(Convolver(config), plan, assumed=["a_full_bank_has_its_unit"])
    block = p.block
    unused = [block.peek.enable, block.stop, block.o.ready, block.fetched.payload.data]
    unused += [dram.beats.valid for dram in block.dram]
    p.steer("no_data", ~Cat(*unused, block.weights, *block.upcoming).any())
    one = {"size": 1, "padded": 1}
    sizes = dict.fromkeys(("groups", "channels", "height", "width", "fan_in"), 1)
    p.steer("one_pixel", block.geometry == Geometry.const({**sizes, "x": one, "y": one}))
    p.steer("one_tile", block.tiles.payload == Tile.const({"height": 1, "width": 1}))
    return p


@handshakes(reach=40)
def post(config):
    p = Handshakes(PostProcessor(config), ["plan", "channel_scale"])
    block, loader = p.block, p.inside.loader
    sums, terms = block.sums.valid, block.terms.valid
    p.assume("the_plan_names_the_source", ~Mux(block.plan.from_lanes, terms, sums))
    p.assume("the_table_comes_first", ~sums & ~terms, when=block.load_table)
    p.assume("only_an_awaited_table_comes", loader.awaited, when=block.table.valid)
    is_at_work = Cat(loader.awaited, *loader.valids()).any()
    p.lemma("the_loader_says_so", loader.block.loading, when=is_at_work)
    return p


@handshakes(reach=26)
def planar(config):
    p = Handshakes(PlanarEngine(config), ["plan"])
    finisher = p.inside.finisher
    on_their_way = sum(finisher.valids())
    if config.vector_full_rate:
        on_their_way += sum(finisher.normaliser.valids())
    else:
        on_their_way += finisher.normaliser.in_state("shift", "offer")
        p.lemma("normaliser_has_a_state", finisher.normaliser.in_state("idle", "shift", "offer"))
    p.lemma("each_total_has_its_place", p.levels["finisher_places"] == on_their_way)
    return p


@handshakes(reach=8, cases=("small", "m1"))
def pooler(config):
    return Handshakes(Pooler(config), ["mode"])


@handshakes(reach=4, induction=2)
def walker(config):
    p = Handshakes(Walker(config), ["geometry", "tiling", "row_taps"])
    p.assume("the_plan_comes_first", ~p.block.tiles.valid, when=~p.past(1))
    return p


@handshakes(reach=10)
def tiler(config):
    p = Handshakes(Tiler(config), ["geometry", "tiling"])
    block = p.block
    p.assume("a_box_on_offer_is_loading", block.loading, when=block.boxes.valid)
    p.lemma("no_box_is_overtaken", ~p.inside.in_state("measure", "frame"), when=block.boxes.valid)
    return p


@handshakes(reach=12, cases=("ulx3s", "small"))
def fetcher(config):
    p = Handshakes(Fetcher(config, config.lanes, 1), ["source", "strided", "pads_edges"])
    port, rows = p.block.l2, p.inside.rows.block
    p.assume("only_a_request_is_granted", port.request, when=port.grant)
    p.lemma("each_row_has_its_read", p.levels["reads"] == p.levels["rows"] + rows.i.valid)
    return p


@handshakes(reach=6, cases=("small",))
def kernel_router(config):
    """While its FIFO is full, an arbiter may choose anew."""
    return Handshakes(KernelRouter(config), ["from_l2"], free=["arbiter_requests_i"])


@handshakes(reach=10)
def scatter(config):
    p = Handshakes(Scatter(config), ["result"])
    if turns(config):
        turn = p.inside.turn
        p.lemma("an_open_block_has_its_half", turn.closed.block.i.ready, when=turn.is_open)
    return p


@handshakes(reach=10)
def source_dma(config):
    p = Handshakes(SourceDma(config), ["source"])
    beats, request, in_flight = p.block.beats, p.block.request, p.inside.in_flight
    p.assume("only_requests_are_answered", in_flight.any(), when=beats.valid)
    p.lemma("requests_are_bounded", in_flight <= config.tile_requests)
    if config.tile_buffers:
        landing = p.inside.landing
        come = landing.waiting + landing.d_valid
        p.assume("only_lines_that_were_asked_for_come", come < landing.reserved, when=beats.valid)
        p.lemma("lines_come_after_they_are_asked_for", come <= landing.reserved)
        is_short = request.payload.beats_minus_1 < BURST_BYTES // config.bus_bytes
        p.lemma("bursts_are_short", is_short, when=p.inside.bursts.block.o.valid)
    return p
