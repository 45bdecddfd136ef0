"""Modules for wasm32, in node."""

import json
import math
import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

import emulated
import synthetic
from helpers import AFFINE, LOOKUP, ROOT, cli, describe, identity, save, scaling
from test_state import APPEND

WASM = ("--mtriple", "wasm32")
# Later versions have it by default, and earlier ones lack it or have a draft.
RELAXED_FLAG = "--experimental-wasm-relaxed-simd"
PRELUDE = """
import assert from "node:assert/strict";
import fs from "node:fs";
import { load, Tensor } from "./model.mjs";
const floats = (dims, ...data) => ({ data: Float32Array.from(data), dims });
const ones = { x: floats([1, 48], ...Array(48).fill(1)) };
"""


def build(model, *flags, path="model.wasm"):
    cli(save(model), "-o", path, *WASM, *flags)
    return Path(path).absolute()


def run_script(script):
    Path("main.mjs").write_text(PRELUDE + script)
    done = subprocess.run(["node", "main.mjs"], capture_output=True, text=True, timeout=60, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def engines():
    """Node as it is, and with relaxed SIMD if that takes a flag. Then its first compiler, Liftoff, has a bug."""
    options = subprocess.run(["node", "--v8-options"], capture_output=True, text=True, check=True).stdout
    return [emulated.NODE] + [["node", RELAXED_FLAG, "--no-liftoff", *emulated.NODE[1:]]] * (RELAXED_FLAG in options)


@pytest.mark.parametrize("case", emulated.sample_of_cases(7), ids=lambda case: case.name)
def test_case(engines, case):
    emulated.check_case(case, Path("model.wasm").absolute(), "wasm32", *engines)


def assert_agrees(engines, model, all_feeds, *flags, error=1e-5):
    reference = onnxruntime.InferenceSession(save(model))
    expected = [output for feeds in all_feeds for output in reference.run(None, feeds)]
    module = build(model, *flags)
    for engine in engines:
        for ours, theirs in zip(emulated.run_with(engine, module, all_feeds, threads=3), expected, strict=True):
            assert ours.shape == theirs.shape
            assert np.linalg.norm(ours - theirs) <= error * np.linalg.norm(theirs)


def test_transformer_with_open_shapes(engines):
    feeds = [synthetic.transformer_feeds(*shape) for shape in [(1, 1), (3, 33), (1, 130)]]
    assert_agrees(engines, synthetic.transformer(2, width=60, heads=3), feeds)


def test_resnet(engines):
    assert_agrees(engines, synthetic.resnet(), [{"image": np.random.default_rng(0).random((2, 3, 37, 50), np.float32)}])


def test_products_of_bytes_are_exact(engines):
    random = np.random.default_rng(0)
    feeds = {"a": random.integers(0, 256, (9, 300), np.uint8), "b": random.integers(-128, 128, (300, 21), np.int8)}
    module = build("m (uint8[n, 300] a, int8[300, 21] b) => (int32[n, 21] c) { c = MatMulInteger(a, b) }")
    for engine in engines:
        np.testing.assert_array_equal(
            emulated.run_with(engine, module, [feeds])[0], feeds["a"].astype(int) @ feeds["b"]
        )


def block_quantized(bits):
    random = np.random.default_rng(0)
    codes, scales = random.integers(0, 256, (40, 8, 4 * bits), np.uint8), random.random(40 * 8, np.float32)
    sizes = {"K": 256, "N": 40, "bits": bits, "block_size": 32, "accuracy_level": 4}
    node = helper.make_node("MatMulNBits", ["x", "codes", "scales"], ["y"], domain="com.microsoft", **sizes)
    ports = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n", size])] for name, size in [("x", 256), ("y", 40)]
    ]
    weights = [numpy_helper.from_array(codes, "codes"), numpy_helper.from_array(scales, "scales")]
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(helper.make_graph([node], "m", *ports, weights), opset_imports=opsets, ir_version=10)


@pytest.mark.parametrize("bits", [4, 8])
def test_block_quantized_weights(engines, bits):
    feeds = [{"x": np.random.default_rng(0).standard_normal((rows, 256), np.float32)} for rows in (1, 7)]
    # Both round the activations to 8 bits, or more.
    assert_agrees(engines, block_quantized(bits), feeds, error=2e-2)


