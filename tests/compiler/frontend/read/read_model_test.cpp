#include "compiler/frontend/read/read_model.h"

#include <gmock/gmock.h>
#include <sys/stat.h>
#include <unistd.h>

#include <random>

#include "compiler/frontend/export/write_model.h"
#include "compiler/frontend/read/value_file.h"
#include "compiler/frontend/read/wire_reader.h"
#include "compiler/frontend/repeats/find_repeats.h"
#include "compiler/support/error.h"
#include "compiler/support/mapped_file.h"
#include "compiler/support/output_file.h"
#include "compiler/support/temporary_folder.h"

namespace onnxc::frontend {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

Model parse(const std::string& text) {
  return parse_model_text(R"(<ir_version: 10, opset_import: ["ai.onnx" : 18, "local" : 1]> )" + text);
}

std::string contents_of(const std::string& path) { return std::string(as_text(MappedFile(path).bytes())); }

Model model_with_weight() {
  Model model = parse("g (float[1024] x) => (float[1024] y) <float[1] w = {0}> { y = Add(x, w) }");
  model.graph.initializers.front().value = Tensor::filled(Scalar::from_double(ElementType::f32, 3), {1024});
  return model;
}

void expect_refusal(const std::string& path, const std::string& cause) {
  EXPECT_THAT([&] { read_model(path); }, ThrowsMessage<UserError>(HasSubstr(cause)));
}

TEST(ReadModel, SortsNodesCountingWhatSubgraphsCapture) {
  const Model model = parse(R"(g (float x, bool c) => (float y) {
    y = If(c) <then_branch = a () => (float t) { t = Neg(late) }, else_branch = b () => (float t) { t = Abs(x) }>
    late = Relu(early)
    early = Sin(x) })");
  std::vector<std::string> order;
  for (const Node& node : model.graph.nodes) order.push_back(node.op_type);
  EXPECT_THAT(order, ElementsAre("Sin", "Relu", "If"));
  EXPECT_EQ(opset_version(model.opsets, ""), 18);
  const std::vector<const Graph*> branches = subgraphs(model.graph.nodes.back());
  EXPECT_NE(branches[0]->outputs[0].name, branches[1]->outputs[0].name);
  EXPECT_THAT(captured_names(model.graph.nodes.back()), ElementsAre("late", "x"));
}

TEST(ReadModel, NamesTheFaultInABrokenGraph) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"g (float x) => (float y) { y = Add(x, lost) }", R"(nothing defines its input "lost")"},
      {"g (float x) => (float y) { z = Neg(x) }", R"(nothing defines the output "y")"},
      {"g (float x) => (float y) { y = Neg(x) y = Abs(x) }", R"("y" is defined twice)"},
      {"g (float x) => (float y) { y = Add(x, z) z = Neg(y) }",
       R"(cycle, in which each node needs the next: "y" -> "z")"},
      {"g (float x) => (float y) <float[3] w = {1, 2}> { y = Add(x, w) }", R"(tensor "w": it holds 2 values)"},
      {R"(g (float x) => (float y) { y = local.F(x) }
          <domain: "local"> F (a) => (b) { b = local.G(a) }  <domain: "local"> G (a) => (b) { b = local.F(a) })",
       R"(recursion is not allowed: "F" -> "G" -> "F")"},
      {"g (float x) => (float y) { y = Neg(x", "textual syntax"},
      {"g (float x) => (float y) { y = Elu <alpha = 1e999> (x) }", "textual syntax"},
      {std::string(1000, '('), "nested"}};
  for (const auto& entry : cases) {
    EXPECT_THAT([&] { parse(entry.first); }, ThrowsMessage<UserError>(HasSubstr(entry.second))) << entry.first;
  }
}

TEST(ReadModel, RefusesCallsThatMultiplyWithoutEnd) {
  std::string text = R"(g (float x) => (float y) { y = local.F40(x) } <domain: "local"> F0 (a) => (b) { b = Neg(a) })";
  for (int i = 1; i <= 40; ++i) {
    text += fmt::format(R"( <domain: "local"> F{0} (a) => (b) {{ t = local.F{1}(a) b = local.F{1}(t) }})", i, i - 1);
  }
  EXPECT_THAT([&] { parse(text); }, ThrowsMessage<UserError>(HasSubstr("too large")));
}

TEST(ReadModel, SaysWhatAFileIsIfNotAModel) {
  using namespace std::string_literals;
  const std::vector<std::pair<std::string, std::string>> cases{
      {"", "empty"},
      {"version https://git-lfs.example/spec/v1\noid sha256:00\nsize 12\n", "Git LFS pointer"},
      {"\xEF\xBB\xBF\n<!DOCTYPE html><html></html>", "web page"},
      {"PK\x03\x04 archive/data.pkl", "PyTorch"},
      {"\x80\x02}q\0"s, "PyTorch"},
      {"\x08\x01\0\0\0\0\0\0{\"w\":{}}"s, "safetensors"},
      {"GGUF\x03\0\0\0"s, "GGUF"},
      {"Entry not found\n", R"(text that starts "Entry not found")"},
      {R"({"error": "no access"})", "JSON"},
      {serialize_value("x", {.tensor = Tensor::zeros(ElementType::f32, {2})}), "TensorProto"}};
  const TemporaryFolder folder;
  for (const auto& [contents, cause] : cases) {
    write_file(folder / "model.onnx", contents);
    expect_refusal(folder / "model.onnx", cause);
  }
}

