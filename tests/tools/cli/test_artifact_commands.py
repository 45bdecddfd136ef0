"""`inspect` on artifacts, and `run`, `bench` and `verify` with state, devices, external weights and low precision."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest

import synthetic
from helpers import AFFINE, build, cli, describe, save, scaling

DECODER = """
decoder (float[batch, new, 2] x, float[batch, past, 2] seen) => (float[batch, 2] sum, float[batch, all, 2] seen_next) {
    seen_next = Concat <axis = 1> (seen, x)
    axes = Constant <value_ints = [1]> ()
    sum = ReduceSum <keepdims = 0> (seen_next, axes)
}
"""
STATE = ["--state", "seen=seen_next", "--state-capacity", 64]


@pytest.mark.parametrize(
    ("name", "flags", "kind"),
    [
        ("a.so", [], "shared"),
        ("a.a", ["--emit", "static"], "static"),
        ("a.so", ["--mtriple", "aarch64-linux-gnu"], "shared"),
    ],
)
def test_inspect_reads_any_artifact(name, flags, kind):
    artifact = describe(build(DECODER, name, *STATE, *flags))
    assert (artifact["name"], artifact["kind"]) == ("a", kind)
    assert [(value["name"], value["shape"]) for value in artifact["inputs"]] == [("x", ["batch", "new", 2])]
    assert [value["name"] for value in artifact["outputs"] + artifact["states"]] == ["sum", "seen"]
    assert "--state seen=seen_next --state-capacity 64" in artifact["properties"]["options"]
    assert artifact["properties"]["compiler"] in cli("--version").stdout
    assert "float32[batch,new,2]" in cli("inspect", name).stdout


def test_inspect_reads_a_stripped_library_and_refuses_a_cut_one(affine):
    subprocess.run(["strip", affine, "-o", "stripped.so"], check=True)
    assert describe("stripped.so")["inputs"] == describe(affine)["inputs"]
    Path("cut.so").write_bytes(affine.read_bytes()[:5000])
    assert "cut.so: the library is cut off" in cli("inspect", "cut.so", status=1).stderr


def test_the_source_hash_follows_the_contents():
    builds = [build(scaling(2), "a.so"), build(scaling(2), "b.so", "--no-outline"), build(scaling(3), "c.so")]
    a, b, c = (describe(path)["properties"]["source_hash"] for path in builds)
    assert a == b != c


def test_devices_are_listed():
    devices = json.loads(cli("inspect", "--devices", "--json").stdout)["devices"]
    assert devices[0]["backend"] == "cpu"
    assert "opencl:0" in cli("inspect", "--devices").stdout


def test_run_carries_state_through_a_file():
    build(DECODER, "model.so", *STATE, "--weights", "external")
    np.savez("in.npz", x=np.float32([[[1, 2]]]))
    run = ["run", "model.so", "--inputs", "in.npz", "--outputs", "out.npz", "--save-state", "state.npz"]
    cli(*run)
    cli(*run, "--load-state", "state.npz")
    assert np.load("out.npz")["sum"].tolist() == [[2, 4]]
    assert np.load("state.npz")["seen"].tolist() == [[[1, 2], [1, 2]]]


@pytest.mark.parametrize("length", [0, 63])
def test_bench_starts_each_run_from_the_same_state(length):
    build(DECODER, "model.so", *STATE)
    assert json.loads(cli("bench", "model.so", "--runs", 100, "--state-length", length, "--json").stdout)["runs"] == 100
    assert "capacity" in cli("bench", "model.so", "--state-length", 64, status=1).stderr


def test_bench_gives_ceilings_and_a_trace():
    build(scaling(2))
    result = json.loads(cli("bench", "model.so", "--runs", 2, "--profile", "--trace", "t.json", "--json").stdout)
    assert min(result["ceilings"]["flops_per_second"], result["ceilings"]["bytes_per_second"]) > 0
    events = json.loads(Path("t.json").read_text())["traceEvents"]
    assert {event["name"] for event in events} == {"run", *(row["kernel"] for row in result["profile"])}
    assert events[0]["ts"] <= events[1]["ts"] <= events[0]["ts"] + events[0]["dur"]
    assert max(event.get("args", {}).get("flops", 0) for event in events) == 2 * 48 * 48


def test_a_device_is_chosen_at_load():
    assert "on opencl:99" in cli(save(AFFINE), "--target", "opencl:99", "--no-fallback").stdout
    assert "99" in cli("bench", "model.so", "--runs", 1, status=1).stderr
    cli("bench", "model.so", "--runs", 1, "--device", 0)


def test_verify_checks_the_state_too():
    assert "seen_next" in cli("verify", save(DECODER), *STATE).stdout


@pytest.mark.parametrize(
    "flags", [["--precision", "fp16"], ["--precision", "bf16"], ["--quantize-weights", "int8"]], ids=" ".join
)
def test_verify_allows_for_the_precision(flags):
    cli("verify", save(synthetic.transformer(1, width=64)), *flags)


def test_verify_converts_narrowed_inputs_and_outputs():
    Path("io.yaml").write_text("- {IOName: x, Precision: float16}\n- {IOName: y, Precision: bfloat16}\n")
    cli("verify", save(scaling(2)), "--io-precision", "io.yaml", "--weights", "external")
