"""Compile a model, and check its results and its speed against the installed ONNX Runtime.

`onnx-compile compare` runs this module, and its --help lists the options. Those that are not known here are for the
compiler.
"""

import argparse
import importlib.util
import itertools
import json
import math
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from . import __version__
from ._compile import compile
from ._errors import Error, InvalidArgument
from ._model_file import read_operators_and_weight_types
from ._providers import CPU, CUDA
from ._sample_inputs import Feeds, parse_sizes, read_inputs, seed_inputs
from ._session import InferenceSession
from ._values import Port

_FAILED, _WRONG_USAGE, _MISMATCH, _TOO_SLOW = 1, 2, 3, 4
_OURS, _THEIRS = "onnx_compile", "onnxruntime"
# Those of `verify` for float32, and by ONNX's number for float16 and bfloat16.
_MAX_ERROR = 1e-3
_MAX_ERRORS_OF_TYPES = {10: 1e-2, 16: 5e-2}
# Either side may round the other operand of such weights to 8 bits.
_QUANTIZED_WEIGHTS, _MAX_ERROR_OF_QUANTIZED_WEIGHTS = {"DequantizeLinear", "MatMulNBits"}, 5e-2
# A value that rounds the other way grows through such a model. With and without its graph optimizations, ONNX Runtime
# differs from itself by up to 0.13 on a quantized MiniLM.
_QUANTIZERS = {"QuantizeLinear", "DynamicQuantizeLinear", "DynamicQuantizeMatMul", "DynamicQuantizeLSTM"}
_MAX_ERROR_OF_QUANTIZERS = 0.25
# For integers the error is the share that is wrong, and a quarter of the labels is not rounding.
_MAX_ERROR_OF_INTEGERS = 5e-2
# Masks are -10,000 or less. The gap tells them from the upper end of an output whose values are simply large.
_LEAST_HUGE, _GAP_BELOW_HUGE = 5e3, 32
_ROUNDS = 5
# ONNX Runtime's threads spin for a while after a run, which must not fall into our time.
_PAUSE_SECONDS = 0.15
_LOG_NOTHING = 4


class _Peer:
    """A session of ONNX Runtime, whose failures are Errors."""

    def __init__(self, model: str, threads: int, dims: dict[str, int], on_cuda: bool) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, _LOG_NOTHING
        for name, size in dims.items():
            options.add_free_dimension_override_by_name(name, size)
        providers = [CUDA, CPU] if on_cuda and CUDA in onnxruntime.get_available_providers() else [CPU]
        start = time.perf_counter()
        try:
            self.session = onnxruntime.InferenceSession(model, options, providers)
        except Exception as error:  # Its exceptions have no other base.
            raise Error(f"{model}: it compiles, but ONNX Runtime cannot load it: {error}") from None
        self.load_seconds = time.perf_counter() - start
        self.version: str = onnxruntime.__version__
        self.runtime_bytes = os.path.getsize(onnxruntime.capi.onnxruntime_pybind11_state.__file__)

    def run(self, names: list[str] | None, feeds: Feeds) -> list[Any]:
        try:
            return list(self.session.run(names, feeds))
        except Exception as error:
            raise Error(f"ONNX Runtime refuses the inputs: {error}") from None


def _tensors_in(value: Any) -> list[np.ndarray]:
    if isinstance(value, dict):
        return [np.array(sorted(value)), np.array([value[key] for key in sorted(value)])]
    if isinstance(value, list):
        return [tensor for item in value for tensor in _tensors_in(item)]
    return [] if value is None else [value]


def _is_exact(tensor: np.ndarray) -> bool:
    return tensor.dtype.kind in "biuOSU"


def _has_finite_element(value: Any) -> bool:
    return any(tensor.size if _is_exact(tensor) else np.isfinite(tensor).any() for tensor in _tensors_in(value))


def _relative_error(got: np.ndarray, expected: np.ndarray) -> float:
    scale = np.abs(expected).max(initial=0) or 1  # So that the squares cannot overflow.
    return float(np.linalg.norm((got - expected) / scale) / (np.linalg.norm(expected / scale) or 1))


