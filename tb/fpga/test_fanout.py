from ane_fpga.synth.fanout import RAMS, WIDE, split_wide_nets


def cell(kind, **pins):
    return {
        "type": kind,
        "port_directions": {port: "output" if port in "QZ" else "input" for port in pins},
        "connections": {port: bits if port == "RAD" else [bits] for port, bits in pins.items()},
    }


def netlist(loads_of_register, loads_of_select, rams=0):
    cells = {"bank": cell("TRELLIS_FF", DI=2, Q=3), "select": cell("LUT4", A=2, B=3, Z=4)}
    for bit, count in ((3, loads_of_register), (4, loads_of_select)):
        cells |= {f"load{bit}_{n}": cell("LUT4", A=bit, Z=5) for n in range(count)}
    cells |= {f"ram{n:03}": cell("TRELLIS_DPR16X4", RAD=[2, 4]) for n in reversed(range(rams))}
    return {"cells": cells, "netnames": {"all": {"bits": [2, 3, 4, 5, "0"]}}}


def test_only_the_lut_with_a_wide_net_moves_to_a_copy_of_the_register():
    wanted = netlist(WIDE, WIDE + 1)["cells"]
    wanted |= {"bank$copy6": cell("TRELLIS_FF", DI=2, Q=6), "select": cell("LUT4", A=2, B=6, Z=4)}
    module = netlist(WIDE, WIDE + 1)
    assert split_wide_nets(module) == 1
    assert module["cells"] == wanted


def test_rams_that_follow_one_another_share_a_copy_of_their_address():
    module = netlist(WIDE, WIDE, rams=2 * RAMS + 1)
    assert split_wide_nets(module) == 3
    cells = module["cells"]
    addresses = [cells[f"ram{n:03}"]["connections"]["RAD"] for n in range(2 * RAMS + 1)]
    assert addresses == [[2, 4]] * RAMS + [[2, 7]] * RAMS + [[2, 8]]
    assert [cells[f"select$copy{z}"] for z in (7, 8)] == [
        cell("LUT4", A=2, B=6, Z=z) for z in (7, 8)
    ]


def test_one_wide_net_alone_is_left():
    for loads in ((WIDE + 1, 3), (3, WIDE + 1), (3, 3, RAMS)):
        module = netlist(*loads)
        assert split_wide_nets(module) == 0
        assert module == netlist(*loads)
