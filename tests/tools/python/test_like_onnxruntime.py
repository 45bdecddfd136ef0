"""Each program here runs with `ort` as onnxruntime and as onnx_compile, and must give the same."""

import json
import queue
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

import onnx_compile
from helpers import AFFINE, affine_feeds, save

SHAPES = """
shapes (float[?, n, 3] x, float[1] bias, int64[-1] list, float[n] row)
    => (float[?, ?, ?] sum, float[a, b, c] renamed, float[n] same, int64[1, found] where, int64[?] twice)
    <float[1] bias = {2}> {
    sum = Add(x, bias)
    renamed = Relu(x)
    same = Neg(row)
    where = NonZero(list)
    twice = Concat<axis = 0>(list, list)
}
"""
CONTAINERS = """
containers (string[n] words, float[n] x) => (string[n] same, seq(float[]) pieces) {
    same = Identity(words)
    pieces = SplitToSequence(x)
}
"""
SHAPES_FEEDS = {"x": np.ones((1, 2, 3), np.float32), "list": np.int64([0, 5, 6]), "row": np.float32([1, 2])}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("like_onnxruntime")
    model = onnx.load(save(AFFINE, folder / "affine.onnx"))
    model.producer_name, model.domain, model.model_version = "tests", "org.example", -7
    model.doc_string, model.graph.doc_string = "Adds ±", "And multiplies"
    model.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    onnx.helper.set_model_props(model, {"names": "{0: 'cat'}", "empty": ""})
    save(model, folder / "affine.onnx")
    save(SHAPES, folder / "shapes.onnx")
    save(CONTAINERS, folder / "containers.onnx")
    return folder


@pytest.fixture(autouse=True)
def among_the_models(in_empty_folder, folder, monkeypatch):
    monkeypatch.chdir(folder)
    monkeypatch.setenv("ONNX_COMPILE_CACHE_DIR", str(folder / "cache"))


def plain(value):
    """What == can compare, with the types of arrays."""
    if isinstance(value, np.ndarray):
        return (str(value.dtype), value.shape, value.tolist())
    if isinstance(value, onnxruntime.OrtValue | onnx_compile.OrtValue):
        facts = (value.data_type(), value.element_type(), value.shape(), value.tensor_size_in_bytes())
        return (*facts, value.device_name(), value.is_tensor(), value.is_sparse_tensor(), plain(value.numpy()))
    if isinstance(value, onnxruntime.NodeArg | onnx_compile.NodeArg):
        return (value.name, value.type, value.shape)
    return [plain(item) for item in value] if isinstance(value, list | tuple) else value


def alike(program):
    def test():
        expected = plain(program(onnxruntime))
        assert expected is not None
        assert plain(program(onnx_compile)) == expected

    return test


def bound(ort, feeds=None, model="affine.onnx"):
    session = ort.InferenceSession(model)
    binding = session.io_binding()
    for name, value in (feeds or affine_feeds()).items():
        binding.bind_cpu_input(name, value)
    return session, binding


def pointer_to(array):
    return "cpu", 0, array.dtype.type, array.shape, array.ctypes.data


@alike
def test_ways_to_name_a_model(ort):
    models = ["affine.onnx", Path("affine.onnx"), Path("affine.onnx").read_bytes()]
    sessions = [ort.InferenceSession(path_or_bytes=model, providers=["CPUExecutionProvider"]) for model in models]
    return [(session._model_path, session.run(None, affine_feeds())) for session in sessions]


@alike
def test_inputs_and_outputs(ort):
    sessions = [ort.InferenceSession(f"{name}.onnx") for name in ("affine", "shapes", "containers")]
    return [(session.get_inputs(), session.get_outputs()) for session in sessions]


@alike
def test_metadata(ort):
    fields = [name for name in dir(onnxruntime.ModelMetadata) if not name.startswith("_")]
    found = [ort.InferenceSession(model).get_modelmeta() for model in ("affine.onnx", "shapes.onnx")]
    return [[getattr(metadata, name) for name in fields] for metadata in found]


@alike
def test_defaults_of_options(ort):
    found = []
    for kind in ("SessionOptions", "RunOptions"):
        theirs, options = getattr(onnxruntime, kind)(), getattr(ort, kind)()
        fields = [name for name in dir(theirs) if not name.startswith("_") and not callable(getattr(theirs, name))]
        found.append({name: getattr(getattr(options, name), "value", getattr(options, name)) for name in fields})
    for kind in (ort.GraphOptimizationLevel, ort.ExecutionMode, ort.ExecutionOrder):
        found.append({name: int(value) for name, value in kind.__members__.items()})
    return found


