"""One tiny Llama, spelled as three families of exporters do, and a stacked LSTM. All carry state from run to run."""

import numpy as np
import onnx
import onnx.parser
from onnx import TensorProto, helper

from synthetic import VOCABULARY, Builder

LAYERS, HEADS, KV_HEADS, HEAD = 3, 4, 2, 16
WIDTH = HEADS * HEAD
SLOTS = [(layer, kind) for layer in range(LAYERS) for kind in ("key", "value")]
LONGEST = 128
INT32_MAX = 2**31 - 1

# As in QEfficient, the bounds of the ranges are vectors of one element.
QEFFICIENT_FUNCTIONS = [
    """<domain: "com.qti.aisw.onnx", opset_import: ["" : 17]>
    CustomRMSNorm <epsilon> (x, weight) => (y) {
        two = Constant <value_float = 2.0> ()
        squares = Pow(x, two)
        variance = ReduceMean <axes = [-1], keepdims = 1> (squares)
        least = Constant <value_float: float = @epsilon> ()
        rows = Shape(variance)
        offsets = Expand(least, rows)
        padded = Add(variance, offsets)
        root = Sqrt(padded)
        factor = Reciprocal(root)
        normal = Mul(x, factor)
        scale = Cast <to = 1> (weight)
        y = Mul(scale, normal)
    }""",
    """<domain: "com.qualcomm.cloud", opset_import: ["" : 17]>
    CtxScatter (cache, positions, rows) => (written) {
        zero = Constant <value_ints = [0]> ()
        one = Constant <value_ints = [1]> ()
        cache_shape = Shape(cache)
        positions_shape = Shape(positions)
        batch = Gather(cache_shape, zero)
        heads = Gather(cache_shape, one)
        length = Gather(positions_shape, one)
        grid = Concat <axis = 0> (batch, heads, length, one)
        around_batch = Constant <value_ints = [1, 2, 3]> ()
        around_head = Constant <value_ints = [0, 2, 3]> ()
        around_positions = Constant <value_ints = [1, 3]> ()
        b0 = Range(zero, batch, one)
        b1 = Unsqueeze(b0, around_batch)
        b = Expand(b1, grid)
        h0 = Range(zero, heads, one)
        h1 = Unsqueeze(h0, around_head)
        h = Expand(h1, grid)
        p1 = Unsqueeze(positions, around_positions)
        p = Expand(p1, grid)
        places = Concat <axis = 3> (b, h, p)
        written = ScatterND(cache, places, rows)
    }""",
    """<domain: "com.qualcomm.cloud", opset_import: ["" : 17]>
    CtxGather (cache, positions) => (rows) {
        zero = Constant <value_ints = [0]> ()
        three = Constant <value_ints = [3]> ()
        last = Constant <value_ints = [-1]> ()
        cache_shape = Shape(cache)
        grid = Slice(cache_shape, zero, three, zero)
        spread = Expand(positions, grid)
        places = Unsqueeze(spread, last)
        rows = GatherND <batch_dims = 2> (cache, places)
    }""",
]


# With continuous batching, `batch_index` says which row of the cache each row of a run has.
QEFFICIENT_BATCHING_FUNCTIONS = [
    f"""<domain: "com.qualcomm.cloud", opset_import: ["" : 17]>
    {name} (cache, slots, positions, {last}) => (result) {{
        zero = Constant <value_ints = [0]> ()
        one = Constant <value_ints = [1]> ()
        cache_shape = Shape(cache)
        slots_shape = Shape(slots)
        positions_shape = Shape(positions)
        batch = Gather(slots_shape, zero)
        heads = Gather(cache_shape, one)
        length = {length}
        grid = Concat <axis = 0> (batch, heads, length, one)
        around_slots = Constant <value_ints = [2, 3]> ()
        around_head = Constant <value_ints = [0, 2, 3]> ()
        around_positions = Constant <value_ints = {axes}> ()
        b1 = Unsqueeze(slots, around_slots)
        b = Expand(b1, grid)
        h0 = Range(zero, heads, one)
        h1 = Unsqueeze(h0, around_head)
        h = Expand(h1, grid)
        p1 = Unsqueeze(positions, around_positions)
        p = Expand(p1, grid)
        places = Concat <axis = 3> (b, h, p)
        result = {result}
    }}"""
    for name, last, length, axes, result in (
        ("CtxScatterCB", "rows", "Gather(positions_shape, one)", [1, 3], "ScatterND(cache, places, rows)"),
        ("CtxGatherCB", "count", "Reshape(count, one)", [3], "GatherND(cache, places)"),
    )
]


