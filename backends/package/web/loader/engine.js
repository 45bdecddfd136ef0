// The engine

const MAGIC = [0, 97, 115, 109, 1, 0, 0, 0];
const PAGE = 65536;
const MOST_PAGES = 65536;
const MOST_THREADS = 1024;
// Each worker takes some 20 ms to start, and on a phone the cores beyond these are slow ones.
const MOST_THREADS_BY_DEFAULT = 4;

// A module whose function f adds the results of the two relaxed instructions that kernels use. Engines that have them
// only as drafts, or with a known bug in the dot product, give another sum.
const RELAXED_PROBE = new Uint8Array([
  ...MAGIC, 1, 5, 1, 96, 0, 1, 127, 3, 2, 1, 0, 7, 5, 1, 1, 102, 0, 0, 10, 51, 1, 49, 0,
  65, 127, 253, 15, 65, 2, 253, 15, 65, 50, 253, 17, 253, 147, 2, 253, 27, 0, // 4 * (-1 * 2) + 50
  67, 0, 0, 0, 64, 253, 19, 67, 0, 0, 64, 64, 253, 19, 67, 0, 0, 128, 64, 253, 19, 253, 133, 2, 253, 31, 0, // 2 * 3 + 4
  168, 106, 11,
]);

async function hasRelaxedSimd() {
  if (!WebAssembly.validate(RELAXED_PROBE)) return false;
  return (await WebAssembly.instantiate(RELAXED_PROBE)).instance.exports.f() === 42 + 10;
}

async function threadsFor(wanted) {
  if (wanted !== undefined && !(Number.isInteger(wanted) && wanted >= 0 && wanted <= MOST_THREADS)) {
    throw new RangeError(`threads is ${wanted}, expected 0 to ${MOST_THREADS}`);
  }
  if (typeof SharedArrayBuffer === "undefined" || globalThis.crossOriginIsolated === false) return 1;
  if (wanted) return wanted;
  const os = IN_NODE && (await importFromNode("os"));
  const cpus = os ? (os.availableParallelism?.() ?? os.cpus().length) : navigator.hardwareConcurrency;
  return Math.min(cpus || 1, MOST_THREADS_BY_DEFAULT);
}

// A worker is first given the module, and then its stack. It answers each message, and after the second never returns.
const WORKER = `(port) => {
  let exports;
  port.onmessage = ({ data: { module, memory, stack, number } }) => {
    if (module) ({ exports } = new WebAssembly.Instance(module, { env: { memory, now: () => performance.now() } }));
    port.postMessage(0);
    if (module) return;
    exports.__stack_pointer.value = stack;
    exports.host_serve(number);
  };
}`;

async function startWorker() {
  if (IN_NODE) {
    const { Worker } = await importFromNode("worker_threads");
    return new Worker(`import("node:worker_threads").then((node) => (${WORKER})(node.parentPort))`, { eval: true });
  }
  const url = URL.createObjectURL(new Blob([`(${WORKER})(self)`], { type: "text/javascript" }));
  const worker = new Worker(url);
  URL.revokeObjectURL(url);
  return worker;
}

function ask(worker, message) {
  return new Promise((resolve, reject) => {
    if (IN_NODE) worker.once("message", resolve).once("error", reject);
    else Object.assign(worker, { onmessage: resolve, onerror: reject });
    worker.postMessage(message);
  });
}

/** An instance of the module, its workers, and reading and writing in its memory. */
class Engine {
  workers = [];
  #view = new DataView(new ArrayBuffer(0));
  #held = [];

  /** A page may forbid workers, and a phone may lack the room to reserve a shared memory. Then one thread does. */
  static async start(manifest, code, relaxed, threads) {
    const engine = new Engine();
    try {
      return await engine.#instantiate(manifest, code, relaxed, threads);
    } catch (error) {
      engine.stop();
      if (threads === 1) throw error;
      return Engine.start(manifest, code, relaxed, 1);
    }
  }

