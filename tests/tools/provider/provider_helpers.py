import subprocess
import sys
import textwrap

import numpy as np
import onnx
import onnx.parser
import onnxruntime

import plugin
from helpers import ROOT

INFO = 1


def model_of(graph, functions="", **constants):
    """The bytes of a graph in ONNX's textual syntax. SampleOp copies its input, and the compiler does not have it."""
    opsets = '"" : 21, "com.microsoft" : 1, "ai.onnx.ml" : 3, "local" : 1'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{opsets}]> {graph} {functions}")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in constants.items())
    return model.SerializeToString()


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def dense(width=16, seed=1):
    """y = Relu(x @ w) for x of [n, width]."""
    graph = f"dense (float[n, {width}] x) => (float[n, {width}] y) {{ p = MatMul(x, w) y = Relu(p) }}"
    return model_of(graph, w=floats(width, width, seed=seed))


INTERRUPTED = model_of(
    """interrupted (float[n, 16] x) => (float[n, 16] y) {
        p = MatMul(x, w)
        a = Relu(p)
        b = com.microsoft.SampleOp(a)
        q = MatMul(b, w)
        y = Sub(q, a)
    }""",
    w=floats(16, 16),
)


def assert_agrees(session, model, **feeds):
    """With ONNX Runtime alone."""
    options = plugin.session_options(log_severity_level=3)
    expected = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"]).run(None, feeds)
    for got, want in zip(session.run(None, feeds), expected, strict=True):
        if isinstance(want, np.ndarray) and want.dtype.kind == "f":
            np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4, strict=True)
        else:
            np.testing.assert_equal(got, want)


def operators(session):
    """Those of each cluster, sorted, and those that ONNX Runtime keeps."""
    clusters, kept = plugin.assignment(session)
    return [sorted(cluster) for cluster in clusters], kept


def run_script(code, **options):
    """Runs Python code in a process of its own, with this module's names."""
    folders = ["tools/python", "tests/conformance", "tests/end_to_end", "tests/tools/provider"]
    start = f"import sys; sys.path += {[str(ROOT / name) for name in folders]}\nfrom provider_helpers import *\n"
    command = [sys.executable, "-c", start + textwrap.dedent(code)]
    done = subprocess.run(command, capture_output=True, text=True, check=False, timeout=300, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
