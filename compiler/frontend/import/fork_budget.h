#pragma once

#include <cstdint>
#include <string>
#include <unordered_map>

#include "compiler/frontend/model.h"

namespace onnxc::frontend {

/// Forks translate nodes twice, and so may take exponential time. This keeps count, and stops them early.
class ForkBudget {
 public:
  /// `is_untangled` says that TangledForks would not help any more.
  ForkBudget(const Model& model, bool is_untangled);

  /// Lives while a fork takes in the nodes after it. Throws TangledForks if too many others do.
  class OpenFork {
   public:
    explicit OpenFork(ForkBudget& budget);
    OpenFork(const OpenFork&) = delete;
    OpenFork& operator=(const OpenFork&) = delete;
    ~OpenFork() { --budget_.open_forks_; }

   private:
    ForkBudget& budget_;
  };

  /// A node of many inputs counts as the chain that it stands for.
  static int64_t weight_of(const Node& node);
  /// Throws Unimplemented beyond the limit.
  void count_copies(int64_t nodes);
  /// Forks that are optional stop long before that.
  [[nodiscard]] bool allows_optional_fork() const;
  [[nodiscard]] bool is_untangled() const { return is_untangled_; }

  /// For each name, one more than the position of the last node of a graph that reads it.
  using Ends = std::unordered_map<std::string, size_t>;
  const Ends& ends_of_use(const Graph& graph);

 private:
  bool is_untangled_;
  int64_t most_copies_;
  int64_t copies_ = 0;
  int open_forks_ = 0;
  std::unordered_map<const Graph*, Ends> ends_;
};

}  // namespace onnxc::frontend
