#include <algorithm>
#include <cctype>

#include "compiler/frontend/ops/common.h"
#include "compiler/frontend/ops/families.h"
#include "compiler/support/text.h"

namespace onnxc::frontend::ops {
namespace {

/// A tensor with a label for each axis. The axes of an ellipsis have the labels below 'A', counted from its end.
struct Factor {
  Value value;
  std::string labels;
};

bool has(std::string_view labels, char label) { return labels.find(label) != std::string_view::npos; }

/// The labels that are, or are not, among `others`.
std::string those(std::string labels, bool among, std::string_view others) {
  std::erase_if(labels, [&](char label) { return has(others, label) != among; });
  return labels;
}

std::string distinct(std::string_view labels) {
  std::string result;
  for (const char label : labels) {
    if (!has(result, label)) result += label;
  }
  return result;
}

std::string ellipsis_labels(int64_t count) {
  std::string labels;
  for (int64_t k = count; k > 0; --k) labels += static_cast<char>(k);
  return labels;
}

/// `ellipsis_rank` is given the number of letters.
std::string parse_term(std::string term, const std::function<int64_t(int64_t)>& ellipsis_rank) {
  const size_t dots = term.find("...");
  if (dots != std::string::npos) term.erase(dots, 3);
  if (!std::ranges::all_of(term, [](unsigned char letter) { return std::isalpha(letter) != 0; })) {
    fail("the term {} of the equation has something other than letters and one ellipsis", quote(term));
  }
  return dots == std::string::npos ? term : term.insert(dots, ellipsis_labels(ellipsis_rank(std::ssize(term))));
}

/// Takes the diagonal over axes with one label.
Factor without_repeats(const Factor& factor) {
  const std::string labels = distinct(factor.labels);
  if (labels == factor.labels) return factor;
  Shape shape;
  for (const char label : labels) shape.push_back(factor.value.shape()[factor.labels.find(label)]);
  Formula formula(factor.value.function(), shape);
  Index index;
  for (const char label : factor.labels) {
    require_equal(factor.value.function(), factor.value.dim(std::ssize(index)), shape[labels.find(label)],
                  "a diagonal needs equal sizes");
    index.push_back(formula.index()[labels.find(label)]);
  }
  return {formula.finish(formula.read(factor.value, index)), labels};
}

/// Sums over the axes that `labels` lacks, and puts the others in its order.
Factor arranged(const Factor& factor, const std::string& labels) {
  Ints order;
  for (const char label : labels + those(factor.labels, false, labels))
    order.push_back(static_cast<int64_t>(factor.labels.find(label)));
  const Value total =
      transpose(reduce(ReduceKind::sum, factor.value, {order.begin() + std::ssize(labels), order.end()}), order);
  return {regroup(total, axes_of(total.shape(), 0, std::ssize(labels))), labels};
}

/// The product of two factors, summed over the labels that `needed` lacks.
Factor contract(const Factor& a, const Factor& b, const std::string& needed) {
  const std::string shared = those(a.labels, true, b.labels);
  const std::string batch = those(shared, true, needed);
  const std::string depth = those(shared, false, needed);
  const std::string rows = those(those(a.labels, false, shared), true, needed);
  const std::string columns = those(those(b.labels, false, shared), true, needed);
  const Value left = arranged(a, batch + rows + depth).value;
  const Value right = arranged(b, batch + depth + columns).value;
  const int64_t batches = std::ssize(batch);
  const Shape left_batch = axes_of(left.shape(), 0, batches);
  const Shape right_batch = axes_of(right.shape(), 0, batches);
  const Shape height = axes_of(left.shape(), batches, batches + std::ssize(rows));
  const Shape width = axes_of(right.shape(), batches + std::ssize(depth));
  const Shape inner = broadcast_shapes(left.function(), axes_of(left.shape(), batches + std::ssize(rows)),
                                       axes_of(right.shape(), batches, batches + std::ssize(depth)));
  const Value x = regroup(broadcast_to(left, joined(joined(left_batch, height), inner)),
                          joined(left_batch, {product(height), product(inner)}));
  const Value y = regroup(broadcast_to(right, joined(joined(right_batch, inner), width)),
                          joined(right_batch, {product(inner), product(width)}));
  const Value result = depth.empty() ? x * y : matmul(x, y);
  return {regroup(result, joined(joined(axes_of(result.shape(), 0, batches), height), width)), batch + rows + columns};
}

std::vector<Factor> parse_inputs(const std::string& text, const Values& inputs) {
  if (std::ranges::count(text, ',') + 1 != std::ssize(inputs)) fail("the equation must have a term for each input");
  std::vector<Factor> factors;
  size_t start = 0;
  for (const Value input : inputs) {
    const std::string term = text.substr(start, text.find(',', start) - start);
    factors.push_back({widened(input), parse_term(term, [&](int64_t letters) { return input.rank() - letters; })});
    if (std::ssize(factors.back().labels) != input.rank())
      fail("the term {} does not fit {}", quote(term), input.type().to_string());
    start += term.size() + 1;
  }
  return factors;
}

/// Without a term for it, the output has the ellipsis and then the letters that occur once, in order.
std::string parse_output(const std::optional<std::string>& term, const std::string& all) {
  const auto in_ellipsis = [](char label) { return label < 'A'; };
  const int64_t ellipsis = std::ranges::count_if(distinct(all), in_ellipsis);
  std::string single = all;
  std::erase_if(single, [&](char label) { return in_ellipsis(label) || std::ranges::count(all, label) > 1; });
  std::ranges::sort(single);
  std::string output = parse_term(term.value_or("..." + single), [&](int64_t /*letters*/) { return ellipsis; });
  if (distinct(those(output, true, all)) != output)
    fail("each letter of the output must be in an input, and occur once");
  return output;
}

Value einsum(Op& op) {
  std::string equation = op.required<std::string>("equation");
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  const std::vector<Factor> factors = parse_inputs(equation.substr(0, arrow), op.inputs());
  const auto labels_from = [&](size_t first) {
    return join(std::span(factors).subspan(first), "", [](const Factor& factor) { return factor.labels; });
  };
  const std::string output = parse_output(
      arrow == std::string::npos ? std::nullopt : std::optional(equation.substr(arrow + 2)), labels_from(0));
  Factor result = without_repeats(factors.front());
  for (size_t k = 1; k < factors.size(); ++k)
    result = contract(result, without_repeats(factors[k]), output + labels_from(k + 1));
  return cast(arranged(result, output).value, op.input(0).element());
}

}  // namespace

void add_einsum(Table& table) { table.add("Einsum", since(12), einsum); }

}  // namespace onnxc::frontend::ops
