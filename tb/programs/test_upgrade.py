"""Programs of release 715e746, whose order of channels was not Apple's, give the same outputs.

That release compiled and ran the files in `release_715e746/`. Their model has four layers with
uneven rounds: a product of two inputs in two groups, a dense convolution with a table, a sparse one
in two groups, and a palettised one with post-scales. The `.npz` holds each `input/` and `output/`,
and the outputs (`replaced/`) after `with_weights` with each `weight/`.
"""

import random
import struct
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import openane
from ane_arch import kernel
from ane_arch.config import Config
from ane_arch.formats import anec
from ane_arch.formats.upgrade import last_round, upgrade
from ane_arch.program import SCRATCH_BAR
from ane_golden.machine import Machine
from tb.programs.generator import Generator, generate
from tb.programs.running import place

FILES = Path(__file__).with_name("release_715e746") / "uneven"
BACKENDS = pytest.mark.parametrize("backend", ["golden", "rtl"])


def recorded(kind):
    with np.load(FILES.with_suffix(".npz")) as arrays:
        return {k.partition("/")[2]: x for k, x in arrays.items() if k.startswith(f"{kind}/")}


def assert_gives(kind, program, backend="golden"):
    """Ports go by position, as an `.anec` has no names."""
    given = zip(program.inputs, recorded("input").values(), strict=True)
    result = program.run({port.name: x for port, x in given}, backend=backend, config="small")
    for port, wanted in zip(program.outputs, recorded(kind).values(), strict=True):
        assert result.outputs[port.name].tobytes() == wanted.tobytes(), port.name


def as_stored():
    return anec.decode(FILES.with_suffix(".anec").read_bytes())


def test_the_files_need_converting():
    tasks = [task for task in as_stored().tasks() if last_round.differs(task)]
    assert [task.run_time_kernel for task in tasks] == [1, 0, 0, 0]
    with pytest.raises(openane.EngineFault):
        assert_gives("output", openane.Program(as_stored()))


@BACKENDS
@pytest.mark.parametrize("suffix", [".anez", ".anec"])
def test_old_files_give_the_old_outputs(suffix, backend):
    assert_gives("output", openane.load(FILES.with_suffix(suffix)), backend)


@BACKENDS
def test_old_files_take_new_weights(backend):
    program = openane.load(FILES.with_suffix(".anez"))
    assert program.weights.keys() == recorded("weight").keys() != set()
    assert_gives("replaced", program.with_weights(recorded("weight")), backend)


def test_no_old_weight_outlives_its_replacement():
    program = openane.load(FILES.with_suffix(".anez"))
    assert not any(program.compiled.kernel[: len(as_stored().kernel)])


def test_added_tasks_belong_to_the_layer_that_they_serve():
    program = openane.load(FILES.with_suffix(".anez"))
    tasks = zip(program.compiled.tasks(), program.model.layer_of_each_task(), strict=True)
    names = [layer.kind for task, layer in tasks if kernel.uses_lanes(task)]
    assert "MatMul" in names[0] and all("Conv" in name for name in names[1:])


@pytest.mark.parametrize("suffix", [".anez", ".anec"])
def test_a_file_is_converted_once(tmp_path, suffix):
    program = openane.load(FILES.with_suffix(".anez"))
    program.save(path := tmp_path / f"again{suffix}")
    again = openane.load(path)
    assert again.compiled.kernel == program.compiled.kernel
    assert [task.log_events for task in again.compiled.tasks()][-2:] == [0x400, 0x422]
    assert_gives("output", again)


def test_old_ports_keep_their_names_until_the_file_is_saved_for_libane(tmp_path):
    def outputs(program):
        return [port.name for port in program.outputs]

    old = openane.load(FILES.with_suffix(".anec"))
    old.save(tmp_path / "new.anec")
    assert outputs(old) == ["bar7", "bar8", "bar9", "bar10"]
    assert outputs(openane.load(tmp_path / "new.anec")) == ["bar4", "bar5", "bar6", "bar7"]


def test_a_damaged_old_file_is_converted_or_refused():
    raw, r = FILES.with_suffix(".anec").read_bytes(), random.Random(0)
    words, refusals = range(0x1000, 0x1000 + len(as_stored().descriptors), 4), 0
    places = [at for at in words if any(raw[at : at + 4])]
    for _ in range(40):
        damaged = bytearray(raw)
        for at in r.sample(places, 2):
            flipped = struct.unpack_from("<I", raw, at)[0] ^ 1 << r.randrange(32)
            struct.pack_into("<I", damaged, at, r.choice([0, flipped]))
        try:
            anec.read_anec(bytes(damaged))
        except openane.InputError as error:
            refusals += "compile the model again" in str(error)
    assert refusals


def old_deal(channels, cores):
    most = -(-channels // cores)
    return [min(most, max(channels - most * core, 0)) for core in range(cores)]


@pytest.mark.parametrize("count", [250, pytest.param(5000, marks=pytest.mark.regress)])
def test_random_programs_in_the_old_order(count):
    config, features = Config(l2_bytes=1 << 16, l2_to_kmem=True), set()

    def output(sample, program):
        memory, job = place(sample, program)
        assert Machine(replace(config, l2_bytes=1 << 18)).run(memory, job).fault is None
        return memory.find(job.bars[Generator.OUTPUT_BAR]).data.tobytes()

    for seed in range(count):
        with mock.patch.object(kernel, "deal", old_deal):
            sample = generate(random.Random(seed), config)
        uneven = [task for task in sample.program.tasks() if last_round.differs(task)]
        if not uneven:
            continue
        stream = sample.program.descriptors
        old = replace(sample.program, descriptors=stream[:8] + bytes(4) + stream[12:])
        written = [task for task in uneven if task.kernel_bar == SCRATCH_BAR]
        if any(task.sparse or kernel.value_bits(task) % 8 for task in written):
            with pytest.raises(openane.InputError, match="written at run time, and is compressed"):
                upgrade(old)
            continue
        with mock.patch.object(kernel, "deal", old_deal):
            wanted = output(sample, old)
        assert output(sample, upgrade(old).program) == wanted, seed
        for task in uneven:
            flags = (
                "sparse",
                "unicast",
                "bias",
                "channel_scale",
                "run_time_kernel",
                "kernel_in_l2",
            )
            features |= {kernel.value_bits(task), *(name for name in flags if task[name])}
    assert features >= {16, 8, "sparse", "bias", "channel_scale", "run_time_kernel", "kernel_in_l2"}