def test_functions_of_doubles_are_accurate():
    emulated.check_functions_of_doubles(emulated.NODE, lambda model: build(model, "--mcpu", "simd128"))


def test_the_file_is_a_module_for_any_engine_and_is_reproducible():
    first = build(scaling(2)).read_bytes()
    Path("again").mkdir()
    build(scaling(2), "-j", "1", path="again/model.wasm")
    for name in ("model.wasm", "model.mjs", "model.d.mts"):
        assert Path(name).read_bytes() == Path("again", name).read_bytes()
    run_script("""
        const module = new WebAssembly.Module(fs.readFileSync("model.wasm"));
        assert.deepEqual(WebAssembly.Module.imports(module).map(({ name }) => name).sort(), ["memory", "now"]);
    """)
    relaxed_madd = b"\xfd\x85\x02"
    assert first.index(b"onnxc.relaxed") < first.index(relaxed_madd)
    assert relaxed_madd not in build(scaling(2), "--mcpu", "simd128").read_bytes()


def test_the_loads_of_a_tile_have_constant_offsets():
    model = save("m (float[48, 256] a, float[256, 96] b) => (float[48, 96] c) { c = MatMul(a, b) }")
    text = cli(model, *WASM, "--mcpu", "relaxed-simd", "--emit", "asm", "-o", "-").stdout
    loop = max(re.split(r"\t(?:end_)?loop\b", text), key=lambda part: part.count("relaxed_madd"))
    assert loop.count("relaxed_madd") == 2 * 8
    # Each row has an address of its own, and the second step lies one element further.
    assert sorted(re.findall(r"load32_splat\s+(\d+)", loop)) == ["0"] * 4 + ["4"] * 4


def test_released_modules_and_dlls_can_be_inspected():
    for name in ("affine.wasm", "affine.dll"):
        inputs = describe(ROOT / "tests/tools/formats/artifact-1-platforms" / name)["inputs"]
        assert [(port["name"], port["shape"]) for port in inputs] == [("x", ["batch", 3]), ("shift", [3])]


def test_a_released_module_loads_with_the_present_loader():
    build(AFFINE)
    run_script(f"""
        const session = await load({{ wasm: "{ROOT}/tests/tools/formats/artifact-1-platforms/affine.wasm" }});
        const {{ sum }} = await session.run({{ x: floats([1, 3], 1, 2, 3), shift: floats([3], 10, 20, 30) }});
        assert.deepEqual(sum.data, Float32Array.of(11, 22, 33));
    """)


def test_calls_and_tensors():
    build(AFFINE)
    run_script("""
        const session = await load();
        assert.deepEqual([session.inputNames, session.outputNames], [["x", "shift"], ["sum", "product"]]);
        assert.deepEqual(session.inputMetadata[0], { name: "x", isTensor: true, type: "float32", shape: ["batch", 3] });
        const feeds = { x: floats([2, 3], 1, 2, 3, 4, 5, 6), shift: new Tensor("float32", [1, -2, 0.5]) };
        const { sum } = await session.run(feeds);
        // A later run, which makes the memory grow, leaves the results alone.
        const large = await session.run({ ...feeds, x: { data: new Float32Array(3e6), dims: [1e6, 3] } }, ["sum"]);
        assert.deepEqual([Object.keys(large), large.sum.size, large.sum.data.at(-2)], [["sum"], 3e6, -2]);
        assert.deepEqual(sum, new Tensor(Float32Array.of(2, 0, 3.5, 5, 3, 6.5), [2, 3]));
        assert.deepEqual((await session.run({ ...feeds, x: floats([0, 3]) })).product.dims, [0, 3]);

        const refuses = (changes, message, fetches) =>
          assert.rejects(session.run({ ...feeds, ...changes }, fetches), message);
        await refuses({ shift: undefined }, /input "shift" is missing; expected float32 \\[3\\]/);
        await refuses({ y: feeds.x }, /the model has no input "y"; it has "x", "shift"/);
        await refuses({}, /the model has no output "z"/, ["z"]);
        await refuses({ x: floats([2], 1, 2) }, /input "x": expected float32 \\[batch, 3\\], got float32 \\[2\\]/);
        await refuses({ shift: { data: new Float64Array(3) } }, /expected float32 \\[3\\], got float64 \\[3\\]/);
        await refuses({ x: floats([2, 3], 1) }, /input "x": the shape \\[2, 3\\] needs data of length 6, got 1/);
        await refuses({ x: floats([-1, -3], 1, 2, 3) }, /is not a shape/);
        await refuses({ x: 5 }, /input "x": expected a tensor/);
        assert.throws(() => new Tensor("uint8", [256]), /not all elements fit uint8/);
        await session.release();
        await refuses({}, /the session has been released/);
        await assert.rejects(load({ thread: 2 }), /load has no option "thread"/);
    """)


