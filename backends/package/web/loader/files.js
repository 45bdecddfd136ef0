// Files

const FORMAT = 1;
const IN_NODE = typeof process === "object" && process.versions?.node !== undefined && typeof window === "undefined";
// Through a variable, so that bundlers for the web do not look for it.
const importFromNode = (name) => import(/* webpackIgnore: true */ /* @vite-ignore */ `node:${name}`);

async function* chunksOfStream(stream) {
  const reader = stream.getReader();
  try {
    for (let next; !(next = await reader.read()).done; ) yield next.value;
  } finally {
    reader.cancel().catch(() => {});
  }
}

async function* chunksOf(source) {
  if (ArrayBuffer.isView(source)) return yield new Uint8Array(source.buffer, source.byteOffset, source.byteLength);
  if (source.byteLength !== undefined) return yield new Uint8Array(source);
  if (typeof source.stream === "function") return yield* chunksOfStream(source.stream());
  if (source.ok === undefined && IN_NODE && !/^(https?|data|blob):/.test(source)) {
    const { createReadStream } = await importFromNode("fs");
    return yield* createReadStream(/^file:/.test(source) ? new URL(source) : source, { highWaterMark: 1 << 20 });
  }
  const response = source.ok === undefined ? await fetch(source) : source;
  if (!response.ok) throw new Error(`the server answered with status ${response.status}`);
  yield* chunksOfStream(response.body);
}

/** Reads a file from front to back, as it arrives. */
class Reader {
  #chunks;
  #chunk = new Uint8Array(0);
  onBytes = () => {};

  constructor(source, fallbackName) {
    this.name = typeof source === "string" ? source : source.href || source.url || source.name || fallbackName;
    this.#chunks = chunksOf(source);
  }

  refuse(problem, options) {
    throw new Error(`${this.name}: ${problem}`, options);
  }

  /** Gives the bytes that it has put into `target`, which are fewer if the file ends first. */
  async fill(target) {
    let filled = 0;
    while (filled < target.length) {
      if (this.#chunk.length === 0) {
        const refuse = (cause) => this.refuse(`cannot read: ${cause.message}`, { cause });
        const next = await this.#chunks.next().catch(refuse);
        if (next.done) break;
        this.#chunk = next.value;
      }
      const part = this.#chunk.subarray(0, target.length - filled);
      target.set(part, filled);
      filled += part.length;
      this.#chunk = this.#chunk.subarray(part.length);
      this.onBytes(part.length);
    }
    return filled;
  }

  async take(count) {
    const bytes = new Uint8Array(count);
    if ((await this.fill(bytes)) < count) this.refuse("the file is cut off");
    return bytes;
  }

  close() {
    return this.#chunks.return();
  }
}

/** The first section says where everything else is. Its size and that of its name take five bytes each. */
async function readManifest(file) {
  const head = new Uint8Array(24);
  await file.fill(head);
  const text = String.fromCharCode(...head);
  if (!text.startsWith("\0asm") || !text.endsWith("onnxc")) file.refuse("this is not a module that onnx-compile wrote");
  const size = head.subarray(9, 14).reduce((sum, byte, k) => sum + (byte & 127) * 128 ** k, 0) - 10;
  const manifest = JSON.parse(new TextDecoder().decode(await file.take(size)));
  if (manifest.format !== FORMAT) file.refuse("another version of onnx-compile wrote this; load it with its own .mjs");
  return { ...manifest, headBytes: head.length + size };
}
