#include "backends/program/failure_messages.h"

#include <algorithm>
#include <optional>

#include "compiler/support/error.h"

// A function's code is shared by its calls, and its messages are not: there is a set for each path of calls that leads
// to it. So a failure is one number, also in a device's kernel that reports it long after the call has returned.

namespace onnxc::backends {
namespace {

/// Nested calls can multiply paths without end. Beyond this many paths and messages, a function's calls share one set
/// of messages, which names no call. A decoder of 100 layers needs a few thousand.
constexpr size_t most_entries = 20'000;

class PathWalker {
 public:
  PathWalker(const Schedule& schedule, FailureMessages& tables)
      : functions_(schedule.functions), tables_(tables), shared_paths_(functions_.size()), seen_(functions_.size()) {
    tables_.first_messages.resize(functions_.size());
    for (const ScheduledFunction& function : functions_) {
      const auto callee_may_fail = [&](const ScheduledCall& call) -> bool { return may_fail_[call.callee]; };
      may_fail_.push_back(!function.failures.empty() || std::ranges::any_of(function.calls, callee_may_fail));
    }
  }

  /// `through` is the call that leads to the function, as seen from the entry.
  uint32_t add_path(const ScheduledFunction& function, const std::optional<ir::Origin>& through) {
    const uint32_t path = tables_.paths.size();
    tables_.paths.push_back({function.index, static_cast<uint32_t>(tables_.messages.size())});
    if (!seen_[function.index]) tables_.first_messages[function.index] = tables_.messages.size();
    seen_[function.index] = true;
    for (const auto& [node, cause] : function.failures) {
      tables_.messages.push_back(failure_message(through ? inside(*through, node->origins()) : node->origins(), cause));
    }
    for (const ScheduledCall& call : function.calls) {
      const uint32_t callee = path_of_call(call, through);
      tables_.paths[path].callees.push_back(callee);
    }
    return path;
  }

 private:
  uint32_t path_of_call(const ScheduledCall& call, const std::optional<ir::Origin>& through) {
    const ScheduledFunction& callee = functions_[call.callee];
    if (!may_fail_[call.callee] || tables_.paths.size() + tables_.messages.size() > most_entries) {
      std::optional<uint32_t>& shared = shared_paths_[call.callee];
      if (!shared) shared = add_path(callee, std::nullopt);
      return *shared;
    }
    const ir::Origin* origin = call.node->as<ir::Call>() != nullptr ? call_among(call.node->origins()) : nullptr;
    if (origin == nullptr) return add_path(callee, through);
    return add_path(callee, through ? inside(*through, *origin) : *origin);
  }

  const std::vector<ScheduledFunction>& functions_;
  FailureMessages& tables_;
  std::vector<std::optional<uint32_t>> shared_paths_;
  std::vector<bool> seen_;
  std::vector<bool> may_fail_;
};

}  // namespace

std::string failure_message(const ir::Origins& origins, std::string_view cause) {
  return origins.empty() ? std::string(cause) : fmt::format("{}: {}", describe(origins), cause);
}

FailureMessages::FailureMessages(const Schedule& schedule) {
  PathWalker(schedule, *this).add_path(schedule.entry(), std::nullopt);
}

}  // namespace onnxc::backends