@alike
def test_options_that_programs_set(ort):
    ort.disable_telemetry_events()
    options, run_options = ort.SessionOptions(), ort.RunOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.execution_mode = ort.ExecutionMode.ORT_SEQUENTIAL
    options.enable_mem_pattern, options.log_severity_level = False, 3
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_session_config_entry("session.disable_prepacking", "1")
    run_options.add_run_config_entry("memory.enable_memory_arena_shrinkage", "cpu:0")
    providers = [("CPUExecutionProvider", {"arena_extend_strategy": "kSameAsRequested"})]
    session = ort.InferenceSession("affine.onnx", options, providers, disabled_optimizers=["ConstantFolding"])
    options.intra_op_num_threads = 2
    return [
        session.run(output_names=["product"], input_feed=affine_feeds(), run_options=run_options),
        session.get_session_options().intra_op_num_threads,
        session.get_session_options().get_session_config_entry("session.disable_prepacking"),
        run_options.get_run_config_entry("memory.enable_memory_arena_shrinkage"),
        session.get_providers(),
        session.get_provider_options(),
        session.end_profiling(),
    ]


@alike
def test_a_provider_that_is_not_available(ort):
    with pytest.warns(UserWarning, match="CoreMLExecutionProvider"):
        session = ort.InferenceSession(
            "affine.onnx", None, ["CoreMLExecutionProvider", "CPUExecutionProvider"], [{}, {}]
        )
    first = session.get_providers()
    session.set_providers(["CPUExecutionProvider"])
    return first, session.get_providers(), session.run(None, affine_feeds())


@alike
def test_overridden_dimensions(ort):
    by_name, by_denotation = ort.SessionOptions(), ort.SessionOptions()
    by_name.add_free_dimension_override_by_name("batch", 2)
    by_name.add_free_dimension_override_by_name("absent", 3)
    by_denotation.add_free_dimension_override_by_denotation("data_batch", 2)
    sessions = [ort.InferenceSession("affine.onnx", options) for options in (by_name, by_denotation)]
    return [(session.get_inputs(), session.run(None, affine_feeds())) for session in sessions]


@alike
def test_run_async(ort):
    options, results = ort.SessionOptions(), queue.SimpleQueue()
    options.intra_op_num_threads = 2
    session = ort.InferenceSession("affine.onnx", options)
    found = []
    for feeds in (affine_feeds(), {**affine_feeds(), "shift": np.zeros(4, np.float32)}):
        assert session.run_async(["sum"], feeds, lambda *arguments: results.put(arguments), "mine") is None
        outputs, user_data, message = results.get(timeout=60)
        found.append([outputs, user_data, "shift" in message, message == ""])
    with pytest.raises(ValueError, match="shift"):
        session.run_async(None, {"x": affine_feeds()["x"]}, print, None)
    return found


@alike
def test_ort_values(ort):
    array = np.arange(6, dtype=np.float32).reshape(2, 3)
    value = ort.OrtValue.ortvalue_from_numpy(array)
    value.update_inplace(array[::-1] * 2)
    empty = ort.OrtValue.ortvalue_from_shape_and_type([2, 3], np.float32, "cpu", 0)
    empty.update_inplace(value)
    bits = ort.OrtValue.ortvalue_from_numpy_with_onnx_type(np.zeros(4, np.uint16), onnx.TensorProto.BFLOAT16)
    others = [array.T, np.array(True), np.int64([]), np.float16([1]), np.uint8([1])]
    return [
        *(value, array, empty, np.asarray(value), value.data_ptr() == array.ctypes.data, value.has_value()),
        *(bits.data_type(), bits.shape(), *map(ort.OrtValue.ortvalue_from_numpy, others)),
    ]


@alike
def test_dlpack(ort):
    found = []
    for dtype in (bool, np.int8, np.uint16, np.int64, np.float16, np.float32, np.float64):
        array = np.arange(6).astype(dtype).reshape(3, 2)[1:]
        values = [ort.OrtValue.from_dlpack(source) for source in (array, array.__dlpack__())]
        found += [*values, [value.data_ptr() == array.ctypes.data for value in values]]
    return found, np.from_dlpack(values[0]), values[0].__dlpack_device__()


@alike
def test_runs_on_ort_values(ort):
    session = ort.InferenceSession("affine.onnx")
    feeds = {name: ort.OrtValue.ortvalue_from_numpy(array) for name, array in affine_feeds().items()}
    return [session.run(None, feeds), *(session.run_with_ort_values(names, feeds) for names in (None, ["product"]))]


@alike
def test_a_binding_that_allocates(ort):
    session, binding = bound(ort)
    for name in ("product", "sum", "product"):
        binding.bind_output(name)
    before = [value.has_value() for value in binding.get_outputs()]
    binding.synchronize_inputs()
    session.run_with_iobinding(binding)
    binding.synchronize_outputs()
    first = plain([binding.get_outputs(), binding.copy_outputs_to_cpu()])
    binding.bind_ortvalue_input("x", binding.get_outputs()[1])
    binding.clear_binding_outputs()
    binding.bind_output("sum", "cpu")
    session.run_with_iobinding(binding, ort.RunOptions())
    return before, first, binding.copy_outputs_to_cpu()