def test_a_failed_run_is_an_exception_and_the_session_goes_on():
    build(LOOKUP)
    run_script("""
        const session = await load({ threads: 2 });
        const failure = { message: /node "found": .* out of range/, status: 2 };
        await assert.rejects(session.run({ index: { data: [3] } }), failure);
        assert.deepEqual((await session.run({ index: { data: [-1] } })).found.data, Float32Array.of(30));
    """)


def test_memory_runs_out_with_a_message():
    build("m (int64[1] size) => (float[?] y) { y = ConstantOfShape(size) }")
    run_script("""
        const session = await load({ threads: 1 });
        await assert.rejects(session.run({ size: { data: [2 ** 30 + 2] } }), /cannot allocate 4294967304 bytes/);
        assert.deepEqual((await session.run({ size: { data: [2] } })).y.dims, [2]);
    """)


def test_retained_state():
    build(APPEND, "--retain-state", "--state-capacity", 3)
    run_script("""
        const session = await load();
        const add = async (...row) => [...(await session.run({ x: floats([1, 1, 2], ...row) })).total.data];
        assert.deepEqual([await add(1, 2), await add(10, 20), session.stateLength], [[1, 2], [11, 22], 2]);
        const saved = session.getState();
        assert.deepEqual(saved, { past_key: new Tensor("float32", [1, 2, 10, 20], [1, 2, 2]) });
        session.rewindState(1);
        assert.deepEqual(await add(5, 5), [6, 7]);
        session.resetState();
        assert.deepEqual(await add(5, 5), [5, 5]);
        session.setState(saved);
        assert.deepEqual(await add(100, 100), [111, 122]);
        await assert.rejects(add(0, 0), /capacity/);
    """)


def test_strings_sequences_and_optionals():
    build("""m (string[n] words, seq(float[?]) items, optional(int64[1]) maybe)
        => (string[n] doubled, seq(float[?]) same, bool given) {
        doubled = StringConcat(words, words)
        same = Identity(items)
        given = OptionalHasElement(maybe)
    }""")
    run_script("""
        const session = await load();
        const feeds = { words: { data: ["é", "", "ab"] }, items: [floats([1], 7), floats([2], 8, 9)] };
        const { doubled, same, given } = await session.run(feeds);
        assert.deepEqual([doubled.data, given.data[0]], [["éé", "", "abab"], 0]);
        assert.deepEqual(same.map(({ data }) => [...data]), [[7], [8, 9]]);
        assert.equal((await session.run({ ...feeds, maybe: { data: [1n] } })).given.data[0], 1);
    """)
    types = Path("model.d.mts").read_text()
    for line in (
        '"words": TensorLike<"string">;',
        '"maybe"?: TensorLike<"int64"> | null;',
        '"same": Tensor<"float32">[];',
    ):
        assert line in types


def test_weights_stream_from_a_server_with_progress():
    build(scaling(2))
    run_script("""
        import http from "node:http";
        const bytes = fs.readFileSync("model.wasm");
        const server = http.createServer(async (request, response) => {
          if (request.url !== "/model.wasm") return response.writeHead(404).end();
          for (let at = 0; at < bytes.length; at += 1000) {
            await new Promise((written) => response.write(bytes.subarray(at, at + 1000), written));
          }
          response.end();
        });
        await new Promise((ready) => server.listen(0, "127.0.0.1", ready));
        const url = `http://127.0.0.1:${server.address().port}/model.wasm`;
        const reports = [];
        const session = await load({ wasm: url, onProgress: (report) => reports.push(report) });
        assert.equal((await session.run(ones)).y.data[47], 2);
        assert.ok(reports[0].loaded < bytes.length);
        assert.deepEqual(reports.at(-1), { loaded: bytes.length, total: bytes.length });
        await assert.rejects(load({ wasm: `${url}x` }), /model.wasmx: cannot read: .* status 404/);
        server.close();
        server.closeAllConnections();

        assert.equal((await (await load({ wasm: bytes })).run(ones)).y.data[0], 2);
        await assert.rejects(load({ wasm: bytes.subarray(0, -1) }), /the module: the file is cut off/);
        await assert.rejects(load({ wasm: bytes.subarray(0, 5000) }), /the module: the file is cut off/);
        await assert.rejects(load({ wasm: "model.onnx" }), /model.onnx: this is not a module that onnx-compile wrote/);
    """)


