import copy
import functools
import itertools
import operator
import os
import queue
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from . import _interface as c
from ._compile import to_flags
from ._cpus import usable_cpus
from ._errors import Error, InvalidArgument
from ._io_binding import IOBinding
from ._model_file import Dimension, ModelMetadata
from ._opening import Request, open_model, source_of
from ._options import RunOptions, SessionOptions, check_run_options, check_session_options
from ._ort_value import OrtValue, held_by
from ._profile import Profile
from ._providers import CPU, ProviderOptions, Providers, usable_providers
from ._runner import Runner, Wanted
from ._tensors import HOST, moved
from ._values import Port

if TYPE_CHECKING:
    from concurrent.futures import Executor

_Result = TypeVar("_Result")
_Path = str | os.PathLike[str]


@dataclass(frozen=True)
class NodeArg:
    """An input or an output, described as onnxruntime does it."""

    name: str
    type: str
    """Such as "tensor(float)"."""
    shape: list[int | str | None]
    """A size that varies is given by its name or formula, or is None if an ONNX model gives it no name."""


def _describe(ports: list[Port]) -> list[NodeArg]:
    return [NodeArg(port.name, port.onnx_type, list(port.shape)) for port in ports]


def _describe_as_declared(port: Port, declared: list[Dimension], input_sizes: set[object]) -> NodeArg:
    """Programs look up the model's own names for sizes, and would not know the compiler's formulas."""
    sizes = [size for size, _ in declared] if len(declared) == len(port.shape) else [None] * len(port.shape)
    shape = [
        found if isinstance(found, int) or (size is None and found in input_sizes) else size
        for found, size in zip(port.shape, sizes, strict=True)
    ]
    return NodeArg(port.name, port.onnx_type, shape if port.kind == c.TENSOR else [])


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names)) or "none"


