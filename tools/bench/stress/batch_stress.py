"""Checks `onnx-compile batch` at scale: 200 models of which 20 are bad, killed at random moments, in two batches that
share a cache. Given more models, it also times an unchanged rerun over those."""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx

ROOT = Path(__file__).parents[3]
sys.path.insert(0, str(ROOT / "tools/python"))

import onnx_compile  # noqa: E402

WIDTHS = (16, 24, 40, 64, 72)


def weights_of(index: int) -> np.ndarray:
    return np.random.default_rng(index).standard_normal((32, WIDTHS[index % len(WIDTHS)]), dtype=np.float32)


def is_bad(index: int) -> bool:
    return index % 10 == 3


def export(folder: Path, index: int) -> None:
    fault = index // 10 % 4 if is_bad(index) else None
    weights = weights_of(index)
    node = onnx.helper.make_node("Unheard" if fault == 0 else "MatMul", ["x", "w"], ["y"])
    x = onnx.helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["batch", 31 if fault == 1 else 32])
    y = onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, ["batch", weights.shape[1]])
    graph = onnx.helper.make_graph([node], "linear", [x], [y], [onnx.numpy_helper.from_array(weights, "w")])
    path = folder / f"m{index:03}/model.onnx"
    path.parent.mkdir(parents=True)
    onnx.save(onnx.helper.make_model(graph), path, save_as_external_data=fault == 2, location="data")
    if fault == 2:
        path.with_name("data").unlink()
    if fault == 3:
        path.write_bytes(path.read_bytes()[:500])


def check_artifacts(folder: Path) -> int:
    """Runs all that are there, and counts them."""
    x = np.random.default_rng(0).standard_normal((3, 32), dtype=np.float32)
    paths = list(folder.glob("m*/model.so"))
    for path in paths:
        (y,) = onnx_compile.InferenceSession(path, threads=1).run(None, {"x": x})
        np.testing.assert_allclose(y, x @ weights_of(int(path.parent.name[1:])), rtol=1e-4, atol=1e-4)
    return len(paths)


def stress(program: str, scratch: Path, count: int, kills: int) -> None:
    for index in range(count):
        export(scratch / "in", index)
    outputs = [scratch / "a", scratch / "b"]

    def start_both() -> list[subprocess.Popen[bytes]]:
        command = [program, "batch", f"{scratch}/in", "--cache-dir", f"{scratch}/cache"]
        return [
            subprocess.Popen(
                [*command, "-o", out, "--report", f"{out}.json"], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
            )
            for out in outputs
        ]

    moments = random.Random(0)
    for lines in sorted(moments.sample(range(count), kills)):
        for process in start_both():
            # Some way into the batch, however fast the machine is.
            assert process.stderr
            for _ in range(lines):
                process.stderr.readline()
            time.sleep(moments.uniform(0, 0.1))
            process.kill()
            process.communicate()
        print("killed; right artifacts so far:", [check_artifacts(out) for out in outputs])
    for process in start_both():
        process.communicate()
        assert process.returncode == 1
    for out in outputs:
        jobs = json.loads(out.with_suffix(".json").read_text())["jobs"]
        assert [job["failed"] for job in jobs] == [is_bad(index) for index in range(count)]
        failed = [job for job in jobs if job["failed"]]
        assert all(job["status"] == "failed" and job["model"] in job["message"] for job in failed)
        assert check_artifacts(out) == count - len(failed)
        reused = sum(job["status"] == "up-to-date" for job in jobs)
        print(f"{out.name}: {count - len(failed)} right artifacts, {reused} of them reused; {len(failed)} errors")


def time_rerun(program: str, scratch: Path, models: list[str]) -> None:
    seconds = []
    for _ in range(2):
        start = time.perf_counter()
        subprocess.run(
            [program, "batch", *models, "-o", scratch / "out", "--cache-dir", scratch / "c", "-q"], check=True
        )
        seconds.append(time.perf_counter() - start)
    print(f"first run {seconds[0]:.2f} s, unchanged rerun {seconds[1]:.2f} s: {seconds[1] / seconds[0]:.0%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help="models or folders to time a rerun on")
    parser.add_argument("--program", default=str(ROOT / "build/bin/onnx-compile"))
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--kills", type=int, default=5)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.count > 0:
            stress(arguments.program, Path(scratch), arguments.count, arguments.kills)
        if arguments.models:
            time_rerun(arguments.program, Path(scratch), arguments.models)


if __name__ == "__main__":
    main()
