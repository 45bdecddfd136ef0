"""Tensors, threads and lifetimes."""

import contextlib
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from provider_helpers import INTERRUPTED, assert_agrees, dense, floats, model_of, operators, run_script

from plugin import open_session, session_options


def test_strings_and_sizes_that_depend_on_data():
    model = model_of("""varied (string[n] words, bool[n] keep) => (string[k] kept, int64[1, k] places) {
        doubled = StringConcat(words, words)
        places = NonZero(keep)
        axes = Constant<value_ints = [0]>()
        flat = Squeeze(places, axes)
        kept = Gather(doubled, flat)
    }""")
    session = open_session(model)
    assert operators(session)[1] == []
    for keep in [True, False, True], [False] * 3, [True] * 3:
        assert_agrees(session, model, words=np.array(["grüß", "x", ""], object), keep=np.array(keep))


def test_bound_buffers_are_used_even_if_they_overlap_or_are_not_aligned():
    session = open_session(dense())
    expected = np.maximum(floats(4, 16) @ floats(16, 16, seed=1), 0)
    odd = np.zeros(4 * 16 * 4 + 1, np.uint8)[1:].view(np.float32).reshape(4, 16)
    same = floats(4, 16)
    for x, y in (floats(4, 16), np.zeros((4, 16), np.float32)), (same, same), (odd, np.zeros((4, 16), np.float32)):
        x[:] = floats(4, 16)
        binding = session.io_binding()
        binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
        binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
        session.run_with_iobinding(binding)
        np.testing.assert_allclose(y, expected, atol=1e-5)


def test_a_failed_run_names_the_node_and_leaves_the_session_usable():
    session = open_session(
        model_of("""lookup (int64[n] index) => (float[n] y) <float[3] table = {10, 20, 30}> {
            [pick] y = Gather(table, index)
        }"""),
        session_options(log_severity_level=4),
    )
    with pytest.raises(Exception, match='node "pick": an index is out of range'):
        session.run(None, {"index": np.array([3])})
    assert session.run(None, {"index": np.array([2, 0])})[0].tolist() == [30, 10]


def threads():
    return set(os.listdir("/proc/self/task"))


def ticks_of(thread):
    fields = Path(f"/proc/self/task/{thread}/stat").read_text().rpartition(")")[2].split()
    return int(fields[11]) + int(fields[12])


@pytest.mark.parametrize("count", [1, 2, 5])
def test_kernels_run_on_the_hosts_threads_and_no_others(count):
    before = threads()
    options = session_options({"session.intra_op.allow_spinning": "0"}, intra_op_num_threads=count)
    session = open_session(dense(256), options)
    x = floats(512, 256)
    session.run(None, {"x": x})
    workers = threads() - before
    assert len(workers) == count - 1
    if workers and len(os.sched_getaffinity(0)) > 1:
        # They do not spin, so they use time only if they are given work.
        assert any(session.run(None, {"x": x}) and sum(map(ticks_of, workers)) > 2 for _ in range(5000))
    assert_agrees(session, dense(256), x=x)


def test_runs_may_overlap():
    session = open_session(INTERRUPTED, session_options(intra_op_num_threads=2, log_severity_level=3))
    together = threading.Barrier(6)

    def serve(seed):
        x, w = floats(400 + 100 * seed, 16, seed=seed), floats(16, 16)
        hidden = np.maximum(x @ w, 0)
        together.wait()
        for _ in range(30):
            np.testing.assert_allclose(session.run(None, {"x": x})[0], hidden @ w - hidden, rtol=1e-4, atol=1e-3)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(serve, range(6)))


def test_sessions_of_one_model_close_in_any_order():
    first, second = open_session(dense()), open_session(dense())
    del first
    assert_agrees(second, dense(), x=floats(2, 16))


def test_a_session_outlives_the_registration_and_the_interpreter():
    run_script("""
        import signal
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        closed, kept = plugin.open_session(dense()), plugin.open_session(INTERRUPTED)
        assert len(operators(kept)[0]) == 2
        onnxruntime.unregister_execution_provider_library("OnnxCompileExecutionProvider")
        assert_agrees(closed, dense(), x=floats(2, 16))
        del closed
        plugin.register.cache_clear()
        again = plugin.open_session(dense())
        assert_agrees(again, dense(), x=floats(2, 16))
    """)


def test_200_sessions_leak_nothing():
    run_script("""
        import ctypes, os

        class Heap(ctypes.Structure):
            _fields_ = [(name, ctypes.c_size_t) for name in "a b c d mapped e f used g h".split()]

        heap = ctypes.CDLL(None).mallinfo2
        heap.restype = Heap
        model, x = dense(), floats(4, 16)

        def after(sessions):
            for _ in range(sessions):
                session = plugin.open_session(model, plugin.session_options(intra_op_num_threads=2))
                assert operators(session)[1] == []
                session.run(None, {"x": x})
                del session
            with open("/proc/self/maps") as maps:
                mappings = len(maps.readlines())
            files, threads = (len(os.listdir(f"/proc/self/{name}")) for name in ("fd", "task"))
            return heap().used + heap().mapped, mappings, files, threads

        before = after(20)
        heap_bytes, mappings, *others = (late - early for early, late in zip(before, after(200)))
        # The allocator's own caches vary a little. A leak of 100 bytes in each session would exceed this.
        assert heap_bytes < 20_000 and mappings < 10 and others == [0, 0], (heap_bytes, mappings, others)
    """)


@pytest.mark.parametrize("seed", [1, 2])
def test_a_constant_that_the_session_replaces_must_be_the_compiled_one(seed):
    replacement = onnxruntime.OrtValue.ortvalue_from_numpy(floats(16, 16, seed=seed))
    options = session_options(log_severity_level=4)
    options.add_initializer("w", replacement)
    session = open_session(dense(seed=1), options)
    for _ in range(2):
        with pytest.raises(Exception, match='"w" was replaced') if seed != 1 else contextlib.nullcontext():
            assert_agrees(session, dense(seed=1), x=floats(2, 16))


def test_the_check_of_constants_can_be_left_out():
    assert_agrees(open_session(dense(), check_constants=0), dense(), x=floats(2, 16))


def test_a_scalar_may_come_as_a_vector():
    model = model_of("scaled (float[4] x, float factor) => (float[4] y) { y = Mul(x, factor) }")
    session = open_session(model)
    assert operators(session) == ([["Mul"]], [])
    for factor in np.array(2, np.float32), np.array([3], np.float32):
        assert_agrees(session, model, x=floats(4), factor=factor)