class InferenceSession:
    """A compiled model, ready to run. Several threads may call it at once, and on the CPU it still works after fork.

    With retained state it has one state, and its calls take turns.
    """

    _default_seed: int | None = None

    def __init__(
        self,
        path_or_bytes: _Path | bytes | None = None,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: ProviderOptions | None = None,
        *,
        threads: int | None = None,
        device_id: int | None = None,
        weights: _Path | None = None,
        seed: int | None = None,
        flags: Sequence[str] = (),
        compile_options: Mapping[str, Any] | None = None,
        path: _Path | None = None,
        enable_fallback: bool = True,
        disabled_optimizers: Iterable[str] | None = None,
    ) -> None:
        """Opens a compiled library, or compiles an ONNX file or its contents through the user's cache.

        Each run uses `threads` threads; by default, all that the process may use. `device_id` overrides the device
        that the model was compiled for, and `weights` the path of its weights. `seed` is as for `set_seed`.
        `flags` and `compile_options` are what `compile` takes. `path` is another name for the first argument, and
        the rest are onnxruntime's.
        """
        source = source_of(path if path_or_bytes is None else path_or_bytes)
        options = SessionOptions() if sess_options is None else sess_options
        check_session_options(options)
        self._threads = operator.index(max(options.intra_op_num_threads, 0) if threads is None else threads)
        if not 0 <= self._threads < 2**63:
            raise InvalidArgument(f"threads cannot be {self._threads}")
        if device_id is not None and not 0 <= operator.index(device_id) < 2**63:
            raise InvalidArgument(f"device_id cannot be {device_id}")
        self.set_seed(self._default_seed if seed is None else seed)
        weights_path = None if weights is None else os.fsencode(weights)
        all_flags = to_flags(flags, compile_options or {})
        self._request = Request(source, copy.deepcopy(options), all_flags, device_id, weights_path)
        # Private in onnxruntime too, but Optimum and others read them.
        self._model_path = source if isinstance(source, str) else None
        self._model_bytes = source if isinstance(source, bytes) else None
        self._may_fall_back = bool(int(enable_fallback))
        self._profile = Profile(options.profile_file_prefix) if options.enable_profiling else None
        self._open(providers, provider_options)

    def get_inputs(self) -> list[NodeArg]:
        return self._describe(self._inputs, self._declarations.inputs if self._declarations else {})

    def get_outputs(self) -> list[NodeArg]:
        return self._describe(self._outputs, self._declarations.outputs if self._declarations else {})

    def get_overridable_initializers(self) -> list[NodeArg]:
        """There are none, since an input that has an initializer is compiled as a constant."""
        return []

    def get_modelmeta(self) -> ModelMetadata:
        """A library that was compiled beforehand has only a `graph_name`: the prefix of its C symbols."""
        if self._declarations:
            return copy.deepcopy(self._declarations.metadata)
        return ModelMetadata(graph_name=self._model.api.get_info().contents.name.decode())

    def get_session_options(self) -> SessionOptions:
        return self._request.options

    def get_providers(self) -> list[str]:
        return list(self.get_provider_options())

    def get_provider_options(self) -> dict[str, dict[str, str]]:
        return {self._provider.name: {key: str(value) for key, value in self._provider.options.items()}, CPU: {}}

    def set_providers(
        self, providers: Providers | None = None, provider_options: ProviderOptions | None = None
    ) -> None:
        """Opens the model anew, without its retained state. No run may be under way."""
        self._open(providers, provider_options)

    def disable_fallback(self) -> None:
        self._may_fall_back = False

    def enable_fallback(self) -> None:
        self._may_fall_back = True

    def get_profiling_start_time_ns(self) -> int:
        return self._profile.start_nanoseconds if self._profile else 0

    def end_profiling(self) -> str:
        """Waits for the runs that are under way, and writes the profile. Gives its path, or "" if there is none."""
        if not self._profile or self._profile.has_ended:
            return ""
        tickets = [self._tickets.get() for _ in range(self._most_runs)]
        try:
            return self._profile.end(self._idle)
        finally:
            for ticket in tickets:
                self._tickets.put(ticket)

    def get_states(self) -> list[NodeArg]:
        """The tensors that the session keeps from run to run."""
        return _describe(self._states)

    def set_seed(self, seed: int | None) -> None:
        """Starts the random operators anew. The same seed gives the same series of runs, and None an arbitrary one."""
        if seed is not None and not 0 <= operator.index(seed) < 2**64:
            raise InvalidArgument(f"seed cannot be {seed}")
        self._has_seed = seed is not None
        # The runs are numbered here, since those that overlap are in different sessions of the C interface.
        self._seed_and_runs = (int.from_bytes(os.urandom(8)) if seed is None else int(seed), itertools.count())

    def reset_state(self) -> None:
        if self._states:
            self._use_runner(Runner.reset_state)

    def get_state(self) -> dict[str, Any]:
        """A copy of each state, by name."""
        return self._use_runner(Runner.get_state) if self._states else {}

    def set_state(self, state: Mapping[str, object]) -> None:
        """Replaces the states that are named. If it fails, none has changed."""
        ports = {port.name: port for port in self._states}
        if unknown := [name for name in state if name not in ports]:
            raise InvalidArgument(f"the model has no state {_listed(unknown)}; it keeps {_listed(ports)}")
        if arrays := [(ports[name], ports[name].accept(value)) for name, value in state.items()]:
            self._use_runner(lambda runner: runner.set_state(arrays))

    def get_state_length(self) -> int:
        """The positions that the state that grows holds now."""
        return self._use_runner(Runner.state_length) if self._states else 0

    def rewind_state(self, length: int) -> None:
        """Keeps the first `length` positions of the state that grows."""
        if not 0 <= operator.index(length) < 2**63 or (length and not self._states):
            raise InvalidArgument(f"cannot rewind to {length} positions: the state holds {self.get_state_length()}")
        if self._states:
            self._use_runner(lambda runner: runner.rewind_state(length))

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, object],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """The named outputs in that order, or all of them for None. Later runs leave the arrays as they are."""
        if run_options is not None:
            check_run_options(run_options)
        if output_names is None or len(output_names) == 0:
            return self._use_runner(self._run, input_feed, None)
        if isinstance(output_names, str):
            raise InvalidArgument(f"output_names must be a list of names or None; try [{output_names!r}]")
        if unknown := [name for name in output_names if name not in self._output_index]:
            raise self._unknown_outputs(unknown)
        distinct = {name: self._output_index[name] for name in output_names}
        results = dict(zip(distinct, self._use_runner(self._run, input_feed, tuple(distinct.values())), strict=True))
        return [results[name] for name in output_names]

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, object],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Returns at once. Another thread then calls `callback(outputs, user_data, "")`, or with [] and a message.

        The arrays must stay as they are until then.
        """
        self._check_names(input_feed)
        self._notice_fork()
        arguments = (copy.copy(output_names), dict(input_feed), run_options)
        self._workers.submit(self._run_and_call_back, arguments, callback, user_data)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        """The outputs are on the CPU."""
        names, binding = list(output_names or self._output_index), IOBinding(self)
        for name, value in input_dict_ort_values.items():
            binding.bind_ortvalue_input(name, value)
        for name in names:
            binding.bind_output(name)
        self.run_with_iobinding(binding, run_options)
        results = dict(zip(dict.fromkeys(names), binding.get_outputs(), strict=True))
        return [results[name] for name in names]

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        if run_options is not None:
            check_run_options(run_options)
        if getattr(iobinding, "_session", None) is not self:
            raise InvalidArgument("the IOBinding belongs to another session")
        self._use_runner(iobinding._run)

    def __getstate__(self) -> object:
        raise TypeError("an InferenceSession cannot be pickled or copied; open the library again instead")

    def _open(self, providers: Providers | None, provider_options: ProviderOptions | None) -> None:
        opened = open_model(self._request, usable_providers(providers, provider_options), self._may_fall_back)
        self._model, self._declarations = opened.model, opened.declarations
        self._provider, self._device = opened.provider, opened.device
        info = self._model.api.get_info().contents
        self._inputs = [Port(value.contents) for value in info.inputs[: info.input_count]]
        self._outputs = [Port(value.contents) for value in info.outputs[: info.output_count]]
        state_count = info.state_count if self._model.api.has_version_2 else 0
        self._states = [Port(info.states[index].contents) for index in range(state_count)]
        self._is_random = self._model.api.has_version_3 and bool(info.is_random)
        self._input_ports = {port.name: port for port in self._inputs}
        self._input_names = self._input_ports.keys()
        self._required_names = {port.name: None for port in self._inputs if not port.optional}.keys()
        self._output_index = {port.name: index for index, port in enumerate(self._outputs)}
        self._idle = [self._new_runner()]
        # Runs overlap only while there are CPUs for all of their threads.
        self._most_runs = 1 if self._states else max(1, usable_cpus() // self._idle[0].threads)
        self._issue_tickets()

    def _describe(self, ports: list[Port], declared: dict[str, list[Dimension]]) -> list[NodeArg]:
        if not self._declarations:
            return _describe(ports)
        input_sizes: set[object] = {size for shape in self._declarations.inputs.values() for size, _ in shape}
        return [_describe_as_declared(port, declared.get(port.name, []), input_sizes) for port in ports]

    def _unknown_outputs(self, names: list[str]) -> InvalidArgument:
        return InvalidArgument(f"the model has no output {_listed(names)}; it gives {_listed(self._output_index)}")

    def _output_port(self, name: str) -> Port:
        if name not in self._output_index:
            raise self._unknown_outputs([name])
        return self._outputs[self._output_index[name]]

    def _input_port(self, name: str) -> Port:
        if name not in self._input_ports:
            raise InvalidArgument(self._explain_names({name: None}))
        return self._input_ports[name]

    def _check_names(self, input_feed: Mapping[str, object]) -> None:
        if not self._required_names <= input_feed.keys() <= self._input_names:
            raise InvalidArgument(self._explain_names(input_feed))

    def _explain_names(self, input_feed: Mapping[str, object]) -> str:
        if kept := [port.name for port in self._states if port.name in input_feed]:
            return f"{kept[0]!r} is state that the session keeps; leave it out, or pass it to set_state"
        if unknown := [name for name in input_feed if name not in self._input_names]:
            if self._declarations and unknown[0] in self._declarations.inputs:
                return f"input {unknown[0]!r} has been compiled as a constant, and cannot be given a value"
            return f"the model has no input {_listed(unknown)}; it takes {_listed(self._input_names)}"
        return f"no value is given for {_listed(name for name in self._required_names if name not in input_feed)}"

    def _new_runner(self) -> Runner:
        runner = Runner(self._model, self._inputs, self._outputs, self._states, self._threads)
        if stream := self._provider.stream():
            runner.set_stream(stream)
        if self._profile and not self._profile.has_ended:
            self._profile.watch(runner)
        return runner

    def _issue_tickets(self) -> None:
        tickets: queue.SimpleQueue[None] = queue.SimpleQueue()
        for _ in range(self._most_runs):
            tickets.put(None)
        self._tickets, self._process = tickets, os.getpid()
        vars(self).pop("_workers", None)

    @functools.cached_property
    def _workers(self) -> "Executor":
        from concurrent.futures import ThreadPoolExecutor  # Slow to import, and only run_async needs it.

        return ThreadPoolExecutor(self._most_runs, "onnx_compile")

    def _notice_fork(self) -> None:
        if self._process != os.getpid():
            self._issue_tickets()  # The threads that held some stayed behind in the parent.
            if not self._has_seed:
                self.set_seed(None)

    def _number_the_run(self, runner: Runner) -> None:
        if self._is_random:
            seed, runs = self._seed_and_runs
            runner.set_seed(seed, next(runs))

    def _run(self, runner: Runner, input_feed: Mapping[str, object], wanted: Wanted) -> list[Any]:
        if not self._is_random and (results := runner.run_natively(input_feed, wanted)) is not None:
            return results
        self._check_names(input_feed)
        arrays = []
        for port in self._inputs:
            value = input_feed.get(port.name)
            if isinstance(value, OrtValue):
                value = moved(held_by(value), HOST)
            arrays.append(port.accept(value) if port.plain else value)
        self._number_the_run(runner)
        return runner.run(arrays, wanted)

    def _run_and_call_back(self, arguments: tuple[Any, ...], callback: Callable[..., object], user_data: Any) -> None:
        try:
            outputs, message = self.run(*arguments), ""
        except Exception as error:
            outputs, message = [], str(error) or type(error).__name__
        try:
            callback(outputs, user_data, message)
        except Exception:
            from ._cache import log

            log.exception("the callback of run_async failed")

    def _use_runner(self, action: Callable[..., _Result], *arguments: object) -> _Result:
        if self._process != os.getpid():
            self._notice_fork()
        tickets, runner = self._tickets, None
        tickets.get()
        try:
            try:
                runner = self._idle.pop()
            except IndexError:
                if self._states:
                    raise Error("the state was in use by another thread when the process forked") from None
                runner = self._new_runner()
            return action(runner, *arguments)
        finally:
            if runner:
                self._idle.append(runner)
            tickets.put(None)
