#pragma once

#include <span>

#include "compiler/ir/ops.h"

// Sorts, searches and Fourier transforms, straight from their definitions. Each fills a result of the right type.

namespace onnxc::interpreter {

void evaluate_top_k(const ir::TopK& op, const Tensor& data, Tensor& result);
void evaluate_arg_reduce(const ir::ArgReduce& op, const Tensor& data, Tensor& result);
void evaluate_true_positions(const Tensor& mask, Tensor& result);
void evaluate_suppression(std::span<const Tensor> operands, Tensor& result);
void evaluate_fourier(int64_t length, bool inverse, bool onesided, const Tensor& signal, Tensor& result);

}  // namespace onnxc::interpreter
