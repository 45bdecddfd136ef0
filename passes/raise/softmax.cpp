#include "passes/raise/softmax.h"

#include "passes/pipeline/matcher.h"
#include "passes/pipeline/pattern.h"
#include "passes/pipeline/remarks.h"

namespace onnxc::passes {

bool raise_softmax(ir::Function& function) {
  using namespace pattern;
  const Pattern x = any();
  const Pattern largest = reduce_max(x);
  const Pattern powers = exp(one_of(sub(x, largest), any()));
  const Pattern total = reduce_sum(powers);
  const Pattern softmax = div(powers, total);

  return rewrite_values(function, [&](ir::Value value) -> ir::Value {
    const std::optional<Match> found = match(value, softmax);
    if (!found) return {};
    const Match& parts = *found;
    const ir::Values subjects{value, parts[powers]};
    const ir::Ints& axes = parts[total].as<ir::Reduce>()->axes;
    if (!parts[largest]) {
      remark_missed(subjects, "is not a softmax, because the maximum is not subtracted: large inputs give NaN here");
    } else if (axes.size() != 1 || axes != parts[largest].as<ir::Reduce>()->axes) {
      remark_missed(subjects, "is not a softmax, because its maximum and its sum are not along one and the same axis");
    } else {
      remark_applied(subjects, "became one softmax");
      return function.make(ir::Softmax{axes.front()}, {parts[x]});
    }
    return {};
  });
}

}  // namespace onnxc::passes
