"""How many kernels a GPU launches for a layer when it decodes. The fusions are the same for CUDA and for OpenCL."""

import json
from pathlib import Path

import pytest

import stateful_models as models
from helpers import build


@pytest.mark.parametrize(
    ("spelling", "most"), [(models.Llama, 6), (models.GroupQueryLlama, 7), (models.QEfficientLlama, 7)]
)
def test_a_layer_takes_at_most_7_kernels(spelling, most):
    # With one token, a run on OpenCL has no kernels to choose among, so it makes every launch of the program.
    flags = ["--target", "opencl", "--retain-state", "--state-capacity", 64, "--dim", "batch_size=1,seq_len=1"]
    build(spelling().build(), "model.so", "--report", "report.json", *flags)
    functions = json.loads(Path("report.json").read_text())["functions"]
    (layer,) = (function for function in functions if function["call_sites"] == models.LAYERS)
    assert layer["launches"] <= most
