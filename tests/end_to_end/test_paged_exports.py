"""Sequences that run together over a paged cache, against ONNX Runtime on each alone with its cache fed back."""

import json
from pathlib import Path

import numpy as np
import onnx.parser
import onnxruntime
import pytest

import masked_decoders as masked
import onnx_compile
import stateful_models as models
from helpers import build, cli, save

CAPACITY = models.LONGEST
PAGED = ["--paged-state", "--state-capacity", CAPACITY, "--page-size", 4]
# The sequences of each run, and their new positions: prompts, single tokens, and chunks on pasts that differ.
RUNS = [([0], 1), ([1], 13), ([2], 100), ([0, 1, 2], 1), ([2, 0], 9), ([1, 0, 2], 3), ([2, 1], 1), ([2], 14)]
SPELLINGS = {
    "concat": models.Llama,
    "group_query": models.GroupQueryLlama,
    "qefficient": models.QEfficientLlama,
    "qefficient_batching": models.QEfficientBatchingLlama,
    "alibi_window": masked.AlibiLlama,
    "relative_capped": masked.RelativeLlama,
    "scattered_mask": masked.ScatteredMaskLlama,
    "transposed_float16": masked.TransposedLlama,
}


class Alone:
    """One sequence on ONNX Runtime."""

    def __init__(self, session):
        self.session, self.length = session, 0
        sizes = {"past_sequence_length": 0, "ctx_len": CAPACITY, "batch_size": 1, "full_batch_size": 1}
        self.cache = {
            value.name: np.zeros([sizes.get(size, size) for size in value.shape], "f2" if "16" in value.type else "f4")
            for value in session.get_inputs()
            if value.name.startswith("past")
        }

    def step(self, tokens):
        total = self.length + len(tokens)
        given = {
            "input_ids": tokens[None],
            "position_ids": np.arange(self.length, total)[None],
            "attention_mask": np.ones((1, total), np.int64),
            "batch_index": np.zeros((1, 1), np.int64),
            **self.cache,
        }
        logits, *cache = self.session.run(None, {value.name: given[value.name] for value in self.session.get_inputs()})
        self.cache, self.length = dict(zip(self.cache, cache, strict=True)), total
        return logits[0]


def reference(spelling):
    # ONNX Runtime refuses the index that QEfficient gives to what a mask hides.
    model = spelling(0) if issubclass(spelling, models.QEfficientLlama) else spelling()
    return onnxruntime.InferenceSession(model.build().SerializeToString())


def check_runs(spelling, *flags, tolerance=1e-4, last_only=False):
    """Returns the remarks of the pass that pages."""
    artifact = build(spelling().build(), "model.so", *flags, "--report", "report.json")
    session, peer = onnx_compile.PagedSession(artifact, threads=2), reference(spelling)
    assert [value.name for value in session.get_inputs()] == ["input_ids"]
    sequences, alone = [session.new_sequence() for _ in range(3)], [Alone(peer) for _ in range(3)]
    random = np.random.default_rng(0)
    for rows, count in RUNS:
        tokens = random.integers(0, models.VOCABULARY, (len(rows), count))
        (logits,) = session.run([sequences[row] for row in rows], None, {"input_ids": tokens})
        expected = np.stack([alone[row].step(own) for row, own in zip(rows, tokens, strict=True)])
        np.testing.assert_allclose(logits, expected[:, -1:] if last_only else expected, atol=tolerance, strict=True)
    assert [sequence.length for sequence in sequences] == [each.length for each in alone]
    remarks = json.loads(Path("report.json").read_text())["remarks"]
    return [remark["message"] for remark in remarks if remark["pass"] == "batch-sequences"]


@pytest.mark.parametrize("name", SPELLINGS)
def test_each_sequence_gives_what_it_gives_alone(name):
    # Rounding to float16 may go either way in two engines.
    remarks = check_runs(SPELLINGS[name], *PAGED, tolerance=5e-3 if "float16" in name else 1e-4)
    over_pages = ["runs as flash attention over the pages of each sequence"] * models.LAYERS
    assert remarks == ([] if name == "relative_capped" else over_pages)


def test_a_float16_cache_and_the_last_position():
    flags = ["--state-precision", "fp16", "--last-position", "logits", "--mcpu", "x86-64-v2"]
    check_runs(models.GroupQueryLlama, *PAGED, *flags, tolerance=1e-2, last_only=True)
    page_elements = len(models.SLOTS) * models.KV_HEADS * 4 * models.HEAD
    assert onnx_compile.PagedSession("model.so").page_bytes == 2 * page_elements


def test_dynamic_quantization_takes_the_range_of_each_sequence():
    model = appending(APPEND).replace(
        "y = Neg(x)", "q, scale, zero = DynamicQuantizeLinear(x) y = DequantizeLinear(q, scale, zero)"
    )
    session = onnx_compile.PagedSession(build(model, "model.so", "--paged-state"))
    x = np.random.default_rng(0).standard_normal((2, 3, 2), np.float32) * np.float32([[[1]], [[100]]])
    (y,) = session.run([session.new_sequence(), session.new_sequence()], None, {"x": x})
    peer, past = onnxruntime.InferenceSession("model.onnx"), np.zeros((1, 0, 2), np.float32)
    expected = [peer.run(["y"], {"x": row[None], "past": past})[0][0] for row in x]
    np.testing.assert_allclose(y, expected, rtol=1e-6)


