"""The C driver, under the sanitizers: on files alone, on the bare engine and on the platform."""

import random
import struct
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import openane
from ane_arch.config import NAMED
from ane_arch.faults import FaultCode
from ane_arch.formats.anec import read_anec, write_anec
from ane_arch.iommu import Cause
from ane_fpga.soc.driver import driver_files
from ane_sim.native import build_engine
from ane_sim.tools.toolchain import call
from tb.compiler.nets import Net
from tb.data import DATA, needs_data
from tb.programs.examples import convolutions, normal, relu_program

STRICT = ("-std=c99", "-Wall", "-Wextra", "-Wpedantic", "-Wconversion", "-Wshadow", "-Werror")
SANITIZERS = ("-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-g")
DONE, RUNNING = "done", "a job is still running"
BAD_FILE = "the program is not a whole and consistent .anec file"
BAD_PORT = "the program has no such port, or the array is not of its size"
BAD_MEMORY = "a page is not aligned, or not where the engine can reach it"
REFUSED = "the bus refused an access to a register"
WAIT = ("wait", 500)


class Host:
    """driver_host.c. A step is a word, or a tuple of them, in which bytes stand for a file."""

    def __init__(self, folder, config=None):
        self.folder, self.config = folder, config
        for name, text in driver_files().items():
            (folder / name).write_text(text)
        sources = [*folder.glob("*.c"), Path(__file__).with_name("driver_host.c")]
        engine = ["-DENGINE", build_engine(config)] if config else []
        flags = [*STRICT, *SANITIZERS, "-O1", "-I.", "-o", "host"]
        call(["cc", *flags, *sources, *engine], cwd=folder)

    def play(self, *script):
        """Each of the script is a step and the line that it must print."""
        steps, wanted = zip(*script, strict=True)
        assert self.lines(*steps) == list(wanted)

    def lines(self, *steps):
        words = [word for step in steps for word in (step if type(step) is tuple else [step])]
        for n, word in enumerate(words):
            if type(word) is bytes:
                words[n] = self.folder / f"file{n}"
                words[n].write_bytes(word)
        command = [self.folder / "host", *map(str, words)]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, timeout=600)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.splitlines()


class Job:
    """A program with random inputs, and what the golden model makes of them."""

    def __init__(self, program, name="y", seed=0):
        self.file, self.name = write_anec(program), name
        self.program = read_anec(self.file)
        self.inputs = {
            port.name: normal(*port.shape, seed=seed + port.bar) for port in self.program.inputs
        }

    def load(self):
        return [(("load", self.file, 0), DONE), *self.feed()]

    def feed(self):
        return [(("put", n, 2, x.tobytes()), DONE) for n, x in enumerate(self.inputs.values())]

    def run(self):
        ports = enumerate(self.program.outputs)
        gets = [("get", n, 2, int(np.prod(port.shape)), f"{self.name}{n}") for n, port in ports]
        return [(step, DONE) for step in ("submit", WAIT, *gets)]

    def check(self, host):
        wanted = openane.Program(self.program).run(self.inputs).outputs.values()
        for n, array in enumerate(wanted):
            assert array.any() and (host.folder / f"{self.name}{n}").read_bytes() == array.tobytes()


def cnn(config):
    """With two inputs and two outputs."""
    net = Net()
    x, skip = net.input(np.zeros((1, 3, 12, 12), "f4")), net.input(np.zeros((1, 8, 6, 6), "f4"))
    first = net.Conv(x, normal(8, 3, 3, 3).astype("f4") / 4, pads=[1] * 4)
    pooled = net.MaxPool(net.Relu(first), kernel_shape=[2, 2], strides=[2, 2])
    features = net.Conv(net.Add(pooled, skip), normal(10, 8, 3, 3).astype("f4") / 8)
    scores = net.Sigmoid(net.GlobalAveragePool(features))
    return openane.compile(net.model(features, scores), config=config).compiled


