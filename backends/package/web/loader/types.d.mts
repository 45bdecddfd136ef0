// The types of a model that onnx-compile wrote. Its own inputs, outputs and state are at the end.

/** The array that holds each type. Narrow floats are given as their bits, and elements of 4 or 2 bits are packed. */
export interface DataOf {
  float32: Float32Array;
  float64: Float64Array;
  float16: Uint16Array;
  bfloat16: Uint16Array;
  int8: Int8Array;
  int16: Int16Array;
  int32: Int32Array;
  int64: BigInt64Array;
  uint8: Uint8Array;
  uint16: Uint16Array;
  uint32: Uint32Array;
  uint64: BigUint64Array;
  bool: Uint8Array;
  string: string[];
  float8e4m3fn: Uint8Array;
  float8e4m3fnuz: Uint8Array;
  float8e5m2: Uint8Array;
  float8e5m2fnuz: Uint8Array;
  float8e8m0: Uint8Array;
  float6e2m3: Uint8Array;
  float6e3m2: Uint8Array;
  float4e2m1: Uint8Array;
  int4: Int8Array;
  uint4: Uint8Array;
  int2: Int8Array;
  uint2: Uint8Array;
}

export type Type = keyof DataOf;
export type Element<T extends Type> = DataOf[T][number];
type PlainData<T extends Type> = T extends "string" ? readonly string[] : readonly (number | bigint | boolean)[];

/** What an input takes. A tensor of onnxruntime-web is one. Without `dims` it is a vector. */
export interface TensorLike<T extends Type> {
  readonly data: DataOf[T] | PlainData<T>;
  readonly dims?: readonly number[];
  readonly type?: T;
}

export class Tensor<T extends Type = Type> {
  constructor(type: T, data: DataOf[T] | PlainData<T>, dims?: readonly number[]);
  constructor(data: DataOf[T], dims?: readonly number[]);
  readonly type: T;
  readonly data: DataOf[T];
  readonly dims: readonly number[];
  readonly size: number;
  getData(): Promise<DataOf[T]>;
  /** Does nothing, as the data are an ordinary array. */
  dispose(): void;
}

export type Metadata =
  | Readonly<{ name: string; isTensor: false }>
  | Readonly<{ name: string; isTensor: true; type: Type; shape: readonly (number | string)[] }>;

export interface Session {
  /** Gives all outputs, or those named. It computes on the calling thread, with the help of the workers. */
  run(feeds: Inputs): Promise<Outputs>;
  run<K extends keyof Outputs>(feeds: Inputs, fetches: readonly K[] | Record<K, null>): Promise<Pick<Outputs, K>>;
  /** Ends the workers, and lets go of the memory. */
  release(): Promise<void>;

  readonly inputNames: readonly (keyof Inputs)[];
  readonly outputNames: readonly (keyof Outputs)[];
  readonly stateNames: readonly (keyof State)[];
  readonly inputMetadata: readonly Metadata[];
  readonly outputMetadata: readonly Metadata[];
  readonly stateMetadata: readonly Metadata[];
  /** The caller's included. It is 1 where memory cannot be shared or workers cannot start. */
  readonly threads: number;
  /** Whether code with relaxed SIMD may run. */
  readonly relaxedSimd: boolean;

  /** The positions that the state that grows holds now. */
  readonly stateLength: number;
  getState(): State;
  setState(state: { [Name in keyof State]?: State[Name] extends Tensor<infer T> ? TensorLike<T> : never }): void;
  resetState(): void;
  /** Keeps the first `length` positions. */
  rewindState(length: number): void;
  /** Random numbers follow from a seed and from the number of the run. */
  setSeed(seed: number | bigint, nextRun?: number | bigint): void;
}

/** In Node.js, a string may be a path. */
export type Source = string | URL | Response | Blob | ArrayBuffer | ArrayBufferView;

export interface LoadOptions {
  /** By default, the one beside this module. */
  wasm?: Source | Promise<Source>;
  /** For weights in a file of their own. By default, the one beside this module. */
  weights?: Source | Promise<Source>;
  /** The caller's included. By default, or for 0, one for each CPU up to 4. */
  threads?: number;
  /** With false, every engine gives the same results, in more time. */
  relaxedSimd?: boolean;
  seed?: number | bigint;
  /** Is told of the bytes that have arrived, of the module and its weights together. */
  onProgress?: (progress: { loaded: number; total: number }) => void;
}

export function load(options?: LoadOptions): Promise<Session>;
