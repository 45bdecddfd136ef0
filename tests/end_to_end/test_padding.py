import json
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import onnx_compile
from helpers import AFFINE, cli, describe, save
from masked_encoders import WIDTH, encoder, padded_batch

LOWEST = float(np.finfo(np.float32).min)
SIZES = [(1, 1), (1, 9), (2, 4), (5, 16), (7, 37), (6, 130)]


def compiled(model, *flags):
    """Our session, ONNX Runtime's, and the summary."""
    summary = cli(save(model), "-o", "model.so", "--report", "report.json", *flags).stdout
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    return onnx_compile.InferenceSession("model.so"), onnxruntime.InferenceSession("model.onnx", options), summary


def remarks_of(name):
    return [remark for remark in json.loads(Path("report.json").read_text())["remarks"] if remark["pass"] == name]


def batches(sizes=SIZES):
    random = np.random.default_rng(1)
    return [padded_batch(random, *size) for size in sizes for _ in range(3)]


def assert_close(actual, expected):
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("head", "options"),
    [
        ("first", {"fill": LOWEST}),
        ("first", {"fill": -1e4, "spelling": "where"}),
        ("mean", {"fill": -np.inf}),
        ("mean", {"fill": -1e4}),
        ("max", {"fill": -1e9}),
        ("last", {"fill": -np.inf, "spelling": "guarded", "causal": True}),
        ("mean", {"fill": -np.inf, "causal": True}),
        ("last_real", {"fill": LOWEST, "spelling": "where", "causal": True}),
    ],
)
def test_random_masks_agree_with_onnx_runtime(head, options):
    ours, reference, summary = compiled(encoder(head, **options))
    assert 'skips the positions that "mask" hides' in summary
    for feeds in batches():
        assert_close(ours.run(None, feeds)[0], reference.run(None, feeds)[0])


@pytest.mark.parametrize(("batch", "length"), [(1, 112), (5, 64), (3, 3)])
def test_pinned_shapes_skip_padding_too(batch, length):
    ours, reference, summary = compiled(encoder("first", LOWEST), "--dim", f"batch={batch},length={length}")
    assert "skips the positions" in summary
    for feeds in batches([(batch, length)] * 3):
        assert_close(ours.run(None, feeds)[0], reference.run(None, feeds)[0])


def test_an_empty_batch_has_an_empty_result():
    ours, _, _ = compiled(encoder("mean", LOWEST, layers=1))
    assert ours.run(None, batches([(0, 4)])[0])[0].shape == (0, WIDTH)


def test_a_nan_in_the_padding_spreads_as_the_model_says():
    ours, reference, _ = compiled(encoder("mean", LOWEST, embedded=True))
    feeds = {"ids": np.random.default_rng(2).standard_normal((3, 20, WIDTH), np.float32), "mask": np.tri(3, 20, 8, int)}
    feeds["ids"][0, 15, 3] = np.nan
    (y,) = ours.run(None, feeds)
    assert np.isnan(y).all(axis=1).tolist() == [True, False, False]
    assert_close(y, reference.run(None, feeds)[0])


def test_an_index_out_of_range_in_the_padding_still_fails():
    ours, _, _ = compiled(encoder("first", LOWEST, layers=2))
    with pytest.raises(onnx_compile.Error, match="out of range"):
        ours.run(None, {"ids": np.int64([[1, 2, 999]]), "mask": np.int64([[1, 1, 0]])})


@pytest.mark.parametrize(("head", "reason"), [("all", "--skip-padding would"), ("unmasked_mean", "mixes positions")])
def test_a_remark_says_why_padding_is_computed(head, reason):
    ours, reference, summary = compiled(encoder(head, LOWEST))
    assert "skips" not in summary
    (remark,) = remarks_of("skip-padding")
    assert remark["kind"] == "missed"
    assert reason in remark["message"]
    for feeds in batches([(5, 16)]):
        assert_close(ours.run(None, feeds)[0], reference.run(None, feeds)[0])


def test_skip_padding_gives_zeros_and_leaves_other_outputs():
    ours, reference, summary = compiled(encoder("all_and_first", LOWEST), "--skip-padding", "mask")
    assert "skips the positions" in summary
    for feeds in batches():
        (y, pooled), (all_y, all_pooled) = ours.run(None, feeds), reference.run(None, feeds)
        assert not y[feeds["mask"] == 0].any()
        assert_close(y, all_y * feeds["mask"][..., None])
        assert_close(pooled, all_pooled)


def test_skip_padding_sees_that_a_mask_hides_by_ones():
    model = encoder("all", -1e9, spelling="where", layers=2)
    cast = next(node for node in model.graph.node if node.output == ["visible"])
    cast.CopyFrom(onnx.helper.make_node("Equal", ["mask", "zero"], ["visible"]))
    ours, reference, summary = compiled(model, "--skip-padding", "mask")
    assert "skips the positions" in summary
    for feeds in batches([(5, 16)]):
        assert_close(ours.run(None, feeds)[0], reference.run(None, feeds)[0] * (feeds["mask"] == 0)[..., None])


def test_last_position_prunes_the_last_layer():
    ours, reference, _ = compiled(encoder("all", LOWEST, causal=True), "--last-position", "y")
    assert [remark["kind"] for remark in remarks_of("prune-rows")] == ["applied"]
    for feeds in batches():
        assert_close(ours.run(None, feeds)[0], reference.run(None, feeds)[0][:, -1:])


def test_outputs_drops_the_others_and_their_work():
    ours, reference, summary = compiled(encoder("all_and_first", LOWEST), "--outputs", "pooled")
    assert "skips the positions" in summary
    assert [output["name"] for output in describe("model.so")["outputs"]] == ["pooled"]
    for feeds in batches([(5, 16)]):
        assert_close(ours.run(None, feeds)[0], reference.run(["pooled"], feeds)[0])


def test_a_dropped_output_may_need_an_unknown_operator():
    save("two (float[2] x) => (float[2] y, float[2] z) { y = Neg(x)  z = custom.Unknown(x) }")
    cli("model.onnx", status=1)
    cli("model.onnx", "--outputs", "y")


@pytest.mark.parametrize("flags", [["--outputs=pooled,y", "--skip-padding=mask"], ["--last-position=y"]])
def test_verify_expects_what_the_options_ask_for(flags):
    np.savez("inputs.npz", **batches([(5, 9)])[0])
    cli("verify", save(encoder("all_and_first", LOWEST, layers=2)), "--inputs", "inputs.npz", *flags)


def test_the_options_come_from_a_file_and_are_part_of_the_cache_key():
    save(AFFINE)
    Path("options.json").write_text('{"outputs": ["product"], "last_position": "product"}')
    for flags, names in [([], ["sum", "product"]), (["--config", "options.json"], ["product"])]:
        cli("model.onnx", "--cache-dir", "cache", *flags)
        assert [output["name"] for output in describe("model.so")["outputs"]] == names


@pytest.mark.parametrize(
    ("flag", "message", "status"),
    [
        ("--outputs=sum,total", 'there is no output "total"', 1),
        ("--outputs=sum,", "a name", 2),
        ("--last-position=total", 'there is no output "total"', 1),
        ("--skip-padding=mask", 'there is no input "mask"', 1),
        ("--skip-padding=shift", "a mask is [batch, sequence]", 1),
        ("--skip-padding=x", "no output has a value at each position", 1),
    ],
)
def test_options_that_do_not_fit_are_refused(flag, message, status):
    assert message in cli(save(AFFINE), flag, status=status).stderr
