#include "backends/gpu/passes/placement.h"

#include <algorithm>
#include <unordered_set>

#include "compiler/ir/classify.h"
#include "compiler/support/error.h"
#include "passes/analysis/call_sites.h"
#include "passes/analysis/open_sizes.h"

namespace onnxc::backends::gpu {
namespace {

/// Enough for two numbers on each axis of the largest rank, as Pad has.
constexpr int64_t most_shape_elements = 2 * ir::largest_rank;
/// In cycles of a 3 GHz core: a copy and its wait take some 10 us, and PCIe moves 12 GB/s.
constexpr double cycles_per_copy = 30'000;
constexpr double cycles_per_copied_byte = 0.25;
constexpr double operations_per_cycle = 8;

bool needs_kernel(const ir::Node& node) {
  return !ir::is_control(node.operation()) &&
         !ir::is_any_of<ir::Parameter, ir::Constant, ir::Reshape>(node.operation());
}

bool is_small(ir::Value value) {
  double count = 1;
  for (const Dim& dim : value.shape()) count *= static_cast<double>(dim.range().max);
  return count <= most_shape_elements;
}

double elements_of(ir::Value value) {
  double count = 1;
  for (const Dim& dim : value.shape()) count *= passes::high_estimate(dim);
  return count;
}

double copy_cycles(ir::Value value) {
  return cycles_per_copy + cycles_per_copied_byte * elements_of(value) * bit_width(value.element()) / 8;
}

double cpu_cycles(const ir::Node& node) {
  double parts = 1;
  double longest_reduction = 1;
  for (const ir::Expr& formula : ir::formulas_of(node.operation())) {
    ir::for_each_part(formula, [&](const ir::Expr& part) {
      ++parts;
      if (part.kind() == ir::Expr::Kind::reduce)
        longest_reduction = std::max(longest_reduction, passes::high_estimate(part.extent()));
    });
  }
  return elements_of(node.result()) * parts * longest_reduction / operations_per_cycle;
}

/// Where values come from, seen through reshapes, calls, branches and loops.
class Flow {
 public:
  explicit Flow(const ir::Function& entry) { add(entry); }

  /// Callees come before their callers.
  [[nodiscard]] const std::vector<const ir::Function*>& functions() const { return functions_; }
  /// What the host must read to go on: conditions, trip limits and sizes.
  [[nodiscard]] const ir::Values& decisions() const { return decisions_; }

  /// The results of kernels, constants, trip numbers and parameters of the entry that any of `values` may be.
  [[nodiscard]] ir::Values sources_of(ir::Values values) const {
    ir::Values sources;
    std::unordered_set<ir::Value, ir::ValueHash> seen;
    while (!values.empty()) {
      const ir::Value value = values.back();
      values.pop_back();
      if (!seen.insert(value).second) continue;
      if (const auto earlier = earlier_.find(value); earlier == earlier_.end()) {
        sources.push_back(value);
      } else {
        values.insert(values.end(), earlier->second.begin(), earlier->second.end());
      }
    }
    return sources;
  }

 private:
  using Span = std::span<const ir::Value>;

  void pass(Span from, Span to) {
    for (size_t k = 0; k < std::min(from.size(), to.size()); ++k) earlier_[to[k]].push_back(from[k]);
  }

  void add(const ir::Function& function) {
    if (std::ranges::find(functions_, &function) != functions_.end()) return;
    for (const auto& node : function.nodes()) add(*node);
    functions_.push_back(&function);
  }

  void add(const ir::Node& node) {
    const Span operands = node.operands();
    const ir::Values results = node.results();
    for (const ir::Function* callee : ir::callees_of(node.operation())) add(*callee);
    if (node.as<ir::Reshape>() != nullptr) pass(operands, results);
    if (node.as<ir::Bind>() != nullptr || node.as<ir::If>() != nullptr) decisions_.push_back(operands[0]);
    if (const auto* loop = node.as<ir::Loop>()) {
      const Span parameters = Span(loop->body->parameters()).subspan(1);
      const Span next = Span(loop->body->results()).subspan(1);
      decisions_.insert(decisions_.end(), {operands[0], operands[1], loop->body->results()[0]});
      pass(operands.subspan(2), parameters);
      pass(operands.subspan(2, loop->carried), results);
      pass(next.first(loop->carried), parameters);
      pass(next, results);
      return;
    }
    for (const ir::Function* callee : ir::callees_of(node.operation())) {
      pass(operands.last(callee->parameters().size()), callee->parameters());
      pass(callee->results(), results);
    }
  }

