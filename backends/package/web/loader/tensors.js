// Loads a model that onnx-compile wrote, in a page, a worker or Node.js.
//
//     const session = await load();
//     const outputs = await session.run({ x: { data: new Float32Array(8), dims: [2, 4] } });
//
/*! The .wasm file holds parts of wasi-libc and musl: MIT license, copyright Rich Felker and others. */

// Tensors

// By ONNX's numbers: the name, the array that holds the elements, and their bits if several share a byte.
const TYPES = [
  , ["float32", Float32Array], ["uint8", Uint8Array], ["int8", Int8Array], ["uint16", Uint16Array],
  ["int16", Int16Array], ["int32", Int32Array], ["int64", BigInt64Array], ["string", Array], ["bool", Uint8Array],
  ["float16", Uint16Array], ["float64", Float64Array], ["uint32", Uint32Array], ["uint64", BigUint64Array], , ,
  ["bfloat16", Uint16Array], ["float8e4m3fn", Uint8Array], ["float8e4m3fnuz", Uint8Array], ["float8e5m2", Uint8Array],
  ["float8e5m2fnuz", Uint8Array], ["uint4", Uint8Array, 4], ["int4", Int8Array, 4], ["float4e2m1", Uint8Array, 4],
  ["float8e8m0", Uint8Array], ["uint2", Uint8Array, 2], ["int2", Int8Array, 2], ["float6e2m3", Uint8Array],
  ["float6e3m2", Uint8Array],
];
const [INT64, STRING, BOOL, FLOAT64, UINT64] = [7, 8, 9, 11, 13];
const [TENSOR, SEQUENCE, MAPS, ABSENT, , MAP] = [0, 1, 2, 3, 4, 5];
const ALIASES = { Uint8ClampedArray: "uint8", Float16Array: "float16" };

const codeOf = (name) => TYPES.findIndex((type) => type?.[0] === name);
// Unlike instanceof, this holds for arrays of another frame too.
const kindOf = (data) => (Array.isArray(data) ? "Array" : ArrayBuffer.isView(data) ? data[Symbol.toStringTag] : null);
const lengthFor = (code, dims) => Math.ceil((dims.reduce((a, b) => a * b, 1) * (TYPES[code][2] ?? 8)) / 8);

/** The type that some data have when none is named. That of the model wins, if its elements are stored so. */
function typeOfData(data, wanted) {
  const kind = kindOf(data);
  if (kind === "Array") {
    const ofNumbers = wanted === STRING && data.length > 0 ? FLOAT64 : wanted;
    return { string: STRING, boolean: BOOL }[typeof data[0]] ?? ofNumbers;
  }
  if (kind in ALIASES) return codeOf(ALIASES[kind]);
  return TYPES[wanted]?.[1].name === kind ? wanted : TYPES.findIndex((type) => type?.[1].name === kind);
}

/** Checks a tensor, and gives it with data of the right kind. `wanted` is the model's type, if there is one. */
function checkTensor(tensor, wanted, subject) {
  const refuse = (problem) => {
    throw new TypeError(`${subject}: ${problem}`);
  };
  let { data, dims, type } = tensor ?? {};
  const kind = kindOf(data);
  if (!kind) refuse("expected a tensor, whose data is a typed array or an array");
  const code = type === undefined ? typeOfData(data, wanted) : codeOf(type);
  if (!TYPES[code]) refuse(type === undefined ? "name the type of its data" : `there is no type "${type}"`);
  const [name, Elements, bits] = TYPES[code];
  if (kind === "Array" && code === STRING) {
    if (!Array.from(data).every((item) => typeof item === "string")) refuse("not all elements are strings");
  } else if (kind === "Array" && !bits && !/^b?float(6|8|16)(e|$)/.test(name)) {
    const given = Array.from(data);
    const isNumber = (item) => ["number", "bigint", "boolean"].includes(typeof item);
    const fits = (item, k) => name.startsWith("float") || (item == data[k] && (code !== BOOL || item <= 1));
    if (!given.every(isNumber)) refuse("not all elements are numbers");
    const toBigInt = (item) => (typeof item !== "number" || Number.isInteger(item) ? BigInt(item) : 0n);
    data = Elements.from(given, code === INT64 || code === UINT64 ? toBigInt : Number);
    if (!given.every(fits)) refuse(`not all elements fit ${name}`);
  } else if (kind !== Elements.name && ALIASES[kind] !== name) {
    refuse(`the data of ${name} must be a ${Elements.name}, not a ${kind}`);
  }
  dims = Array.from(dims ?? [data.length]);
  const shape = () => `[${dims.join(", ")}]`;
  if (!dims.every((size) => Number.isSafeInteger(size) && size >= 0)) refuse(`${shape()} is not a shape`);
  const length = lengthFor(code, dims);
  if (data.length !== length) refuse(`the shape ${shape()} needs data of length ${length}, got ${data.length}`);
  return { code, data, dims };
}

/** As in onnxruntime-web: `new Tensor("float32", data, dims)`, where the type and the dims may be left out. */
export class Tensor {
  constructor(...parts) {
    const [type, data, dims] = typeof parts[0] === "string" ? parts : [undefined, ...parts];
    const checked = checkTensor({ type, data, dims }, undefined, "Tensor");
    this.type = TYPES[checked.code][0];
    this.data = checked.data;
    this.dims = checked.dims;
    this.size = this.dims.reduce((a, b) => a * b, 1);
  }

  async getData() {
    return this.data;
  }

  dispose() {}
}
