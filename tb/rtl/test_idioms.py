"""The helpers of docs/idioms.md."""

import pytest
from amaranth import Fragment
from amaranth.lib import data, stream

from ane_arch.config import NAMED
from ane_rtl.engine import Engine
from ane_rtl.streams import Fifo, forward
from ane_rtl.verilog.export import AssertingExporter, Exporter


def test_forward_refuses_the_same_bits_under_other_names():
    ports = [
        stream.Signature(data.StructLayout(dict.fromkeys(names, 8))).create()
        for names in ("xy", "yx")
    ]
    with pytest.raises(TypeError, match="cannot feed"):
        forward(*ports)


def test_no_struct_in_the_engine_is_assigned_from_another_layout(monkeypatch):
    plain, by_position = data.View.eq, []

    def eq(target, source):
        if isinstance(source, data.View) and source.shape() != target.shape():
            by_position.append((target, source))
        return plain(target, source)

    monkeypatch.setattr(data.View, "eq", eq)
    Fragment.get(Engine(NAMED["ulx3s"].updated({"lanes": 2})), None)
    assert by_position == []


def test_only_a_bench_gets_the_assertions():
    assert "assertion fifo_offer_holds is broken" in AssertingExporter().convert(Fifo(8, 2), "top")
    assert "fifo_offer_holds" not in Exporter().convert(Fifo(8, 2), "top")
