"""Run test cases through the plug-in execution provider: each that ONNX Runtime passes alone must pass with it.

    python check_provider.py tests/cases --node-tests

The cases are those of check_cases.py. Even the smallest clusters are claimed, and the summary says how many cases ran
wholly in the plug-in.
"""

import argparse
import os
import sys
import tempfile
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import onnx
import onnxruntime

import plugin
from check_cases import Case, find_cases, read_value
from write_node_tests import cached_node_tests

FAILED = "FAILED"
FATAL_ERRORS_ONLY = 4


def check_results(case: Case, session: onnxruntime.InferenceSession) -> None:
    graph = onnx.load(case.model, load_external_data=False).graph
    constants = {initializer.name for initializer in graph.initializer}
    inputs = [value for value in graph.input if value.name not in constants]
    for data_set in case.data_sets:
        feeds = {value.name: read_value(data_set / f"input_{k}.pb", value.type) for k, value in enumerate(inputs)}
        case.compare(data_set, session.run(None, feeds), graph)


def check(case: Case) -> tuple[str, str]:
    """The outcome, and its details."""
    options = plugin.session_options(intra_op_num_threads=1, log_severity_level=FATAL_ERRORS_ONLY)
    try:
        check_results(case, onnxruntime.InferenceSession(case.model, options, providers=["CPUExecutionProvider"]))
    except Exception:
        return "fail in ONNX Runtime alone", ""
    try:
        with tempfile.TemporaryDirectory() as cache:
            session = plugin.open_session(case.model, options, min_cluster_size=0, cache_dir=cache, jobs=1)
            check_results(case, session)
    except Exception as error:
        return FAILED, " ".join(f"{type(error).__name__}: {error}".split())[:300]
    clusters, kept = plugin.assignment(session)
    if kept:
        return "pass, partly in the plug-in" if clusters else "pass, left to ONNX Runtime", " ".join(sorted(set(kept)))
    return "pass, wholly in the plug-in" if clusters else "pass, with no node left after folding", ""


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
    return int(FAILED in outcomes or "pass, wholly in the plug-in" not in outcomes)


if __name__ == "__main__":
    sys.exit(main())
