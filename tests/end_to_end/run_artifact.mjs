// Runs a WebAssembly module through its loader, with the arguments and the streams of run_artifact.c.

import { readFileSync } from "node:fs";
import { pathToFileURL } from "node:url";

const [path, threads, timedRuns] = process.argv.slice(2);
const { load } = await import(pathToFileURL(path.replace(/\.wasm$/, ".mjs")));

const [SEQUENCE, MAPS, ABSENT] = [1, 2, 3];
const TYPES = [
  , ["float32", Float32Array], ["uint8", Uint8Array], ["int8", Int8Array], ["uint16", Uint16Array],
  ["int16", Int16Array], ["int32", Int32Array], ["int64", BigInt64Array], ["string"], ["bool", Uint8Array],
  ["float16", Uint16Array], ["float64", Float64Array], ["uint32", Uint32Array], ["uint64", BigUint64Array], , ,
  ["bfloat16", Uint16Array],
];

const input = readFileSync(0);
let place = 0;
const readNumber = () => Number(input.readBigInt64LE((place += 8) - 8));
const readList = (read, length = readNumber()) => Array.from({ length }, () => read());
const readBytes = (count = readNumber()) => input.subarray(place, (place += count));
const readText = () => readBytes().toString();

function readValue() {
  const code = readNumber();
  if (code < 0) {
    const items = readList(readValue);
    return -code === ABSENT ? null : items;
  }
  const dims = readList(readNumber);
  const [type, Elements] = TYPES[code];
  const count = dims.reduce((a, b) => a * b, 1);
  return { type, dims, data: Elements ? new Elements(new Uint8Array(readBytes()).buffer) : readList(readText, count) };
}

const output = [];
const writeNumbers = (...numbers) => output.push(Buffer.from(BigInt64Array.from(numbers, BigInt).buffer));

function writeBytes(bytes) {
  writeNumbers(bytes.length);
  output.push(bytes);
}

function writeValue(value) {
  if (value === null) return writeNumbers(-ABSENT, 0);
  if (value[0] instanceof Map) {
    const keys = [...value[0].keys()];
    const scores = Float32Array.from(value.flatMap((map) => [...map.values()]));
    const [type, data] = typeof keys[0] === "string" ? ["string", keys] : ["int64", BigInt64Array.from(keys)];
    writeNumbers(-MAPS, 2);
    writeValue({ type, data, dims: [keys.length] });
    return writeValue({ type: "float32", data: scores, dims: [value.length, keys.length] });
  }
  if (Array.isArray(value)) {
    writeNumbers(-SEQUENCE, value.length);
    return value.forEach(writeValue);
  }
  writeNumbers(TYPES.findIndex((type) => type?.[0] === value.type), value.dims.length, ...value.dims);
  if (value.type === "string") value.data.forEach((text) => writeBytes(Buffer.from(text)));
  else writeBytes(Buffer.from(value.data.buffer));
}

const session = await load({ threads: Number(threads) });
if (session.threads !== Number(threads)) throw new Error(`the session has ${session.threads} threads`);
while (place < input.length) {
  const feeds = Object.fromEntries(readList(() => [readText(), readValue()]));
  const results = await session.run(feeds);
  for (const name of session.outputNames) writeValue(results[name]);
  let least = Infinity;
  for (let k = 0; k < Number(timedRuns); ++k) {
    const start = performance.now();
    await session.run(feeds);
    least = Math.min(least, performance.now() - start);
  }
  if (least === Infinity) continue;
  writeValue({ type: "int64", dims: [], data: BigInt64Array.of(BigInt(Math.round(least * 1e6))) });
}
process.stdout.write(Buffer.concat(output));
