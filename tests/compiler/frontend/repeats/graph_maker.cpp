#include "tests/compiler/frontend/repeats/graph_maker.h"

#include <algorithm>
#include <bit>
#include <map>

#include "compiler/frontend/export/inline_calls.h"
#include "compiler/frontend/export/write_model.h"
#include "compiler/frontend/import/import.h"
#include "compiler/frontend/read/read_model.h"
#include "compiler/frontend/read/well_formed.h"
#include "compiler/frontend/repeats/find_repeats.h"
#include "compiler/interpreter/interpreter.h"
#include "compiler/support/hash.h"
#include "compiler/support/mapped_file.h"
#include "compiler/support/temporary_folder.h"

namespace onnxc::frontend::test {
namespace {

using Name = GraphMaker::Name;
using Hashes = std::map<std::string, uint64_t>;

ValueInfo matrix(const Name& name) {
  return {name, {.kind = DeclaredType::Kind::tensor, .element_code = 1, .shape = {{{.size = 4}, {.size = 4}}}}};
}

Tensor random_matrix(std::mt19937& random) {
  std::vector<float> values(16);
  for (float& value : values) value = static_cast<float>(random() % 2001) / 2000 - 0.5F;
  return Tensor::from_floats({4, 4}, values);
}

bool commutes(const Node& node) { return node.op_type == "Add" || node.op_type == "Mul"; }

std::vector<uint64_t> hash_graph(const Graph& graph, Hashes& hashes);

uint64_t hash_attribute(const Attribute& attribute, Hashes& hashes) {
  uint64_t hash = hash_text(attribute.name);
  if (const auto* real = std::get_if<float>(&attribute.value))
    return hash_combine(hash, std::bit_cast<uint32_t>(*real));
  if (const auto* integer = std::get_if<int64_t>(&attribute.value)) return hash_combine(hash, *integer);
  for (const uint64_t result : hash_graph(*std::get<Subgraph>(attribute.value), hashes))
    hash = hash_combine(hash, result);
  return hash;
}

uint64_t hash_node(const Node& node, Hashes& hashes) {
  if (const auto constant = constant_value(node)) return constant->hash();
  if (node.op_type == "Identity") return hashes.at(node.inputs.front());
  std::vector<uint64_t> parts;
  for (const Name& input : node.inputs) parts.push_back(hashes.at(input));
  if (commutes(node)) std::ranges::sort(parts);
  for (const Attribute& attribute : node.attributes) parts.push_back(hash_attribute(attribute, hashes));
  uint64_t hash = hash_text(node.op_type);
  for (const uint64_t part : parts) hash = hash_combine(hash, part);
  return hash;
}

std::vector<uint64_t> hash_graph(const Graph& graph, Hashes& hashes) {
  for (const ValueInfo& input : graph.inputs) hashes[input.name] = hash_text(input.name);
  for (const Initializer& initializer : graph.initializers) hashes[initializer.name] = initializer.value.hash();
  for (const Node& node : graph.nodes) hashes[node.outputs.front()] = hash_node(node, hashes);
  std::vector<uint64_t> results;
  for (const ValueInfo& output : graph.outputs) results.push_back(hashes.at(output.name));
  return results;
}

std::vector<Tensor> results_of(const Model& model) {
  std::mt19937 random(7);
  std::vector<Tensor> inputs;
  for (size_t i = 0; i < model.graph.inputs.size(); ++i) inputs.push_back(random_matrix(random));
  return interpreter::run(*import_model(model), inputs);
}

}  // namespace

Name GraphMaker::input() { return graph.inputs.emplace_back(matrix("v" + std::to_string(names_++))).name; }

void GraphMaker::output(const Name& name) { graph.outputs.push_back(matrix(name)); }

Name GraphMaker::constant(const Tensor& value) {
  if (random() % 2 == 0) return op("Constant", {}, {{"value", value}});
  graph.initializers.push_back({"v" + std::to_string(names_++), value});
  return graph.initializers.back().name;
}

Name GraphMaker::weight() { return constant(random_matrix(random)); }

Name GraphMaker::scalar(float value) { return constant(Tensor::from_floats({}, {&value, 1})); }

Name GraphMaker::indices(const std::vector<int64_t>& values) {
  return constant(Tensor::from_ints(ElementType::i64, {std::ssize(values)}, values));
}

Name GraphMaker::op(const std::string& op_type, std::vector<Name> inputs, std::vector<Attribute> attributes) {
  Name name = "v" + std::to_string(names_++);
  graph.nodes.push_back({.name = "n" + name,
                         .op_type = op_type,
                         .inputs = std::move(inputs),
                         .outputs = {name},
                         .attributes = std::move(attributes)});
  return name;
}

Subgraph GraphMaker::take_branch(size_t first_node, const Name& result) {
  Graph branch{.name = "branch", .outputs = {matrix(result)}};
  branch.nodes.assign(graph.nodes.begin() + static_cast<int64_t>(first_node), graph.nodes.end());
  graph.nodes.resize(first_node);
  return std::make_shared<const Graph>(std::move(branch));
}

Name GraphMaker::dense(const Name& x) { return op("Add", {op("MatMul", {x, weight()}), weight()}); }

Name GraphMaker::attention(const Name& queries, const Name& memory, const Name& mask) {
  const Name normalized = op("LpNormalization", {queries});
  const Name source = memory == queries ? normalized : memory;
  Name scores = op("MatMul", {dense(normalized), op("Transpose", {dense(source)})});
  if (!mask.empty()) scores = op("Add", {scores, mask});
  return op("Add", {queries, dense(op("MatMul", {op("Softmax", {scores}), dense(source)}))});
}

Name GraphMaker::feed_forward(const Name& x, const std::string& activation) {
  return op("Add", {x, dense(op(activation, {dense(op("LpNormalization", {x}))}))});
}

Model GraphMaker::shuffled() {
  Model model{.ir_version = 8, .opsets = {{"", 18}}, .graph = graph};
  for (Node& node : model.graph.nodes) {
    if (commutes(node) && random() % 2 == 0) std::swap(node.inputs[0], node.inputs[1]);
  }
  std::ranges::shuffle(model.graph.nodes, random);
  make_well_formed(model);
  return model;
}

std::vector<uint64_t> expression_hashes(const Model& model) {
  Hashes hashes;
  return hash_graph(model.graph, hashes);
}

std::string outlining_fault(const Model& original) {
  const TemporaryFolder folder;
  Model outlined = original;
  find_repeats(outlined);
  if (results_of(outlined) != results_of(original)) return "the results differ";
  write_model(outlined, folder / "once.onnx");
  Model again = read_model(folder / "once.onnx");
  find_repeats(again);
  write_model(again, folder / "twice.onnx");
  if (!std::ranges::equal(MappedFile(folder / "once.onnx").bytes(), MappedFile(folder / "twice.onnx").bytes())) {
    return "outlining twice changes the file";
  }
  inline_calls(again);
  if (!again.functions.empty()) return "inlining leaves functions";
  return expression_hashes(again) == expression_hashes(original) ? "" : "inlining gives other expressions";
}

}  // namespace onnxc::frontend::test
