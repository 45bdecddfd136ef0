#pragma once

#include <span>

#include "compiler/ir/ops.h"

// Sorts, searches and Fourier transforms, straight from their definitions. Each fills a result of the right type.

namespace onnxc::interpreter {

/// The first indices of each sorted row, as many as the result takes.
void evaluate_sort(const Tensor& data, bool descending, Tensor& result);
void evaluate_arg_reduce(const ir::ArgReduce& op, const Tensor& data, Tensor& result);
void evaluate_true_positions(const Tensor& mask, Tensor& result);
void evaluate_suppression(std::span<const Tensor> operands, Tensor& result);
void evaluate_fourier(int64_t length, bool inverse, bool onesided, const Tensor& signal, Tensor& result);

}  // namespace onnxc::interpreter
