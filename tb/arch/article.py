"""The 1x1 convolution, X[1,8,4,1] -> Y[1,3,4,1], of eiln.github.io/posts/ane.html."""

import struct

from ane_arch.modes import ONE, Format, Route
from ane_arch.task import Task
from ane_arch.tensors import Layout

_PRINTED = """
    02000000 0 42a 0 fff86a 0 30009800 0 03025024 21
    f401f800 40 0 81*3 80*13 0 40 80 0*13 40*16 80*4 0*4 40*4
    3c000000 40001 1 22 8 3 40001 1 5000a021 2041 10001 4 0 0 04144405 100000 0
    6c013800 33881 8880 0 40 100 800 800 0*7 01002031 0 100 0*11
    44004800 0 500172 0 10 80 80 80 0*5 50017a 200 0*4
    0c008800 0*4
    1000c800 82 101c00 0 0 3c00
    18017800 040000c1 0 40 100 300 300 01302031
"""


def printed():
    """The descriptor as the article prints it; `a*n` is n words of a."""
    runs = (text.partition("*") for text in _PRINTED.split())
    words = [int(word, 16) for word, _, count in runs for _ in range(int(count or 1))]
    return struct.pack(f"<{len(words)}I", *words)


def task():
    built = Task(
        last_task=1, log_events=0x42A, debug_events=0xFFF86A, preemption=0x98,
        source_in_dram=1, result_in_dram=1, powered_cores=3,
        src1_bar=4, src1_bar_valid=1, result_bar=5, result_bar_valid=1,
        kernel_bar=1, kernel_bar_valid=1, kernel_dma=1,

        in_channels=8, in_height=4, in_width=1, in_depth=1, src1_format=Format.FP16,
        out_channels=3, out_height=4, out_width=1, out_depth=1, result_format=Format.FP16,
        kernel_width=1, kernel_height=1, stride_x=1, stride_y=1, phases_x=1, phases_y=1,
        depth_kernel=0x2041, groups=1, unicast_channels=1, tile_height=4,
        source_mode=1, small_source=1, shape_preferred=4, shape_least=4, shape_greatest=4,
        cores_log2=2, double_buffer=1, task_info=0x100000,

        source_dma=1, src1_cache_hints=0x3388, src2_cache_hints=0x888, src1_dram_depth=0x800,
        src1_dram_format=0x2031, source_interleave=1, source_flags=0x100,

        src1_route=Route.DRAM, src1_alias=3, src1_l2_format=1, src1_l2_interleave=1,
        src1_planar_alias=5, src1_l2_depth=0x80,
        result_route=Route.DRAM, result_buffer_mode=1, result_alias=3, result_l2_format=1,
        result_l2_interleave=1, result_planar_alias=5, result_l2_base=0x200,

        weight_format=Format.FP16, palette_bits=8, binary_point=28, ne_enable=1, post_scale=ONE,

        result_dma=1, result_cache_hints=0xC, result_dma_buffer_mode=1, result_dram_depth=0x300,
        result_dram_format=0x2031, result_zero_pad=3, result_interleave=1,
    )  # fmt: skip
    Layout(0, group=0x800, channel=0x100, row=0x40).write(built, "src1_dram")
    Layout(0, group=0x80, channel=0x10, row=0x80).write(built, "src1_l2")
    Layout(0, group=0x300, channel=0x100, row=0x40).write(built, "result_dram")
    for lane in [*(f"kernel{n}" for n in range(16)), *(f"extra{n}" for n in range(4))]:
        built.update(**{f"{lane}_cache_hints": 8, f"{lane}_length": 64})
    for core in range(3):
        built.update(**{f"kernel{core}_enable": 1, f"kernel{core}_offset": 64 * core})
    return built