TEST(ReadModel, RefusesEveryPrefixAndSurvivesDamage) {
  const TemporaryFolder folder;
  Model model = parse(R"(g (float[2] x, bool c) => (float[2] y) <int64[2] k = {1, 2}> {
    y = If(c) <then_branch = a () => (float[2] t) { t = Elu <alpha = 2.0> (x) },
               else_branch = b () => (float[2] e) { e = Gather(x, k) }> })");
  model.opsets.resize(1);
  write_model(model, folder / "whole.onnx");
  const std::string whole = contents_of(folder / "whole.onnx");
  for (size_t length = 1; length < whole.size(); ++length) {
    write_file(folder / "cut.onnx", whole.substr(0, length));
    expect_refusal(folder / "cut.onnx", "truncated");
  }
  std::mt19937 random(1);
  int refused = 0;
  for (int round = 0; round < 500; ++round) {
    std::string damaged = whole;
    damaged[random() % damaged.size()] = static_cast<char>(random());
    write_file(folder / "damaged.onnx", damaged);
    try {
      Model read = read_model(folder / "damaged.onnx");
      find_repeats(read);
    } catch (const UserError&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 100);
}

TEST(ReadModel, LeavesEmbeddedWeightsInTheFile) {
  const TemporaryFolder folder;
  Model model = model_with_weight();
  model.graph.initializers.push_back({"next", model.graph.initializers.front().value});
  write_model(model, folder / "model.onnx");
  const std::string whole = contents_of(folder / "model.onnx");
  const Model read = read_model(folder / "model.onnx");
  const Bytes first = read.graph.initializers[0].value.bytes();
  const Bytes second = read.graph.initializers[1].value.bytes();
  const size_t offset = whole.find(as_text(first));
  EXPECT_EQ(reinterpret_cast<uintptr_t>(first.data()) % ::sysconf(_SC_PAGESIZE), offset);
  EXPECT_EQ(second.data() - first.data(), whole.rfind(as_text(second)) - offset);
}

TEST(ExternalData, FollowsTheLinksOfTheHuggingFaceCacheButNoOthers) {
  const TemporaryFolder folder;
  for (const char* name : {"blobs", "snapshot", "elsewhere"}) ASSERT_EQ(::mkdir((folder / name).c_str(), 0700), 0);
  write_model(model_with_weight(), folder / "model.onnx", {.external_data = true});
  write_file(folder / "blobs/aaa", contents_of(folder / "model.onnx"));
  write_file(folder / "blobs/bbb", contents_of(folder / "model.onnx.data"));
  ASSERT_EQ(::symlink("../blobs/aaa", (folder / "snapshot/model.onnx").c_str()), 0);
  expect_refusal(folder / "snapshot/model.onnx", R"("model.onnx.data": cannot open)");
  ASSERT_EQ(::symlink("../blobs/bbb", (folder / "snapshot/model.onnx.data").c_str()), 0);
  EXPECT_EQ(read_model(folder / "snapshot/model.onnx").graph.initializers.front().value.at(1023).as_double(), 3);

  write_file(folder / "elsewhere/model.onnx", contents_of(folder / "model.onnx"));
  ASSERT_EQ(::symlink("../blobs/bbb", (folder / "elsewhere/model.onnx.data").c_str()), 0);
  expect_refusal(folder / "elsewhere/model.onnx", "outside the model's folder");
}

TEST(ExternalData, RefusesPointersShortFilesAndUnsafeLocations) {
  const TemporaryFolder folder;
  write_model(model_with_weight(), folder / "model.onnx", {.external_data = true});
  const std::string whole = contents_of(folder / "model.onnx");
  for (const auto& [location, cause] : {std::pair("/odel.onnx.data", "absolute"),
                                        {"C:\\el.onnx.data", "absolute"},
                                        {"../el.onnx.data", "outside"},
                                        {"a/../../nx.data", "outside"},
                                        {"..\\el.onnx.data", "outside"}}) {
    const std::string_view stored = "model.onnx.data";
    write_file(folder / "moved.onnx", std::string(whole).replace(whole.find(stored), stored.size(), location));
    expect_refusal(folder / "moved.onnx", cause);
  }
  write_file(folder / "model.onnx.data", std::string(4095, 'x'));
  expect_refusal(folder / "model.onnx", "too short");
  write_file(folder / "model.onnx.data", "version https://git-lfs.example/spec/v1\n");
  expect_refusal(folder / "model.onnx", R"("model.onnx.data": this is a Git LFS pointer)");
}

TEST(ValueFile, KeepsNestedAndEmptyValues) {
  using Kind = StoredValue::Kind;
  const TemporaryFolder folder;
  const Tensor words = Tensor::from_strings({2}, {"", "two"});
  const Tensor nothing = Tensor::zeros(ElementType::i4, {3, 0});
  const StoredValue sequence{.kind = Kind::sequence, .items = {{.tensor = words}, {.tensor = nothing}}};
  write_value_file(folder / "value.pb", "v", {.kind = Kind::optional, .items = {sequence}});
  const StoredValue read = read_value_file(folder / "value.pb", Kind::optional);
  ASSERT_EQ(read.items.size(), 1);
  ASSERT_EQ(read.items[0].items.size(), 2);
  EXPECT_EQ(read.items[0].items[0].tensor, words);
  EXPECT_EQ(read.items[0].items[1].tensor, nothing);

  write_value_file(folder / "value.pb", "v", {.kind = Kind::optional});
  EXPECT_TRUE(read_value_file(folder / "value.pb", Kind::optional).items.empty());
  write_value_file(folder / "value.pb", "v", {.tensor = words});
  EXPECT_THAT([&] { read_value_file(folder / "value.pb", Kind::sequence); },
              ThrowsMessage<UserError>(HasSubstr("not a SequenceProto")));
}

}  // namespace
}  // namespace onnxc::frontend
