"""Graphs that are wide, long or deeply nested in the ways that make a compiler slow. Each takes its size."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import onnx
import onnx.parser

Feeds = dict[str, np.ndarray]
Example = tuple[onnx.ModelProto, Feeds]
ACTIVATIONS = ["Relu", "Tanh", "Sigmoid", "Abs", "Neg"]


def floats(*shape: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def names(prefix: str, count: int) -> str:
    return ", ".join(f"{prefix}{k}" for k in range(count))


def model(inputs: str, output: str, lines: Iterable[str], **constants: np.ndarray) -> onnx.ModelProto:
    nodes = "\n".join(lines)
    text = f'<ir_version: 10, opset_import: ["" : 21]> main ({inputs}) => ({output}) {{ {nodes} }}'
    made = onnx.parser.parse_model(text)
    made.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in constants.items())
    return made


def wide_concat(count: int) -> Example:
    feeds = {f"x{k}": floats(19, 1 + k % 5, seed=k) for k in range(count)}
    inputs = ", ".join(f"float[batch, {value.shape[1]}] {name}" for name, value in feeds.items())
    return model(inputs, "float[batch, ?] y", [f"y = Concat<axis = 1>({names('x', count)})"]), feeds


def open_concat(count: int) -> Example:
    """Each part has a length of its own."""
    feeds = {f"x{k}": floats(k % 4, 3, seed=k) for k in range(count)}
    inputs = ", ".join(f"float[n{k}, 3] x{k}" for k in range(count))
    return model(inputs, "float[?, 3] y", [f"y = Concat<axis = 0>({names('x', count)})"]), feeds


def columns(count: int) -> Example:
    """A pipeline for a table: each column is picked, scaled and mapped, and all are joined."""
    lines: list[str] = []
    constants: dict[str, np.ndarray] = {}
    for k, column in enumerate(np.random.default_rng(0).permutation(count)):
        constants |= {f"i{k}": np.array([column]), f"s{k}": floats(1, seed=k)}
        lines += [f"g{k} = Gather<axis = 1>(x, i{k})", f"m{k} = Mul(g{k}, s{k})"]
        lines.append(f"c{k} = {ACTIVATIONS[k % len(ACTIVATIONS)]}(m{k})")
    lines.append(f"y = Concat<axis = 1>({names('c', count)})")
    return model(f"float[batch, {count}] x", "float[batch, ?] y", lines, **constants), {"x": floats(19, count)}


def squeezes(count: int) -> list[str]:
    """As PyTorch writes `s = x.squeeze(0)`."""
    return [
        f"""shape{k} = Shape(x{k})  size{k} = Gather(shape{k}, zero)  single{k} = Equal(size{k}, one)
        s{k} = If(single{k}) <then_branch = t{k} () => (float[] a{k}) {{ a{k} = Squeeze(x{k}, first) }},
                              else_branch = e{k} () => (float[] b{k}) {{ b{k} = Identity(x{k}) }}>"""
        for k in range(count)
    ]


def with_squeezes(sizes: list[str], rows: list[int], lines: list[str]) -> Example:
    inputs = ", ".join(f"float[{size}, 4] x{k}" for k, size in enumerate(sizes))
    constants = {"zero": np.array(0), "one": np.array(1), "first": np.array([0]), "flat": np.array([-1])}
    feeds = {f"x{k}": floats(count, 4, seed=k) for k, count in enumerate(rows)}
    return model(inputs, "float[?] y", squeezes(len(sizes)) + lines, **constants), feeds


def live_ifs(count: int) -> Example:
    """Each If tests a size of its own, and all come before the first that is read."""
    lines = [f"t{k} = Tanh(s{k})  f{k} = Reshape(t{k}, flat)" for k in range(count)]
    lines.append(f"y = Concat<axis = 0>({names('f', count)})")
    return with_squeezes([f"n{k}" for k in range(count)], [1 + k % 3 for k in range(count)], lines)


def summed_ifs(count: int) -> Example:
    """One node reads them all."""
    lines = [f"sum = Sum({names('s', count)})", "y = Reshape(sum, flat)"]
    return with_squeezes([f"n{k}" for k in range(count)], [3 if k % 4 == 3 else 1 for k in range(count)], lines)


def stacked_ifs(count: int) -> Example:
    """All test the batch size, and their ranks must agree."""
    lines = [f"u{k} = Unsqueeze(s{k}, first)" for k in range(count)]
    lines += [f"stack = Concat<axis = 0>({names('u', count)})", "y = Reshape(stack, flat)"]
    return with_squeezes(["batch"] * count, [1] * count, lines)


def nested(
    depth: int, growth: str, kind: str = "float[]", before: str = "v0 = Identity(x)", after: str = ""
) -> Example:
    """Loops that carry one value, which the innermost changes. Three of them take two trips, and the others one."""
    body = growth.format(old=f"v{depth}", new=f"out{depth}")
    for k in reversed(range(depth)):
        body = f"""out{k} = Loop({"trips" if k in (0, 3, 6) else "once"}, yes, v{k}) <body = b{k}
            (int64 i{k}, bool go{k}, {kind} v{k + 1}) => (bool more{k}, {kind} out{k + 1}) {{
            more{k} = Identity(go{k})  {body} }}>"""
    lines = [before, body, after or "y = Identity(out0)"]
    made = model("float[2] x, int64 trips, int64 once", "float[?] y", lines, yes=np.array(True), ends=np.array([1, 1]))
    return made, {"x": floats(2), "trips": np.array(2), "once": np.array(1)}


def nested_appends(depth: int) -> Example:
    return nested(depth, "{new} = Concat<axis = 0>({old}, x)")


def nested_pads(depth: int) -> Example:
    return nested(depth, "wide = Pad({old}, ends)  {new} = Cos(wide)")


def nested_lists(depth: int) -> Example:
    growth, joined = "{new} = SequenceInsert({old}, x)", "y = ConcatFromSequence<axis = 0>(out0)"
    return nested(depth, growth, "seq(float[?])", "v0 = SequenceEmpty<dtype = 1>()", joined)


def unrolled_rnn(steps: int, step: str) -> Example:
    lines = [step.format(k=k, after=k + 1) for k in range(steps)]
    lines.append(f"y = Concat<axis = 0>({names('row', steps)})")
    constants = {"w": floats(16, 32) / 4, "r": floats(32, 32) / 8, "b": floats(32), "first": np.array([0])}
    constants |= {f"at{k}": np.array(k) for k in range(steps)} | {f"from{k}": np.array([k]) for k in range(steps + 1)}
    inputs = f"float[{steps}, batch, 16] x, float[batch, 32] h0"
    return model(inputs, "float[?, batch, 32] y", lines, **constants), {"x": floats(steps, 2, 16), "h0": floats(2, 32)}


def gathered_steps(steps: int) -> Example:
    step = """x{k} = Gather(x, at{k})  p{k} = MatMul(x{k}, w)  q{k} = MatMul(h{k}, r)  s{k} = Add(p{k}, q{k})
        h{after} = Tanh(s{k})  row{k} = Unsqueeze(h{after}, first)"""
    return unrolled_rnn(steps, step)


def sliced_steps(steps: int) -> Example:
    step = """cut{k} = Slice(x, from{k}, from{after}, first)  x{k} = Squeeze(cut{k}, first)
        p{k} = MatMul(x{k}, w)  q{k} = MatMul(h{k}, r)  s{k} = Add(p{k}, q{k})  z{k} = Add(s{k}, b)
        gate{k} = Sigmoid(z{k})  new{k} = Tanh(p{k})  change{k} = Sub(new{k}, h{k})  part{k} = Mul(gate{k}, change{k})
        h{after} = Add(h{k}, part{k})  row{k} = Unsqueeze(h{after}, first)"""
    return unrolled_rnn(steps, step)


def open_sum(count: int) -> Example:
    """Only the run knows which inputs broadcast."""
    feeds = {f"x{k}": floats(5 if k % 3 else 1, 8, seed=k) for k in range(count)}
    inputs = ", ".join(f"float[n{k}, 8] x{k}" for k in range(count))
    return model(inputs, "float[?, 8] y", [f"y = Sum({names('x', count)})"]), feeds


def broadcast_chain(length: int) -> Example:
    """Likewise, with a node for each."""
    feeds = {f"x{k}": floats(5 if k % 3 else 1, 8, seed=k) for k in range(length)}
    inputs = ", ".join(f"float[n{k}, 8] x{k}" for k in range(length))
    lines = ["v0 = Abs(x0)"] + [f"v{k} = {'Add' if k % 2 else 'Max'}(v{k - 1}, x{k})" for k in range(1, length)]
    return model(inputs, f"float[?, 8] v{length - 1}", lines), feeds


def long_chain(length: int) -> Example:
    """Element-wise nodes in an order that never repeats."""
    steps = ["Abs(v{})", "Neg(v{})", "Add(v{}, v0)", "Mul(v{}, half)", "Min(v{}, v0)"]
    choices = np.random.default_rng(0).integers(0, len(steps), length)
    lines = [f"v{k + 1} = {steps[choice].format(k)}" for k, choice in enumerate(choices)]
    made = model("float[batch, 16] v0", f"float[batch, 16] v{length}", lines, half=np.array(0.5, np.float32))
    return made, {"v0": floats(3, 16)}


class Family(NamedTuple):
    make: Callable[[int], Example]
    usual_size: int
    # If not ten times that. Protobuf reads no graphs that nest much deeper than 30.
    large_size: int | None = None
    # Whether the large size is beyond a limit in docs/operators.md.
    is_limited: bool = False


FAMILIES = {
    "wide_concat": Family(wide_concat, 2000),
    "open_concat": Family(open_concat, 200),
    "columns": Family(columns, 1000),
    "live_ifs": Family(live_ifs, 30),
    "summed_ifs": Family(summed_ifs, 30, is_limited=True),
    "stacked_ifs": Family(stacked_ifs, 30),
    "nested_appends": Family(nested_appends, 20, 30),
    "nested_pads": Family(nested_pads, 20, 30),
    "nested_lists": Family(nested_lists, 20, 30),
    "gathered_steps": Family(gathered_steps, 500),
    "sliced_steps": Family(sliced_steps, 500),
    "open_sum": Family(open_sum, 200),
    "broadcast_chain": Family(broadcast_chain, 200),
    "long_chain": Family(long_chain, 10_000),
}
