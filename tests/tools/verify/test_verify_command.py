import json
import re
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import onnx_compile
import synthetic
from helpers import AFFINE, LOOKUP, affine_feeds, affine_outputs, cli, files_here, on_terminal, save


def save_affine_case(error=0.0):
    feeds = affine_feeds()
    outputs = affine_outputs(feeds)
    outputs["product"][1, 2] += error
    np.savez("in.npz", **feeds)
    np.savez("out.npz", **outputs)
    return [save(AFFINE), "--inputs", "in.npz", "--expected", "out.npz"]


def test_seeded_token_ids_and_masks_are_valid():
    printed = cli("verify", save(synthetic.transformer(2))).stdout
    assert "int64[2,19]" in printed
    assert "agrees" in printed
    assert files_here() == ["model.onnx"]


def test_pins_and_given_inputs_size_the_seeded_ones():
    assert "float32[5]" in cli("verify", save(LOOKUP), "--dim", "n=5", "--seed", 7).stdout
    assert "float32[40]" in cli("verify", "model.onnx", "--dynamic", "--shapes", "index:40").stdout
    np.save("x.npy", np.ones(3, np.float32))
    model = save("same (float[n] x, float[n] y) => (float[n] z) { z = Add(x, y) }")
    assert cli("verify", model, "--input", "x=x.npy").stdout.count("float32[3]") == 3


def test_inputs_that_the_model_rejects_are_no_mismatch():
    np.save("index.npy", np.int64([3]))
    assert "out of range" in cli("verify", save(LOOKUP), "--input", "index=index.npy", status=1).stderr


def test_expected_outputs_agree():
    assert cli("verify", *save_affine_case(), "-q").stdout == ""


def test_tolerances_decide():
    arguments = save_affine_case(error=0.1)
    cli("verify", *arguments, "--atol", 0.11, "--rtol", 0)
    cli("verify", *arguments, "--atol", 0, "--rtol", 0.04)
    cli("verify", *arguments, "--atol", 0.05, "--rtol", 0.01, status=3)
    cli("verify", *arguments, "--rtol", -1, status=2)


def test_a_mismatch_leaves_a_model_that_shows_it():
    done = cli("verify", *save_affine_case(error=1), status=3)
    assert "differs in 1 of 6 elements; [1,2] is 2.5, expected 3.5" in done.stdout
    assert "interpreter agrees with the compiled model" in done.stderr
    reduced, data = "model-mismatch/model.onnx", "model-mismatch/test_data_set_0"
    onnx.checker.check_model(reduced, full_check=True)
    assert [node.op_type for node in onnx.load(reduced).graph.node] == ["Mul"]
    cli("verify", reduced, "--inputs", data, "--expected", data, "--reduced", "again", status=3)


def test_the_reduced_model_never_replaces_the_model():
    arguments = save_affine_case(error=1)
    before = Path("model.onnx").read_bytes()
    cli("verify", *arguments, "--reduced", ".", status=2)
    assert Path("model.onnx").read_bytes() == before


def test_expected_outputs_must_exist_and_belong_to_the_model():
    arguments = save_affine_case()
    np.savez("out.npz", total=np.zeros(1))
    assert 'no output "total"' in cli("verify", *arguments, status=1).stderr
    np.savez("out.npz")
    assert "no expected output" in cli("verify", *arguments, status=1).stderr


def test_strings_and_sequences_are_given_and_compared():
    model = save("""mixed (string[n] words, seq(float[k]) rows) => (string[n] twice, seq(float[k]) longer) {
        twice = StringConcat(words, words)
        row = Constant<value = float[2] {5, 6}>()
        longer = SequenceInsert(rows, row)
    }""")
    assert "cannot be seeded" in cli("verify", model, status=1).stderr
    Path("data").mkdir()
    onnx.save_tensor(onnx.numpy_helper.from_array(np.array(["a", "bcd"], object)), "data/input_0.pb")
    Path("data/input_1.pb").write_bytes(onnx.numpy_helper.from_list([np.float32([1, 2, 3])]).SerializeToString())
    assert cli("verify", model, "--inputs", "data").stdout.count("agrees") == 2
    wrong = onnx.numpy_helper.from_list([np.float32([1, 2, 3]), np.float32([5, 7])])
    Path("data/output_1.pb").write_bytes(wrong.SerializeToString())
    assert "item 1 differs" in cli("verify", model, "--inputs", "data", "--expected", "data", status=3).stdout


