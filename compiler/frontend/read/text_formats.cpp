#include "compiler/frontend/read/text_formats.h"

#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/text_format.h>
#include <google/protobuf/util/json_util.h>
#include <onnx/defs/parser.h>
#include <onnx/onnx_pb.h>

#include <algorithm>
#include <stdexcept>

#include "compiler/frontend/read/limits.h"
#include "compiler/support/error.h"
#include "compiler/support/text.h"

namespace onnxc::frontend {
namespace {

/// A graph inside a graph is three messages deep, and two brackets.
constexpr int max_text_depth = 4 * max_nesting;
/// The parsers quote the offending line, which can be a whole weight.
constexpr size_t max_cause_bytes = 300;

[[noreturn]] void fail_to_parse(std::string_view format, std::string cause) {
  if (cause.size() > max_cause_bytes) {
    cause.replace(max_cause_bytes / 2, cause.size() - max_cause_bytes, " ... ");
  }
  std::ranges::replace(cause, '\n', ' ');
  fail("this is not a valid ONNX model in {}: {}", format, quote(cause));
}

class FirstError : public google::protobuf::io::ErrorCollector {
 public:
#if GOOGLE_PROTOBUF_VERSION >= 4022000
  void RecordError(int line, int column, absl::string_view message) override {
#else
  void AddError(int line, int column, const std::string& message) override {
#endif
    if (text.empty()) text = fmt::format("line {}, column {}: {}", line + 1, column + 1, std::string(message));
  }

  std::string text;
};

void parse_protobuf_text(const std::string& text, onnx::ModelProto& model) {
  FirstError error;
  google::protobuf::TextFormat::Parser parser;
  parser.RecordErrorsTo(&error);
  parser.SetRecursionLimit(max_text_depth);
  if (!parser.ParseFromString(text, &model)) fail_to_parse("protobuf's text format", error.text);
}

void parse_json(const std::string& text, onnx::ModelProto& model) {
  const auto status = google::protobuf::util::JsonStringToMessage(text, &model);
  if (!status.ok()) fail_to_parse("JSON", std::string(status.message()));
}

/// ONNX's parser recurses without a limit.
void check_bracket_depth(std::string_view text) {
  int depth = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '#') {
      i = std::min(text.find('\n', i), text.size());
    } else if (text[i] == '"') {
      for (++i; i < text.size() && text[i] != '"';) i += text[i] == '\\' ? 2 : 1;
    } else if (text[i] == '(' || text[i] == '{' || text[i] == '<') {
      if (++depth > max_text_depth) fail("brackets are nested more than {} deep", max_text_depth);
    } else if (text[i] == ')' || text[i] == '}' || (text[i] == '>' && (i == 0 || text[i - 1] != '='))) {
      depth = std::max(depth - 1, 0);
    }
  }
}

void parse_onnx_text(const std::string& text, onnx::ModelProto& model) {
  constexpr std::string_view format = "ONNX's textual syntax";
  check_bracket_depth(text);
  onnx::OnnxParser parser(text.c_str());
  try {
    const auto status = parser.Parse(model);
    if (!status.IsOK()) fail_to_parse(format, status.ErrorMessage());
  } catch (const std::logic_error&) {
    fail_to_parse(format, "a number is malformed or out of range at " + parser.GetCurrentPos());
  } catch (const std::runtime_error& error) {
    fail_to_parse(format, error.what());
  }
}

}  // namespace

std::string binary_from_text(std::string_view text, ModelFormat format) {
  const std::string terminated(text);
  onnx::ModelProto model;
  if (format == ModelFormat::json) parse_json(terminated, model);
  if (format == ModelFormat::protobuf_text) parse_protobuf_text(terminated, model);
  if (format == ModelFormat::onnx_text) parse_onnx_text(terminated, model);
  std::string binary;
  if (!model.SerializeToString(&binary)) fail("the model is too large for a text format");
  return binary;
}

}  // namespace onnxc::frontend
