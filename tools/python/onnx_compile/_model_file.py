"""What an ONNX file declares about itself, which a compiled library does not keep.

This skips through protobuf's wire format, since the onnx package is no dependency and would read every weight. The
numbers are those of the fields in onnx.proto.
"""

import collections
import mmap
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

_Data = bytes | mmap.mmap
_VARINT, _DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}
_NO_VERSION = 2**63 - 1


@dataclass(frozen=True)
class ModelMetadata:
    """As onnxruntime has it."""

    graph_name: str = ""
    graph_description: str = ""
    producer_name: str = ""
    domain: str = ""
    description: str = ""
    version: int = _NO_VERSION
    custom_metadata_map: dict[str, str] = field(default_factory=dict)


class Dimension(NamedTuple):
    size: int | str | None
    denotation: str


@dataclass(frozen=True)
class Declarations:
    metadata: ModelMetadata
    inputs: dict[str, list[Dimension]]
    outputs: dict[str, list[Dimension]]


def _varint(data: _Data, at: int) -> tuple[int, int]:
    """The number, and where it ends."""
    number = 0
    for shift in range(0, 64, 7):
        byte = data[at]
        at += 1
        number |= (byte & 127) << shift
        if byte < 128:
            return number, at
    raise ValueError("the number is too long")


class _Message:
    def __init__(self, data: _Data, *spans: slice) -> None:
        """Several spans are merged, as protobuf does with a field that comes again."""
        self._data = data
        self._fields: dict[int, list[Any]] = collections.defaultdict(list)
        for span in spans:
            at = span.start
            while at < span.stop:
                tag, at = _varint(data, at)
                if tag & 7 not in (_VARINT, _DELIMITED):
                    at += _FIXED_BYTES[tag & 7]
                    continue
                number, at = _varint(data, at)
                self._fields[tag >> 3].append(number if tag & 7 == _VARINT else slice(at, at := at + number))
            if at > span.stop:
                raise ValueError("the message is cut short")

    def integer(self, number: int, default: int) -> int:
        return int(self._fields[number][-1] + 2**63) % 2**64 - 2**63 if self._fields[number] else default

    def text(self, number: int) -> str:
        span: slice = self._fields[number][-1] if self._fields[number] else slice(0)
        return self._data[span].decode(errors="surrogateescape")

    def message(self, number: int) -> "_Message":
        return _Message(self._data, *self._fields[number])

    def messages(self, number: int) -> "list[_Message]":
        return [_Message(self._data, span) for span in self._fields[number]]


def _dimension(dimension: _Message) -> Dimension:
    size = dimension.integer(1, default=-1)
    return Dimension(size if size >= 0 else dimension.text(2) or None, denotation=dimension.text(3))


def _shape(value_info: _Message) -> list[Dimension]:
    tensor_type = value_info.message(2).message(1)
    return [_dimension(dimension) for dimension in tensor_type.message(2).messages(1)]


def _declarations(data: _Data) -> Declarations | None:
    try:
        model = _Message(data, slice(0, len(data)))
        graph = model.message(7)
        metadata = ModelMetadata(
            graph_name=graph.text(2),
            graph_description=graph.text(10),
            producer_name=model.text(2),
            domain=model.text(4),
            description=model.text(6),
            version=model.integer(5, default=_NO_VERSION),
            custom_metadata_map={entry.text(1): entry.text(2) for entry in model.messages(14)},
        )
        inputs, outputs = ({info.text(1): _shape(info) for info in graph.messages(number)} for number in (11, 12))
    except (LookupError, ValueError, TypeError, AttributeError):
        return None
    return Declarations(metadata, inputs, outputs)


def _graphs_in(graph: _Message, nodes_field: int) -> Iterator[tuple[_Message, list[_Message]]]:
    """It and its subgraphs, each with its nodes."""
    nodes = graph.messages(nodes_field)
    yield graph, nodes
    for attribute in (attribute for node in nodes for attribute in node.messages(5)):
        for subgraph in attribute.messages(6):
            yield from _graphs_in(subgraph, 1)


def read_operators_and_weight_types(path: str) -> tuple[set[str], set[int]]:
    """Of a valid model."""
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        model = _Message(data, slice(0, len(data)))
        graphs = list(_graphs_in(model.message(7), 1))
        functions = [part for function in model.messages(25) for part in _graphs_in(function, 7)]
        return (
            {node.text(4) for _, nodes in graphs + functions for node in nodes},
            {weight.integer(2, default=0) for graph, _ in graphs for weight in graph.messages(5)},
        )


def read_declarations(model: str | bytes) -> Declarations | None:
    """None if it is not a model in protobuf's binary form. The compiler can say more about that."""
    if isinstance(model, bytes):
        return _declarations(model)
    if not os.path.getsize(model):
        return None
    with open(model, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return _declarations(data)
