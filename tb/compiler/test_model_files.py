"""Which files a model is read from, in each format."""

import json
import os
import shutil

import numpy as np
import onnx
import pytest

import openane
from ane_compiler.from_coreml.model import Model_pb2
from openane.models import open_model
from tb.compiler.nets import Net
from tb.compiler.test_mil import BLOB, WEIGHTS

MIL = """program(1.3) { func main<ios18>(tensor<fp16, [3, 4]> x) {
    tensor<fp16, [3, 4]> y = add(x = x, y = tensor<fp16, [3, 4]>(
        BLOBFILE(path = string("@model_path/weights/w.bin"), offset = uint64(64))));
} -> (y); }"""


def save_onnx(folder):
    net = Net()
    model = net.model(net.Add(net.input(net.normal(3, 4), name="x"), np.float32(WEIGHTS), name="y"))
    (folder / "weights").mkdir()
    external = {"save_as_external_data": True, "location": "weights/w.bin", "size_threshold": 0}
    onnx.save(model, folder / "m.onnx", **external)
    return folder / "m.onnx"


def save_blob(folder):
    (folder / "weights").mkdir(parents=True)
    (folder / "weights/w.bin").write_bytes(BLOB)


def save_compiled(folder):
    save_blob(folder := folder / "m.mlmodelc")
    (folder / "model.mil").write_text(MIL)
    (folder / "coremldata.bin").write_bytes(b"unread")
    return folder


def save_package(folder):
    save_blob((folder := folder / "m.mlpackage") / "Data")
    sizes = [{"constant": {"size": size}} for size in (3, 4)]
    type = {"tensorType": {"dataType": "FLOAT16", "rank": 2, "dimensions": sizes}}
    blob = {"type": type, "blobFileValue": {"fileName": "@model_path/weights/w.bin", "offset": 64}}
    inputs = {"x": {"arguments": [{"name": "x"}]}, "y": {"arguments": [{"value": blob}]}}
    add = {"type": "add", "inputs": inputs, "outputs": [{"name": "y", "type": type}]}
    blocks = {"CoreML8": {"operations": [add], "outputs": ["y"]}}
    main = {"inputs": [{"name": "x", "type": type}], "opset": "CoreML8"}
    program = {"functions": {"main": {**main, "block_specializations": blocks}}}
    (folder / "Data/m.mlmodel").write_bytes(Model_pb2.Model(mlProgram=program).SerializeToString())
    manifest = {"rootModelIdentifier": "a", "itemInfoEntries": {"a": {"path": "m.mlmodel"}}}
    (folder / "Manifest.json").write_text(json.dumps(manifest))
    return folder


@pytest.fixture(params=[save_onnx, save_compiled, save_package])
def model(request, tmp_path):
    (tmp_path / "model").mkdir()
    return request.param(tmp_path / "model")


def files_in(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


def link(path, target):
    path.symlink_to(os.path.relpath(path.rename(target), path.parent))


def assert_runs(model):
    assert np.array_equal(openane.load(model).run({"x": np.ones((3, 4))}).outputs["y"], WEIGHTS + 1)


def test_every_file_is_listed(model):
    assert sorted(open_model(model, ()).files) == files_in(model.parent)


@pytest.mark.parametrize("part", ["w.bin", "weights"])
def test_a_link_may_stay_in_the_model_but_not_leave_it(model, tmp_path, part):
    (path,) = model.parent.rglob(part)
    link(path, inside := path.with_name("moved"))
    assert_runs(model)
    link(inside, tmp_path / "private")
    with pytest.raises(openane.InputError, match=r"weights/w\.bin' is a link that leads out"):
        openane.compile(model)


def test_a_packages_model_may_not_lie_outside_it(tmp_path):
    link((package := save_package(tmp_path)) / "Data/m.mlmodel", tmp_path / "private")
    with pytest.raises(openane.InputError, match="is a link that leads out"):
        openane.compile(package)


def test_a_download_cache_links_every_file_into_one_store(model, tmp_path):
    (tmp_path / "blobs").mkdir()
    for number, path in enumerate(files_in(model.parent)):
        link(path, tmp_path / f"blobs/{number}")
    assert_runs(model)


def test_weights_that_are_a_pipe_are_not_waited_for(model):
    (path,) = model.parent.rglob("w.bin")
    path.unlink()
    os.mkfifo(path)
    with pytest.raises(openane.InputError, match="not a file"):
        openane.compile(model)


@pytest.mark.parametrize("read", [openane.load, openane.compile])
def test_a_zipped_model_is_called_what_it_is(model, tmp_path, read):
    zipped = shutil.make_archive(tmp_path / model.name, "zip", model.parent)
    for path in (zipped, shutil.copy(zipped, tmp_path / model.name)):
        with pytest.raises(openane.InputError, match="unpack it first"):
            read(path)
