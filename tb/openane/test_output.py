"""What is written, what is spared, and what a failure leaves."""

import ast
import io
import os
import resource
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx
import pytest

import openane
from ane_arch.errors import InputError
from openane.cli import main
from openane.io import files, output
from tb.compiler.nets import Net

RUN = "run net.onnx --input x.npy"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """With `net.onnx`, which doubles `x.npy` by the weights in `weights`."""
    monkeypatch.chdir(tmp_path)
    net = Net()
    model = net.model(net.MatMul(net.input(x := np.float32([[1, 2]])), 2 * np.eye(2), name="y"))
    onnx.save(model, "net.onnx", save_as_external_data=True, location="weights", size_threshold=0)
    np.save("x.npy", x)
    Path("engine").write_text("cores = 4\n")


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.fixture
def refuses(command):
    def refuses(line):
        before = contents()
        status, out, err = command(*line.split())
        assert (status, out, contents()) == (2, "", before)
        return err.splitlines()[-1]

    return refuses


@contextmanager
def disk_of(size):
    """Files stop growing there."""
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, usual[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)


@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize("read", ["net.onnx", "weights", "x.npy", "engine"])
@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("compile net.onnx --calibrate x.npy -o", "a.anez"),
        ("compile net.onnx --calibrate x.npy -o a.anez --dump .", "1-import.txt"),
        (f"{RUN} --output", "a.npz"),
        (f"{RUN} --waves", "a.fst"),
        (f"{RUN} --waves a.fst", "a.gtkw"),
        ("check net.onnx --input x.npy --plot", "a.png"),
        ("profile net.onnx --input x.npy --timeline", "a.json"),
        ("sweep net.onnx --constant x.npy --csv", "a.csv"),
    ],
)
def test_no_command_writes_what_it_reads(refuses, line, name, read, link):
    link(read, name)
    line += f" {name}" * line.split()[-1].startswith("-")
    assert f"would overwrite {read}" in refuses(f"{line} --config engine")


def test_data_behind_a_tensor_and_a_broken_models_weights_are_spared(refuses):
    onnx.save_tensor(onnx.load("net.onnx", load_external_data=False).graph.initializer[0], "w.pb")
    assert files.read_inputs(["x=w.pb"], [])["x"].tolist() == [[2, 0], [0, 2]]
    Path("net.onnx").write_text("damaged")
    assert "would overwrite weights" in refuses("run net.onnx --input w.pb --output weights")
    assert "would overwrite weights" in refuses("sweep net.onnx --csv weights")


def test_saving_spares_the_model_but_may_replace_the_program():
    program = openane.compile("net.onnx").with_weights({"c0": np.eye(2)})
    with pytest.raises(InputError, match="would overwrite"):
        program.save("weights")
    program.save("a.anez")
    openane.load("a.anez").save("a.anez")


@pytest.mark.parametrize("exists", [False, True])
def test_two_outputs_are_not_one_file(refuses, exists):
    os.symlink("one", "a.json"), os.symlink("./one", "a.gtkw")
    if exists:
        Path("one").touch()
    assert "two outputs" in refuses("profile net.onnx --timeline a.json --waves a.fst")
    output.check([Path(os.devnull)] * 2)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("compile net.onnx -o a.ONNX", "name it .anez"),
        ("compile net.onnx -o a.hwx", "name it .anez"),
        ("compile net.onnx -o a.anez.gz", "name it .anez"),
        (f"{RUN} --output a.csv", "name it .npz"),
        (f"{RUN} --waves a.vcd", "name it .fst"),
        ("profile net.onnx --timeline a.html", "name it .json"),
        ("sweep net.onnx --csv a.xlsx", "name it .csv"),
        (f"{RUN} --output-name y --output-name x0 --output a.npy", "one array, not 2"),
        (f"{RUN} --output {'n' * 300}.npz", "too long"),
        (f"{RUN} --output a\0b.npz", "NUL"),
        (f"{RUN} --output x.npy/a.npz", "no folder"),
        ("verilog -o x.npy/new", "cannot write in"),
    ],
    ids=lambda text: text[-20:].replace("\0", ""),
)
def test_a_name_that_cannot_be_honoured_is_refused(refuses, line, cause):
    assert cause in refuses(line)


@pytest.mark.parametrize("name", ["y.npy", "y", "y.v2", "y.bin", "y" * 251 + ".npz"], ids=len)
def test_a_name_gives_the_format_that_it_says_if_any(command, name):
    assert command(*RUN.split(), "--output", name)[0] == 0
    saved = np.load(name)
    assert (saved if name == "y.npy" else saved["y"]).tolist() == [[2, 4]]


@pytest.mark.parametrize(
    "names", [["a\0b"], ["é" * 33_000], ["\ud800"], ["a", "a.npy"]], ids=range(4)
)
def test_names_that_an_archive_would_lose_are_refused(names):
    with pytest.raises(InputError, match="cannot hold an array named"):
        files.write_arrays(Path("a.npz"), dict.fromkeys(names, np.zeros(1)))