def patched(file, at, format, value):
    return file[:at] + struct.pack(format, value) + file[at + struct.calcsize(format) :]


@pytest.fixture(scope="module")
def loader(tmp_path_factory):
    return Host(tmp_path_factory.mktemp("loader"))


@pytest.fixture(scope="module")
def platform(tmp_path_factory):
    return Host(tmp_path_factory.mktemp("platform"), NAMED["small"].updated({"platform": True}))


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    return Host(tmp_path_factory.mktemp("bare"), NAMED["small"])


@pytest.fixture(params=["bare", pytest.param("platform", marks=pytest.mark.regress)])
def host(request):
    return request.getfixturevalue(request.param)


def test_a_cnn_from_cold_and_again_after_a_power_down(host):
    program = cnn(host.config)
    first, second = Job(program, "first"), Job(program, "second", seed=9)
    answers = "0" if host.config.platform else "1"
    host.play(
        ("answers", answers),
        *first.load(),
        ("submit", "the engine is not powered up"),
        ("up", DONE),
        *first.run(),
        ("down", DONE),
        ("answers", answers),
        *second.feed(),
        ("up", DONE),
        *second.run(),
        ("down", DONE),
    )
    first.check(host)
    second.check(host)


@needs_data
def test_apples_program_takes_turns_with_ours(host):
    apples = Job(openane.load(DATA / "programs/tinygrad/sigmoid_w77.hwx").compiled, "apples")
    ours = Job(convolutions(channels=(5, 3)).finish())
    script = [("up", DONE), *apples.load(), (("slot", 1), DONE), *ours.load(), *ours.run()]
    host.play(*script, (("slot", 0), DONE), *apples.run())
    apples.check(host)
    ours.check(host)


def test_the_interrupt_a_timeout_an_abort_and_a_lost_bus(host):
    job = Job(convolutions(channels=(16, 16, 3)).finish())
    host.play(
        ("up", DONE),
        (WAIT, "no job was submitted"),
        *job.load(),
        ("submit", DONE),
        *((step, RUNNING) for step in (("wait", 0), ("wait", 1), "submit", "down")),
        ("irq", "0 0"),
        ("sleep", "slept"),
        ("irq", "1 0"),
        (("wait", 0), DONE),
        ("irq", "0 0"),
        ("submit", DONE),
        ("abort", f"the job ended in a fault: {FaultCode.ABORTED:d} 0 0 0"),
        ("submit", DONE),
        ("cut", "1"),
        (WAIT, REFUSED),
        ("cut", "0"),
        ("submit", REFUSED),
        ("up", DONE),  # The job is still running.
        ("irq", "0 0"),
        *job.run(),
    )
    job.check(host)


def test_a_fault_is_named_and_the_next_job_runs(host):
    builder = convolutions(channels=(5, 3))
    good = Job(builder.finish())
    builder.tasks[1].src1_route = builder.tasks[0].src1_route
    builder.tasks[1].src1_bar = 20
    stray = f"{Cause.NO_TABLE:d} 0" if host.config.platform else "0 0"
    host.play(
        ("up", DONE),
        (("load", write_anec(builder.finish()), 0), DONE),
        ("submit", DONE),
        (WAIT, f"the job ended in a fault: {FaultCode.BUS_ERROR:d} 1 {stray}"),
        ("irq", "0 0"),
        *good.load(),
        *good.run(),
    )
    good.check(host)


@pytest.mark.regress
def test_the_darts_keep_a_job_from_writing_its_own_code(platform):
    builder = convolutions(channels=(5, 3))
    builder.tasks[1].result_bar = 0
    fault = f"{FaultCode.BUS_ERROR:d} 1 {Cause.NO_WRITE:d} 0x10000000"
    script = [("up", DONE), (("load", write_anec(builder.finish()), 0), DONE), ("submit", DONE)]
    platform.play(*script, (WAIT, f"the job ended in a fault: {fault}"))


