"""The conformance cases that ONNX itself defines for single operators."""

import re
import warnings

import numpy as np
import pytest

import openane
from ane_arch.config import NAMED
from ane_arch.modes import Activation
from ane_compiler.from_onnx.walk import CONVERTERS
from openane import models
from tb.compiler.nets import assert_close

CORE = {
    "Add", "AveragePool", "BatchNormalization", "Concat", "Conv", "Div", "Gemm",
    "GlobalAveragePool", "GlobalMaxPool", "LayerNormalization", "MatMul", "MaxPool", "Mul",
    "ReduceMean", "ReduceSum", "Relu", "Sigmoid", "Softmax", "Swish", "Tanh", "Transpose",
}  # fmt: skip
PLAIN, THROUGH_A_TABLE = 0.002, 0.005
"""Of an output's largest value."""
TABLES = {"Expm1": 2, "GRU": 3, "LSTM": 3}
"""Operators whose result is a product of so many tables' values, and has the error of each."""
NOT_COMPARED = {
    "small_inputs_float(32|64)": "FP16 rounds its inputs to zero",
    "near_negative_one_float(32|64)": "FP16 rounds its input to the pole",
    "softmax_large_number": "FP16 cannot tell its inputs apart",
    "log_sum_exp_float16_large_sum": "the sum overflows FP16",
    "test_tan$": "an input lies next to a pole",
    "dilations_large_count_include_pad_is_1_ceil_mode_is_True": "onnxruntime differs from it too",
}
CORE_REFUSALS = "training mode|divide integers|only its first output|is empty"


@pytest.fixture(scope="module")
def cases():
    """Those of one operator that we convert, on numbers within FP16's range."""
    from onnx.backend.test.case.node import collect_testcases

    def is_in_range(array):
        is_real = isinstance(array, np.ndarray | np.generic) and array.dtype.isbuiltin == 1
        return is_real and array.dtype.kind in "biuf" and (np.abs(array) <= 65504).all()

    with warnings.catch_warnings(action="ignore"):
        return [
            case
            for case in collect_testcases()
            if [node.op_type in CONVERTERS for node in case.model.graph.node] == [True]
            and all(is_in_range(array) for side in case.data_sets[0] for array in side)
            and all(array.size for array in case.data_sets[0][1])
            and not re.search("|".join(NOT_COMPARED), case.name)
        ]


def outcomes(cases):
    """The numbers of cases that are right, and the refusals and faults of the others."""
    refused, wrong = {}, []
    for case in cases:
        try:
            run(case)
        except openane.InputError as error:
            refused[case.name] = str(error)
        except AssertionError:
            wrong.append(case.name)
    return len(cases) - len(refused) - len(wrong), refused, wrong


def run(case):
    graph, (inputs, outputs) = case.model.graph, case.data_sets[0]
    given = {declared.name: array for declared, array in zip(graph.input, inputs, strict=True)}
    imported, varying = models.prepare_for(
        models.open_model(case.model, ()), given, engine_only=True
    )
    program = models.build(imported, None, NAMED["m1"])
    has_table = any(task.activation == Activation.TABLE for task in program.compiled.tasks())
    got = program.run(varying).outputs
    for declared, wanted in zip(graph.output, outputs, strict=True):
        within = THROUGH_A_TABLE * TABLES.get(graph.node[0].op_type, 1) if has_table else PLAIN
        assert_close(got[declared.name], wanted, within * (wanted.dtype.kind == "f"))


def test_the_core_operators(cases):
    right, refused, wrong = outcomes([c for c in cases if c.model.graph.node[0].op_type in CORE])
    print(f"{right} cases are right, and {len(refused)} refused")
    assert right >= 144 and not wrong
    assert not {name for name, reason in refused.items() if not re.search(CORE_REFUSALS, reason)}


@pytest.mark.regress
def test_every_operator(cases):
    right, refused, wrong = outcomes(cases)
    print(f"{right} cases are right, and {len(refused)} refused")
    assert right >= 9 * len(refused) and not wrong
