#include "compiler/frontend/dependency_order.h"

#include <algorithm>
#include <cstdint>
#include <numeric>

namespace onnxc::frontend {

DependencyOrder dependency_order(const std::vector<std::vector<size_t>>& needs, const std::vector<size_t>& roots) {
  enum class State : uint8_t { unseen, open, done };
  std::vector<State> states(needs.size(), State::unseen);
  std::vector<size_t> visited_needs(needs.size());
  std::vector<size_t> path;
  DependencyOrder result;
  const auto enter = [&](size_t item) {
    if (states[item] != State::unseen) return;
    states[item] = State::open;
    path.push_back(item);
  };
  for (const size_t root : roots) {
    for (enter(root); !path.empty();) {
      const size_t item = path.back();
      if (visited_needs[item] == needs[item].size()) {
        states[item] = State::done;
        result.order.push_back(item);
        path.pop_back();
        continue;
      }
      const size_t needed = needs[item][visited_needs[item]++];
      if (states[needed] == State::open) return {.cycle = {std::ranges::find(path, needed), path.end()}};
      enter(needed);
    }
  }
  return result;
}

DependencyOrder dependency_order(const std::vector<std::vector<size_t>>& needs) {
  std::vector<size_t> all(needs.size());
  std::iota(all.begin(), all.end(), 0);
  return dependency_order(needs, all);
}

std::string describe_cycle(const std::vector<size_t>& cycle, const std::function<std::string(size_t)>& name) {
  constexpr size_t max_shown = 6;
  std::string text;
  for (size_t i = 0; i < std::min(cycle.size(), max_shown); ++i) text += name(cycle[i]) + " -> ";
  return text + (cycle.size() > max_shown ? "... -> " : "") + name(cycle.front());
}

}  // namespace onnxc::frontend