  std::vector<const ir::Function*> functions_;
  ir::ValueMap<ir::Values> earlier_;
  ir::Values decisions_;
};

class Placer {
 public:
  Placer(const ir::Module& module, const PlacementRules& rules) : entry_(*module.entry), rules_(rules), flow_(entry_) {
    for (const ir::Function* function : flow_.functions()) {
      for (const auto& node : function->nodes()) {
        if (!needs_kernel(*node)) continue;
        numbers_[node.get()] = std::ssize(kernels_);
        kernels_.push_back({.node = node.get(), .sources = flow_.sources_of(node->operands())});
      }
    }
    for (Kernel& kernel : kernels_) {
      for (const ir::Value source : kernel.sources) {
        if (Kernel* producer = producer_of(source)) {
          kernel.producers.push_back(producer);
          producer->consumers.push_back(&kernel);
        }
      }
    }
  }

  std::vector<PlacedNode> place() {
    find_shape_arithmetic();
    find_obstacles();
    if (rules_.fallback && !rules_.keep_small_clusters) dissolve_small_clusters();
    std::vector<PlacedNode> placed;
    for (Kernel& kernel : kernels_) placed.push_back({kernel.node, std::move(kernel.reason)});
    return placed;
  }

 private:
  struct Kernel {
    const ir::Node* node;
    ir::Values sources;
    std::vector<Kernel*> producers;
    std::vector<Kernel*> consumers;
    bool reads_data = false;
    bool decides = false;
    bool is_tensor_work = false;
    bool has_obstacle = false;
    bool clustered = false;
    /// The most obstacles on one path to it within its function.
    int64_t phase = 0;
    std::string reason;
  };
  using Kernels = std::vector<Kernel*>;

  Kernel* producer_of(ir::Value source) {
    const auto number = numbers_.find(&source.node());
    return number == numbers_.end() ? nullptr : &kernels_[number->second];
  }

  [[nodiscard]] bool is_input(ir::Value source) const {
    const auto* parameter = source.as<ir::Parameter>();
    return parameter != nullptr && !parameter->weight && &source.function() == &entry_;
  }

  /// Sets `flag` in `kernel` and in all that is reached from it along `edges`.
  static void spread(Kernel& kernel, bool Kernel::* flag, Kernels Kernel::* edges) {
    for (Kernels work{&kernel}; !work.empty();) {
      Kernel& next = *work.back();
      work.pop_back();
      if (!std::exchange(next.*flag, true)) work.insert(work.end(), (next.*edges).begin(), (next.*edges).end());
    }
  }

  /// Small values that need only sizes, or that the host needs for a decision and can make from what it has.
  void find_shape_arithmetic() {
    for (const ir::Value source : flow_.sources_of(flow_.decisions())) {
      if (Kernel* producer = producer_of(source)) spread(*producer, &Kernel::decides, &Kernel::producers);
    }
    for (Kernel& kernel : kernels_) {
      if (std::ranges::any_of(kernel.sources, [&](ir::Value source) { return is_input(source); })) {
        spread(kernel, &Kernel::reads_data, &Kernel::consumers);
      }
    }
    for (Kernel& kernel : kernels_) {
      const ir::Node& node = *kernel.node;
      const bool suits_host = !kernel.reads_data || (kernel.decides && std::ranges::all_of(node.operands(), is_small));
      if (suits_host && is_small(node.result()) && !rules_.needs_device(node)) continue;
      spread(kernel, &Kernel::is_tensor_work, &Kernel::consumers);
    }
    for (Kernel& kernel : kernels_) {
      if (!kernel.is_tensor_work) kernel.reason = "shape arithmetic";
    }
  }

  void find_obstacles() {
    for (Kernel& kernel : kernels_) {
      const std::optional<std::string> obstacle = kernel.is_tensor_work ? rules_.obstacle(*kernel.node) : std::nullopt;
      if (!obstacle) continue;
      if (!rules_.fallback) {
        const ir::Origins origins = passes::origins_from_entry(*kernel.node);
        throw UserError(
            fmt::format("{} cannot run on the device: {}", origins.empty() ? "a kernel" : describe(origins), *obstacle),
            "without --no-fallback, it runs on the CPU");
      }
      kernel.has_obstacle = true;
      kernel.reason = *obstacle;
    }
  }

