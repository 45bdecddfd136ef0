import io
import json
import os
import re
import resource
import shutil
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal
from onnx import numpy_helper

import synthetic
from helpers import LOOKUP, affine_feeds, affine_outputs, build, cli, files_here, identity

FEEDS = affine_feeds()


def assert_outputs(found, feeds=FEEDS):
    expected = affine_outputs(feeds)
    assert set(found) == set(expected)
    for name in expected:
        assert_array_equal(found[name], expected[name], strict=True)


def save_folder(folder, arrays):
    os.mkdir(folder)
    for index, array in enumerate(arrays):
        onnx.save_tensor(numpy_helper.from_array(array), f"{folder}/input_{index}.pb")


def npy_bytes(array, **options):
    buffer = io.BytesIO()
    np.lib.format.write_array(buffer, array, **options)
    return buffer.getvalue()


@pytest.mark.parametrize("write", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("batch", [0, 2, 20_000])
def test_npz(affine, write, batch):
    write("in.npz", **affine_feeds(batch))
    cli("run", affine, "--inputs", "in.npz", "--outputs", "out.npz", "--threads", 2)
    assert_outputs(np.load("out.npz"), affine_feeds(batch))


def test_folders(affine):
    save_folder("in", FEEDS.values())
    assert cli("run", affine, "--inputs", "in", "--outputs", "new/out", "-q").stdout == ""
    tensors = [onnx.load_tensor(f"new/out/output_{index}.pb") for index in range(2)]
    assert [tensor.name for tensor in tensors] == ["sum", "product"]
    assert_outputs({tensor.name: numpy_helper.to_array(tensor) for tensor in tensors})


def test_single_inputs_go_before_the_bundle(affine):
    np.savez("in.npz", **{name: np.zeros_like(array) for name, array in FEEDS.items()})
    np.save("a=b.npy", FEEDS["x"])
    onnx.save_tensor(numpy_helper.from_array(FEEDS["shift"]), "shift.pb")
    cli("run", "--input", "x=a=b.npy", "--input", "shift=shift.pb", affine, "--inputs", "in.npz", "--outputs", "o.npz")
    assert_outputs(np.load("o.npz"))


def test_lists_the_outputs(affine):
    np.savez("in.npz", **FEEDS)
    assert cli("run", affine, "--inputs", "in.npz").stdout.splitlines() == [
        "sum      float32[2,3]  1 -1 2.5 4 2 5.5",
        "product  float32[2,3]  0 -2 1 3 -8 2.5",
    ]


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_npy_in_any_order_of_bytes_and_axes(version):
    array = np.arange(24, dtype=np.int32).reshape(2, 3, 4) - 7
    Path("x.npy").write_bytes(npy_bytes(np.asfortranarray(array.astype(">i4")), version=version))
    cli("run", build(identity(onnx.TensorProto.INT32, [2, 3, 4])), "--input", "x=x.npy", "--outputs", "out.npz")
    assert_array_equal(np.load("out.npz")["y"], array, strict=True)


@pytest.mark.parametrize(
    "dtype", [bool, np.uint8, np.int64, np.float16, np.float64, ml_dtypes.bfloat16, ml_dtypes.int4]
)
@pytest.mark.parametrize("values", [5, [1, 0, -3]])
def test_element_types(dtype, values):
    array = np.array(values).astype(dtype)
    np.savez("in.npz", x=array)
    model = identity(onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
    cli("run", build(model), "--inputs", "in.npz", "--outputs", "out.npz")
    assert_array_equal(np.load("out.npz")["y"].view(dtype), array, strict=True)


@pytest.mark.parametrize("given", ["../雪", "\x1b[31m"])
def test_names_stay_text(given):
    taken = "a=b/ü:0"
    np.save("x.npy", np.float32([1]))
    artifact = build(identity(onnx.TensorProto.FLOAT, [1], taken, given))
    listing = cli("run", artifact, "--input", f"{taken}=x.npy", "--outputs", "out.npz").stdout
    assert list(np.load("out.npz")) == [given]
    assert "\x1b" not in listing


def test_a_name_that_an_archive_would_garble_is_refused():
    np.savez("in.npz", x=np.float32([1]))
    artifact = build(identity(onnx.TensorProto.FLOAT, [1], "x", "\x1b雪"))
    assert "folder" in cli("run", artifact, "--inputs", "in.npz", "--outputs", "out.npz", status=1).stderr


@pytest.mark.parametrize(
    ("feeds", "mention"),
    [
        ({"x": FEEDS["x"]}, '"shift"'),
        ({**FEEDS, "z": FEEDS["x"]}, 'no input "z"; it takes "x", "shift"'),
        ({**FEEDS, "x": np.zeros((2, 3))}, "float32"),
        ({**FEEDS, "x": np.zeros((2, 4), np.float32)}, "batch"),
        ({**FEEDS, "x": np.array(["text"])}, "expected float32"),
        ({**FEEDS, "x": np.zeros(2, "f4,i4")}, "records"),
    ],
)
def test_wrong_inputs(affine, feeds, mention):
    np.savez("in.npz", **feeds)
    assert mention in cli("run", affine, "--inputs", "in.npz", "--outputs", "out", status=1).stderr
    assert files_here() == ["in.npz"]


def test_surplus_input_in_a_folder(affine):
    save_folder("in", [*FEEDS.values(), FEEDS["x"]])
    assert "input_2.pb" in cli("run", affine, "--inputs", "in", status=1).stderr


GOOD_NPY = npy_bytes(FEEDS["x"])


@pytest.mark.parametrize(
    "contents",
    [
        *(GOOD_NPY[:length] for length in (0, 3, 7, 9, 40, len(GOOD_NPY) - 1)),
        GOOD_NPY.replace(b"(2, 3)", b"(-2,3)"),
        GOOD_NPY.replace(b"(2, 3), }" + b" " * 20, b"(9223372036854775807, 3)}    "),
        GOOD_NPY.replace(b"shape", b"shake"),
        GOOD_NPY.replace(b"'<f4'", b"''   "),
    ],
    ids=len,
)
def test_damaged_npy(affine, contents):
    Path("x.npy").write_bytes(contents)
    assert cli("run", affine, "--input", "x=x.npy", status=1).stderr.startswith("error: x.npy: ")


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-30], lambda data: data.replace(b"\x80?", b"\x81?")]
)
def test_damaged_npz(affine, damage):
    with zipfile.ZipFile("in.npz", "w") as archive:
        for name, array in FEEDS.items():
            archive.writestr(f"{name}.npy", npy_bytes(array))
    Path("in.npz").write_bytes(damage(Path("in.npz").read_bytes()))
    assert cli("run", affine, "--inputs", "in.npz", status=1).stderr.startswith("error: in.npz: ")


