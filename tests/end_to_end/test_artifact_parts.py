"""Init operations, specializations, files of weights, static libraries and code for several CPUs."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest

import onnx_compile
from helpers import AFFINE, COMPILER, build, cli, files_here, save

TABLE = """
table (int64[n] index) => (float[n, 4096] found)
<float zero = {0}, float one = {1}, float size = {4096}, int64[1] last = {1}> {
    steps = Range(zero, size, one)
    column = Unsqueeze(steps, last)
    products = Mul(column, steps)
    found = Gather(products, index)
}
"""


def write_json(path, value):
    Path(path).write_text(json.dumps(value))
    return path


def init_ops(*names):
    return ["--init-ops", write_json("init.json", {"init_ops": names})]


def launched_nodes(inputs, *flags):
    """For each launch that a run makes, its kernel and its nodes."""
    np.savez("inputs.npz", **inputs)
    profile = json.loads(
        cli("bench", "model.so", "--inputs", "inputs.npz", "--profile", "--json", "--runs", 1, *flags).stdout
    )
    return {(kernel["kernel"], node) for kernel in profile["profile"] for node in kernel["nodes"]}


def dense(seed=0, size=256):
    """A model with one weight, and that weight."""
    weight = np.random.default_rng(seed).integers(-4, 5, (size, size)).astype(np.float32)
    model = onnx.parser.parse_model(
        f'<ir_version: 11, opset_import: ["" : 23]> '
        f"dense (float[batch, {size}] x) => (float[batch, {size}] y) {{ y = MatMul(x, w) }}"
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    return model, weight


def check_dense(session, weight, batch=3):
    x = np.arange(batch * len(weight), dtype=np.float32).reshape(batch, -1) % 7
    np.testing.assert_array_equal(session.run(None, {"x": x})[0], x @ weight)


@pytest.mark.parametrize("target", ["cpu", "opencl"])
def test_a_table_is_built_at_load_and_not_stored(target):
    path = build(TABLE, "model.so", "--target", target, *init_ops("products"))
    assert path.stat().st_size < 2_000_000
    session = onnx_compile.InferenceSession(path)
    assert [port.name for port in session.get_inputs()] == ["index"]
    for index in ([3, 4095], [17]):
        np.testing.assert_array_equal(
            session.run(None, {"index": index})[0], np.outer(index, np.arange(4096)).astype(np.float32)
        )
    assert {node for _, node in launched_nodes({"index": np.int64([1])})} == {"found"}


def test_results_whose_size_depends_on_data():
    model = """odd (int64[1] shift) => (int64[1, ?] y)
    <int64 zero = {0}, int64 one = {1}, int64 two = {2}, int64 size = {300000}> {
        steps = Range(zero, size, one)
        odd = Mod(steps, two)
        places = NonZero(odd)
        y = Add(places, shift)
    }"""
    session = onnx_compile.InferenceSession(build(model, "model.so", *init_ops("places")))
    np.testing.assert_array_equal(session.run(None, {"shift": [5]})[0], [np.arange(1, 300000, 2) + 5])


@pytest.mark.parametrize("state", ["start", "seed"])
def test_a_state_starts_as_an_init_operation_or_an_initializer(state):
    model = f"""count (float[2] x) => (float[2] next, float[2] y) <float[2] seed = {{3, -4}}> {{
        {"start = Abs(seed)" if state == "start" else ""}
        next = Add({state}, x)
        y = Neg(next)
    }}"""
    flags = init_ops("start") if state == "start" else []
    session = onnx_compile.InferenceSession(build(model, "model.so", "--state", f"{state}=next", *flags))
    first = np.float32([3, 4 if state == "start" else -4])
    for _ in range(2):
        for steps in (1, 2):
            np.testing.assert_array_equal(session.run(None, {"x": [1, 1]})[0], -(first + steps))
        session.reset_state()


def test_a_failure_at_load_fails_the_load():
    model = """broken (float[1] x) => (float[1] y) <int64 zero = {0}, int64 one = {1}, int64 size = {400000}> {
        steps = Range(zero, size, one)
        beyond = Add(steps, one)
        bad = Gather(steps, beyond)
        y = Neg(x)
    }"""
    path = build(model, "model.so", *init_ops("bad"))
    with pytest.raises(onnx_compile.Error, match=r'an init operation failed: .*"bad".*out of range'):
        onnx_compile.InferenceSession(path)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("missing", 'init operation "missing" is not a node'),
        ("found", 'init operation "found" depends on the input "index"'),
    ],
)
def test_init_operations_that_cannot_run_at_load_are_refused(name, message):
    assert message in cli(save(TABLE), *init_ops(name), status=1).stderr
    assert files_here() == ["init.json", "model.onnx"]


def test_specializations_share_the_weights_and_are_chosen_by_shape():
    model, weight = dense()
    sizes = write_json("sizes.json", {"specializations": [{"batch": "1"}, {"batch": 16}]})
    path = build(model, "model.so", "--specializations", sizes)
    assert path.stat().st_size < 2 * weight.nbytes
    session = onnx_compile.InferenceSession(path)
    for batch in (1, 16, 5, 1):
        check_dense(session, weight, batch)
    kernels = [launched_nodes({"x": np.zeros((batch, 256), np.float32)}) for batch in (1, 16, 5, 7)]
    assert kernels[0] != kernels[1] != kernels[2] == kernels[3] != kernels[0]


def test_specializations_that_do_not_fit():
    def compile_with(sizes, *flags, status):
        return cli(
            save(AFFINE),
            "--specializations",
            write_json("sizes.json", {"specializations": [sizes]}),
            *flags,
            status=status,
        ).stderr

    assert "names no dimension of an input" in compile_with({"rows": 2}, status=1)
    assert 'specialization "batch=2": it sets "batch" to 2, which is pinned to 3' in compile_with(
        {"batch": 2}, "--dim", "batch=3", status=1
    )
    assert 'sets "ctx_len", which no input has' in compile_with({"batch": 2, "ctx_len": 8}, status=0)


def test_weights_in_a_file_move_with_their_library():
    model, weight = dense()
    path = build(model, "model.so", "--weights", "external")
    assert path.stat().st_size < weight.nbytes < Path("model.weights").stat().st_size
    os.mkdir("moved")
    for library, weights in (
        ("model.so", "model.weights"),
        ("renamed.so", "renamed.weights"),
        ("alone.so", "model.weights"),
    ):
        shutil.copy("model.so", f"moved/{library}")
        shutil.copy("model.weights", f"moved/{weights}")
        check_dense(onnx_compile.InferenceSession(f"moved/{library}"), weight)
        os.remove(f"moved/{weights}")
    check_dense(onnx_compile.InferenceSession("moved/alone.so", weights="model.weights"), weight)


def test_a_wrong_file_of_weights_fails_the_load():
    build(dense(seed=1)[0], "other.so", "--weights", "external")
    build(dense()[0], "model.so", "--weights", "external")
    whole = Path("model.weights").read_bytes()
    for contents, message in (
        (Path("other.weights").read_bytes(), "belong to another library"),
        (whole[:-1], "cut off"),
        (whole[:20], "cut off"),
        (b"", "cut off"),
        (b"version https://git-lfs", "not a file of weights"),
    ):
        Path("model.weights").write_bytes(contents)
        with pytest.raises(onnx_compile.Error, match=f"model.weights: .*{message}"):
            onnx_compile.InferenceSession("model.so")
    os.remove("model.weights")
    assert "model.weights: cannot open" in cli("bench", "model.so", status=1).stderr


def test_weights_never_replace_the_data_of_the_model():
    onnx.save(dense()[0], "model.onnx", save_as_external_data=True, location="model.weights")
    before = Path("model.weights").read_bytes()
    cli("model.onnx", "--weights", "external", status=2)
    assert Path("model.weights").read_bytes() == before


@pytest.mark.parametrize("linker", ["bfd", "lld"])
def test_two_static_models_link_into_one_program(linker):
    weights = []
    for seed, (name, where) in enumerate((("first", "embed"), ("second", "external"))):
        model, weight = dense(seed, size=8)
        build(model, f"{name}.a", "--emit", "static", "--weights", where)
        weights.append(weight)
    Path("main.c").write_text("""
        #include <stdio.h>
        #include "first.h"
        #include "second.h"
        #define RUN(name) { \\
          onnxc_model* model; onnxc_session* session; onnxc_error error; \\
          onnxc_value output = onnxc_output("y", NULL, 0); \\
          if (name##_load(NULL, &model, &error) || name##_create_session(model, NULL, &session, &error) || \\
              name##_run(session, &input, 1, &output, 1, &error)) return puts(error.message); \\
          for (int k = 0; k < 8; ++k) printf("%g ", ((const float*)output.data)[k]); \\
          name##_free_model(model); name##_free_session(session); }
        int main(void) {
          const float x[8] = {1, 1, 1, 1, 1, 1, 1, 1};
          const int64_t shape[2] = {1, 8};
          const onnxc_value input = onnxc_input("x", ONNXC_FLOAT32, 2, shape, x);
          RUN(first) RUN(second)
          return 0;
        }""")
    link = [
        "clang-19",
        f"-fuse-ld={linker}",
        "-Wl,--fatal-warnings",
        "main.c",
        "first.a",
        "second.a",
        "-lm",
        "-pthread",
    ]
    subprocess.run(link, check=True)
    printed = subprocess.run([Path("a.out").absolute()], cwd="/", stdout=subprocess.PIPE, check=True).stdout
    np.testing.assert_array_equal(np.float32(printed.split()), np.concatenate([weight.sum(0) for weight in weights]))


def test_an_artifact_for_several_cpus_takes_the_best_that_runs():
    model, weight = dense()
    build(model, "model.so", "--mcpu", "x86-64,x86-64-v4,x86-64-v3")
    check_dense(onnx_compile.InferenceSession("model.so"), weight)
    x = np.ones((2, 256), np.float32)
    np.savez("inputs.npz", x=x)
    # An emulated CPU without AVX can run only the last.
    command = ["qemu-x86_64", "-cpu", "Nehalem", COMPILER]
    subprocess.run([*command, "run", "model.so", "--inputs", "inputs.npz", "--outputs", "outputs.npz"], check=True)
    np.testing.assert_array_equal(np.load("outputs.npz")["y"], x @ weight)


def test_a_profile_counts_only_the_rows_that_a_gather_reads():
    build(TABLE, "model.so", *init_ops("products"))
    np.savez("inputs.npz", index=np.int64([5, 9]))
    printed = cli("bench", "model.so", "--inputs", "inputs.npz", "--profile", "--json", "--runs", 1).stdout
    (gather,) = json.loads(printed)["profile"]
    assert gather["bytes"] == 2 * 8 + 2 * (2 * 4096 * 4)


def test_a_library_for_another_architecture_says_so():
    other = "aarch64" if os.uname().machine == "x86_64" else "x86_64"
    build(AFFINE, "model.so", "--mtriple", f"{other}-linux-gnu")
    assert f"the library is for {other}" in cli("bench", "model.so", status=1).stderr
    with pytest.raises(onnx_compile.Error, match=f"the library is for {other}"):
        onnx_compile.InferenceSession("model.so")


def test_a_pass_that_init_operations_lack_can_be_disabled():
    path = build(TABLE, "model.so", "--disable-pass", "tie-weights", *init_ops("products"))
    np.testing.assert_array_equal(onnx_compile.InferenceSession(path).run(None, {"index": [1]})[0], [np.arange(4096)])
