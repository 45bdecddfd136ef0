#include "backends/cpu/kernels/streamed_rows.h"

namespace onnxc::backends::cpu {
namespace {

using namespace kernel;
using Form = ContractionForm;

constexpr int64_t streams = RightOperand::streams;
static_assert(streams == 2, "the matrices of a pair are the streams");
/// Each task starts its streams of weights anew, so a thread has few parts, of about this size or more.
constexpr int64_t part_bytes = 256 << 10;
constexpr int64_t most_parts_for_thread = 16;

}  // namespace

Dim StreamedRows::parts() const {
  const Dim bytes = form_.matrices * form_.batches * panels() * right_.blocks() * right_.block_bytes();
  return min(thread_count() * min(ceil_div(bytes + 1, thread_count() * part_bytes), most_parts_for_thread), panels());
}

void StreamedRows::generate() {
  const Dim words = right_.prepared_words();
  if (words != 0) prepared_ = frame_.scratch(words * right_.block_rows());
  sums_ = frame_.scratch(right_.block_rows() * streams * form_.panel);
  const Variable prepared_for(builder_, {Base::i64}, -1);
  frame_.for_each_task([&](const Value& task) {
    const Value rows_id = quotient(task, size(parts()));
    const Value part = remainder(task, size(parts()));
    first_row_ = remainder(rows_id, size(row_blocks())) * right_.block_rows();
    rows_ = lesser(size(form_.rows) - first_row_, right_.block_rows());
    emitter_.with_indices(Form::batch, {quotient(rows_id, size(row_blocks()))}, [&] {
      builder_.when(prepared_ ? not_equal(prepared_for.get(), rows_id) : 0, [&] {
        builder_.loop(rows_, [&](const Value& row) { right_.prepare_row(stored_row(row), ready_row(row)); });
        prepared_for.set(rows_id);
      });
      weights_ = matrices();
      multiply_part(part_start(part, size(panels()), size(parts())),
                    part_start(part + 1, size(panels()), size(parts())));
    });
  });
}

Value StreamedRows::stored_row(const Value& row) {
  Value start;
  emitter_.with_indices(Form::row, {first_row_ + row}, [&] { start = run_start(); });
  return start;
}

Value StreamedRows::ready_row(const Value& row) {
  return prepared_ ? offset(prepared_, row * size(right_.prepared_words())) : stored_row(row);
}

// Goes through the panels as several streams at once, and then through any that are left over.
void StreamedRows::multiply_part(const Value& first_panel, const Value& end_panel) {
  if (form_.matrices == streams) {
    return builder_.loop(first_panel, end_panel, 1, [&](const Value& panel) {
      multiply_panels(right_.at(weights_[0], panel, 0), right_.at(weights_[1], panel, 0), streams);
      finish_rows(first_row_, rows_, panel, sums_, streams * form_.panel, form_.panel);
    });
  }
  const Value length = quotient(end_panel - first_panel, streams);
  builder_.loop(end_panel - first_panel - length * (streams - 1), [&](const Value& turn) {
    const Value together = turn < length;
    const Value panel = first_panel + select(together, turn, turn + length * (streams - 1));
    const Value count = select(together, streams, 1);
    multiply_panels(right_.at(weights_[0], panel, 0), right_.at(weights_[0], panel + length, 0), count);
    builder_.loop(count, [&](const Value& k) {
      finish_rows(first_row_, rows_, panel + length * k, offset(sums_, k * form_.panel), streams * form_.panel, 0);
    });
  });
}

void StreamedRows::multiply_panels(const Value& first, const Value& second, const Value& count) {
  const auto weights = [&](const Value& k) { return select(equal(k, 0), first, second); };
  const auto sums = [&](const Value& row, const Value& k) { return offset(sums_, (row * streams + k) * form_.panel); };
  const int64_t together = right_.rows_together();
  const Value grouped = together == 1 ? 0 : rows_ - remainder(rows_, together);
  builder_.loop(count, [&](const Value& k) {
    builder_.loop(0, grouped, together, [&](const Value& first) {
      Values rows;
      for (int64_t row = 0; row < together; ++row) rows.push_back(ready_row(first + row));
      right_.multiply_rows(rows, {weights(k)}, sums(first, k));
    });
  });
  builder_.loop(grouped, rows_, 1, [&](const Value& row) {
    const auto multiply = [&](int64_t panels) {
      Values starts;
      for (int64_t k = 0; k < panels; ++k) starts.push_back(weights(k));
      right_.multiply_rows({ready_row(row)}, starts, sums(row, 0));
    };
    builder_.when(equal(count, 1), [&] { multiply(1); }, [&] { multiply(streams); });
  });
}

}  // namespace onnxc::backends::cpu
