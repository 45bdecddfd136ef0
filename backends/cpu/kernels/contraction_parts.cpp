#include "backends/cpu/kernels/contraction_parts.h"

#include <bit>

#include "backends/cpu/kernels/view_address.h"
#include "backends/kernel/elements.h"
#include "compiler/ir/packing.h"

namespace onnxc::backends::cpu {

using namespace kernel;
using ir::Expr;
using Form = ContractionForm;

ContractionParts::ContractionParts(Frame& frame, const CpuTarget& target, Microkernels& microkernels)
    : frame_(frame),
      builder_(frame.builder()),
      target_(target),
      emitter_(frame, target.lanes),
      form_(contraction_form(frame.node())),
      right_(frame, form_, target, microkernels) {}

void ContractionParts::estimate(KernelLaunch& launch) const {
  const Dim steps = form_.matrices * form_.batches * form_.columns * form_.taps * form_.depth;
  launch.flops = 2 * form_.rows * steps * ir::elements_in_word(frame_.node().operand(0).element());
  launch.cycles = ceil_div(form_.rows * steps, (right_.is_rounded() ? 4 : 2) * target_.lanes) + ceil_div(steps, 4);
}

Value ContractionParts::operand_at(int64_t k, const Expr& position) {
  return offset(frame_.operand(k), emitter_.emit(position), storage_base(frame_.node().operand(k).element()));
}

Values ContractionParts::matrices() {
  Values starts;
  for (int64_t k = 1; k <= form_.matrices; ++k) starts.push_back(operand_at(k, form_.weights_start));
  return starts;
}

Value ContractionParts::run_start(const Value& zeros) { return address_of(frame_, emitter_, form_.run, zeros); }

Value ContractionParts::is_whole(const Value& panel) {
  const Dim whole_panels = floor_div(form_.columns, form_.panel);
  return mod(form_.columns, form_.panel) == 0 ? Value(1) : whole_panels == 0 ? Value(0) : panel < size(whole_panels);
}

std::pair<Expr, Expr> ContractionParts::epilogue_of(const Value& sums, int64_t gap) {
  const auto sum = [&, operand = emitter_.set_extra_operand(sums)](int64_t matrix) {
    return Expr::load(operand, ir::sum_type(frame_.node().operand(0).element()),
                      Dim::index(Form::column, form_.columns) + matrix * gap);
  };
  const auto as_load = [&](const Expr& part) {
    return part.kind() == Expr::Kind::accumulator ? std::optional(sum(part.operand())) : std::nullopt;
  };
  return {transform(form_.epilogue, as_load), sum(0)};
}

void ContractionParts::finish_rows(const Value& first_row, const Value& count, const Value& panel, const Value& sums,
                                   int64_t sums_stride, int64_t gap) {
  const Value first_column = panel * form_.panel;
  const auto finish = [&](const Dim& columns) {
    builder_.loop(count, [&](const Value& row) {
      const Expr element = epilogue_of(offset(sums, row * sums_stride - first_column), gap).first;
      emitter_.with_indices(Form::row, {first_row + row}, [&] {
        const Value start = emitter_.emit(form_.result_start);
        emitter_.hoist(element);
        // A panel of three registers would be widened to four.
        const int64_t width = std::has_single_bit(static_cast<uint64_t>(form_.panel)) ? form_.panel : target_.lanes;
        emitter_.for_each_vector(Form::column, first_column, size(columns), columns,
                                 columns == form_.panel ? width : target_.lanes,
                                 [&](const Value& at) { emitter_.store(frame_.result(), start + at, element); });
      });
    });
  };
  builder_.when(is_whole(panel), [&] { finish(form_.panel); }, [&] { finish(mod(form_.columns, form_.panel)); });
}

}  // namespace onnxc::backends::cpu