@pytest.mark.parametrize("command", ["run", "bench"])
def test_files_that_are_no_artifact(affine, command):
    Path("cut.so").write_bytes(affine.read_bytes()[:5000])
    for path in ("absent.so", "cut.so", affine.with_suffix(".onnx"), np._core._multiarray_umath.__file__):
        assert cli(command, path, status=1).stderr.startswith(f"error: {path}: ")


@pytest.mark.parametrize(
    "arguments",
    [
        ["--input", "x"],
        ["--inputs", "x.npy"],
        ["--inputs", "in.npz", "--outputs", "out.npy"],
        ["--inputs", "in.npz", "--outputs", "in.npz"],
        ["--threads", "0"],
    ],
)
def test_wrong_usage(affine, arguments):
    np.savez("in.npz", **FEEDS)
    cli("run", affine, *arguments, status=2)
    assert list(np.load("in.npz")) == list(FEEDS)


def test_a_failed_run_writes_nothing():
    np.save("index.npy", np.int64([3]))
    done = cli("run", build(LOOKUP), "--input", "index=index.npy", "--outputs", "out", status=1)
    assert "range" in done.stderr
    assert not os.path.exists("out")


@pytest.mark.parametrize("destination", ["out", "out.npz"])
def test_a_failed_write_leaves_no_output(destination):
    small_then_large = "two (float[n] x) => (float[1] total, float[n] y) { total = ReduceSum(x)  y = Neg(x) }"
    np.save("x.npy", np.ones(10_000, np.float32))
    artifact = build(small_then_large)
    before = files_here()
    options = {"status": 1, "preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))}
    cli("run", artifact, "--input", "x=x.npy", "--outputs", destination, **options)
    assert files_here() == before


def bench(artifact, *flags):
    return json.loads(cli("bench", artifact, "--json", "--runs", 4, *flags).stdout)


def test_bench_json(affine):
    result = bench(affine, "--threads", 1)
    assert (result["format"], result["version"]) == ("onnx-compile benchmark", 1)
    assert (result["threads"], result["runs"]) == (1, 4)
    assert 0 < result["run_seconds"]["min"] <= result["run_seconds"]["median"] <= result["run_seconds"]["p90"]
    assert result["inputs"][0] == {"name": "x", "type": "float32", "shape": [1, 3], "generated": True}


@pytest.mark.parametrize("flags", [["--dim", "batch=2"], ["--shapes", "x:2x3"], ["--input", "x=x.npy"]])
def test_bench_shapes(affine, flags):
    np.save("x.npy", FEEDS["x"])
    assert [value["shape"] for value in bench(affine, *flags)["inputs"]] == [[2, 3], [3]]


@pytest.mark.parametrize(
    ("flags", "mention"),
    [
        (["--dim", "length=2"], 'it has "batch"'),
        (["--shapes", "z:2"], 'no input "z"'),
        (["--shapes", "x:2x4"], '"x"'),
        (["--shapes", "x:2x3", "--dim", "batch=3"], "both 3 and 2"),
    ],
)
def test_bench_pins_that_do_not_fit(affine, flags, mention):
    assert mention in cli("bench", affine, *flags, status=1).stderr


def test_bench_finds_an_artifact_in_the_current_folder(affine):
    shutil.copy(affine, "here.so")
    assert re.search(r"median +[\d.]+ [mu]?s over 3 runs", cli("bench", "here.so", "--seconds", 0).stdout)


def test_bench_profile():
    layers, tokens, width = 4, 5, 32
    artifact = build(synthetic.transformer(layers, width))
    rows = bench(artifact, "--profile", "--shapes", f"input_ids:1x{tokens}")["profile"]
    matmuls = [row for row in rows if row["kind"] == "matmul"]
    # Four square projections and two of twice the size.
    assert sum(row["flops"] for row in matmuls) == layers * 2 * tokens * 8 * width * width
    assert all(row["calls"] % layers == 0 and row["nodes"] for row in matmuls)
    table = cli("bench", artifact, "--profile", "--runs", 1).stdout
    assert re.search(r"kernel +time +share +calls +GFLOP/s +of peak +GB/s +of peak +nodes", table)
    assert re.search(r"all +\S+ \S+ +100\.0%", table)