  void number_phases(const ir::Function& function) {
    std::unordered_map<const ir::Node*, int64_t> after;
    for (const auto& node : function.nodes()) {
      int64_t phase = 0;
      for (const ir::Value operand : node->operands()) phase = std::max(phase, after[&operand.node()]);
      if (Kernel* kernel = producer_of(node->result())) {
        kernel->phase = phase;
        phase += kernel->has_obstacle ? 1 : 0;
      }
      after[node.get()] = phase;
    }
  }

  /// The device's kernels that are connected to `first`. One that must wait for the CPU to work on the result of
  /// another is in a later phase, and so in another cluster: clusters form no cycle.
  static Kernels take_cluster(Kernel& first) {
    Kernels cluster{&first};
    first.clustered = true;
    for (size_t k = 0; k < cluster.size(); ++k) {
      const Kernel& member = *cluster[k];
      for (const Kernels* edges : {&member.producers, &member.consumers}) {
        for (Kernel* other : *edges) {
          const bool together = other->phase == member.phase || &other->node->function() != &member.node->function();
          if (together && other->reason.empty() && !std::exchange(other->clustered, true)) cluster.push_back(other);
        }
      }
    }
    return cluster;
  }

  /// The cycles of copying that moving a cluster to the CPU saves, less those that it adds.
  double copying_saved(const Kernels& cluster, const ir::Values& outputs) {
    const std::unordered_set<const Kernel*> members(cluster.begin(), cluster.end());
    const auto on_host = [](const Kernel* kernel) { return !kernel->reason.empty(); };
    const auto elsewhere_on_device = [&](const Kernel* kernel) {
      return !on_host(kernel) && !members.contains(kernel);
    };
    std::unordered_set<ir::Value, ir::ValueHash> counted;
    double saved = 0;
    for (const Kernel* member : cluster) {
      for (const ir::Value source : member->sources) {
        if (!counted.insert(source).second) continue;
        const Kernel* producer = producer_of(source);
        if (producer == nullptr ? is_input(source) : on_host(producer)) saved += copy_cycles(source);
        if (producer != nullptr && elsewhere_on_device(producer)) saved -= copy_cycles(source);
      }
      const ir::Value result = member->node->result();
      if (std::ranges::any_of(member->consumers, on_host) || std::ranges::find(outputs, result) != outputs.end()) {
        saved += copy_cycles(result);
      }
      if (std::ranges::any_of(member->consumers, elsewhere_on_device)) saved -= copy_cycles(result);
    }
    return saved;
  }

  void dissolve_small_clusters() {
    if (std::ranges::none_of(kernels_, &Kernel::has_obstacle)) return;
    for (const ir::Function* function : flow_.functions()) number_phases(*function);
    const ir::Values outputs = flow_.sources_of(entry_.results());
    const auto borders_obstacle = [](const Kernel* kernel) {
      return std::ranges::any_of(kernel->producers, &Kernel::has_obstacle) ||
             std::ranges::any_of(kernel->consumers, &Kernel::has_obstacle);
    };
    for (Kernel& first : kernels_) {
      if (first.clustered || !first.reason.empty()) continue;
      const Kernels cluster = take_cluster(first);
      if (std::ranges::none_of(cluster, borders_obstacle)) continue;
      if (std::ranges::any_of(cluster, [&](const Kernel* kernel) { return is_heavy(*kernel->node); })) continue;
      double work = 0;
      for (const Kernel* member : cluster) work += cpu_cycles(*member->node);
      if (work >= copying_saved(cluster, outputs)) continue;
      for (Kernel* member : cluster) member->reason = "too little work to pay for the copies";
    }
  }

  [[nodiscard]] bool is_heavy(const ir::Node& node) const {
    return rules_.needs_device(node) || !ir::is_any_of<ir::Compute, ir::Scatter, ir::Scan>(node.operation());
  }

  const ir::Function& entry_;
  const PlacementRules& rules_;
  const Flow flow_;
  std::vector<Kernel> kernels_;
  std::unordered_map<const ir::Node*, int64_t> numbers_;
};

}  // namespace

std::vector<PlacedNode> place_nodes(const ir::Module& module, const PlacementRules& rules) {
  return Placer(module, rules).place();
}

}  // namespace onnxc::backends::gpu
