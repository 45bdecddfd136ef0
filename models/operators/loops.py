"""Recurrent operators, loops, and the operators that join, split and select."""

from collections.abc import Iterator

import numpy as np

from operators.examples import Example, Input, floats, graph, ints, node, rng, w, x


def more_examples() -> Iterator[tuple[str, Example]]:
    lengths = Input(rng.integers(30, 61, 16).astype(np.int32))
    operands = x(60, 16, 80, dynamic=(0,)), w(1, 1024, 80), w(1, 1024, 256), w(1, 2048)
    yield "lstm_batch_with_lengths", node("LSTM", *operands, lengths, outputs=3, hidden_size=256)
    operands = x(1000, 1, 40, dynamic=(0, 1)), w(1, 288, 40), w(1, 288, 96), w(1, 576)
    yield "gru_small_and_long", node("GRU", *operands, hidden_size=96, linear_before_reset=1)
    scan = """(float[steps,4,256] x, float[4,256] h0) => (float[steps,4,64] y) {
        last, y = Scan(h0, x) <num_scan_inputs = 1, body = step (float[4,256] h, float[4,256] item)
            => (float[4,256] next, float[4,64] out) {
            joined = Concat<axis = 1>(item, h)  sums = MatMul(joined, cell)  next = Tanh(sums)
            out = MatMul(next, head) }> }"""
    feeds = {"x": floats(100, 4, 256), "h0": floats(4, 256)}
    yield "scan_of_a_cell", graph(scan, feeds, cell=w(512, 256), head=w(256, 64))
    collect = """(float[1,128] x, int64 trips) => (float[?,1,128] y) {
        none = SequenceEmpty<dtype = 1>()
        last, all = Loop(trips, "", x, none) <body = step (int64 i, bool go, float[1,128] h, seq(float[1,128]) done)
            => (bool more, float[1,128] next, seq(float[1,128]) longer) {
            more = Identity(go)  p = MatMul(h, m)  s = Add(p, x)  next = Tanh(s)
            longer = SequenceInsert(done, next) }>
        y = ConcatFromSequence<axis = 0, new_axis = 1>(all) }"""
    yield "loop_collects_a_list", graph(collect, {"x": floats(1, 128), "trips": np.array(1000)}, m=w(128, 128))
    yield "concat_of_100_features", node("Concat", *(x(512, 16, dynamic=(0,)) for _ in range(100)), axis=1)
    yield "split_uneven", node("Split", x(8400, 85, dynamic=(0,)), ints(2, 2, 1, 80), outputs=4, axis=1)
    yield "tile_of_short_rows", node("Tile", x(64, 100, 3), ints(1, 4, 20))
    mask = Input(rng.uniform(size=(8, 1, 256, 256)) < 0.5)
    yield "where_with_broadcast", node("Where", mask, x(8, 12, 256, 256), np.array(-1e4, np.float32))
