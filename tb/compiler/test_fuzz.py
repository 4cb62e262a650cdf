"""Damaged MIL text and `.anez` files either work or give `InputError`, in one line.

A file that opens with damaged descriptors may also end in a named fault.
"""

import io
import json
import random
import re
import zipfile
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import openane
from ane_arch.formats.placed import read_anez, write_anez
from tb.compiler.nets import Net
from tb.compiler.test_limits import capped  # noqa: F401
from tb.compiler.test_mil import BLOB, CONV

pytestmark = pytest.mark.filterwarnings("error")
CASES = pytest.mark.parametrize("count", [200, pytest.param(5000, marks=pytest.mark.regress)])

MOVES = """program(1.3) { func main<ios18>(tensor<fp16, [1, 2, 4, 4]> x, tensor<int32, [2]> i) {
    tensor<fp16, [?, ?, ?, ?]> a = pad(x = x, pad = tensor<int32, [2]>([1, 2]), mode = "reflect");
    tensor<fp16, [?, ?, ?, ?]> b = upsample_bilinear(x = a, scale_factor_width = 2);
    tensor<fp16, [?, ?, ?, ?]> c = cumsum(x = b, axis = -1, reverse = true);
    tensor<fp16, [?, ?, ?, ?]> d, tensor<fp16, [?, ?, ?, ?]> e =
        split(x = c, axis = 1, num_splits = 2);
    tensor<fp16, [?, ?, ?, ?]> f = matmul(x = d, y = e, transpose_y = true);
    tensor<fp16, [?, ?, ?, ?]> g = avg_pool(x = f, kernel_sizes = tensor<int32, [2]>([2, 2]));
    tensor<fp16, [?]> table = range_1d(start = 0.5, end = 6, step = 1);
    tensor<fp16, [?]> rows = gather(x = table, indices = i);
    tensor<fp16, [?, ?, ?, ?]> y = softmax(x = g, axis = 2);
} -> (y, rows); }"""
NUMBERS = ("0", "-1", "1", "3", "0.5", "1e999", "nan", "-inf", "2147483647", "9" * 30, "9" * 5000)
ODDITIES = ("", '"', '""', '"\\', "\0", "\ud800", "²", "?", "[" * 999, "(" * 999, "//", "string")
VALUES = (
    None, True, -1, 0, 1, 5, 2**31, 10**30, 0.5, float("inf"), float("nan"), "", "x", "O", "V9",
    "i4,i4", "broadcast", "repeat", [], [0], [-1, -1], [10**5] * 2, [1] * 99, [[]], {},
)  # fmt: skip


@contextmanager
def refusing(case):
    try:
        yield
    except openane.InputError as error:
        assert "\n" not in str(error), case
    except Exception as error:
        error.add_note(ascii(case)[:3000])
        raise


def use(program):
    if sum(program.compiled.buffer_bytes.values()) < 1 << 20:
        program.run({x.name: np.broadcast_to(0, x.shape) for x in program.inputs})


@CASES
def test_mil_text(count):
    texts = [re.findall(r'"[^"]*"|->|-?[\w.+]+|\S', text) for text in (CONV, MOVES)]
    compiled = 0
    for seed in range(count):
        draw = random.Random(seed)
        tokens = list(draw.choice(texts))
        for _ in range(draw.choice([1, 1, 2])):
            numbers = [n for n, token in enumerate(tokens) if token[-1:].isdigit()]
            if draw.random() < 0.6:
                tokens[draw.choice(numbers)] = draw.choice(NUMBERS)
            else:
                tokens[draw.randrange(2, len(tokens))] = draw.choice(
                    draw.choice([tokens, ODDITIES])
                )
        with refusing(text := " ".join(tokens)):
            use(openane.compile(text, blobs={"weights/weight.bin": BLOB}))
            compiled += 1
    assert count // 50 < compiled < count // 2


@cache
def samples():
    net = Net()
    rows = net.Gather(net.normal(9, 4), net.input(np.int64([[1, 2]])))
    y = net.Mul(
        net.MatMul(net.Add(rows, net.input(net.normal(4))), net.normal(4, 3)), net.normal(3)
    )
    old = Path(__file__).parents[1] / "openane/version1.anez"
    return write_anez(openane.compile(net.model(y)).model), old.read_bytes()


def members_of(raw):
    with zipfile.ZipFile(io.BytesIO(raw)) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def zipped(members, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", method) as archive:
        for name, contents in members.items():
            archive.writestr(name, contents)
    return file.getvalue()


def places_in(tree):
    for key in tree if isinstance(tree, dict) else range(len(tree)):
        yield tree, key
        if isinstance(tree[key], dict | list):
            yield from places_in(tree[key])


def damaged(raw, draw):
    """The file, and what was done to it."""
    members = members_of(raw)
    name = draw.choice(["the directory", *members, *(n for n in members if "json" in n)])
    if name.endswith(".json"):
        tree = json.loads(members[name])
        parent, key = draw.choice(list(places_in(tree)))
        parent[key] = value = draw.choice(VALUES)
        return zipped({**members, name: json.dumps(tree)}), (name, key, value)
    data = bytearray(members.get(name, raw))
    at = draw.randrange(min(len(data), 300))
    at = at if name in members else len(data) - 1 - at
    data[at : at + draw.choice([1, 1, 1, len(data)])] = [draw.choice([0, 1, 8, 12, 14, 127, 255])]
    return zipped({**members, name: data}) if name in members else bytes(data), (name, at)


@CASES
def test_anez(count):
    opened = 0
    for seed in range(count):
        draw = random.Random(seed)
        raw, damage = damaged(draw.choice(samples()), draw)
        with refusing((seed, damage)), suppress(openane.EngineFault):
            model = read_anez(raw)
            opened += 1
            read_anez(write_anez(model))
            use(program := openane.Program(model))
            small = (w for w in program.weights.values() if all(0 < n < 99 for n in w.shape))
            use(program.with_weights({w.name: np.ones(w.shape[:9]) for w in small}))
    assert count // 10 < opened < count * 9 // 10


@pytest.mark.parametrize("shape", [[1] * 99, [2, -1]])
def test_a_weight_has_a_shape_that_an_array_can_have(shape):
    members = members_of(samples()[0])
    recipe = json.loads(members["recipe.json"])
    recipe["weights"][0]["shape"] = shape
    with pytest.raises(openane.InputError):
        read_anez(zipped({**members, "recipe.json": json.dumps(recipe)}))


def test_a_recipe_may_not_ask_for_all_the_memory():
    members = members_of(samples()[0])
    recipe = json.loads(members["recipe.json"])
    name = recipe["weights"][0]["name"]
    recipe["patches"][0][2] = ["repeat", [name], [10**8]]
    model = read_anez(zipped({**members, "recipe.json": json.dumps(recipe)}))
    program = openane.Program(model)
    with pytest.raises(openane.InputError, match="the limit"):
        program.with_weights({name: np.ones(program.weights[name].shape)})


def test_an_archive_may_be_deflated_but_not_unpack_to_anything():
    members = members_of(samples()[0])
    assert write_anez(read_anez(zipped(members, zipfile.ZIP_DEFLATED))) == samples()[0]
    with pytest.raises(openane.InputError, match="neither stored nor deflated"):
        read_anez(zipped(members, zipfile.ZIP_BZIP2))
    with pytest.raises(openane.InputError, match="the limit for its size"):
        read_anez(zipped({**members, "model.json": bytes(40 << 20)}, zipfile.ZIP_DEFLATED))
    with pytest.raises(openane.InputError, match="not a sound"):
        read_anez(zipped({**members, "recipe.json": "[" * 100_000}))