@alike
def test_a_binding_to_the_callers_memory(ort):
    session = ort.InferenceSession("affine.onnx")
    binding, found = ort.IOBinding(session), []
    for batch in (2, 5):
        feeds, total = affine_feeds(batch), np.zeros((batch, 3), np.float32)
        product = ort.OrtValue.ortvalue_from_shape_and_type([batch, 3], onnx.TensorProto.FLOAT)
        for name, array in feeds.items():
            binding.bind_input(name, *pointer_to(array))
        binding.bind_output("sum", *pointer_to(total))
        binding.bind_ortvalue_output("product", product)
        for _ in range(3):
            feeds["x"] += 1
            session.run_with_iobinding(binding)
            found.append(plain([total, product, binding.get_outputs()[0].data_ptr() == total.ctypes.data]))
    return found


@alike
def test_an_output_that_is_bound_to_an_input(ort):
    feeds = affine_feeds()
    session, binding = bound(ort, feeds)
    binding.bind_output("sum", *pointer_to(feeds["x"]))
    for _ in range(3):
        session.run_with_iobinding(binding)
    return feeds["x"]


@alike
def test_a_bound_output_whose_size_depends_on_data(ort):
    session, binding = bound(ort, SHAPES_FEEDS, "shapes.onnx")
    where = np.zeros((1, 2), np.int64)
    binding.bind_output("where", *pointer_to(where))
    session.run_with_iobinding(binding)
    binding.clear_binding_outputs()
    binding.bind_output("where")
    session.run_with_iobinding(binding)
    return where, binding.get_outputs()


@alike
def test_values_that_are_no_tensors_of_numbers(ort):
    session = ort.InferenceSession("containers.onnx")
    return session.run(None, {"words": np.array(["a", "bc"]), "x": [1, 2]})


@pytest.mark.parametrize("ort", [onnxruntime, onnx_compile])
@pytest.mark.parametrize(
    "mistake",
    [
        lambda binding, array: None,
        lambda binding, array: binding.bind_output("absent"),
        lambda binding, array: binding.bind_cpu_input("absent", array),
        lambda binding, array: binding.bind_output("sum", *pointer_to(array.reshape(3, 2))),
        lambda binding, array: binding.bind_output("sum", *pointer_to(array[:1])),
        lambda binding, array: binding.bind_output("sum", *pointer_to(array.view(np.int32))),
        lambda binding, array: (binding.bind_output("sum"), binding.clear_binding_inputs()),
        lambda binding, array: (binding.bind_output("sum"), binding.bind_input("x", *pointer_to(array.view(np.int32)))),
    ],
)
def test_wrong_bindings_are_refused(ort, mistake):
    session, binding = bound(ort)
    array = np.zeros((2, 3), np.float32)
    with pytest.raises(RuntimeError):
        mistake(binding, array)
        session.run_with_iobinding(binding)
    assert not array.any()


@pytest.mark.parametrize("ort", [onnxruntime, onnx_compile])
def test_programs_catch_the_same_exceptions(ort):
    errors = ort.capi.onnxruntime_pybind11_state
    session, stopped = ort.InferenceSession("affine.onnx"), ort.RunOptions()
    stopped.terminate = True
    for kind, action in [
        (errors.NoSuchFile, lambda: ort.InferenceSession("absent.onnx")),
        (errors.InvalidProtobuf, lambda: ort.InferenceSession(b"garbage")),
        (errors.InvalidArgument, lambda: session.run(None, {**affine_feeds(), "x": np.zeros((2, 3))})),
        (errors.InvalidArgument, lambda: session.run(["absent"], affine_feeds())),
        (errors.Fail, lambda: session.run(None, affine_feeds(), stopped)),
        (ValueError, lambda: session.run(None, {})),
        (
            ValueError,
            lambda: ort.InferenceSession("affine.onnx", None, ["CPUExecutionProvider"], [], enable_fallback=0),
        ),
        (ValueError, lambda: ort.InferenceSession("affine.onnx", providers=[1], enable_fallback=0)),
        (ValueError, lambda: session.run_with_iobinding(bound(ort)[1])),
        (TypeError, lambda: ort.InferenceSession(7)),
        (AttributeError, lambda: setattr(ort.SessionOptions(), "threads", 1)),
        (RuntimeError, lambda: ort.SessionOptions().get_session_config_entry("absent")),
        (RuntimeError, lambda: ort.OrtValue.ortvalue_from_numpy(np.array(["text"]))),
        (RuntimeError, lambda: ort.OrtValue.from_dlpack(np.zeros((2, 3)).T)),
        (RuntimeError, lambda: ort.OrtValue.ortvalue_from_numpy(np.zeros(2)).update_inplace(np.zeros(3))),
    ]:
        with pytest.raises(kind):
            action()


@alike
def test_a_profile(ort):
    options = ort.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, ort.__name__
    session = ort.InferenceSession("affine.onnx", options)
    for _ in range(3):
        session.run(None, affine_feeds())
    path = session.end_profiling()
    session.run(None, affine_feeds())
    events = [event for event in json.loads(Path(path).read_text()) if event["cat"] == "Node"]
    assert all(event["dur"] >= 0 and event["args"]["op_name"] for event in events)
    names = [event["name"] for event in events]
    return path.startswith(ort.__name__), sorted(events[0]), {names.count(name) for name in names}
