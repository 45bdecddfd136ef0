# Version 1, as it was released. Later releases must go on reading it: do not edit.
version: 1
defaults:
  dim: {batch: 2}
models:
  - plain.onnx
  - model: plain.onnx
    output: wide/plain.so
    name: wide
    dim: {batch: 8}
    target: cpu
  - model: exports
    no_outline: true
