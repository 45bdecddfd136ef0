"""Random loops, with all that passes move out of them: unchanged, dead and appended values, and products of inputs."""

import random

import numpy as np
import onnx

from large_graphs import Feeds, floats, model

WIDTH = 8
OUTSIDE = """shape = Shape(x)  steps = Gather(shape, zero)  last_step = Sub(steps, one)  enter = Less(zero, steps)"""


class Body:
    """Each value in `rows` is [batch, WIDTH]. Names start with the loop's own."""

    def __init__(self, rng: random.Random, name: str, rows: list[str], matrices: list[str], depth: int):
        self.rng, self.name, self.rows, self.matrices, self.depth = rng, name, rows, matrices, depth
        self.lines: list[str] = []

    def row(self) -> str:
        return self.rng.choice(self.rows if self.rng.random() < 0.5 else self.rows[-2:])

    def add(self) -> None:
        rng, name, new = self.rng, self.name, f"{self.name}_{len(self.lines)}"
        a, b, matrix = self.row(), self.row(), rng.choice(self.matrices)
        index = rng.choice([f"{name}_i", f"{name}_t", f"{name}_back", "zero"])
        branches = [
            f"{side}_branch = {new}_{side} () => (float[] {new}_{side}_y) {{ {new}_{side}_y = {work} }}"
            for side, work in (("then", f"Identity({a})"), ("else", rng.choice([f"Identity({a})", f"Neg({b})"])))
        ]
        choices = [
            f"{new} = Gather(x, {index})",
            f"{new}_g = Gather(x, {index})  {new} = MatMul({new}_g, {matrix})",
            f"{new}_g = Gather<axis = 1>(by_batch, {index})  {new} = MatMul({new}_g, {matrix})",
            f"{new} = MatMul({a}, {matrix})",
            f"{new}_m = Transpose({matrix})  {new} = MatMul({a}, {new}_m)",
            f"{new}_j = Concat<axis = 1>({a}, {b})  {new} = MatMul({new}_j, tall)",
            f"{new} = {rng.choice(['Tanh', 'Sigmoid', 'Softmax', 'Softmax<axis = 0>'])}({a})",
            f"{new} = {rng.choice(['Add', 'Sub', 'Max'])}({a}, {rng.choice([b, 'bias'])})",
            f"{new}_c = Less({name}_i, one)  {new} = If({new}_c) <{', '.join(branches)}>",
        ]
        if self.depth < 2 and rng.random() < 0.1:
            line, outputs = loop(rng, new, self.rows, self.matrices, self.depth + 1)
            self.lines.append(line)
            self.rows.append(outputs[0])
        else:
            self.lines.append(rng.choice(choices))
            self.rows.append(new)


def loop(rng: random.Random, name: str, rows: list[str], matrices: list[str], depth: int) -> tuple[str, list[str]]:
    """The node, and its outputs that hold floats. The first is a row."""
    states = [f"{name}_s{k}" for k in range(rng.randint(1, 3))]
    body = Body(rng, name, rows + states, [*matrices, f"{name}_w"], depth)
    body.lines.append(f"{name}_back = Sub(last_step, {name}_i)  {name}_t2 = Add({name}_t, one)")
    for _ in range(rng.randint(2, 9)):
        body.add()
    is_counted = rng.random() < 0.4
    more = f"Less({name}_t2, steps)" if is_counted else f"Identity({name}_go)"
    changes = [rng.choice([f"Identity({state})", f"Identity({body.row()})", f"Tanh({body.row()})"]) for state in states]
    changes.append(rng.choice([f"Identity({name}_w)"] * 3 + [f"Transpose({name}_w)"]))
    axis = rng.randint(0, 1)
    parts = [f"{name}_all", body.row()]
    changes.append(rng.choice([f"Concat<axis = {axis}>({', '.join(parts[::step])})" for step in (1, 1, -1)]))
    if rng.random() < 0.5:
        changes[-1] = f"Identity({name}_all)"
    changes += [rng.choice([f"Identity({body.row()})", f"MatMul({body.row()}, w0)"]) for _ in range(rng.randint(0, 2))]
    given = [f"{name}_n{k}" for k in range(len(changes))]
    outputs = [f"{name}_o{k}" for k in range(len(changes))]
    head = '"", enter' if is_counted else rng.choice(["steps, yes", "trips, yes"])
    initial = [*(rng.choice(rows) for _ in states), rng.choice(matrices), rng.choice(rows)]
    taken = ", ".join(f"float[] {state}" for state in [*states, f"{name}_w", f"{name}_all"])
    text = f"""{name}_count, {", ".join(outputs)} = Loop({head}, zero, {", ".join(initial)}) <body = {name}
        (int64 {name}_i, bool {name}_go, int64 {name}_t, {taken})
        => (bool {name}_more, int64 {name}_t2, {", ".join(f"float[] {value}" for value in given)}) {{
        {"  ".join(body.lines)}  {name}_more = {more}
        {"  ".join(f"{value} = {change}" for value, change in zip(given, changes, strict=True))} }}>"""
    return text, outputs


def random_loops(seed: int) -> tuple[onnx.ModelProto, list[Feeds]]:
    rng = random.Random(seed)
    lines, outputs = [OUTSIDE, "by_batch = Transpose<perm = [1, 0, 2]>(x)"], []
    for name in ("a", "b")[: rng.randint(1, 2)]:
        line, own = loop(rng, name, ["h"], ["w0", "w1", "given"], 0)
        lines.append(line)
        outputs += rng.sample(own, rng.randint(1, len(own)))
    steps, batch = rng.choice([("t", "n"), ("t", 2), (5, 2)])
    inputs = (
        f"float[{steps}, {batch}, {WIDTH}] x, float[{batch}, {WIDTH}] h, float[{WIDTH}, {WIDTH}] given, int64 trips"
    )
    weights = {f"w{k}": floats(WIDTH, WIDTH, seed=k) / 3 for k in range(2)}
    weights |= {"tall": floats(2 * WIDTH, WIDTH) / 4, "bias": floats(WIDTH)}
    numbers = {"zero": np.array(0), "one": np.array(1), "yes": np.array(True)}
    made = model(inputs, ", ".join(f"float[] {output}" for output in outputs), lines, **weights, **numbers)
    common = {"h": floats(2, WIDTH, seed=1), "given": floats(WIDTH, WIDTH, seed=2) / 3}
    sizes = [(5, 3), (5, 5)] + ([(1, 1)] if steps == "t" else [])
    return made, [{**common, "x": floats(count, 2, WIDTH), "trips": np.array(trips)} for count, trips in sizes]
