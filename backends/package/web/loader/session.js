// Values of the C interface

function readPort(engine, address) {
  const member = (name) => engine.word(address + engine.structs.port[name]);
  const names = engine.list(member("dimensionNames"), member("rank"), 4, engine.word);
  const sizes = engine.list(member("shape"), member("rank"), 8, engine.long);
  const shape = sizes.map((size, axis) => (size < 0 ? engine.text(names[axis]) : size));
  const [name, kind, type, valueType] = ["name", "kind", "type", "valueType"].map(member);
  return { name: engine.text(name), nameAddress: name, kind, type, valueType, shape };
}

function writeTensor(engine, tensor, wanted, subject) {
  let { code, data, dims } = checkTensor(tensor, wanted, subject);
  if (code === STRING) {
    const texts = data.map((text) => new TextEncoder().encode(text));
    data = Uint32Array.from(texts.flatMap((text) => [engine.hold(text), text.length]));
  }
  const shape = engine.hold(BigInt64Array.from(dims, BigInt));
  return { kind: TENSOR, type: code, rank: dims.length, shape, data: engine.hold(data) };
}

function writeValue(engine, value, port, subject) {
  const sequenceOf = (items) => {
    return { kind: SEQUENCE, itemCount: items.length, items: engine.holdStructs(engine.structs.value, items) };
  };
  if (value === null) return { kind: ABSENT };
  if (port.kind === SEQUENCE && Array.isArray(value)) {
    return sequenceOf(value.map((item) => writeTensor(engine, item, port.type, subject)));
  }
  if (port.kind !== MAP || !(value instanceof Map)) return writeTensor(engine, value, port.type, subject);
  return sequenceOf([
    writeTensor(engine, { data: [...value.keys()] }, port.type, subject),
    writeTensor(engine, { data: [...value.values()] }, port.valueType, subject),
  ]);
}

function readValue(engine, address) {
  const layout = engine.structs.value;
  const member = (name) => engine.word(address + layout[name]);
  if (member("kind") === ABSENT) return null;
  if (member("kind") !== TENSOR) {
    const items = engine.list(member("items"), member("itemCount"), layout.size, (item) => readValue(engine, item));
    if (member("kind") !== MAPS) return items;
    const [keys, scores] = items;
    const rowAt = (start) => new Map(Array.from(keys.data, (key, k) => [key, scores.data[start + k]]));
    return engine.list(0, scores.dims[0], keys.size, rowAt);
  }
  const dims = engine.list(member("shape"), member("rank"), 8, engine.long);
  const [type, Elements] = TYPES[member("type")];
  const length = lengthFor(member("type"), dims);
  const textAt = (item) => engine.text(engine.word(item), engine.word(item + 4));
  if (type === "string") return new Tensor(type, engine.list(member("data"), length, 8, textAt), dims);
  return new Tensor(type, new Elements(engine.memory.buffer, member("data"), length).slice(), dims);
}

// Sessions

const unreleased = new FinalizationRegistry((engine) => engine.stop());

class Session {
  #started;
  #handle;
  #ports = {};

