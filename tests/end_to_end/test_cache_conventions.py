"""What exporters mean by an empty cache, by the name of its length, and by the greatest index."""

from pathlib import Path

import numpy as np
import onnx.parser
import onnxruntime
import pytest

import onnx_compile
from helpers import ROOT, build, cli
from stateful_models import INT32_MAX, QEFFICIENT_FUNCTIONS

each_target = pytest.mark.parametrize("target", ["cpu", "opencl"])

# Optimum's merged decoder of an encoder-decoder model. The two lengths of its caches are filled in.
MERGED = """<ir_version: 10, opset_import: ["" : 21]>
merged (float[batch, new, 4] x, float[batch, source, 4] encoded, bool[1] use_cache_branch,
        float[batch, {own}, 4] past_own, float[batch, {cross}, 4] past_cross)
    => (float[batch, new, 4] y, float[batch, ?, 4] present_own, float[batch, ?, 4] present_cross)
<int64[1] axes = {{1}}, float[0, 1, 4] nothing = {{}}> {{
    y, present_own, present_cross = If(use_cache_branch) <
        then_branch = later () => (float[?, ?, 4] y1, float[?, ?, 4] own1, float[0, 1, 4] cross1) {{
            own1 = Concat<axis = 1>(past_own, x)
            cross1 = Identity(nothing)
            a1 = ReduceSum(own1, axes)
            b1 = ReduceSum(past_cross, axes)
            y1 = Sum(x, a1, b1)
        }},
        else_branch = first () => (float[?, ?, 4] y0, float[?, ?, 4] own0, float[?, ?, 4] cross0) {{
            own0 = Identity(x)
            cross0 = Sin(encoded)
            a0 = ReduceSum(own0, axes)
            b0 = ReduceSum(cross0, axes)
            y0 = Sum(x, a0, b0)
        }}>
}}"""


def assert_generates(session, reference, batch, source):
    random = np.random.default_rng(source)
    encoded = random.normal(size=(batch, source, 4)).astype(np.float32)
    own = cross = np.zeros((batch, 0, 4), np.float32)
    for step, new in enumerate([3, 1, 2, 1]):
        x = random.normal(size=(batch, new, 4)).astype(np.float32)
        feeds = {"x": x, "encoded": encoded, "use_cache_branch": np.array([step > 0])}
        y, own, given = reference.run(None, feeds | {"past_own": own, "past_cross": cross})
        cross = cross if step else given
        np.testing.assert_allclose(session.run(None, feeds)[0], y, atol=1e-5)
        if step == 2:
            session.rewind_state(5)
            own = own[:, :5]
    np.testing.assert_allclose(session.get_state()["past_cross"], cross, atol=1e-6)


@pytest.mark.parametrize(
    ("own", "cross", "target"),
    [("past", "source", "cpu"), ("past", "source", "opencl"), ("past", "past", "cpu"), ("new", "cached", "cpu")],
)
def test_a_cross_attention_cache_starts_empty_and_survives_its_placeholder(own, cross, target):
    model = onnx.parser.parse_model(MERGED.format(own=own, cross=cross))
    session = onnx_compile.InferenceSession(build(model, "model.so", "--retain-state", "--target", target))
    reference = onnxruntime.InferenceSession("model.onnx")
    assert_generates(session, reference, 2, 7)
    assert_generates(session, reference, 2, 3)
    session.reset_state()
    assert all(state.size == 0 for state in session.get_state().values())
    assert_generates(session, reference, 1, 11)


def test_a_cache_that_meets_the_encoders_length_gets_code_for_equal_lengths():
    text = MERGED.format(own="past", cross="source")
    text = text.replace("b1 = ReduceSum(past_cross,", "mixed = Mul(past_cross, encoded) b1 = ReduceSum(mixed,")
    library = build(onnx.parser.parse_model(text), "model.so", "--retain-state", "--report", "report.json")
    assert '"filled caches"' in Path("report.json").read_text()
    session = onnx_compile.InferenceSession(library)
    for source in (7, 7, 3):
        assert_generates(session, onnxruntime.InferenceSession("model.onnx"), 2, source)
    # Runs only if the generated cache is as long as the encoder's output.
    cli("bench", library, "--state-length", 2, "--dim", "source=5", "--runs", 1)