def test_a_float16_cache_without_pages():
    flags = ["--retain-state", "--state-precision", "fp16"]
    session = onnx_compile.InferenceSession(build(models.Llama().build(), "model.so", *flags))
    assert {state.type for state in session.get_states()} == {"tensor(float16)"}
    tokens = np.arange(6)
    (logits,) = session.run(None, {"input_ids": tokens[None], "position_ids": np.arange(6)[None]})
    np.testing.assert_allclose(logits[0], Alone(reference(models.Llama)).step(tokens), atol=1e-2)


def test_qefficients_specializations_give_the_capacity_and_no_batch():
    sizes = [{"batch_size": 1, "seq_len": 9}, {"batch_size": 4, "seq_len": 1}]
    common = {"ctx_len": CAPACITY, "full_batch_size": 4}
    Path("sizes.json").write_text(json.dumps({"specializations": [each | common for each in sizes]}))
    check_runs(models.QEfficientBatchingLlama, "--paged-state", "--specializations", "sizes.json")
    assert onnx_compile.PagedSession("model.so").capacity == CAPACITY


def appending(body, outputs="", inputs=""):
    return f"""
    appending (float[batch, new, 2] x, {inputs} float[batch, old, 2] past)
        => (float[batch, new, 2] y, {outputs} float[batch, ?, 2] present)
        <int64[1] one = {{1}}, int64[1] end = {{1000}}, float two = {{2}}> {{
        y = Neg(x)
        {body}
    }}"""


APPEND = "present = Concat <axis = 1> (past, x)"
REFUSED = {
    "prepends": (appending("present = Concat <axis = 1> (x, past)"), 'changes or moves the old positions of "past"'),
    "rescales": (appending("less = Div(past, two) present = Concat <axis = 1> (less, x)"), "changes or moves"),
    "drops": (appending("all = Concat <axis = 1> (past, x) present = Slice(all, one, end, one)"), "does not add one"),
    "ragged_output": (
        appending(APPEND + " z = Neg(present)", "float[batch, ?, 2] z,"),
        'output "z" grows with the past',
    ),
    "ragged_input": (
        appending(APPEND, inputs="bool[batch, all] attention_mask, float[batch, all] extra,"),
        'its input "extra" depends on the length',
    ),
    "renamed_batch": (appending(APPEND, inputs="float[rows, new, 2] z,"), '"rows" of its input "z" may or may not be'),
    "sized_by_data": (appending(APPEND + " z = NonZero(x)", "int64[3, ?] z,"), "a size depends on the data"),
    "fixed_batch": (appending(APPEND).replace("batch", "3"), "is fixed at 3"),
    "recurrent": (
        "f (float[batch, new, 2] x, float[batch, 8, 2] h) => (float[batch, 8, 2] hn) { hn = Tanh(h) }",
        'does not add one entry to the state "h"',
    ),
    "merged": (None, "as in a merged decoder"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_cannot_be_paged_is_refused_with_the_reason(name):
    model, reason = REFUSED[name]
    message = cli(save(model or models.merged_llama()), "--paged-state", status=1).stderr
    assert "model.onnx" in message and "cannot be paged: " in message and reason in message
    assert not Path("model.so").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--paged-state", "--target", "opencl"], "--paged-state is for CPUs"),
        (["--paged-state", "--dim", "batch=1"], "each run has its own batch"),
        (["--paged-state", "--skip-padding", "x"], "no padding"),
        (["--retain-state", "--page-size", "8"], "no state is paged"),
        (["--state-precision", "fp16"], "no state is retained"),
    ],
)
def test_options_that_do_not_fit_are_usage_errors(flags, message):
    assert message in cli(save(appending(APPEND)), *flags, status=2).stderr


def test_sequences_share_an_input_along_the_new_positions_or_a_pinned_axis():
    model = appending(APPEND + " z = Sum(x, a, b)", "float[batch, new, 2] z,", "float[new, 2] a, float[n] b,")
    session = onnx_compile.PagedSession(Path(save(model)).read_bytes(), flags=["--dim=n=2"])
    x, a, b = np.float32([[[1, 2]], [[3, 4]]]), np.float32([[10, 20]]), np.float32([100, 200])
    (z,) = session.run([session.new_sequence() for _ in x], ["z"], {"x": x, "a": a, "b": b})
    np.testing.assert_array_equal(z, x + a + b, strict=True)


def test_a_check_on_the_past_holds_for_each_sequence():
    """The table of positions is shorter than the capacity."""
    model = onnx.parser.parse_model("""<ir_version: 11, opset_import: ["" : 23]>
    table (float[batch, new, 1] x, float[batch, old, 1] past) => (float[batch, new, 1] y, float[batch, ?, 1] present)
        <float[5, 1] table = {10, 20, 30, 40, 50}> {
        present = Concat <axis = 1> (past, x)
        start = Shape <start = 1, end = 2> (past)
        end = Shape <start = 1, end = 2> (present)
        count = Shape <start = 1, end = 2> (x)
        one = Constant <value_ints = [1]> ()
        shape = Concat <axis = 0> (count, one)
        rows = Slice(table, start, end)
        exact = Reshape(rows, shape)
        y = Add(x, exact)
    }""")
    session = onnx_compile.PagedSession(build(model, "model.so", "--paged-state"))
    long, short = session.new_sequence(), session.new_sequence()
    session.run([long], None, {"x": np.zeros((1, 3, 1), np.float32)})
    feeds = {"x": np.zeros((2, 2, 1), np.float32)}
    assert session.run([short, long], None, feeds)[0][..., 0].tolist() == [[10, 20], [40, 50]]
    with pytest.raises(onnx_compile.Error, match="cannot reshape"):
        session.run([short, long], None, feeds)
    assert (short.length, long.length, session.pages_in_use) == (2, 5, 2)