  constructor(engine, handle, relaxedSimd) {
    [this.#started, this.#handle] = [engine, handle];
    const info = engine.exports.model_get_info();
    for (const noun of ["input", "output", "state"]) {
      const [list, count] = [`${noun}s`, `${noun}Count`].map((name) => engine.word(info + engine.structs.model[name]));
      const ports = engine.list(list, count, 4, (place) => readPort(engine, engine.word(place)));
      this.#ports[noun] = new Map(ports.map((port) => [port.name, port]));
      this[`${noun}Names`] = ports.map(({ name }) => name);
      this[`${noun}Metadata`] = ports.map(({ name, kind, type, shape }) =>
        kind === TENSOR ? { name, isTensor: true, type: TYPES[type][0], shape } : { name, isTensor: false },
      );
    }
    this.threads = engine.workers.length + 1;
    this.relaxedSimd = relaxedSimd;
    unreleased.register(this, engine, this);
  }

  get #engine() {
    if (!this.#started) throw new Error("the session has been released");
    return this.#started;
  }

  /** Gives the array of the values and its length. The library refuses a name that is not its own. */
  #write(noun, entries) {
    const values = entries.map(([name, value]) => {
      const port = this.#ports[noun].get(name);
      if (!port) return { name: this.#engine.holdText(name.replaceAll("\0", "\\0")) };
      const subject = `${noun} ${JSON.stringify(name)}`;
      return { name: port.nameAddress, ...(value !== undefined && writeValue(this.#engine, value, port, subject)) };
    });
    return [this.#engine.holdStructs(this.#engine.structs.value, values), values.length];
  }

  #give(noun, values) {
    if (typeof values !== "object" || values === null || Array.isArray(values)) {
      throw new TypeError(`expected an object with a tensor for each ${noun}`);
    }
    return this.#write(noun, Object.entries(values).filter(([, value]) => value !== undefined));
  }

  #fetch(noun, names, call) {
    const [start, count] = this.#write(noun, names.map((name) => [name]));
    call(start, count);
    const { size } = this.#engine.structs.value;
    return Object.fromEntries(names.map((name, k) => [name, readValue(this.#engine, start + k * size)]));
  }

  #call = (name, ...parameters) => this.#engine.call(name, this.#handle, ...parameters);

  async run(feeds, fetches = []) {
    if (!Array.isArray(fetches) && Object.values(fetches).some((value) => value !== null)) {
      throw new TypeError("the second argument of run can only name outputs");
    }
    const names = Array.isArray(fetches) ? fetches : Object.keys(fetches);
    return this.#engine.during(() => {
      const inputs = this.#give("input", feeds);
      const wanted = names.length > 0 ? names : [...this.#ports.output.keys()];
      return this.#fetch("output", wanted, (...outputs) => this.#call("run", ...inputs, ...outputs));
    });
  }

  get stateLength() {
    return Number(this.#engine.exports.model_get_state_length(this.#handle));
  }

  getState() {
    const call = (...states) => this.#call("get_state", ...states);
    return this.#engine.during(() => this.#fetch("state", this.stateNames, call));
  }

  setState(state) {
    this.#engine.during(() => this.#call("set_state", ...this.#give("state", state)));
  }

  resetState() {
    this.#call("reset_state");
  }

  rewindState(length) {
    this.#call("rewind_state", BigInt(length));
  }

  setSeed(seed, nextRun = 0) {
    this.#call("set_seed", BigInt(seed), BigInt(nextRun));
  }

  async release() {
    unreleased.unregister(this);
    this.#started?.stop();
    this.#started = undefined;
  }
}

function openSession(engine, weightsName, relaxed) {
  const { loadOptions, sessionOptions } = engine.structs;
  const handle = engine.hold(4);
  engine.call("load_with", engine.holdStructs(loadOptions, [{ path: engine.holdText(weightsName) }]), handle);
  engine.call("create_session", engine.word(handle), engine.holdStructs(sessionOptions, [{}]), handle);
  return new Session(engine, engine.word(handle), relaxed);
}

export async function load(options = {}) {
  const { wasm, weights, threads: wanted, relaxedSimd = true, seed, onProgress, ...unknown } = options;
  for (const name in unknown) throw new TypeError(`load has no option ${JSON.stringify(name)}`);
  const threads = await threadsFor(wanted);
  const files = [new Reader((await wasm) ?? wasmBesideThis(), "the module")];
  let engine;
  try {
    const manifest = await readManifest(files[0]);
    const code = await files[0].take(manifest.codeBytes);
    if (manifest.embedded && weights) files[0].refuse("a file of weights was given, and it has its weights inside");
    if (!manifest.embedded) {
      const source = (await weights) ?? weightsBesideThis();
      if (!source) files[0].refuse("its weights are in a file of their own; give that as the option weights");
      files.push(new Reader(source, "the weights"));
    }
    let loaded = manifest.headBytes + code.length;
    const total = loaded + manifest.weightBytes;
    const file = files.at(-1);
    file.onBytes = (count) => onProgress?.({ loaded: (loaded += count), total });
    file.onBytes(0);

    const relaxed = Boolean(relaxedSimd) && (await hasRelaxedSimd());
    engine = await Engine.start(manifest, code, relaxed, threads);
    const start = engine.addPages(manifest.weightBytes);
    const count = await file.fill(engine.bytes(start, manifest.weightBytes));
    engine.exports.host_start(relaxed, engine.workers.length, start, count);
    const session = engine.during(() => openSession(engine, file.name, relaxed));
    session.setSeed(seed ?? Math.floor(Math.random() * Number.MAX_SAFE_INTEGER));
    return session;
  } catch (error) {
    engine?.stop();
    throw error;
  } finally {
    await Promise.all(files.map((file) => file.close()));
  }
}
