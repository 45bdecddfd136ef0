#include "passes/plan/memory_plan.h"

#include <algorithm>
#include <limits>

#include "compiler/ir/operands.h"
#include "compiler/support/error.h"
#include "passes/analysis/open_sizes.h"
#include "passes/plan/concurrent_loops.h"

namespace onnxc::passes {
namespace {

int64_t typical_value(const Dim& dim) {
  constexpr double limit = int64_t{1} << 62;
  return static_cast<int64_t>(std::clamp(typical(dim), -limit, limit));
}

/// The body of Bands is part of a kernel, which keeps its values in scratch space.
std::vector<ir::Function*> planned_callees(const ir::Node& node) {
  return node.as<ir::Bands>() != nullptr ? std::vector<ir::Function*>() : ir::callees_of(node.operation());
}

class Planner {
 public:
  Planner(const MemoryPlan& module_plan, const ir::Function& function)
      : module_plan_(module_plan), function_(function) {}

  FunctionPlan plan() && {
    number_steps();
    find_updates();
    find_last_uses();
    const ir::Values& parameters = function_.parameters();
    for (int64_t k = 0; k < std::ssize(parameters); ++k) plan_.places[parameters[k]] = {Place::Kind::parameter, k};
    claim_results();
    for (size_t position = 0; position < steps_.size(); ++position) {
      step_ = steps_[position];
      place_results(*function_.nodes()[position]);
      place_workspace(*function_.nodes()[position]);
    }
    plan_.layout = lay_out_arena(requests_);
    plan_.storage_count = std::ssize(storage_busy_until_);
    return std::move(plan_);
  }

 private:
  /// Loops that may run at once are one step, so that none takes memory that another has.
  void number_steps() {
    while (steps_.size() < function_.nodes().size()) {
      const int64_t step = std::ssize(steps_);
      steps_.insert(steps_.end(), concurrent_loops_at(function_, step), step);
    }
  }

  /// The first value that had this memory.
  [[nodiscard]] ir::Value owner(ir::Value value) const {
    value = without_reshapes(value);
    const auto update = updates_.find(value);
    return update == updates_.end() ? value : update->second;
  }

  /// The operand that a call or all branches of an If leave result `k` in.
  [[nodiscard]] std::optional<ir::Value> updated_operand(const ir::Node& node, size_t k) const {
    if (const auto* scatter = node.as<ir::Scatter>()) {
      return scatter->in_place ? std::optional(node.operand(0)) : std::nullopt;
    }
    if (node.as<ir::Call>() == nullptr && node.as<ir::If>() == nullptr) return std::nullopt;
    const std::vector<ir::Function*> callees = ir::callees_of(node.operation());
    const auto updated = [&](const ir::Function* callee) { return module_plan_.of(*callee).updated_parameters[k]; };
    const std::optional<int64_t> parameter =
        updated(callees.front()) ? updated(callees.front()) : updated(callees.back());
    const auto agrees = [&](const ir::Function* callee) {
      return updated(callee) == parameter || without_reshapes(callee->results()[k]) == callee->parameters()[*parameter];
    };
    if (!parameter || !std::ranges::all_of(callees, agrees)) return std::nullopt;
    return node.operand(first_argument(node) + *parameter);
  }

  void find_updates() {
    for (const auto& node : function_.nodes()) {
      for (size_t k = 0; k < node->types().size(); ++k) {
        if (const std::optional<ir::Value> operand = updated_operand(*node, k)) {
          const ir::Value first = owner(*operand);
          updates_[node->result(static_cast<int>(k))] = first;
        }
      }
    }
    const ir::Values& parameters = function_.parameters();
    for (const ir::Value result : function_.results()) {
      std::optional<int64_t> updated;
      if (updates_.contains(without_reshapes(result)) && owner(result).as<ir::Parameter>() != nullptr) {
        updated = std::ranges::find(parameters, owner(result)) - parameters.begin();
        // A caller may update one of two equal results, so only the first stays where it is.
        if (std::ranges::count(plan_.updated_parameters, updated) > 0) updated.reset();
      }
      plan_.updated_parameters.push_back(updated);
    }
  }

  void find_last_uses() {
    for (size_t position = 0; position < steps_.size(); ++position) {
      const ir::Node& node = *function_.nodes()[position];
      for (const ir::Value result : node.results()) last_use_[result] = steps_[position];
      for (const ir::Value operand : node.operands()) last_use_[owner(operand)] = steps_[position];
    }
    for (const ir::Value result : function_.results()) last_use_[owner(result)] = std::ssize(steps_);
  }

