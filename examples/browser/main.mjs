// Reads a digit as it is drawn. From the project's root:
//
//     onnx-compile models/digits/model.onnx --mtriple wasm32 -o examples/browser/digits.wasm
//     python3 -m http.server --bind 127.0.0.1 --directory examples/browser

import { load } from "./digits.mjs";

// The model was trained on bitmaps of 32 by 32, in which a digit fills the height. Each input counts a block of 4 by 4.
const [BITMAP, SIDE, BLOCK] = [32, 8, 4];
const [STROKE, WIDEST] = [5.5, 16];
// A page's clock is too coarse for one run.
const MILLISECONDS_OF_TIMING = 5;

const ids = ["pad", "seen", "answer", "time", "chances", "status", "clear"];
const [pad, seen, answer, time, chances, status, clear] = ids.map((id) => document.getElementById(id));
const bars = Array.from({ length: 10 }, (_, digit) => {
  return chances.appendChild(Object.assign(document.createElement("li"), { textContent: digit }));
});
const bitmap = new OffscreenCanvas(BITMAP, BITMAP).getContext("2d", { willReadFrequently: true });
let strokes = [];

function paint(context, width, place = (point) => point) {
  context.reset();
  Object.assign(context, { lineWidth: width, lineCap: "round", lineJoin: "round" });
  context.strokeStyle = getComputedStyle(pad).color;
  for (const stroke of strokes) {
    context.moveTo(...place(stroke[0]));
    for (const point of stroke) context.lineTo(...place(point));
  }
  context.stroke();
}

/** Draws the strokes again, centred and at the size of the training data, so that they may be anywhere on the pad. */
function toImage() {
  const spans = [0, 1].map((axis) => {
    const values = strokes.flat().map((point) => point[axis]);
    const [least, most] = [Math.min(...values), Math.max(...values)];
    return { middle: (least + most) / 2, size: Math.max(most - least, 1) };
  });
  const upright = (BITMAP - STROKE) / spans[1].size;
  const scales = [Math.min(upright, WIDEST / spans[0].size), upright];
  const placed = (value, axis) => (value - spans[axis].middle) * scales[axis] + BITMAP / 2;
  paint(bitmap, STROKE, (point) => point.map(placed));
  const { data } = bitmap.getImageData(0, 0, BITMAP, BITMAP);
  const image = new Float32Array(SIDE * SIDE);
  for (let pixel = 0; pixel < BITMAP * BITMAP; ++pixel) {
    const [row, column] = [pixel / BITMAP / BLOCK, (pixel % BITMAP) / BLOCK].map(Math.floor);
    image[row * SIDE + column] += data[4 * pixel + 3] / 255;
  }
  return image;
}

function showImage(image) {
  const context = seen.getContext("2d");
  context.reset();
  context.fillStyle = getComputedStyle(pad).color;
  image.forEach((value, k) => {
    context.globalAlpha = value / BLOCK ** 2;
    context.fillRect(k % SIDE, Math.floor(k / SIDE), 1, 1);
  });
}

async function read(session) {
  const image = toImage();
  const start = performance.now();
  let [runs, logits] = [0];
  for (; performance.now() - start < MILLISECONDS_OF_TIMING || runs === 0; ++runs) {
    ({ logits } = await session.run({ images: { data: image, dims: [1, SIDE, SIDE] } }));
  }
  time.value = `${((performance.now() - start) / runs).toFixed(2)} ms`;
  const best = Math.max(...logits.data);
  const powers = logits.data.map((logit) => Math.exp(logit - best));
  const total = powers.reduce((a, b) => a + b);
  answer.value = logits.data.indexOf(best);
  bars.forEach((bar, digit) => bar.style.setProperty("--chance", `${(100 * powers[digit]) / total}%`));
  showImage(image);
}

function listen(session) {
  const extend = (event) => {
    const scale = pad.width / pad.clientWidth;
    strokes.at(-1).push([event.offsetX * scale, event.offsetY * scale]);
    paint(pad.getContext("2d"), pad.width / 14);
    read(session);
  };
  pad.onpointerdown = (event) => {
    pad.setPointerCapture(event.pointerId);
    strokes.push([]);
    extend(event);
  };
  pad.onpointermove = (event) => pad.hasPointerCapture(event.pointerId) && extend(event);
  clear.onclick = () => {
    strokes = [];
    for (const canvas of [pad, seen]) canvas.getContext("2d").reset();
    for (const bar of bars) bar.style.removeProperty("--chance");
    answer.value = time.value = "–";
  };
}

try {
  let kilobytes = 0;
  const onProgress = ({ loaded, total }) => {
    kilobytes = Math.round(total / 1000);
    status.textContent = `Loading: ${Math.round((100 * loaded) / total)}%`;
  };
  // The model is too small to gain from more threads.
  const session = await load({ threads: 1, onProgress });
  listen(session);
  status.textContent = `Ready: ${kilobytes} kB with its weights, using ${session.relaxedSimd ? "relaxed " : ""}SIMD.`;
} catch (error) {
  status.textContent = error.message;
}
