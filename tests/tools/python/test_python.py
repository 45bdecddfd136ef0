import ctypes
import gc
import os
import pickle
import signal
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from numpy.testing import assert_array_equal

import onnx_compile
import synthetic
from helpers import LOOKUP, affine_feeds, affine_outputs, build, identity
from onnx_compile import Error, InferenceSession, InvalidArgument, NodeArg

FEEDS = affine_feeds()


@pytest.fixture
def session(affine):
    return InferenceSession(affine, threads=2)


def assert_right(outputs, feeds):
    for output, expected in zip(outputs, affine_outputs(feeds).values(), strict=True):
        assert_array_equal(output, expected, strict=True)


def adder(amount):
    return f"adder (float x) => (float y) <float amount = {{{amount}}}> {{ y = Add(x, amount) }}"


def test_describes_inputs_and_outputs(session):
    assert session.get_inputs() == [NodeArg("x", "tensor(float)", ["batch", 3]), NodeArg("shift", "tensor(float)", [3])]
    assert [output.name for output in session.get_outputs()] == ["sum", "product"]


def test_shapes_change_between_runs(session):
    for batch in (2, 2, 0, 1000, 1001, 1):
        assert_right(session.run(None, affine_feeds(batch)), affine_feeds(batch))


@pytest.mark.parametrize("names", [["product"], ("product", "sum"), ["sum", "sum"]])
def test_chosen_outputs(session, names):
    assert_right(session.run([], FEEDS), FEEDS)
    assert_array_equal(session.run(names, FEEDS), [affine_outputs(FEEDS)[name] for name in names])


def test_any_layout_of_an_input(session):
    x = FEEDS["x"]
    unaligned = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(x.shape)
    for same in (np.asfortranarray(x), x.repeat(2, axis=1)[:, ::2], x.astype(">f4"), unaligned, x.tolist()):
        assert_right(session.run(None, {**FEEDS, "x": same}), FEEDS)


def test_a_steady_loop_copies_no_input_and_allocates_no_output(session):
    feeds = affine_feeds(100_000)
    feeds["x"].flags.writeable = False
    for _ in range(2):
        outputs = session.run(None, feeds)
    tracemalloc.start()
    for _ in range(3):
        outputs = session.run(None, feeds)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < feeds["x"].nbytes / 10
    assert_right(outputs, feeds)


@pytest.mark.parametrize("keep", [lambda array: array, lambda array: array[1:].T, memoryview])
def test_outputs_outlive_later_runs_and_the_session(affine, keep):
    session = InferenceSession(affine)
    feeds = [{**FEEDS, "shift": np.full(3, step, np.float32)} for step in range(6)]
    kept = [keep(session.run(None, feed)[0]) for feed in feeds]
    del session
    gc.collect()
    for output, feed in zip(kept, feeds, strict=True):
        assert_array_equal(output, keep(affine_outputs(feed)["sum"]))


def test_outputs_feed_the_next_run(session):
    x = FEEDS["x"]
    for _ in range(5):
        x = session.run(None, {**FEEDS, "x": x})[0]
    assert_array_equal(x, FEEDS["x"] + 5 * FEEDS["shift"])


def test_output_whose_size_depends_on_data():
    session = InferenceSession(build("where (float[n] x) => (int64[1, m] y) { y = NonZero(x) }"))
    found = [session.run(None, {"x": x})[0] for x in ([0, 1, 1], [1, 0, 0], [0, 0, 0])]
    assert [indices.tolist() for indices in found] == [[[1, 2]], [[0]], [[]]]


def test_large_output_whose_size_depends_on_data():
    session = InferenceSession(build("where (float[n] x) => (int64[1, m] y) { y = NonZero(x) }"), threads=3)
    x = np.arange(100_001, dtype=np.float32) % 3
    assert_array_equal(session.run(None, {"x": x})[0], np.nonzero(x))


def test_empty_output_with_a_dimension_that_depends_on_data():
    model = "best (float[0, 5] x, int64[1] k) => (float[0, m] y, int64[0, m] at) { y, at = TopK(x, k) }"
    feeds = {"x": np.zeros((0, 5), np.float32), "k": np.array([2])}
    assert [y.shape for y in InferenceSession(build(model)).run(None, feeds)] == [(0, 2), (0, 2)]


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint64, np.float16, ml_dtypes.bfloat16, ml_dtypes.int4])
@pytest.mark.parametrize("values", [5, [], [1, 0, -3]])
def test_element_types(dtype, values):
    array = np.array(values).astype(dtype)
    session = InferenceSession(build(identity(onnx.helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)))
    assert_array_equal(session.run(None, {"x": array})[0], array, strict=True)