def test_an_array_is_read_by_its_own_name():
    np.savez("a.npz", **{"a": 1, "a.npy": 2})
    assert files.read_inputs(["a.npz"], []) == {"a": 1, "a.npy": 2}


def test_links_and_modes_stay():
    os.mkdir("away"), os.symlink("away/file", "link"), os.symlink("loop", "loop")
    output.write(Path("link"), b"old")
    assert os.stat("link").st_mode == os.stat("x.npy").st_mode
    os.chmod("link", 0o600)
    with output.writing(Path("link")) as draft:
        draft.write_bytes(b"new")
        assert stat.S_IMODE(draft.parent.stat().st_mode) == 0o700
    assert os.path.islink("link") and os.listdir("away") == ["file"]
    assert (Path("link").read_bytes(), stat.S_IMODE(os.stat("link").st_mode)) == (b"new", 0o600)
    with pytest.raises(InputError, match="symbolic links"):
        output.write(Path("loop"), b"")


def test_writers_at_the_same_time_have_drafts_of_their_own():
    with output.writing(Path("a")) as first, output.writing(Path("a")) as second:
        first.write_text("first"), second.write_text("second")
        assert not os.path.exists("a")
    assert Path("a").read_text() == "first"


def test_a_failure_leaves_all_as_it_was():
    before = contents()
    with pytest.raises(KeyboardInterrupt), output.writing(Path("engine")) as draft:
        draft.write_text("half")
        raise KeyboardInterrupt
    for folder in (Path(), Path("new/deep")):
        with pytest.raises(InputError, match=r"cannot write .*long"), disk_of(10):
            output.write_folder(folder, {"engine": b"short", "long": bytes(11)})
    assert contents() == before


def test_a_trace_replaces_the_old_one_only_when_it_is_complete():
    Path("old.fst").write_text("old"), os.symlink("old.fst", "a.fst")
    before = {*os.listdir()}
    with openane.Device("rtl", "small", waves="a.fst") as device:
        device.submit(openane.compile("net.onnx"), {"x0": [1, 2]}).result()
        assert Path("a.fst").read_text() == "old"
    assert {*os.listdir()} == {*before, "a.gtkw"} and os.path.getsize("old.fst") > 1000


def test_a_fifo_is_written_into(command):
    os.mkfifo("pipe")
    with ThreadPoolExecutor() as pool:
        received = pool.submit(Path("pipe").read_bytes)
        assert command(*RUN.split(), "--output", "pipe")[0] == 0
    assert np.load(io.BytesIO(received.result()))["y"].tolist() == [[2, 4]]
    assert Path("pipe").is_fifo()


def test_standard_output_gets_the_file_alone_after_what_it_holds(capfdbinary):
    os.write(1, b"earlier")
    assert main([*RUN.split(), "--output", "/dev/stdout"]) == 0
    out, err = capfdbinary.readouterr()
    assert main([*RUN.split(), "--output", "y.npz"]) == 0
    assert out == b"earlier" + Path("y.npz").read_bytes() and b"tasks 1" in err
    assert main([*RUN.split(), "--output", "/dev/stdout", "--json"]) == 2


def test_nothing_else_writes_a_file():
    """Each call that writes to a path takes a draft."""
    writers = ("write_text", "write_bytes", "savefig", "savez", "touch")
    package = Path(openane.__file__).parent
    for source in set(package.rglob("*.py")) - {Path(output.__file__)}:
        for node in ast.walk(ast.parse(source.read_text())):
            if isinstance(node, ast.Call) and getattr(node.func, "attr", "") in writers:
                assert "draft" in ast.unparse(node), f"{source}:{node.lineno}"


@pytest.mark.parametrize(
    ("dtype", "good", "bad"),
    [
        ("uint8", 255, 300),
        ("uint8", 0, -1),
        ("int8", -128, 128),
        ("int16", -32768, 40000),
        ("uint16", 65535, 65536),
        ("uint32", 2**32 - 1, 2**32),
        ("bool", 1, 256),
        ("float16", 0, 65536),
    ],
)
def test_a_listed_value_that_its_type_cannot_hold_is_refused(dtype, good, bad):
    element = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    tensor = onnx.TensorProto(name="w", data_type=element, dims=[1])
    listed = getattr(tensor, onnx.helper.tensor_dtype_to_field(element))
    listed.append(good)
    onnx.save_tensor(tensor, "w.pb")
    assert files.read_inputs(["w=w.pb"], [])["w"].tolist() == [good]
    listed[0] = bad
    onnx.save_tensor(tensor, "w.pb")
    with pytest.raises(InputError, match=f"w.pb lists {bad}"):
        files.read_inputs(["w=w.pb"], [])
    (model := onnx.load("net.onnx")).graph.initializer.append(tensor)
    with pytest.raises(InputError, match=f"'w' lists {bad}"):
        openane.compile(model)