  async #instantiate(manifest, code, relaxed, threads) {
    const shared = threads > 1;
    code[manifest.memoryFlags] = shared ? 3 : 1;
    const pieces = manifest[relaxed ? "relaxed" : "plain"].map(([start, end]) => code.subarray(start, end));
    const bytes = new Uint8Array(pieces.reduce((sum, piece) => sum + piece.length, MAGIC.length));
    bytes.set(MAGIC);
    pieces.reduce((place, piece) => (bytes.set(piece, place), place + piece.length), MAGIC.length);
    const module = await WebAssembly.compile(bytes);
    const memory = (this.memory = new WebAssembly.Memory({ initial: manifest.pages, maximum: MOST_PAGES, shared }));
    this.exports = (await WebAssembly.instantiate(module, { env: { memory, now: () => performance.now() } })).exports;
    this.structs = manifest.structs;

    // Each instance sets the module's variables anew, so all must exist before the first call.
    while (this.workers.length < threads - 1) this.workers.push(await startWorker());
    await Promise.all(this.workers.map((worker) => ask(worker, { module, memory })));
    // The first allocation claims all the memory that there is, so it must come before any pages are added.
    this.error = this.exports.host_allocate(this.structs.error.size) >>> 0;
    const stackOf = () => this.addPages(manifest.stackBytes) + manifest.stackBytes;
    await Promise.all(this.workers.map((worker, number) => ask(worker, { stack: stackOf(), number })));
    for (const worker of this.workers) worker.unref?.();
    return this;
  }

  stop() {
    for (const worker of this.workers) worker.terminate();
  }

  /** Unlike the allocator, this can give more than 2 GB. */
  addPages(bytes) {
    try {
      return this.memory.grow(Math.ceil(bytes / PAGE)) * PAGE;
    } catch (cause) {
      throw new Error(`cannot allocate ${bytes} bytes`, { cause });
    }
  }

  get view() {
    if (this.#view.buffer !== this.memory.buffer) this.#view = new DataView(this.memory.buffer);
    return this.#view;
  }

  word = (address) => this.view.getUint32(address, true);
  long = (address) => Number(this.view.getBigInt64(address, true));
  bytes = (address, count) => new Uint8Array(this.memory.buffer, address, count);
  list = (address, count, stride, read) => Array.from({ length: count }, (_, k) => read(address + k * stride));

  text(address, count = this.bytes(address).indexOf(0)) {
    return new TextDecoder("utf-8", { ignoreBOM: true }).decode(this.bytes(address, count).slice());
  }

  /** Memory that lasts until the end of `during`, with a copy of `contents`, or so many zeros. */
  hold(contents) {
    const count = contents.byteLength ?? contents;
    const address = count < 2 ** 31 ? this.exports.host_allocate(count) >>> 0 : 0;
    if (address === 0) throw new Error(`cannot allocate ${count} bytes for an input`);
    this.#held.push(address);
    if (contents === count) this.bytes(address, count).fill(0);
    else this.bytes(address, count).set(new Uint8Array(contents.buffer, contents.byteOffset, count));
    return address;
  }

  holdText = (text) => this.hold(new TextEncoder().encode(`${text}\0`));

  /** An array of structs of the C interface, with these members of 32 bits. */
  holdStructs(layout, structs) {
    const start = this.hold(structs.length * layout.size);
    structs.forEach((members, k) => {
      const place = start + k * layout.size;
      this.view.setUint32(place, layout.size, true);
      for (const name in members) this.view.setUint32(place + layout[name], members[name], true);
    });
    return start;
  }

  during(action) {
    try {
      return action();
    } finally {
      for (const address of this.#held.splice(0)) this.exports.host_free(address);
    }
  }

  /** Calls a function of the C interface whose last parameter is the error. */
  call(name, ...parameters) {
    const status = this.exports[`model_${name}`](...parameters, this.error);
    if (status !== 0) throw Object.assign(new Error(this.text(this.error)), { status });
  }
}