def test_progress_shows_only_on_a_terminal():
    assert cli("verify", save(AFFINE)).stderr == ""
    assert re.search(r"\] link.*\[=+ *\] reference\r\x1b\[K$", on_terminal("verify", "model.onnx"))
    assert on_terminal("verify", "model.onnx", "-q") == ""


@pytest.mark.parametrize("weights", ["int4", "int5", "int8"])
def test_quantized_weights_excuse_only_what_they_cause(weights):
    model, feeds = save(synthetic.transformer(2, width=64)), synthetic.transformer_feeds(2, 9)
    np.savez("in.npz", **feeds)
    name = onnx.load(model).graph.output[0].name
    arguments = ["verify", model, "--quantize-weights", weights, "--inputs", "in.npz", "--expected", "out.npz"]
    (exact,) = onnxruntime.InferenceSession(model).run(None, feeds)
    cli(model, "--quantize-weights", weights)
    (quantized,) = onnx_compile.InferenceSession("model.so").run(None, feeds)
    for right in (quantized, exact):
        np.savez("out.npz", **{name: right})
        cli(*arguments)
    # With a tolerance, the question is how far the quantized model is from these outputs.
    cli(*arguments, "--rtol", 1e-4, status=3)
    for factor in (0.5, 2, 0.9):
        np.savez("out.npz", **{name: factor * exact})
        cli(*arguments, status=3)


def test_the_reference_rounds_the_weights_that_the_compile_rounds():
    rng = np.random.default_rng(0)
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 21]>
    layers (float[n, 64] x) => (float[n, 64] y) {
        [loaded] w = Sin(angles)
        [first] a = MatMul(x, w)
        [second] b = MatMul(a, u)
        [third] y = MatMul(b, v)
    }""")
    for name in ("angles", "u", "v"):
        model.graph.initializer.append(onnx.numpy_helper.from_array(rng.standard_normal((64, 64), np.float32), name))
    Path("init.json").write_text(json.dumps({"init_ops": ["loaded"]}))
    Path("sizes.json").write_text(json.dumps({"specializations": [{"n": 5}, {"n": 2}]}))
    for flags in (
        ["--init-ops", "init.json"],
        ["--keep-fp32", "second"],
        ["--quantize-nodes", "third=int5"],
        ["--specializations", "sizes.json"],
    ):
        assert "rounding the weights" in cli("verify", save(model), "--quantize-weights", "int8", *flags).stdout


def test_given_sizes_of_one_name_may_differ():
    model = save("joined (float[n] x, float[n] y) => (float[m] z) { z = Concat<axis = 0>(x, y) }")
    np.savez("in.npz", x=np.ones(2, np.float32), y=np.ones(3, np.float32))
    assert "float32[5]  agrees" in cli("verify", model, "--inputs", "in.npz").stdout


def test_float16_roundings_that_go_the_other_way_are_no_mismatch():
    rng = np.random.default_rng(0)
    layers = "".join(f"p{k} = MatMul(h{k}, w) h{k + 1} = Sin(p{k})\n" for k in range(8))
    model = onnx.parser.parse_model(f"""<ir_version: 10, opset_import: ["" : 21]>
    layers (float16[64, 256] h0) => (float[64, 256] y) {{ {layers} y = Cast<to = 1>(h8) }}""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(rng.normal(0, 0.1, (256, 256)).astype(np.float16), "w"))
    cli("verify", save(model))
    feeds = {"h0": rng.uniform(-1, 1, (64, 256)).astype(np.float16)}
    cli("model.onnx")
    (result,) = onnx_compile.InferenceSession("model.so").run(None, feeds)
    np.savez("in.npz", **feeds)
    np.savez("out.npz", y=0.95 * result)
    cli("verify", "model.onnx", "--inputs", "in.npz", "--expected", "out.npz", status=3)
