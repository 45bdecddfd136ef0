#include "compiler/interpreter/evaluate_weights.h"

#include <algorithm>
#include <atomic>
#include <deque>
#include <mutex>

#include "compiler/interpreter/copy.h"
#include "compiler/interpreter/interpreter.h"
#include "compiler/interpreter/low_precision.h"
#include "compiler/interpreter/primitives.h"
#include "compiler/ir/packing.h"
#include "compiler/support/error.h"
#include "compiler/support/parallel.h"
#include "compiler/support/text.h"

namespace onnxc::interpreter {
namespace {

/// One evaluation of one node.
struct Task {
  const ir::Node* node = nullptr;
  std::vector<Task*> operands;
  std::mutex mutex;
  std::atomic<bool> done = false;
  std::atomic<int> uses_left = 0;
  View value;
  int64_t clipped = 0;
};

using Tasks = std::vector<Task*>;

std::string describe(const ir::Node& node) {
  return node.origins().empty() ? "a weight" : ir::describe(node.origins());
}

bool is_straight_line(const ir::Function& function) {
  return std::ranges::all_of(function.nodes(), [&](const auto& node) {
    if (const auto* call = node->template as<ir::Call>()) return is_straight_line(*call->callee);
    return !node->has_effect() && callees_of(node->operation()).empty();
  });
}

/// The initializer with its calls expanded, evaluated on demand: one result needs only a few nodes of one call.
class TaskGraph {
 public:
  explicit TaskGraph(const ir::Function& initializer) : results_(expand(initializer, {})) {
    for (Task* result : results_) ++result->uses_left;
    for (auto task = tasks_.rbegin(); task != tasks_.rend(); ++task) {
      if (task->uses_left == 0) continue;
      for (Task* operand : task->operands) ++operand->uses_left;
    }
  }

  /// Is called once for each position, from any thread.
  Tensor take_result(int64_t position) {
    Task& result = *results_[position];
    Tasks pending{&result};
    while (!pending.empty()) {
      Task& task = *pending.back();
      const auto missing = std::ranges::find_if(task.operands, [](const Task* operand) { return !operand->done; });
      if (missing != task.operands.end()) {
        pending.push_back(*missing);
        continue;
      }
      evaluate(task);
      pending.pop_back();
    }
    return to_tensor(use(result), pool_);
  }

  [[nodiscard]] std::vector<std::string> warnings() const {
    const auto first = std::ranges::find_if(tasks_, [](const Task& task) { return task.clipped > 0; });
    if (first == tasks_.end()) return {};
    int64_t clipped = 0;
    for (const Task& task : tasks_) clipped += task.clipped;
    const ElementType type = first->node->result().element();
    return {fmt::format("{} beyond the range of {} {} clipped to {:g} in size, first in {}; --keep-fp32 exempts nodes",
                        counted(clipped, "weight"), long_name(type), clipped == 1 ? "was" : "were",
                        ir::largest_finite(type), describe(*first->node))};
  }

 private:
  Tasks expand(const ir::Function& function, const Tasks& arguments) {
    ir::ValueMap<Task*> task_of;
    const auto define = [&](const ir::Values& values, const Tasks& tasks) {
      for (size_t k = 0; k < values.size(); ++k) task_of[values[k]] = tasks[k];
    };
    const auto look_up = [&](const ir::Values& values) {
      Tasks tasks;
      for (const ir::Value value : values) tasks.push_back(task_of.at(value));
      return tasks;
    };
    define(function.parameters(), arguments);
    for (const auto& node : function.nodes()) {
      if (const auto* call = node->as<ir::Call>()) {
        define(node->results(), expand(*call->callee, look_up(node->operands())));
        continue;
      }
      Task& task = tasks_.emplace_back();
      task.node = node.get();
      task.operands = look_up(node->operands());
      task_of[node->result()] = &task;
    }
    return look_up(function.results());
  }

  static View use(Task& task) {
    View value = task.value;
    if (--task.uses_left == 0) task.value = {};
    return value;
  }

  void evaluate(Task& task) const {
    const std::scoped_lock lock(task.mutex);
    if (task.done) return;
    std::vector<View> operands;
    for (const Task* operand : task.operands) operands.push_back(operand->value);
    const ir::Node& node = *task.node;
    task.value =
        with_context([&] { return describe(node); },
                     [&] { return evaluate_operation(node.operation(), operands, node.types()[0], Symbols(), pool_); });
    if (node.as<ir::Narrow>() != nullptr) task.clipped = count_clipped(operands[0], task.value.base, pool_);
    task.done = true;
    for (Task* operand : task.operands) use(*operand);
  }

  std::deque<Task> tasks_;
  Tasks results_;
  BufferPool pool_;
};

}  // namespace

std::vector<std::string> evaluate_weights(const ir::Module& module, int jobs, const WeightSink& sink) {
  if (module.initializer == nullptr) return {};
  const int64_t count = std::ssize(module.initializer->results());
  if (is_straight_line(*module.initializer)) {
    TaskGraph graph(*module.initializer);
    parallel_for(count, jobs, [&](int64_t position) { sink(position, graph.take_result(position)); });
    return graph.warnings();
  }
  const std::vector<Tensor> weights = run(*module.initializer, {});
  for (int64_t position = 0; position < count; ++position) sink(position, weights[position]);
  return {};
}

}  // namespace onnxc::interpreter