def test_narrow_elements_reach_the_model_in_order():
    session = InferenceSession(build("widen (int4[3] x) => (float[3] y) { y = Cast<to = 1>(x) }"))
    assert session.run(None, {"x": np.array([1, -8, 7], ml_dtypes.int4)})[0].tolist() == [1, -8, 7]


@pytest.mark.parametrize(
    ("names", "feeds", "message"),
    [
        (None, {"x": FEEDS["x"]}, "no value is given for 'shift'"),
        (None, {**FEEDS, "z": 1}, "no input 'z'; it takes 'x', 'shift'"),
        (None, {**FEEDS, "x": np.zeros((2, 3))}, "'x' has type float64, expected float32"),
        (None, {**FEEDS, "x": None}, "'x' has type object"),
        (None, {**FEEDS, "x": np.zeros((2, 4), np.float32)}, "batch"),
        (["total"], FEEDS, "no output 'total'; it gives 'sum', 'product'"),
        ("sum", FEEDS, "list of names"),
    ],
)
def test_wrong_arguments_leave_the_session_usable(session, names, feeds, message):
    session.run(None, FEEDS)
    with pytest.raises(InvalidArgument, match=message):
        session.run(names, feeds)
    assert_right(session.run(None, FEEDS), FEEDS)


def test_a_failed_run_leaves_the_session_usable():
    session = InferenceSession(build(LOOKUP))
    with pytest.raises(Error, match="range"):
        session.run(None, {"index": [3]})
    with pytest.raises(InvalidArgument, match="expected int64"):
        session.run(None, {"index": [1.5]})
    assert session.run(None, {"index": [-1]})[0].tolist() == [30]


def test_files_that_are_no_artifact(affine):
    with pytest.raises(FileNotFoundError):
        InferenceSession("absent.so")
    Path("renamed.so").write_bytes(affine.with_suffix(".onnx").read_bytes())
    with pytest.raises(Error, match="not a compiled model"):
        InferenceSession("renamed.so")
    with pytest.raises(Error, match="not written by onnx-compile"):
        InferenceSession(np._core._multiarray_umath.__file__)
    for length in (100, 5000):
        Path("cut.so").write_bytes(affine.read_bytes()[:length])
        with pytest.raises(Error, match="cut short"):
            InferenceSession("cut.so")


@pytest.mark.parametrize(("triple", "name"), [("wasm32", "affine.wasm"), ("x86_64-windows", "affine.dll")])
def test_a_library_for_another_system_is_named_for_it_and_does_not_open(affine, triple, name):
    assert onnx_compile.compile(affine.with_suffix(".onnx"), mtriple=triple).name == name
    with pytest.raises(Error, match="which this machine is not"):
        InferenceSession(Path(name).rename("nameless"))


def test_wrong_use_of_a_session(affine, session):
    with pytest.raises(InvalidArgument, match="threads"):
        InferenceSession(affine, threads=-1)
    with pytest.raises(TypeError, match="open the library again"):
        pickle.dumps(session)


def test_reopening_after_a_recompile_gives_the_new_model():
    ctypes.CDLL(str(build(adder(-1)).absolute()))
    sessions = []
    for amount in range(4):
        sessions.append(InferenceSession(build(adder(amount))))
        InferenceSession("model.so")
    assert [session.run(None, {"x": 0})[0] for session in sessions] == [0, 1, 2, 3]


def test_a_dropped_session_releases_its_library():
    path = str(build(synthetic.transformer(1, width=128)).resolve())
    session = InferenceSession(path, threads=4)
    session.run(None, synthetic.transformer_feeds(8, 64))
    assert path in Path("/proc/self/maps").read_text()
    del session
    assert path not in Path("/proc/self/maps").read_text()


@pytest.mark.parametrize("threads", [1, 2])
def test_several_threads_share_a_session(affine, threads):
    session = InferenceSession(affine, threads=threads)
    feeds = [affine_feeds(batch) for batch in range(5000, 5200)]
    with ThreadPoolExecutor(4) as pool:
        for outputs, feed in zip(pool.map(lambda feed: session.run(None, feed), feeds), feeds, strict=True):
            assert_right(outputs, feed)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_works_after_a_fork_in_the_middle_of_another_threads_run(session):
    feeds, stop = affine_feeds(200_000), threading.Event()

    def keep_running():
        while not stop.is_set():
            session.run(None, feeds)

    def exit_status_of_child():
        if child := os.fork():
            return os.waitpid(child, 0)[1]
        try:
            signal.alarm(120)  # A deadlock fails the test instead of hanging it.
            assert_right(session.run(None, feeds), feeds)
            os._exit(0)
        finally:
            os._exit(1)

    session.run(None, feeds)
    with ThreadPoolExecutor(1) as pool:
        background = pool.submit(keep_running)
        try:
            assert [exit_status_of_child() for _ in range(4)] == [0] * 4
        finally:
            stop.set()
        background.result()