  void claim_results() {
    for (int64_t k = 0; k < std::ssize(function_.results()); ++k) {
      const ir::Value result = function_.results()[k];
      const ir::Value source = owner(result);
      // If only a later Check makes the sizes equal, the source could overrun the caller's memory before that fails.
      if (source.as<ir::Constant>() != nullptr || source.type().bytes() != result.type().bytes()) continue;
      plan_.places.try_emplace(source, Place{Place::Kind::result, k});
    }
  }

  void place_results(const ir::Node& node) {
    if (node.as<ir::Reshape>() != nullptr) {
      const Place place = plan_.places.at(node.operand(0));
      plan_.places[node.result()] = place;
    } else if (const auto* constant = node.as<ir::Constant>()) {
      plan_.places[node.result()] = {Place::Kind::constant, std::ssize(plan_.constants)};
      plan_.constants.push_back(constant->tensor);
    } else {
      for (const ir::Value result : node.results()) {
        if (plan_.places.contains(result)) continue;
        const Place place = updates_.contains(result) ? plan_.places.at(owner(result))
                                                      : allocate(result.type().bytes(), last_use_.at(result));
        plan_.places[result] = place;
      }
    }
  }

  void place_workspace(const ir::Node& node) {
    const std::vector<ir::Function*> callees = planned_callees(node);
    if (callees.empty()) return;
    int64_t typical_bytes = 0;
    for (const ir::Function* callee : callees) {
      typical_bytes = std::max(typical_bytes, module_plan_.of(*callee).layout.typical_bytes);
    }
    Workspace& workspace = plan_.workspaces[&node];
    workspace.callee_arena = add_buffer({0, callees}, typical_bytes, step_);
    const auto* loop = node.as<ir::Loop>();
    if (loop == nullptr) return;
    workspace.trip_number = allocate(sizeof(int64_t), step_);
    workspace.go = allocate(1, step_);
    for (int64_t k = 0; k < loop->carried; ++k) {
      const Dim bytes = loop->body->parameters()[1 + k].type().bytes();
      workspace.carried.push_back({allocate(bytes, step_), allocate(bytes, step_)});
    }
  }

  Place allocate(const Dim& bytes, int64_t last_step) {
    if (!module_plan_.depends_on_data(bytes)) return add_buffer({bytes, {}}, typical_value(bytes), last_step);
    auto storage = std::ranges::find_if(storage_busy_until_, [&](int64_t step) { return step < step_; });
    if (storage == storage_busy_until_.end()) storage = storage_busy_until_.emplace(storage);
    *storage = last_step;
    return {Place::Kind::storage, storage - storage_busy_until_.begin()};
  }

  Place add_buffer(ArenaBuffer buffer, int64_t typical_bytes, int64_t last_step) {
    plan_.buffers.push_back(std::move(buffer));
    requests_.push_back({typical_bytes, step_, last_step});
    return {Place::Kind::arena, std::ssize(requests_) - 1};
  }

  const MemoryPlan& module_plan_;
  const ir::Function& function_;
  FunctionPlan plan_;
  ir::ValueMap<ir::Value> updates_;
  ir::ValueMap<int64_t> last_use_;
  std::vector<ArenaRequest> requests_;
  std::vector<int64_t> storage_busy_until_;
  /// For each node.
  std::vector<int64_t> steps_;
  int64_t step_ = 0;
};

}  // namespace

MemoryPlan::MemoryPlan(const ir::Module& module) {
  collect(*module.entry);
  for (const ir::Function* function : functions_) plans_[function] = Planner(*this, *function).plan();
}

void MemoryPlan::collect(const ir::Function& function) {
  if (!plans_.try_emplace(&function).second) return;
  for (const auto& node : function.nodes()) {
    for (const ir::Function* callee : planned_callees(*node)) collect(*callee);
    for (const Dim& symbol : ir::symbols_bound_by(node->operation())) bound_by_nodes_.insert(symbol);
  }
  functions_.push_back(&function);
}

bool MemoryPlan::depends_on_data(const Dim& dim) const {
  return !bound_by_nodes_.empty() &&
         std::ranges::any_of(symbols_in(dim), [&](const Dim& symbol) { return bound_by_nodes_.contains(symbol); });
}

}  // namespace onnxc::passes