def test_weights_in_a_file_of_their_own():
    build(scaling(3), "--weights", "external", path="other #1 é.wasm")
    build(scaling(2), "--weights", "external")
    run_script("""
        assert.equal((await (await load()).run(ones)).y.data[0], 2);
        const other = await import("./other%20%231%20é.mjs");
        assert.equal((await (await other.load()).run(ones)).y.data[0], 3);
        await assert.rejects(load({ weights: "other #1 é.weights" }), /belong to another library/);
        fs.rmSync("model.weights");
        await assert.rejects(load(), /model.weights: cannot read/);
    """)


def test_one_thread_does_without_shared_memory_and_seeds_repeat():
    build("m (float[n] x) => (float[n] y) { y = RandomUniformLike(x) }")
    run_script("""
        const draw = async (options) => (await (await load(options)).run({ x: floats([2], 0, 0) })).y.data;
        assert.deepEqual(await draw({ seed: 1, threads: 2 }), await draw({ seed: 1n, threads: 1 }));
        assert.notDeepEqual(await draw(), await draw());
        delete globalThis.SharedArrayBuffer;
        assert.equal((await load({ threads: 4 })).threads, 1);
    """)


def test_names_stay_text():
    name = '*/ "x" \\ \n `${é}`'
    build(identity(TensorProto.FLOAT, [name], name, "__proto__"))
    run_script(f"""
        const results = await (await load()).run({{ {json.dumps(name)}: floats([1], 5) }});
        assert.deepEqual(Object.entries(results), [["__proto__", new Tensor("float32", [5])]]);
    """)
    comment, member = re.search(r"interface Inputs \{\n(.*)\n(.*)\n\}", Path("model.d.mts").read_text()).groups()
    assert comment.count("*/") == 1
    assert json.loads(member.rpartition(":")[0]) == name


def test_inspect_reads_a_module():
    module, library = build(APPEND, "--retain-state"), "model.so"
    cli("model.onnx", "-o", library, "--retain-state")
    for key in ("name", "inputs", "outputs", "states"):
        assert describe(module)[key] == describe(library)[key]
    assert "wasm32" in cli("inspect", module).stdout
    assert "for WebAssembly" in cli("bench", module, status=1).stderr
    module.write_bytes(module.read_bytes()[:9000])
    assert "cut off" in cli("inspect", module, status=1).stderr


def test_a_model_that_cannot_fit_is_refused():
    shape = [5, 1 << 28]
    assert 4 * math.prod(shape) > 1 << 32
    onnx.save(identity(TensorProto.FLOAT, shape), "large.onnx")
    assert "does not fit the 4 GB" in cli("large.onnx", *WASM, status=1).stderr
    assert [path.name for path in Path().iterdir()] == ["large.onnx"]


def test_a_state_whose_capacity_cannot_fit_is_refused():
    refusal = cli(save(APPEND), *WASM, "--retain-state", "--state-capacity", 1 << 30, status=1).stderr
    assert "does not fit the 4 GB" in refusal and "--state-capacity" in refusal


def test_the_extension_alone_chooses_no_target():
    assert "that needs --mtriple wasm32" in cli(save(AFFINE), "-o", "model.wasm").stderr
    assert "--mtriple" not in cli(save(AFFINE), *WASM, "-o", "model.wasm").stderr


@pytest.mark.parametrize("flags", ["--target cuda", "--target opencl", "--emit static", "--paged-state"])
def test_what_is_not_supported_is_a_usage_error(flags):
    assert f"{flags} is not supported for WebAssembly" in cli(save(AFFINE), *WASM, *flags.split(), status=2).stderr
