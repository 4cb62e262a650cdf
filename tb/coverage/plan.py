"""The functional points, by block.

A point is a Verilog condition, sampled at each clock edge, on signals of its block, which go by
their names in a trace. With a second part, it has a bin for each of those values of `{}`; a
signal's name there stands for the numbers of its bits.
"""

from ane_arch.faults import FaultCode
from ane_arch.host import COUNTERS, EVENTS, FAILURES, QUEUES
from ane_arch.iommu import Cause, Traffic
from ane_arch.modes import PALETTE_BITS, Finish, Format, NeOp, PeOp, Reduction, TaskType
from ane_arch.power import STEPS_MHZ, State
from ane_arch.table import TableMode
from ane_arch.timing import TURN_CYCLES
from ane_rtl.ne.steps import Kind, Seek

EITHER = (0, 1)
_OUTRANKS = "seen != 0 && best[9] && rank > best"
_WEIGHT = f"values.count != 0 && step.kind == {Kind.TAP.value}"
_PRODUCT = "step && m_update.valid"
_ADDS = "step && a_update.valid"
_LOOKS_UP = "step && uses_table"
_RUN = "i__valid && i__ready"
_POOLS = f"reading && plan.task_type == {TaskType.POOL}"

PLAN = {
    "bridge": {"refusal": ("host__{}valid && response != 0", ("b", "r"))},
    "counters": {"event": ("{}_step != 0", COUNTERS)},
    "manager": {
        "slot": ("job__launch__valid && chosen == {}", range(2 * QUEUES)),
        "by_priority": f"{_OUTRANKS} && rank[8:3] != best[8:3]",
        "by_age": f"{_OUTRANKS} && rank[8:3] == best[8:3]",
        "disabled": "!enable && !idle",
        "failure_hides_idle": ("idle && {}", [field.name for field in FAILURES]),
        "ending": ("job__ending__valid && job__ending__payload.fault == {}", FaultCode),
    },
    "manager.events": {
        "masked": "raised && !irq_enable",
        "event_lost": (f"i__valid && waiting{{}} == {EVENTS}", EITHER),
    },
    "manager.queues": {
        "ping_pong": ("store__en && locked[pushed_slot ^ 1] && pushed_slot.slot == {}", EITHER),
        "dropped": "dropped",
        "refused": "refused",
    },
    "runner": {
        "abort": ("job__abort && running && !clear && in_datapath == {}", EITHER),
        "fault_ahead": "checked && own_fault != 0 && in_datapath",
        "trouble": ("in_datapath && seen[{}]", "seen"),
        "open_transfers": "clear && bus_busy",
    },
    "runner.control_dma": {
        "packet": ("in_packet && packet_minus_1 == {}", (0, 61, 63)),
        "header": ("loaded__valid && long_header == {}", EITHER),
        "fetched_behind": "begins && promised != 0",
        "unaligned": "begins && address[4:2] != 0",
    },
    "runner.queue": {
        "full": "waiting && !has_room",
        "streams_behind_a_task": "starts && streams.valid && !takes_streams",
    },
    "lookahead": {
        "stale": "streams.valid && stale",
        "passes_writes": "fetch && written",
        "waits_for_staging": "streams.valid && staging",
    },
    "runner.registers": {"read_back": "bus__read && asked.exists"},
    "runner.planner": {
        **{
            rule: (f"checked && {rule}[{{}}]", rule)
            for rule in ("zero_size", "unimplemented", "inconsistent", "misaligned", "l2_range")
        },
        "streamed": ("append && streams_second == {}", EITHER),
        "streamed_beside": ("append && streams_second && src1_goes == {}", range(3)),
        "cut": "adopt && src1_tile_width < out_width",
    },
    "datapath": {
        "flow": ("working && plan__flow == {}", (0b000, 0b001, 0b010, 0b011, 0b101, 0b111)),
        "catches_up": ("src{}_waits", (1, 2)),
    },
    "datapath.tiler": {
        "streams": ("tiles__valid && arriving[{}]", "arriving"),
        "ahead": ("boxes__valid && in_use && loads_second == {}", EITHER),
        "kept": ("boxes__valid && loaded_source.kept && loads_second == {}", EITHER),
        "only_padding": ("reaches_edge && (rows.start == 0) == {}", EITHER),
        "transposed": ("boxes__valid && loaded_source.transposed && loads_second == {}", EITHER),
    },
    "datapath.walker": {
        "short_run": "o__valid && !o__payload.tag.last && place.count < tiling.run_limit",
        "own_channels": "o__valid && input_base != 0",
        "abreast": "o__valid && member != 0",
        "long_kernel_row": "o__valid && piece != 0",
    },
    "datapath.pooler": {
        "taps": (f"{_RUN} && i__payload.tag.taps == {{}}", (1, 2, 3)),
        "pooled_format": (f"{_RUN} && mode.format == {{}}", Format),
        "pooled_stride": (f"{_RUN} && mode.strided == {{}}", EITHER),
        "pooled_padding": (f"{_RUN} && i__payload.low != 0 && mode.pads_lowest == {{}}", EITHER),
    },
    "datapath.source_dma": {
        "source_step": ("beats__valid && apart_log2 == {}", range(5)),
        "order": ("i__valid && source.by_plane == {}", EITHER),
        "throttled": "busy && !may_ask",
    },
    "datapath.source_dma.bursts": {
        "split_row": "sends && !is_last",
        "joined": ("i__valid && joins && shares == {}", EITHER),
    },
    "datapath.source_dma.landing": {
        "channels": ("reads && rows__payload.channels == {}", (1, 2, 3, 4, 8)),
        "only_a_shared_line": "reads && new_lines == 0",
        "later_block": "reads && line != 0 && rows__payload.channels != 1",
    },
    **{
        f"datapath.fetcher{n}.turn": {"fetch": ("i__valid && i__ready && opens == {}", EITHER)}
        for n in (1, 2)
    },
    "datapath.fetcher1": {
        "left_padding": ("e_valid && e_before != 0 && strided == {}", EITHER),
        "right_padding": "e_valid && e_in_row && e_until < e_ask.count",
        "padding_row": "e_valid && !e_in_row",
        "edge_column": ("e_valid && e_{}", ("left", "right")),
        "edge_row": ("e_valid && pads_edges && e_{}", ("above", "below")),
        "edge_stalls": "continues && !leaves",
        "no_room": "a_valid && !l2__request",
    },
    "datapath.fetcher2": {
        "repeated": "e_valid && source.broadcast_x",
        "port_lost": "l2__request && !l2__grant",
    },
    **{
        kept: {
            "hit": "hits",
            "beyond_the_row": "l2__grant && fresh",
            "overwritten": "fresh && touched",
        }
        for kept in ("kept1", "kept2")
    },
    "l2": {
        "write_conflict": "fill__valid && result__valid",
        "last_row": "writing && &w_address.row",
        "write_across_seam": "writing && &w_address.row && w_address.bank != 0 && w_strobes[0]",
        "read_across_seam": "reading && &r_address.row && r_address.bank != 0",
    },
    "arbiter": {
        "contention": "$countones(asking) > 1",
        "halted": "halt && asking != 0",
        "interleaved": "bus__rvalid && arrived && !beat.last && bus__rid != owner",
    },
    "turns": {
        "turn_expires": (f"waited == {TURN_CYCLES} && kernels_turn == {{}}", EITHER),
        "makes_way": "is_over && waited == 0",
    },
    "kernel_router": {
        "from_l2": "l2__grant",
        "l2_abort": "halt && from_l2 && left != 0 && l2__request",
    },
    "datapath.array.core": {
        "short_group": ("w_step.banks.split == {} && lower_receives && !upper_receives", (1, 2)),
        "gap_in_a_group": "!lower_receives && upper_receives",
    },
    "datapath.array.core.decoder.pointers": {"other_stream": "found && kmem__other_stream"},
    "datapath.array.core.kmem.dma": {
        "ring_wraps": "dram__beats__valid && received[16]",
        "seek_held": "seeks__sought && requested != received",
        "error_ahead": "reading && failed && seeks__keep < filled",
        "runs_on": ("ahead && asks && active == {}", EITHER),
        "begins_ahead": ("upcoming.begins && ahead && upcoming.stale == {}", EITHER),
        "begins_with_a_beat": "upcoming.begins && ahead && dram__beats__valid",
        "thrown_away": "ahead && afresh",
    },
    "datapath.array.core.decoder": {
        "seek": ("found && step.seek == {}", [seek.value for seek in Seek]),
        "weight_bits": (f"{_WEIGHT} && work.bits == {{}}", (0, *PALETTE_BITS, 16)),
        "dense_group": (f"{_WEIGHT} && !work.sparse && values.count == {{}}", range(1, 5)),
        "sparse_group": (f"{_WEIGHT} && work.sparse && values.count == {{}}", range(1, 5)),
        "group_across_masks": f"{_WEIGHT} && work.sparse && skipped > zeros",
        "two_taps": (f"{_WEIGHT} && step.paired && work.split == {{}}", range(3)),
        "empty_mask": "commits && work.sparse && mask_left == 8 && mask == 0",
        "starved": "acts && !is_seek && measured && !satisfied",
        "overrun": "finishes && ends_early",
    },
    "datapath.array.schedule": {
        "unit_width": ("units__valid && units__payload.patch.width_log2 == {}", range(5)),
        "both_banks": "units__valid && banks.both",
        "phases": ("units__valid && weights.phases_log2 == {}", range(3)),
        "uneven_round": "units__valid && share.each != 0 && share.extra != 0",
        "uneven_turn": "units__valid && share.each != 0 && share.extra == 1 && turn != 0",
        "last_turn": "units__valid && &turn[2:0]",
        "unicast": "steps__valid && steps__payload.one_core && steps__payload.member != 0",
        "channel_by_channel": "steps__valid && !interleaves && steps__payload.core != 0",
    },
    "datapath.array.schedule.shape": {
        "narrower": ("a_valid && !a_is_widest && is_better && doubles == {}", EITHER),
        "bound_by_l2": "a_valid && !a_is_widest && a_area < best && !is_better",
    },
    "datapath.array.schedule.placer": {
        "made_narrow": ("next && narrower == {}", (1, 2)),
        "cut_again": ("next && {}", ("y_step != height", "x_step != width")),
    },
    "datapath.array": {"bank_wait": "lacks_bank", "window_wait": "lacks_window"},
    "datapath.array.window.halo": {
        "frame": ("taps__valid && is_open && whole == {}", EITHER),
        "one_tap": ("taps__valid && !wide && taps__payload.alone == {}", EITHER),
        "split_read": "fetches__valid && !column_last",
        "second_lap": ("reads && read.lap && geometry.x.strided == {}", EITHER),
        "both_full": "fetched__valid && &full",
    },
    "datapath.array.drain": {"last_read_stalls": "a_valid && a_last && !advance"},
    "mac_lane.logic": {
        "tie": (
            f"{_PRODUCT} && !m_dropped && !m_leftward && (m_rotated & ~m_low) == 1 << 31"
            " && m_sign == {}",
            EITHER,
        ),
        "tiny": f"{_PRODUCT} && m_dropped && m_product != 0",
        "second_product": f"{_PRODUCT} && m_extra != 0",
    },
    "mac_lane.logic.accumulator": {
        "overflow": (f"{_ADDS} && !a_old.overflowed && a_wraps && term[31] == {{}}", EITHER),
        "huge": (f"{_ADDS} && !a_old.overflowed && too_large && negative == {{}}", EITHER),
        "sticks": f"{_ADDS} && a_old.overflowed && a_total[31] != a_old[31]",
        "forwarded": "step && r_follows && update.valid && !update.first",
        "drains_meanwhile": f"{_ADDS} && drain.valid",
    },
    "datapath.post": {
        "fold": ("terms__valid && accepts && plan.ne_op == {}", NeOp),
        "stored_as": ("accepts && sums__valid && plan.result_format == {}", Format),
        "table_wait": "terms__valid && loading",
        "frozen": "sums__valid && is_open && !accepts",
    },
    "datapath.post.loader": {"unknown_mode": "unknown_mode"},
    "post_lane.logic.lut": {
        "mode": (f"{_LOOKS_UP} && settings.mode == {{}}", TableMode),
        "limit": (f"{_LOOKS_UP} && sides.{{}}", ("low", "high")),
    },
    "post_lane.logic.lut.interpolator": {
        "tail": ("step && on_tail && fetch_descends == {}", EITHER),
        "last_knot": "step && !fetch_beyond && fetch_index == 32",
    },
    "planar_lane.logic": {
        "rounds_to_a_power": "step && op_result_carries",
        "cancels": "step && sum1_addends.small != 0 && sum1_aligned.magnitude == 0",
        "subnormal": f"step && shared.plan.result_format == {Format.FP16}"
        " && !kept_units.too_many && kept_units.count != 0",
        "padding": (
            "step && shared.term.valid && shared.term.low != 0 && shared.plan.pads_lowest == {}",
            EITHER,
        ),
        "pooled_term": ("step && r_term.valid && !r_term.first && r_wins == {}", EITHER),
    },
    "datapath.planar": {
        "task_type": ("reading && plan.task_type == {}", list(TaskType)[1:]),
        "pooling": (f"{_POOLS} && plan.reduction == {{}}", Reduction),
        "pooled_by": (f"{_POOLS} && plan.uses_reducer == {{}}", EITHER),
        "op": ("reading && has_second && !is_gain && plan.pe_op == {}", PeOp),
    },
    "datapath.planar.pairs": {"pair_is": ("claim && known == {}", EITHER)},
    "datapath.planar.reducer": {
        "one_term": (f"{_RUN} && i__payload.place.count == 1 && plan.reduction == {{}}", Reduction),
        "total_waits": "i__valid && !i__ready",
    },
    "datapath.planar.finisher": {
        "of_zero": ("r_valid && r_r.exponent == 0 && plan.finish == {}", Finish),
        "of_negative": ("r_valid && r_r.sign && plan.finish == {}", Finish),
        "back_to_back": "r_valid && t_valid",
    },
    "datapath.scatter": {
        "result_step": ("c_valid && step_log2 == {}", range(6)),
        "split_run": "c_valid && !ends",
        "transposed_phases": "c_valid && result.transposed && result.alternate",
    },
    "datapath.scatter.turn": {
        "block": ("i__valid && rows_log2 == {}", (1, 2)),
        "closed_early": "i__valid && !belongs",
        "flushed": "flush && is_open",
        "first_channel_missing": "o__valid && !r_rows[0]",
    },
    "result_dma": {
        "merge": "$past(merges && room) && $changed(held_strobes)",
        "burst": ("bus__awvalid && bus__awlen == {}", range(4)),
        "most_open": "&unanswered",
    },
    "debug": {"peek": ("{}_asked", ("l2", "kmem"))},
    "platform.router": {
        "write": ("chosen[{}] && writing", "chosen"),
        "read": ("chosen[{}] && !writing", "chosen"),
        "refusal": ("host__{}valid && chosen == 0", ("b", "r")),
    },
    "platform.power": {
        "rise": ("rising[{}]", "rising"),
        "target": ("ane_sys_wanted == {0} && ane_sys_actual == {0}", State),
        "fall_waits": "ane_set5_goal < ane_set5_actual && !quiet",
        "parent_off": "ane_base_wanted > ane_sys_cpu_actual",
        "step": ("step == {}", range(len(STEPS_MHZ) + 1)),
        "step_waits_for_a_task": "step != requested && !between_tasks",
    },
    "platform.iommu": {
        "dart": ("inner__arvalid && inner__arready && route == {}", Traffic),
        "write_passes_a_read": "inner__awvalid && inner__arvalid && route == 2",
        "refused_read": "is_refusing",
        "refused_write": "inner__bvalid && inner__bresp != 0",
        "walk_among_reads": "is_walk && outer__rvalid && open_reads > 1",
        "drains_while_shut": "!open && busy",
        "request_while_shut": "!open && inner__arvalid",
    },
    "platform.iommu.dart": {
        "miss": ("walks__valid && table.valid == {}", EITHER),
        "bypass": "o__valid && settings.bypasses",
        "refusal": ("o__valid && o__payload.refused && o__payload.write == {}", EITHER),
        "verdict_waits": "o__valid && !o__ready",
    },
    "platform.iommu.dart.registers": {
        "cause": ("irq && held.cause == {}", Cause),
        "second_fault": "faults__valid && irq",
        "flush_tries_again": "flush && irq",
    },
}  # fmt: skip