def _groups_by_magnitude(values: np.ndarray) -> list[np.ndarray]:
    """Masks that set huge values apart from the rest, whose errors they would hide in one norm."""
    sizes = np.abs(values)
    huge = np.unique(sizes[sizes >= _LEAST_HUGE])
    below = np.append(sizes[sizes < _LEAST_HUGE].max(initial=0), huge)[:-1]
    edges = [0, *huge[huge / _GAP_BELOW_HUGE > below], math.inf]
    return [(low <= sizes) & (sizes < high) for low, high in itertools.pairwise(edges)]


def _tensor_error(got: np.ndarray, expected: np.ndarray) -> float:
    if got.shape != expected.shape:
        return math.inf
    if _is_exact(expected):
        return float(np.count_nonzero(got != expected) / max(expected.size, 1))
    got, expected = got.astype(float), expected.astype(float)
    finite = np.isfinite(expected)
    if not np.isfinite(got[finite]).all() or not np.array_equal(got[~finite], expected[~finite], equal_nan=True):
        return math.inf
    got, expected = got[finite], expected[finite]
    return max(_relative_error(got[group], expected[group]) for group in _groups_by_magnitude(expected))


def error_of(got: Any, expected: Any) -> float:
    """For floats, the norm of the difference over that of `expected`, and else the share of elements that differ."""
    ours, theirs = _tensors_in(got), _tensors_in(expected)
    return max(map(_tensor_error, ours, theirs), default=0.0) if len(ours) == len(theirs) else math.inf