@pytest.mark.regress
def test_a_program_that_needs_two_tables_of_level_2(platform):
    program = convolutions().finish()
    job = Job(replace(program, buffer_bytes={**program.buffer_bytes, 2: 33 << 20}))
    platform.play(("up", DONE), *job.load(), *job.run())
    job.check(platform)


def test_refusals(loader):
    file = write_anec(relu_program((1, 2, 3, 5)))
    short_header, x = file[:0x800] + file[0x1000:], bytes(60)
    damaged = [
        *(b"", file[:100], file[:-1], file + b"\0"),
        *(patched(file, 8, "<I", first) for first in (0, 8, 50, 4096)),
        *(patched(file, 12, "<I", tasks) for tasks in (0, 1 << 16)),
        *(patched(file, at, "<Q", size) for at in (16, 24) for size in (1 << 20, 2**64 - 1)),
        *(patched(file, at, "<I", ports) for at in (32, 36) for ports in (2, 2**32 - 1)),
        patched(file, 0x28 + 4 * 3, "<I", 1 << 17),
        *(patched(file, 0xA8 + 48 * 4 + 8 * n, "<Q", 1 << 14) for n in range(6)),
    ]
    loader.play(
        *((("load", each, 0), BAD_FILE) for each in damaged),
        (("put", 0, 2, x), BAD_PORT),
        (("load", file, 1), "the program needs more memory than it was given"),
        (("load", short_header, 0), DONE),
        (("put", 0, 2, x), DONE),
        *((("put", *how), BAD_PORT) for how in [(1, 2, x), (0, 2, x[2:]), (0, 4, x + x)]),
        (("get", 1, 2, 30, "y"), BAD_PORT),
        *(
            line
            for skew in (64, 1 << 32)
            for line in [(("skew", skew), DONE), (("load", file, 0), BAD_MEMORY)]
        ),
        ("platform", "1"),
        (("skew", 0), DONE),
        (("load", file, 0), DONE),
        (("skew", 1 << 36), DONE),
        (("load", file, 0), BAD_MEMORY),
    )


def test_a_file_of_the_first_release_is_refused_until_it_is_saved_again(loader):
    old = patched(write_anec(convolutions().finish()), 0x1008, "<I", 0)
    loader.play(
        (("load", old, 0), "the .anec is of an early release; load and save it with openane"),
        (("load", write_anec(read_anec(old)), 0), DONE),
    )


def test_no_header_makes_the_driver_leave_its_memory(loader):
    file, chance = write_anec(convolutions().finish()), random.Random(0)
    places = [*range(0, 0x48, 4), *range(0xA8 + 48 * 4, 0xA8 + 48 * 6, 4)]
    steps = ["platform"]
    for _ in range(400):
        damaged = file
        for at in chance.sample(places, chance.randint(1, 2)):
            (was,) = struct.unpack_from("<I", file, at)
            near = (was, 1 << chance.randrange(33), chance.randrange(400))
            value = chance.choice(near) + chance.choice((-4, -1, 0, 1, 4))
            damaged = patched(damaged, at, "<I", value % 2**32)
        steps += [("load", damaged, 0), "touch"]
    _, *lines = loader.lines(*steps)
    assert set(lines[1::2]) == {DONE}
    assert min(lines[::2].count(DONE), lines[::2].count(BAD_FILE)) > 40


def test_it_needs_only_memcpy_and_memset(loader):
    sources = sorted(loader.folder.glob("*.c"))
    flags = ["-ffreestanding", "-fno-stack-protector", "-O2", "-nostdlib", "-r", "-o", "driver.o"]
    call(["cc", *STRICT, *flags, *sources], cwd=loader.folder)
    needed = call(["nm", "-u", "driver.o"], cwd=loader.folder).split()
    assert {name.lstrip("_") for name in needed} - {"U"} == {"memcpy", "memset"}
