import operator
import os
import queue
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ._errors import InvalidArgument
from ._library import Model
from ._runner import Runner
from ._values import Port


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
    """A compiled model, ready to run. Several threads may call it at once, and it still works after fork."""

    def __init__(self, path: str | os.PathLike[str], *, threads: int | None = None) -> None:
        """Each run uses `threads` threads; by default, all that the process may use."""
        self._threads = 0 if threads is None else operator.index(threads)
        if not 0 <= self._threads < 2**63:
            raise InvalidArgument(f"threads cannot be {threads}")
        self._model = Model(os.fsdecode(path))
        info = self._model.api.get_info().contents
        self._inputs = [Port(value.contents) for value in info.inputs[: info.input_count]]
        self._outputs = [Port(value.contents) for value in info.outputs[: info.output_count]]
        self._input_names = {port.name: None for port in self._inputs}.keys()
        self._required_names = {port.name: None for port in self._inputs if not port.optional}.keys()
        self._output_index = {port.name: index for index, port in enumerate(self._outputs)}
        self._idle = [self._new_runner()]
        # Runs overlap only while there are CPUs for all of their threads.
        self._most_runs = max(1, len(os.sched_getaffinity(0)) // self._idle[0].threads)
        self._issue_tickets()

    def get_inputs(self) -> list[NodeArg]:
        return _describe(self._inputs)

    def get_outputs(self) -> list[NodeArg]:
        return _describe(self._outputs)

    def run(self, output_names: Sequence[str] | None, input_feed: Mapping[str, object]) -> list[Any]:
        """The named outputs in that order, or all of them for None. Later runs leave the arrays as they are."""
        if not self._required_names <= input_feed.keys() <= self._input_names:
            raise InvalidArgument(self._explain_names(input_feed))
        arrays = [
            port.accept(input_feed[port.name]) if port.plain else input_feed.get(port.name) for port in self._inputs
        ]
        if output_names is None or len(output_names) == 0:
            return self._run(arrays, None)
        if isinstance(output_names, str):
            raise InvalidArgument(f"output_names must be a list of names or None; try [{output_names!r}]")
        if unknown := [name for name in output_names if name not in self._output_index]:
            raise InvalidArgument(f"the model has no output {_listed(unknown)}; it gives {_listed(self._output_index)}")
        distinct = {name: self._output_index[name] for name in output_names}
        results = dict(zip(distinct, self._run(arrays, list(distinct.values())), strict=True))
        return [results[name] for name in output_names]

    def __reduce__(self) -> str:
        raise TypeError("an InferenceSession cannot be pickled or copied; open the library again instead")

    def _explain_names(self, input_feed: Mapping[str, object]) -> str:
        if unknown := [name for name in input_feed if name not in self._input_names]:
            return f"the model has no input {_listed(unknown)}; it takes {_listed(self._input_names)}"
        return f"no value is given for {_listed(name for name in self._required_names if name not in input_feed)}"

    def _new_runner(self) -> Runner:
        return Runner(self._model, self._inputs, self._outputs, self._threads)

    def _issue_tickets(self) -> None:
        tickets: queue.SimpleQueue[None] = queue.SimpleQueue()
        for _ in range(self._most_runs):
            tickets.put(None)
        self._tickets, self._process = tickets, os.getpid()

    def _run(self, arrays: list[Any], wanted: list[int] | None) -> list[Any]:
        if self._process != os.getpid():
            self._issue_tickets()  # The threads that held some stayed behind in the parent.
        tickets, runner = self._tickets, None
        tickets.get()
        try:
            try:
                runner = self._idle.pop()
            except IndexError:
                runner = self._new_runner()
            return runner.run(arrays, wanted)
        finally:
            if runner:
                self._idle.append(runner)
            tickets.put(None)
