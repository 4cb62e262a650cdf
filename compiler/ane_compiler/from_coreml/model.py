"""Opens `.mlmodel` and `.mlpackage` models."""

import contextlib
import json
import logging
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ane_arch.errors import InputError
from ane_compiler.folder import Folder, read_model
from ane_compiler.from_coreml import mil, mil_proto
from ane_compiler.from_coreml.importer import Importer
from ane_compiler.from_coreml.mil_program import MilProgram
from ane_compiler.from_coreml.network import Network
from ane_compiler.source import reading

_MANIFEST = "Manifest.json"


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """Away from macOS, coremltools reports each part of itself that is missing."""
    logger = logging.getLogger("coremltools")
    level = logger.level
    logger.setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        yield
    logger.setLevel(level)


with _quiet():
    from coremltools.proto import Model_pb2


def open_coreml(path: Path, outputs: Sequence[str]) -> Importer:
    with reading(f"{path}: the Core ML model"):
        folder = Folder(path / _MANIFEST if path.is_dir() else path)
        file = _root_model(path, folder) if path.is_dir() else path
        spec = Model_pb2.Model.FromString(read_model(file))
        description, kind = spec.description, spec.WhichOneof("Type") or "empty"
        # A package of several functions describes each by itself.
        name = description.defaultFunctionName or "main"
        features = next((f for f in description.functions if f.name == name), description).input
        source: Importer
        if kind.startswith("neuralNetwork"):
            source = Network(description, getattr(spec, kind), list(outputs))
            source.files = folder.files(file)
        elif kind == "mlProgram":
            function = mil_proto.read_function(spec.mlProgram, name)
            source = MilProgram(function, mil.Blobs({}, file, folder), list(outputs))
            usual = {feature.name: _usual_shape(feature.type) for feature in features}
            source.inputs = [replace(given, usual=usual.get(given.name)) for given in source.inputs]
        else:
            raise InputError(f"{path}: the model is {kind}, not a neural network or an ML Program")
        images = {feature.name: feature.type.imageType for feature in features}
        source.bgr_inputs = [
            name for name, image in images.items() if image.colorSpace == image.BGR
        ]
        return source


def _root_model(package: Path, folder: Folder) -> Path:
    manifest = json.loads(read_model(folder.find(package, _MANIFEST)))
    inside = manifest["itemInfoEntries"][manifest["rootModelIdentifier"]]["path"]
    try:
        return folder.find(package / "Data", inside)
    except InputError as error:
        raise InputError(f"{package}: in its manifest, {error}") from None


def _usual_shape(type: Any) -> tuple[int, ...] | None:
    if not type.HasField("imageType"):
        return tuple(type.multiArrayType.shape) or None
    image = type.imageType
    return 1, 3 if image.colorSpace in (image.RGB, image.BGR) else 1, image.height, image.width
