"""Run test cases through the plug-in execution provider: each that ONNX Runtime passes alone must pass with it.

    python check_provider.py tests/cases --node-tests

The cases are those of check_cases.py. Even the smallest clusters are claimed, and the summary says how many cases ran
wholly in the plug-in.
"""

import argparse
import ctypes
import os
import resource
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any

import onnx
import onnxruntime
from onnx import numpy_helper

import plugin
from check_cases import Case, find_cases, read_value
from write_node_tests import cached_node_tests

FAILED = "FAILED"
WHOLLY_CLAIMED = "pass, wholly in the plug-in"
FATAL_ERRORS_ONLY = 4
# On some cases, ONNX Runtime would take all the machine's memory.
MOST_BYTES = 4 << 30


def is_beyond_numpy(value: onnx.ValueInfoProto) -> bool:
    return value.type.tensor_type.elem_type >= onnx.TensorProto.BFLOAT16


def run_on_bytes(session: onnxruntime.InferenceSession, feeds: dict[str, Any], graph: onnx.GraphProto) -> list[Any]:
    """For the types that `run` cannot take or give."""
    values = {}
    for name, array in feeds.items():
        tensor = numpy_helper.from_array(array)
        values[name] = onnxruntime.OrtValue.ortvalue_from_shape_and_type(list(tensor.dims), tensor.data_type)
        ctypes.memmove(values[name].data_ptr(), tensor.raw_data, len(tensor.raw_data))
    results = []
    for value, declared in zip(session.run_with_ort_values(None, values), graph.output, strict=True):
        data = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
        tensor = onnx.TensorProto(data_type=declared.type.tensor_type.elem_type, dims=value.shape(), raw_data=data)
        results.append(numpy_helper.to_array(tensor))
    return results


def check_results(case: Case, session: onnxruntime.InferenceSession) -> None:
    graph = onnx.load(case.model, load_external_data=False).graph
    constants = {initializer.name for initializer in graph.initializer}
    inputs = [value for value in graph.input if value.name not in constants]
    needs_bytes = any(map(is_beyond_numpy, [*inputs, *graph.output]))
    for data_set in case.data_sets:
        feeds = {value.name: read_value(data_set / f"input_{k}.pb", value.type) for k, value in enumerate(inputs)}
        case.compare(data_set, run_on_bytes(session, feeds, graph) if needs_bytes else session.run(None, feeds), graph)


def run_case(case: Case, with_plugin: bool) -> tuple[str, str]:
    """The outcome, and its details."""
    resource.setrlimit(resource.RLIMIT_AS, (MOST_BYTES, MOST_BYTES))
    options = plugin.session_options(intra_op_num_threads=1, log_severity_level=FATAL_ERRORS_ONLY)
    try:
        if not with_plugin:
            check_results(case, onnxruntime.InferenceSession(case.model, options, providers=["CPUExecutionProvider"]))
            return "pass", ""
        with tempfile.TemporaryDirectory() as cache:
            session = plugin.open_session(case.model, options, min_cluster_size=0, cache_dir=cache, jobs=1)
            check_results(case, session)
    except Exception as error:
        return FAILED, " ".join(f"{type(error).__name__}: {error}".split())[:300]
    clusters, kept = plugin.assignment(session)
    if kept:
        return "pass, partly in the plug-in" if clusters else "pass, left to ONNX Runtime", " ".join(sorted(set(kept)))
    return WHOLLY_CLAIMED if clusters else "pass, with no node left after folding", ""


def run_apart(case: Case, with_plugin: bool) -> tuple[str, str]:
    """Some cases crash ONNX Runtime."""
    try:
        with ProcessPoolExecutor(1) as process:
            return process.submit(run_case, case, with_plugin).result()
    except BrokenProcessPool:
        return FAILED, "the process crashed"


def check(case: Case) -> tuple[str, str]:
    if run_apart(case, with_plugin=False)[0] == FAILED:
        return "fail in ONNX Runtime alone", ""
    return run_apart(case, with_plugin=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="*", type=Path)
    parser.add_argument("--node-tests", action="store_true")
    parser.add_argument("--only", default="", help="keep the cases whose name contains this")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take a sample of every Nth case")
    parser.add_argument("--verbose", action="store_true", help="list the operators that ONNX Runtime keeps")
    args = parser.parse_args()

    roots = args.folders + ([cached_node_tests()] if args.node_tests else [])
    cases = [Case(folder, "", []) for root in roots for folder in find_cases(root) if args.only in folder.name]
    cases = [case for case in cases if case.data_sets and "mention" not in case.facts][:: args.every]
    if not cases:
        parser.error("no cases found")
    outcomes = Counter()
    with ProcessPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for case, (outcome, details) in zip(cases, pool.map(check, cases), strict=True):
            outcomes[outcome] += 1
            if outcome == FAILED or (details and args.verbose):
                print(f"{case.folder.name}: {outcome}: {details}", flush=True)
    for outcome, count in outcomes.most_common():
        print(f"{count:5} {outcome}")
    return int(FAILED in outcomes or WHOLLY_CLAIMED not in outcomes)


if __name__ == "__main__":
    sys.exit(main())
