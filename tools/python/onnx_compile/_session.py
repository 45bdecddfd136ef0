import itertools
import operator
import os
import queue
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from ._cache import compiled_in_cache, log
from ._compile import to_flags
from ._errors import Error, InvalidArgument
from ._library import Model
from ._runner import Runner, Wanted
from ._values import Port

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class NodeArg:
    """An input or an output, described as onnxruntime does it."""

    name: str
    type: str
    """Such as "tensor(float)"."""
    shape: list[int | str]
    """A size that varies is given by its name or formula."""


def _describe(ports: list[Port]) -> list[NodeArg]:
    return [NodeArg(port.name, port.onnx_type, list(port.shape)) for port in ports]


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names)) or "none"


class InferenceSession:
    """A compiled model, ready to run. Several threads may call it at once, and on the CPU it still works after fork.

    With retained state it has one state, and its calls take turns.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        threads: int | None = None,
        device_id: int | None = None,
        weights: str | os.PathLike[str] | None = None,
        seed: int | None = None,
        flags: Sequence[str] = (),
        compile_options: Mapping[str, Any] | None = None,
    ) -> None:
        """Each run uses `threads` threads; by default, all that the process may use.

        `device_id` overrides the device that the model was compiled for, and `weights` the path of its weights.
        `seed` is as for `set_seed`.
        """
        self._threads = 0 if threads is None else operator.index(threads)
        if not 0 <= self._threads < 2**63:
            raise InvalidArgument(f"threads cannot be {threads}")
        if device_id is not None and not 0 <= operator.index(device_id) < 2**63:
            raise InvalidArgument(f"device_id cannot be {device_id}")
        self.set_seed(seed)
        flags = to_flags(flags, compile_options or {})
        if os.fsdecode(path).endswith(".onnx"):
            with compiled_in_cache(path, flags) as compiled:
                self._model = Model(str(compiled.library), device_id)
            for warning in compiled.warnings:
                log.warning("%s", warning)
        elif flags:
            raise InvalidArgument(f"{path}: the library is compiled already, so it takes no compile options")
        else:
            self._model = Model(os.fsdecode(path), device_id, None if weights is None else os.fsencode(weights))
        info = self._model.api.get_info().contents
        self._inputs = [Port(value.contents) for value in info.inputs[: info.input_count]]
        self._outputs = [Port(value.contents) for value in info.outputs[: info.output_count]]
        state_count = info.state_count if self._model.api.has_version_2 else 0
        self._states = [Port(info.states[index].contents) for index in range(state_count)]
        self._is_random = self._model.api.has_version_3 and bool(info.is_random)
        self._input_names = {port.name: None for port in self._inputs}.keys()
        self._required_names = {port.name: None for port in self._inputs if not port.optional}.keys()
        self._output_index = {port.name: index for index, port in enumerate(self._outputs)}
        self._idle = [self._new_runner()]
        # Runs overlap only while there are CPUs for all of their threads.
        self._most_runs = 1 if self._states else max(1, len(os.sched_getaffinity(0)) // self._idle[0].threads)
        self._issue_tickets()

    def get_inputs(self) -> list[NodeArg]:
        return _describe(self._inputs)

    def get_outputs(self) -> list[NodeArg]:
        return _describe(self._outputs)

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

    def run(self, output_names: Sequence[str] | None, input_feed: Mapping[str, object]) -> list[Any]:
        """The named outputs in that order, or all of them for None. Later runs leave the arrays as they are."""
        if output_names is None or len(output_names) == 0:
            return self._use_runner(self._run, input_feed, None)
        if isinstance(output_names, str):
            raise InvalidArgument(f"output_names must be a list of names or None; try [{output_names!r}]")
        if unknown := [name for name in output_names if name not in self._output_index]:
            raise InvalidArgument(f"the model has no output {_listed(unknown)}; it gives {_listed(self._output_index)}")
        distinct = {name: self._output_index[name] for name in output_names}
        results = dict(zip(distinct, self._use_runner(self._run, input_feed, tuple(distinct.values())), strict=True))
        return [results[name] for name in output_names]

    def __reduce__(self) -> str:
        raise TypeError("an InferenceSession cannot be pickled or copied; open the library again instead")

    def _explain_names(self, input_feed: Mapping[str, object]) -> str:
        if kept := [port.name for port in self._states if port.name in input_feed]:
            return f"{kept[0]!r} is state that the session keeps; leave it out, or pass it to set_state"
        if unknown := [name for name in input_feed if name not in self._input_names]:
            return f"the model has no input {_listed(unknown)}; it takes {_listed(self._input_names)}"
        return f"no value is given for {_listed(name for name in self._required_names if name not in input_feed)}"

    def _new_runner(self) -> Runner:
        return Runner(self._model, self._inputs, self._outputs, self._states, self._threads)

    def _issue_tickets(self) -> None:
        tickets: queue.SimpleQueue[None] = queue.SimpleQueue()
        for _ in range(self._most_runs):
            tickets.put(None)
        self._tickets, self._process = tickets, os.getpid()

    def _run(self, runner: Runner, input_feed: Mapping[str, object], wanted: Wanted) -> list[Any]:
        if not self._is_random and (results := runner.run_natively(input_feed, wanted)) is not None:
            return results
        if not self._required_names <= input_feed.keys() <= self._input_names:
            raise InvalidArgument(self._explain_names(input_feed))
        arrays = [
            port.accept(input_feed[port.name]) if port.plain else input_feed.get(port.name) for port in self._inputs
        ]
        if self._is_random:
            seed, runs = self._seed_and_runs
            runner.set_seed(seed, next(runs))
        return runner.run(arrays, wanted)

    def _use_runner(self, action: Callable[..., _Result], *arguments: object) -> _Result:
        if self._process != os.getpid():
            self._issue_tickets()  # The threads that held some stayed behind in the parent.
            if not self._has_seed:
                self.set_seed(None)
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
