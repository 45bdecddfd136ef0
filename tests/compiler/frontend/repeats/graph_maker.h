#pragma once

#include <cstdint>
#include <random>
#include <string>
#include <vector>

#include "compiler/frontend/model.h"

namespace onnxc::frontend::test {

/// Builds models whose run-time values are all float[4, 4].
class GraphMaker {
 public:
  using Name = std::string;

  explicit GraphMaker(uint32_t seed = 0) : random(seed) {}

  Name input();
  void output(const Name& name);
  Name constant(const Tensor& value);
  Name weight();
  Name scalar(float value);
  Name indices(const std::vector<int64_t>& values);
  Name op(const std::string& op_type, std::vector<Name> inputs, std::vector<Attribute> attributes = {});
  /// Makes the nodes that were added since `first_node` a subgraph that gives `result`.
  Subgraph take_branch(size_t first_node, const Name& result);

  Name dense(const Name& x);
  Name attention(const Name& queries, const Name& memory, const Name& mask = "");
  /// Seven nodes, the last of them the residual sum.
  Name feed_forward(const Name& x, const std::string& activation = "Tanh");

  /// With the nodes in a random topological order and commutative operands in either.
  Model shuffled();

  std::mt19937 random;
  Graph graph;

 private:
  int names_ = 0;
};

/// For each output, a hash of the expression that computes it. It ignores names, the order of nodes and of commutative
/// operands, Identity nodes, and whether a subexpression is shared or repeated. The model must have no calls.
std::vector<uint64_t> expression_hashes(const Model& model);

/// Whether the model is unchanged by outlining, writing, reading and inlining, by its expressions and by its results,
/// and by outlining twice. Returns why not, or nothing.
std::string outlining_fault(const Model& original);

}  // namespace onnxc::frontend::test
