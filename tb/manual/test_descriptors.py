"""docs/descriptors.md tells the truth about the article's bytes."""

import re

from ane_arch import descriptor
from ane_arch.descriptor import Packet
from ane_arch.task import HEADER, HEADER_WORDS, Task
from tb.arch import article
from tb.manual import pages

PAGE = (pages.ROOT / "docs/descriptors.md").read_text(encoding="utf-8")
RAW = article.printed()
WORDS = [(int(at, 16), *rest) for at, *rest in pages.rows(PAGE) if at.startswith("0x")]


def word_at(at):
    return int.from_bytes(RAW[at : at + 4], "little")


def packets():
    """The byte, the count and the first register of each."""
    at = 4 * HEADER_WORDS
    while at < len(RAW):
        packet = Packet({0: word_at(at)})
        yield at, packet.count_minus_1 + 1, 4 * packet.word_address
        at += 4 * (packet.count_minus_1 + 2)


def test_each_word_stands_at_its_byte():
    assert WORDS and [row[1] for row in WORDS] == [f"`{word_at(row[0]):08x}`" for row in WORDS]


def test_the_packets_are_all_there():
    listed = [(row[0], int(row[2]), int(row[3], 16)) for row in WORDS if len(row) == 5]
    assert listed == list(packets())
    values = sum(count for _, count, _ in listed)
    assert f"{HEADER_WORDS} + {len(listed)} + {values} = {len(RAW) // 4} words" in PAGE
    assert f"`words_minus_1`, in TM_INFO | {len(RAW) // 4 - 1} |" in PAGE


def test_each_field_lies_in_its_word_and_has_its_value():
    task, registers = descriptor.decode(RAW), {4 * n: HEADER + 4 * n for n in range(HEADER_WORDS)}
    for at, count, first in packets():
        registers |= {at + 4 + 4 * n: first + 4 * n for n in range(count)}
    for at, _, says in (row for row in WORDS if len(row) == 3):
        fields = re.findall(r"`(\w+)` = (\w+)", says)
        assert fields, says
        for name, value in fields:
            assert (Task.fields[name].address, task[name]) == (registers[at], int(value, 0)), name
