#include "passes/raise/padding.h"

#include "passes/pipeline/matcher.h"
#include "passes/pipeline/remarks.h"

namespace onnxc::passes {
namespace {

using namespace ir;

Value raised(Value value) {
  const auto* op = value.as<Conv>();
  const auto* padding = op != nullptr ? value.operand(0).as<Pad>() : nullptr;
  if (padding == nullptr || uniform_number(value.operand(0).operand(1)) != 0) return {};
  const Value x = value.operand(0).operand(0);
  Conv conv = *op;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const Dim& ahead = padding->before[axis];
    const Dim& behind = padding->after[axis];
    if (ahead == 0 && behind == 0) continue;
    if (axis < 2 || !provably_at_most(0, ahead) || !provably_at_most(0, behind)) {
      remark_missed({value, value.operand(0)}, "its padded input is stored, because " +
                                                   name_in_model(value.operand(0)) +
                                                   (axis < 2 ? " pads the batch or the channels" : " may crop"));
      return {};
    }
    conv.pads_before[axis - 2] = conv.pads_before[axis - 2] + ahead;
    conv.pads_after[axis - 2] = conv.pads_after[axis - 2] + behind;
  }
  const Value result = value.function().make(std::move(conv), {x, value.operand(1)});
  if (result.type() != value.type()) return {};
  remark_applied({value, value.operand(0)}, "pads its own input, so the zeros are never stored");
  return result;
}

}  // namespace

bool raise_padding(Function& function) { return rewrite_values(function, raised); }

}  // namespace onnxc::passes