def tensor(name, shape, element=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, element, shape)


def assemble(nodes, inputs, outputs, initializers, domains=(), functions=()):
    graph = helper.make_graph(nodes, "stateful", inputs, outputs, initializers)
    opsets = [helper.make_opsetid("", 17), *(helper.make_opsetid(domain, 1) for domain in domains)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=9, functions=functions)


class Llama(Builder):
    """Optimum's spelling: the past is concatenated with the new keys and values. Subclasses get the same weights."""

    past, present = "past_key_values.{0}.{1}", "present.{0}.{1}"
    past_length, present_length, domains = "past_sequence_length", "total_sequence_length", ()
    integer_inputs = ("input_ids", "position_ids")

    def ints(self, *values):
        return self.constant(values, np.int64)

    def scalar(self, value):
        return self.constant(value, np.int64)

    def rename(self, value, name):
        self.nodes.append(helper.make_node("Identity", [value], [name]))
        return value

    def project(self, x, inputs, outputs):
        return self.node("MatMul", x, self.weight(inputs, outputs, spread=inputs**-0.5))

    def norm(self, x):
        variance = self.node("ReduceMean", self.node("Pow", x, self.constant(2)), axes=[-1])
        normal = self.node("Div", x, self.node("Sqrt", self.node("Add", variance, self.constant(1e-5))))
        return self.node("Mul", self.weight(WIDTH, mean=1), normal)

    def angles(self):
        return np.outer(np.arange(LONGEST), 100.0 ** -np.linspace(0, 1, HEAD // 2))

    def prepare(self):
        tables = (self.constant(np.tile(function(self.angles()), 2)) for function in (np.cos, np.sin))
        self.cos, self.sin = (
            self.node("Unsqueeze", self.node("Gather", t, "position_ids"), self.ints(1)) for t in tables
        )
        self.columns = self.node("Range", self.scalar(0), self.key_count(), self.scalar(1))
        self.hidden = self.node("Greater", self.columns, self.node("Unsqueeze", "position_ids", self.ints(1, 3)))

    def size(self, x, axis):
        return self.node("Gather", self.node("Shape", x), self.scalar(axis))

    def key_count(self):
        return self.node("Add", self.size(self.past.format(0, "key"), 2), self.size("input_ids", 1))

    def by_head(self, x):
        return self.node("Transpose", self.node("Reshape", x, self.ints(0, 0, -1, HEAD)), perm=[0, 2, 1, 3])

    def rotate(self, x):
        low, high = (
            self.node("Slice", x, self.ints(at), self.ints(at + HEAD // 2), self.ints(3)) for at in (0, HEAD // 2)
        )
        turned = self.node("Concat", self.node("Neg", high), low, axis=-1)
        return self.node("Add", self.node("Mul", x, self.cos), self.node("Mul", turned, self.sin))

    def remember(self, rows, slot):
        return self.rename(self.node("Concat", self.past.format(*slot), rows, axis=2), self.present.format(*slot))

    def share(self, x):
        copies = self.node("Expand", self.node("Unsqueeze", x, self.ints(2)), self.ints(1, 1, HEADS // KV_HEADS, 1, 1))
        return self.node("Reshape", copies, self.ints(0, HEADS, -1, HEAD))

    def attend(self, query, key, value, layer):
        keys = self.share(self.remember(self.rotate(self.by_head(key)), (layer, "key")))
        values = self.share(self.remember(self.by_head(value), (layer, "value")))
        scores = self.node("MatMul", self.rotate(self.by_head(query)), self.node("Transpose", keys, perm=[0, 1, 3, 2]))
        scores = self.node(
            "Where", self.hidden, self.constant(-1e4), self.node("Mul", scores, self.constant(HEAD**-0.5))
        )
        mixed = self.node(
            "Transpose", self.node("MatMul", self.node("Softmax", scores, axis=-1), values), perm=[0, 2, 1, 3]
        )
        return self.node("Reshape", mixed, self.ints(0, 0, WIDTH))

    def layer(self, x, index):
        normal = self.norm(x)
        projections = [self.project(normal, WIDTH, heads * HEAD) for heads in (HEADS, KV_HEADS, KV_HEADS)]
        x = self.node("Add", x, self.project(self.attend(*projections, index), WIDTH, WIDTH))
        normal = self.norm(x)
        gate, up = (self.project(normal, WIDTH, 2 * WIDTH) for _ in range(2))
        gated = self.node("Mul", self.node("Mul", gate, self.node("Sigmoid", gate)), up)
        return self.node("Add", x, self.project(gated, 2 * WIDTH, WIDTH))

    def inputs(self):
        shapes = {"attention_mask": ["batch_size", self.present_length]}
        integers = [
            tensor(name, shapes.get(name, ["batch_size", "seq_len"]), TensorProto.INT64) for name in self.integer_inputs
        ]
        return integers + self.cache(self.past, self.past_length)

    def cache(self, names, length):
        return [tensor(names.format(*slot), ["batch_size", KV_HEADS, length, HEAD]) for slot in SLOTS]

    def functions(self):
        return []

    def build(self):
        self.prepare()
        x = self.node("Gather", self.weight(VOCABULARY, WIDTH, spread=1), "input_ids")
        for index in range(LAYERS):
            x = self.layer(x, index)
        self.rename(self.project(self.norm(x), WIDTH, VOCABULARY), "logits")
        outputs = [
            tensor("logits", ["batch_size", "seq_len", VOCABULARY]),
            *self.cache(self.present, self.present_length),
        ]
        return assemble(self.nodes, self.inputs(), outputs, self.initializers, self.domains, self.functions())


class QEfficientLlama(Llama):
    """The cache has a fixed size, and rows are scattered into it. Rows not yet written are read at `unwritten`."""

    past, present = "past_{1}.{0}", "past_{1}.{0}_RetainedState"
    past_length = present_length = "ctx_len"
    domains = ("com.qti.aisw.onnx", "com.qualcomm.cloud")

    def __init__(self, unwritten=INT32_MAX):
        super().__init__()
        self.unwritten = unwritten

    def functions(self):
        return list(map(onnx.parser.parse_function, QEFFICIENT_FUNCTIONS))

    def key_count(self):
        return self.size(self.past.format(0, "key"), 2)

    def norm(self, x):
        return self.node("CustomRMSNorm", x, self.weight(WIDTH, mean=1), domain="com.qti.aisw.onnx", epsilon=1e-5)

    def remember(self, rows, slot):
        cache = self.node("CtxScatter", self.past.format(*slot), "position_ids", rows, domain="com.qualcomm.cloud")
        self.rename(cache, self.present.format(*slot))
        newest = self.node("Unsqueeze", self.node("ReduceMax", "position_ids", axes=[1]), self.ints(1))
        beyond = self.node("Greater", self.columns, newest)
        places = self.node("Where", beyond, self.scalar(self.unwritten), self.columns)
        read = self.node("CtxGather", cache, places, domain="com.qualcomm.cloud")
        if slot[1] == "key":
            return read
        return self.node("Where", self.node("Unsqueeze", beyond, self.ints(3)), self.constant(0), read)


class QEfficientBatchingLlama(QEfficientLlama):
    """Its continuous batching. As there, only the logits of the greatest position come out."""

    def functions(self):
        return list(map(onnx.parser.parse_function, QEFFICIENT_FUNCTIONS[:1] + QEFFICIENT_BATCHING_FUNCTIONS))

    def inputs(self):
        return [*super().inputs(), tensor("batch_index", ["batch_size", 1], TensorProto.INT64)]

    def cache(self, names, length):
        return [tensor(names.format(*slot), ["full_batch_size", KV_HEADS, length, HEAD]) for slot in SLOTS]

    def narrow(self, x):
        return self.node("Cast", x, to=TensorProto.INT32)

    def remember(self, rows, slot):
        positions = self.node(
            "Where", self.node("Less", "position_ids", self.scalar(0)), self.scalar(INT32_MAX), "position_ids"
        )
        past, options = self.past.format(*slot), {"domain": "com.qualcomm.cloud"}
        cache = self.node("CtxScatterCB", past, "batch_index", positions, rows, **options)
        self.rename(cache, self.present.format(*slot))
        newest = self.narrow(self.node("Unsqueeze", self.node("ReduceMax", "position_ids", axes=[1]), self.ints(1)))
        beyond = self.node("Greater", self.columns, self.node("Cast", newest, to=TensorProto.INT64))
        places = self.node("Where", beyond, self.scalar(self.unwritten), self.columns)
        read = self.node("CtxGatherCB", cache, "batch_index", places, self.key_count(), **options)
        if slot[1] == "key":
            return read
        return self.node("Where", self.node("Unsqueeze", beyond, self.ints(3)), self.constant(0), read)

    def layer(self, x, index):
        x = super().layer(x, index)
        if index < LAYERS - 1:
            return x
        last = self.node("ArgMax", self.narrow("position_ids"), axis=1)
        return self.node("GatherND", x, self.node("Unsqueeze", last, self.ints(2)), batch_dims=1)


class GroupQueryLlama(Llama):
    """The spelling of ONNX Runtime's model builder: one operator rotates, appends and attends."""

    domains = ("com.microsoft",)
    integer_inputs = ("input_ids", "attention_mask")

    def prepare(self):
        last = self.node("Sub", self.node("ReduceSum", "attention_mask", self.ints(1)), self.scalar(1))
        self.lengths = [self.node("Cast", x, to=TensorProto.INT32) for x in (last, self.size("attention_mask", 1))]
        self.tables = [self.constant(function(self.angles())) for function in (np.cos, np.sin)]

    def attend(self, query, key, value, layer):
        past, present = (
            [names.format(layer, kind) for kind in ("key", "value")] for names in (self.past, self.present)
        )
        inputs = [query, key, value, *past, *self.lengths, *self.tables]
        options = {"num_heads": HEADS, "kv_num_heads": KV_HEADS, "do_rotary": 1, "domain": "com.microsoft"}
        self.nodes.append(helper.make_node("GroupQueryAttention", inputs, [f"mixed{layer}", *present], **options))
        return f"mixed{layer}"


class FirstStepLlama(Llama):
    """Ignores the past."""

    def key_count(self):
        return self.size("input_ids", 1)

    def remember(self, rows, slot):
        return self.rename(rows, self.present.format(*slot))


def merged_llama():
    """Optimum's merged decoder: an If chooses between two graphs, which share the weights of the graph around them."""
    graphs = {"then_branch": Llama().build().graph, "else_branch": FirstStepLlama().build().graph}
    inputs, outputs = [*graphs["then_branch"].input], [*graphs["then_branch"].output]
    shared, branches = {}, {}
    for branch, graph in graphs.items():
        names = {value.name: value.name for value in inputs}
        for constant in graph.initializer:
            key = (constant.data_type, *constant.dims, constant.raw_data)
            names[constant.name] = shared.setdefault(key, (f"shared{len(shared)}", constant))[0]
        for node in graph.node:
            node.name = f"{branch}/{node.name}" if node.name else ""
            for values in (node.input, node.output):
                values[:] = [names.get(name, f"{branch}/{name}") for name in values]
        results = [helper.make_value_info(f"{branch}/{value.name}", value.type) for value in graph.output]
        branches[branch] = helper.make_graph(graph.node, branch, [], results)
    for name, constant in shared.values():
        constant.name = name
    choice = helper.make_node("If", ["use_cache_branch"], [value.name for value in outputs], **branches)
    inputs.append(tensor("use_cache_branch", [1], TensorProto.BOOL))
    return assemble([choice], inputs, outputs, [constant for _, constant in shared.values()])


def lstm(batch=2, width=24):
    """Two layers over `x`, of shape [steps, batch, width]. The states `h` and `c` come back as `hn` and `cn`."""
    graph, x, finals = Builder(), "x", []
    for layer in range(2):
        initial = [graph.node("Gather", state, graph.constant([layer], np.int64)) for state in ("h", "c")]
        weights = [graph.weight(1, 4 * width, width, spread=0.3) for _ in range(2)] + [graph.weight(1, 8 * width)]
        results = [f"{name}{layer}" for name in ("y", "h", "c")]
        graph.nodes.append(helper.make_node("LSTM", [x, *weights, "", *initial], results, hidden_size=width))
        x = graph.node("Squeeze", results[0], graph.constant([1], np.int64))
        finals.append(results[1:])
    graph.nodes.append(helper.make_node("Identity", [x], ["y"]))
    for name, parts in zip(("hn", "cn"), zip(*finals, strict=True), strict=True):
        graph.nodes.append(helper.make_node("Concat", parts, [name], axis=0))
    inputs, outputs = (
        [tensor(sequence, ["steps", batch, width]), *(tensor(state, [2, batch, width]) for state in states)]
        for sequence, *states in (("x", "h", "c"), ("y", "hn", "cn"))
    )
    return assemble(graph.nodes, inputs, outputs, graph.initializers)