def test_a_pinned_cross_attention_cache_survives_too():
    model = onnx.parser.parse_model(MERGED.format(own="past", cross="source"))
    session = onnx_compile.InferenceSession(build(model, "model.so", "--retain-state", "--dim", "source=5"))
    assert_generates(session, onnxruntime.InferenceSession("model.onnx"), 2, 5)


@pytest.mark.parametrize("use_cache", [False, True])
def test_verify_knows_a_placeholder(use_cache):
    build(onnx.parser.parse_model(MERGED.format(own="past", cross="source")))
    np.save("branch.npy", [use_cache])
    cli("verify", "model.onnx", "--retain-state", "--input", "use_cache_branch=branch.npy")


def scattering(domain="com.qualcomm.cloud"):
    """As in continuous batching, each row of the batch names its slot of the cache."""
    function = QEFFICIENT_FUNCTIONS[1].replace("CtxScatter (cache,", "CtxScatterCB (cache, slots,")
    function = function.replace("Gather(cache_shape, zero)", "Gather(positions_shape, zero)")
    function = function.replace("Range(zero, batch, one)", "Identity(slots)").replace("com.qualcomm.cloud", domain)
    return onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["" : 17, "{domain}" : 1]>
        batching (int64[b] slots, int64[b, n] positions, float[b, 2, n, 4] rows, float[3, 2, 6, 4] key,
                  float[3, 2, 6, 4] value)
            => (float[3, 2, 6, 4] key_RetainedState, float[3, 2, 6, 4] value_RetainedState) {{
            key_RetainedState = {domain}.CtxScatterCB(key, slots, positions, rows)
            value_RetainedState = {domain}.CtxScatterCB(value, slots, positions, rows)
        }} {function}""")


def padded_prompt(padding=INT32_MAX):
    positions = np.array([[0, 1, padding, padding], [padding, 5, 0, padding]])
    return {"slots": np.array([2, 0]), "positions": positions, "rows": np.arange(64, dtype="f").reshape(2, 2, 4, 4)}


@each_target
def test_qefficient_drops_the_writes_of_padding(target):
    session = onnx_compile.InferenceSession(build(scattering(), "model.so", "--retain-state", "--target", target))
    cache = np.full((3, 2, 6, 4), -1, np.float32)
    session.set_state({"key": cache, "value": cache})
    feeds = padded_prompt()
    np.savez("inputs.npz", key=cache, value=cache, **feeds)
    cli("verify", "model.onnx", "--inputs", "inputs.npz", "--target", target)
    session.run(None, feeds)
    cache[2, :, :2] = feeds["rows"][0, :, :2]
    cache[0][:, [5, 0]] = feeds["rows"][1, :, 1:3]
    np.testing.assert_equal(session.get_state(), {"key": cache, "value": cache})
    for padding in (6, INT32_MAX - 1, INT32_MAX + 1):
        with pytest.raises(onnx_compile.Error, match="out of range"):
            session.run(None, padded_prompt(padding))


def test_the_greatest_index_is_an_error_in_any_other_function():
    session = onnx_compile.InferenceSession(build(scattering("local"), "model.so", "--retain-state"))
    with pytest.raises(onnx_compile.Error, match="out of range"):
        session.run(None, padded_prompt())


def test_the_model_builders_open_head_size_does_not_make_each_step_copy_the_cache():
    path = ROOT / "tests/tools/python/generation/exports/llama_builder/model.onnx"
    reference = onnxruntime.InferenceSession(path)
    caches = [value for value in reference.get_inputs() if value.name.startswith("past")]
    assert isinstance(caches[0].shape[3], str)
    scatters = [
        line
        for line in cli(path, "--retain-state", "--emit", "ir", "-o", "-").stdout.splitlines()
        if "= scatter(" in line
    ]
    assert scatters and all("in_place=true" in line for line in scatters)

    cli(path, "--retain-state", "-o", "model.so")
    session = onnx_compile.InferenceSession("model.so")
    _, heads, _, head_size = session.get_states()[0].shape
    empty = {value.name: np.zeros((1, heads, 0, head_size), np.float32) for value in caches}
    ids, mask = np.int64([[5, 9, 2, 7]]), np.ones((1, 4), np.int64)
    expected = reference.run(["logits"], {"input_ids": ids, "attention_mask": mask} | empty)[0]
    for start, end in (0, 3), (3, 4):
        logits = session.run(["logits"], {"input_ids": ids[:, start:end], "attention_mask": mask[:, :end]})[0]
        np.testing.assert_allclose(logits, expected[:, start:end], atol=1e-4)
