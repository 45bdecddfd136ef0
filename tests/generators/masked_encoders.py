"""Small transformers over padded batches, in the spellings of several exporters."""

import numpy as np
import onnx.numpy_helper
import onnx.parser

WIDTH, HEADS, VOCABULARY, LONGEST = 32, 2, 50, 200

HEADS_OF_MODEL = {
    "first": "first = Gather <axis = 1> (states, zero)  y = MatMul(first, classes)",
    "last": "last = Gather <axis = 1> (states, minus_one)  y = MatMul(last, classes)",
    "mean": """
        weights = Unsqueeze(real, axis_2)  weighted = Mul(states, weights)
        total = ReduceSum <keepdims = 0> (weighted, axis_1)  count = ReduceSum <keepdims = 0> (weights, axis_1)
        divisor = Max(count, one)  y = Div(total, divisor)""",
    "max": """
        shown = Unsqueeze(visible, axis_2)  chosen = Where(shown, states, minus_ten)
        y = ReduceMax <keepdims = 0> (chosen, axis_1)""",
    "last_real": """
        scores = MatMul(states, classes)  ranks = Mul(positions, mask)  ends = ArgMax <axis = 1> (ranks)
        y = GatherND <batch_dims = 1> (scores, ends)""",
    "all": "y = MatMul(states, classes)",
    "all_and_first": "y = MatMul(states, classes)  pooled = Gather <axis = 1> (states, zero)",
    "unmasked_mean": "y = ReduceMean <keepdims = 0> (states, axis_1)",
}


def _layer(k, spelling):
    """From x{k} to x{k + 1}."""
    masking = {"add": "Add(s#, bias)", "where": "Where(allowed, s#, fill)", "guarded": "Add(s#, bias)"}[spelling]
    guard = "bad# = IsNaN(p#)  w# = Where(bad#, nought, p#)" if spelling == "guarded" else "w# = Identity(p#)"
    projections = " ".join(
        f"{n}a# = MatMul(x#, {n}_weights#)  {n}b# = Add({n}a#, {n}_bias#)  {n}c# = Reshape({n}b#, split)"
        f"  {n}# = Transpose <perm = {order}> ({n}c#)"
        for n, order in (("q", [0, 2, 1, 3]), ("k", [0, 2, 3, 1]), ("v", [0, 2, 1, 3]))
    )
    return f"""
        {projections}
        r# = MatMul(q#, k#)  s# = Mul(r#, quarter)  m# = {masking}  p# = Softmax(m#)  {guard}
        a# = MatMul(w#, v#)  t# = Transpose <perm = [0, 2, 1, 3]> (a#)  j# = Reshape(t#, joined)
        o# = MatMul(j#, o_weights#)  e# = Add(o#, x#)  n# = LayerNormalization(e#, gain)
        u# = MatMul(n#, u_weights#)  g# = Tanh(u#)  f# = Add(g#, n#)  x{k + 1} = LayerNormalization(f#, gain)
    """.replace("#", str(k))


def encoder(head, fill=-np.inf, spelling="add", causal=False, embedded=False, layers=3):
    """Takes `mask`, and `ids` or with `embedded`, their vectors. A causal one has a bias for each distance too."""
    random = np.random.default_rng(0)

    def normal(*shape, scale=1.0):
        return (scale * random.standard_normal(shape)).astype(np.float32)

    floats = {"fill": fill, "nought": 0, "one": 1, "minus_ten": -10, "quarter": 0.25, "gain": np.ones(WIDTH)}
    integers = {"zero": 0, "minus_one": -1, "step": 1, "axis_1": [1], "axis_2": [2], "axes_1_2": [1, 2]}
    integers |= {"split": [0, 0, HEADS, WIDTH // HEADS], "joined": [0, 0, WIDTH]}
    weights = {"words": normal(VOCABULARY, WIDTH), "places": normal(LONGEST, WIDTH), "classes": normal(WIDTH, 5)}
    weights |= {"slopes": -np.abs(normal(HEADS, 1, 1, scale=0.1))}
    weights |= {name: np.array(value, np.float32) for name, value in floats.items()}
    weights |= {name: np.array(value, np.int64) for name, value in integers.items()}
    for k in range(layers):
        weights |= {f"{n}_weights{k}": normal(WIDTH, WIDTH, scale=WIDTH**-0.5) for n in "qkvou"}
        weights |= {f"{n}_bias{k}": normal(WIDTH) for n in "qkv"}
    masking = "allowed = Identity(keys)  bias = Where(allowed, nought, fill)"
    if causal:
        masking = """
            column = Unsqueeze(positions, axis_1)  earlier = LessOrEqual(positions, column)
            allowed = And(keys, earlier)  steps = Sub(column, positions)  distance = Cast <to = 1> (steps)
            nearness = Mul(distance, slopes)  bias = Where(allowed, nearness, fill)"""
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["" : 18]>
        encoder ({f"float[batch, length, {WIDTH}]" if embedded else "int64[batch, length]"} ids,
                 int64[batch, length] mask) => (float[] y{", float[] pooled" if head == "all_and_first" else ""}) {{
            shape = Shape(mask)  length = Gather(shape, step)  positions = Range(zero, length, step)
            visible = Cast <to = 9> (mask)  real = Cast <to = 1> (mask)  keys = Unsqueeze(visible, axes_1_2)
            {masking}
            vectors = {"Identity(ids)" if embedded else "Gather(words, ids)"}
            offsets = Gather(places, positions)  x0 = Add(vectors, offsets)
            {"".join(_layer(k, spelling) for k in range(layers))}
            states = Identity(x{layers})
            {HEADS_OF_MODEL[head]}
        }}""")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in weights.items())
    return model


def padded_batch(random, batch, length):
    """Each sequence is padded on the right, on the left, here and there, not at all, or wholly."""
    places = np.arange(length)
    rows = []
    for kind in random.permutation(max(batch, 5))[:batch] % 5:
        count = random.integers(1, length + 1)
        kinds = [places < count, places >= length - count, random.random(length) < 0.5, places >= 0, places < 0]
        rows.append(kinds[kind])
    return {"ids": random.integers(0, VOCABULARY, (batch, length)), "mask": np.int64(rows).reshape(batch, length)}