def _median_seconds(run: Callable[[], object], seconds: float) -> float:
    time.sleep(min(_PAUSE_SECONDS, seconds))
    run()
    times: list[float] = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or not times:
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def _take_turns(runs: Sequence[Callable[[], object]], seconds: float) -> list[float]:
    """Each one's latency. With turns, a machine that is busy for a while slows all alike."""
    rounds = [[_median_seconds(run, seconds / _ROUNDS / len(runs)) for run in runs] for _ in range(_ROUNDS)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def _shape_of(value: Any) -> list[int] | None:
    return list(value.shape) if isinstance(value, np.ndarray) else None


def _default_max_error(model: str) -> tuple[float, str]:
    """With what the model does that makes it larger than for float32."""
    operators, weight_types = read_operators_and_weight_types(model)
    if operators & _QUANTIZERS:
        return _MAX_ERROR_OF_QUANTIZERS, "quantizes its activations"
    if operators & _QUANTIZED_WEIGHTS:
        return _MAX_ERROR_OF_QUANTIZED_WEIGHTS, "has quantized weights"
    limit = max((_MAX_ERRORS_OF_TYPES.get(code, _MAX_ERROR) for code in weight_types), default=_MAX_ERROR)
    return limit, "has weights of 16 bits" if limit > _MAX_ERROR else ""


def _max_error_of(output: Port, of_model: float) -> float:
    if "float" in output.onnx_type or "double" in output.onnx_type:
        return max(of_model, _MAX_ERRORS_OF_TYPES.get(output.code, of_model))
    return min(of_model, _MAX_ERROR_OF_INTEGERS)


def _judge(session: InferenceSession, feeds: Feeds, expected: list[Any], limits: list[float]) -> list[dict[str, Any]]:
    results = session.run(None, feeds)
    errors = map(error_of, results, expected)
    return [
        {
            "name": output.name,
            "type": output.type,
            "shape": _shape_of(result),
            "error": error if error < math.inf else None,
            "max_error": limit,
            "agrees": error <= limit,
        }
        for output, result, error, limit in zip(session.get_outputs(), results, errors, limits, strict=True)
    ]


def _measure(args: argparse.Namespace, flags: list[str], folder: Path) -> dict[str, Any]:
    dims, shapes = parse_sizes(args.dim, args.shapes)
    if not args.dynamic:
        flags = [*flags, *(f"--dim={text}" for text in args.dim), *(f"--shapes={text}" for text in args.shapes)]
    library = compile(args.model, folder / "model.so", flags=flags, report=folder / "report.json")
    report = json.loads((folder / "report.json").read_bytes())
    start = time.perf_counter()
    session = InferenceSession(library, threads=args.threads, seed=args.seed)
    load_seconds = time.perf_counter() - start
    threads, target, ports = session._idle[0].threads, report["target"]["backend"], session._inputs
    if args.dynamic and (unknown := dims.keys() - {size for port in ports for size in port.shape}):
        raise InvalidArgument(f"no input has a dimension {min(unknown)!r}")
    if unknown := shapes.keys() - {port.name for port in ports}:
        raise InvalidArgument(f"the model has no input {min(unknown)!r}")
    peer = _Peer(args.model, threads, {} if args.dynamic else dims, on_cuda=target == "cuda")
    if {(port.name, port.onnx_type) for port in ports} != {(arg.name, arg.type) for arg in peer.session.get_inputs()}:
        raise InvalidArgument("these options change the model's inputs, so that it cannot be compared")
    given = read_inputs(ports, args.inputs, args.input)
    feeds = seed_inputs(ports, given, dims, shapes, args.seed, lambda feeds: peer.run(None, feeds))
    notes = ["the model draws random numbers, which differ from ONNX Runtime's"] if session._is_random else []
    limits = [args.max_error] * len(session._outputs)
    if args.max_error is None:
        limit, reason = _default_max_error(args.model)
        limits = [_max_error_of(port, limit) for port in session._outputs]
        notes += [f"the model {reason}, so an error of up to {limit:g} is taken for rounding"] if reason else []
    expected = peer.run([port.name for port in session._outputs], feeds)
    outputs = _judge(session, feeds, expected, limits)
    notes += [
        f"ONNX Runtime's {port.name!r} has no finite element, so no number in it was checked; try other --inputs"
        for port, value in zip(session._outputs, expected, strict=True)
        if not _has_finite_element(value)
    ]
    # Both are called as most programs call them, unless --outputs has left some out.
    names = [output["name"] for output in outputs] if len(outputs) < len(peer.session.get_outputs()) else None
    ours, theirs = _take_turns([lambda: session.run(None, feeds), lambda: peer.session.run(names, feeds)], args.seconds)
    return {
        "format": "onnx-compile comparison",
        "version": 1,
        "compiler": __version__,
        "model": args.model,
        "threads": threads,
        "inputs": [
            {
                "name": port.name,
                "type": port.onnx_type,
                "shape": _shape_of(feeds[port.name]),
                "seeded": port.name not in given,
            }
            for port in ports
            if port.name in feeds
        ],
        "outputs": outputs,
        _OURS: {
            "target": target,
            "run_seconds": ours,
            "load_seconds": load_seconds,
            "compile_seconds": report["seconds"],
            "model_bytes": sum(os.path.getsize(path) for path in (library, report["weights_file"]) if path),
            "runtime_bytes": 0,
        },
        _THEIRS: {
            "version": peer.version,
            "provider": peer.session.get_providers()[0],
            "run_seconds": theirs,
            "load_seconds": peer.load_seconds,
            "model_bytes": sum(map(os.path.getsize, report["sources"])),
            "runtime_bytes": peer.runtime_bytes,
        },
        "speed_up": theirs / ours,
        "warnings": report["warnings"] + notes,
    }


def _in_units(amount: float, units: dict[str, float]) -> str:
    """`units` go from the largest to the smallest."""
    unit = next((unit for unit, size in units.items() if amount >= size), [*units][-1])
    return f"{amount / units[unit]:.{1 if amount >= 10 * units[unit] else 2}f} {unit}"


def _seconds(seconds: float) -> str:
    return _in_units(seconds, {"s": 1, "ms": 1e-3, "us": 1e-6})


def _bytes(count: int) -> str:
    return _in_units(count, {"GB": 1e9, "MB": 1e6, "kB": 1e3}) if count else "none"


def _print_table(rows: list[list[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())
    print()


def _value_row(role: str, value: dict[str, Any], remark: str) -> list[str]:
    name = value["name"] if value["name"].isprintable() else ascii(value["name"])
    return [role, name, value["type"] + ("" if value["shape"] is None else f" {value['shape']}"), remark]


def _verdict(output: dict[str, Any]) -> str:
    if output["error"] is None:
        return "DIFFERS in its shape, or in NaNs or infinities"
    if output["agrees"]:
        return f"agrees, with an error of {output['error']:.1e}"
    return f"DIFFERS by {output['error']:.1e}, where {output['max_error']:.1e} is allowed"


def _print_comparison(result: dict[str, Any]) -> None:
    inputs = [_value_row("input", value, "seeded" if value["seeded"] else "given") for value in result["inputs"]]
    if rows := inputs + [_value_row("output", value, _verdict(value)) for value in result["outputs"]]:
        _print_table(rows)
    ours, theirs = result[_OURS], result[_THEIRS]
    _print_table(
        [
            ["", f"onnx-compile {result['compiler']}", f"ONNX Runtime {theirs['version']}"],
            ["runs on", ours["target"], theirs["provider"]],
            ["latency", _seconds(ours["run_seconds"]), _seconds(theirs["run_seconds"])],
            ["load", _seconds(ours["load_seconds"]), _seconds(theirs["load_seconds"])],
            ["compile", _seconds(ours["compile_seconds"]), "none"],
            ["model", _bytes(ours["model_bytes"]), _bytes(theirs["model_bytes"])],
            ["runtime", _bytes(ours["runtime_bytes"]), _bytes(theirs["runtime_bytes"])],
        ]
    )
    threads = f"{result['threads']} thread{'s' * (result['threads'] > 1)}"
    print(f"onnx-compile is {result['speed_up']:.2f} times as fast, on {threads}")


def _not_negative(kind: Callable[[str], float]) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not 0 <= kind(text) < math.inf:
            raise ValueError(text)
        return kind(text)

    return number


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("onnx-compile compare", description=__doc__, allow_abbrev=False)
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("--inputs")
    for name in ("--input", "--dim", "--shapes"):
        parser.add_argument(name, action="append", default=[])
    for name in ("--dynamic", "--json"):
        parser.add_argument(name, action="store_true")
    for name in ("--seed", "--threads"):
        parser.add_argument(name, type=_not_negative(int), default=0)
    for name, default in (("--seconds", 2), ("--max-error", None), ("--min-speed-up", 0)):
        parser.add_argument(name, type=_not_negative(float), default=default)
    return parser


def _fail(status: int, message: object) -> int:
    sys.stdout.flush()
    print(f"error: {str(message).removeprefix('error: ')}", file=sys.stderr)
    return status


def main(arguments: Sequence[str] | None = None) -> int:
    args, flags = _parser().parse_known_args(arguments)
    if not importlib.util.find_spec(_THEIRS):
        return _fail(_FAILED, f"compare needs ONNX Runtime; run `{sys.executable} -m pip install onnxruntime`")
    try:
        with tempfile.TemporaryDirectory() as folder:
            result = _measure(args, flags, Path(folder))
    except InvalidArgument as error:
        return _fail(_WRONG_USAGE, error)
    except (Error, OSError, MemoryError) as error:
        return _fail(_FAILED, error)
    for warning in result["warnings"]:
        print(f"warning: {warning}", file=sys.stderr)
    if args.json:
        print(json.dumps(result, indent=2))
    else:
        _print_comparison(result)
    if not all(output["agrees"] for output in result["outputs"]):
        hint = "if options that round are the cause, set --max-error; else `onnx-compile verify` can find the node"
        return _fail(_MISMATCH, f"{args.model}: the results differ from ONNX Runtime's\nhint: {hint}")
    if result["speed_up"] < args.min_speed_up:
        return _fail(_TOO_SLOW, f"{args.model}: the speed-up is {result['speed_up']:.2f}, below {args.min_speed_up:g}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
