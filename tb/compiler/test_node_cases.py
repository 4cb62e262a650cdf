"""The conformance cases that ONNX itself defines for single operators."""

import json
import warnings

import pytest

from ane_arch.config import NAMED
from ane_arch.modes import Activation
from openane import models
from tb.compiler.nets import assert_close
from tb.data import DATA, needs_data

pytestmark = needs_data


def test_every_core_case_passes():
    from onnx.backend.test.case.node import collect_testcases

    names = set(json.loads((DATA / "models" / "onnx_node_cases.json").read_text())["core"])
    with warnings.catch_warnings(action="ignore"):
        cases = [case for case in collect_testcases() if case.name in names]
    if len(cases) < len(names):
        pytest.skip("the installed onnx lacks some of the cases")
    failed = {}
    for case in cases:
        try:
            run(case)
        except (AssertionError, ValueError) as error:
            failed[case.name] = error
    assert len(cases) == 144 and not failed


def run(case):
    graph, (inputs, outputs) = case.model.graph, case.data_sets[0]
    given = {declared.name: array for declared, array in zip(graph.input, inputs, strict=True)}
    prepared, varying = models.prepare_for(models.open_model(case.model, ()), given)
    program = models.build(prepared, None, NAMED["m1"])
    has_table = any(task.activation == Activation.TABLE for task in program.compiled.tasks())
    got = program.run(varying).outputs
    for declared, wanted in zip(graph.output, outputs, strict=True):
        assert_close(got[declared.name], wanted, 0.02 if has_table else 0.005)
