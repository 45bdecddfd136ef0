#include "tools/driver/in_memory.h"

#include <fmt/format.h>
#include <gmock/gmock.h>

#include <algorithm>
#include <cfenv>
#include <csignal>
#include <filesystem>
#include <future>
#include <latch>

#include "backends/llvm/link.h"
#include "backends/package/loaded_artifact.h"
#include "compiler/frontend/export/write_model.h"
#include "compiler/frontend/read/read_model.h"
#include "compiler/support/error.h"
#include "compiler/support/mapped_file.h"
#include "compiler/support/output_file.h"
#include "compiler/support/temporary_folder.h"

namespace onnxc::driver {
namespace {

using testing::AllOf;
using testing::Each;
using testing::HasSubstr;
using testing::ThrowsMessage;

/// relu(x w) / 3, where every weight is 0.5.
frontend::Model dense_layer(int64_t width = 32, int64_t depth = 16) {
  frontend::Model model = frontend::parse_model_text(fmt::format(R"(
    <ir_version: 10, opset_import: ["" : 21]>
    dense (float[n, {}] x) => (float[n, {}] y) <float w = {{0}}, float one = {{1}}, float three = {{3}}> {{
      product = MatMul(x, w)
      positive = Relu(product)
      third = Div(one, three)
      y = Mul(positive, third)
    }})",
                                                                 depth, width));
  model.graph.initializers.front().value = Tensor::from_floats({depth, width}, std::vector(depth * width, 0.5F));
  return model;
}

std::string contents_of(const std::string& path) {
  const MappedFile file(path);
  return {reinterpret_cast<const char*>(file.bytes().data()), file.bytes().size()};
}

ModelBytes bytes_of(const std::string& contents, const std::string& data_folder = "") {
  return {std::as_bytes(std::span(contents)), data_folder};
}

class InMemory : public testing::Test {
 protected:
  /// Returns the contents of the file.
  std::string save(const frontend::Model& model, const frontend::WriteOptions& options = {}) {
    frontend::write_model(model, path, options);
    return contents_of(path);
  }

  void expect_runs(const CompiledModel& compiled) {
    write_file(folder / "loaded.so", compiled.library);
    backends::ArtifactSession session(backends::LoadedArtifact(folder / "loaded.so"));
    const std::vector<Tensor> outputs = session.run(std::vector{Tensor::from_floats({2, 16}, std::vector(32, 3.0F))});
    EXPECT_THAT(outputs.at(0).to_doubles(), AllOf(testing::SizeIs(2 * 32), Each(testing::DoubleNear(8, 1e-5))));
  }

  const TemporaryFolder folder;
  const std::string path = folder / "model.onnx";
};

TEST_F(InMemory, BytesGiveTheLibraryOfTheFileAndItRuns) {
  const std::string bytes = save(dense_layer());
  const CompiledModel compiled = compile_in_memory(bytes_of(bytes), {.output = folder / "model.so"});
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);
  compile({.model = path, .output = folder / "model.so"});
  EXPECT_TRUE(compiled.library == contents_of(folder / "model.so"));
  EXPECT_EQ(compiled.header, contents_of(folder / "model.h"));
  EXPECT_EQ(compiled.weights, "");
  expect_runs(compiled);
}

TEST_F(InMemory, EveryKindOfOutputEqualsItsFile) {
  const std::string bytes = save(dense_layer());
  for (const Emit emit : {Emit::archive, Emit::ir, Emit::assembly}) {
    const CompileOptions options{.model = path, .output = folder / "out.x", .emit = emit};
    compile(options);
    EXPECT_TRUE(compile_in_memory(bytes_of(bytes), options).library == contents_of(options.output));
  }
}

// Beyond one chunk of the source's hash, and beyond the weights that are gathered before they are written.
TEST_F(InMemory, LargeWeightsEqualTheirFilesEmbeddedOrNot) {
  const frontend::Model model = dense_layer(2100, 2048);
  const std::string bytes = save(model);
  for (const Weights weights : {Weights::embedded, Weights::external}) {
    const CompileOptions options{.model = path, .output = folder / "model.so", .weights = weights};
    compile(options);
    const CompiledModel compiled =
        compile_in_memory(weights == Weights::embedded ? ModelSource(model) : bytes_of(bytes), options);
    EXPECT_TRUE(compiled.library == contents_of(options.output));
    EXPECT_TRUE(compiled.weights == (weights == Weights::external ? contents_of(folder / "model.weights") : ""));
  }
}

TEST_F(InMemory, AGraphIsSortedAndChecked) {
  frontend::Model model = dense_layer();
  std::ranges::reverse(model.graph.nodes);
  expect_runs(compile_in_memory(model));
  model.graph.nodes.pop_back();
  EXPECT_THAT([&] { compile_in_memory(model, {.model = "cluster 7"}); },
              ThrowsMessage<UserError>(AllOf(HasSubstr("cluster 7: "), HasSubstr("nothing defines its input"))));
}

TEST_F(InMemory, ExternalDataNeedsAFolder) {
  const std::string bytes = save(dense_layer(), {.external_data = true});
  EXPECT_THAT([&] { compile_in_memory(bytes_of(bytes)); },
              ThrowsMessage<UserError>(AllOf(HasSubstr("model.onnx.data"), HasSubstr("no folder"))));
  EXPECT_TRUE(compile_in_memory(bytes_of(bytes, folder.path())).library == compile_in_memory(ModelFile{path}).library);

  const TemporaryFolder other;
  std::filesystem::create_symlink(path + ".data", other / "model.onnx.data");
  EXPECT_THAT([&] { compile_in_memory(bytes_of(bytes, other.path())); },
              ThrowsMessage<UserError>(HasSubstr("outside the model's folder")));
}

TEST_F(InMemory, BadBytesAreRefused) {
  const std::string bytes = save(dense_layer());
  EXPECT_THAT([] { compile_in_memory(ModelBytes{}); }, ThrowsMessage<UserError>(HasSubstr("empty")));
  EXPECT_THAT([&] { compile_in_memory(bytes_of(bytes.substr(0, 100))); },
              ThrowsMessage<UserError>(HasSubstr("truncated")));
}

TEST_F(InMemory, ALoweredProgramGoesToFilesButNotOverItsSource) {
  save(dense_layer());
  backends::FileSink files;
  LoweredProgram program(ModelFile{path}, {.output = folder / "model.so"});
  EXPECT_EQ(program.report().nodes, 4);
  std::move(program).write(files);
  expect_runs({.library = contents_of(folder / "model.so")});
  EXPECT_THROW(LoweredProgram(ModelFile{path}, {.output = path}).write(files), UsageError);
}

TEST(InsideAHost, EightThreadsGiveTheBytesThatTheyGiveAlone) {
  constexpr int threads = 8;
  // Models of different sizes, so that one links while another generates code.
  const auto library = [](int k) {
    return compile_in_memory(dense_layer(8 + 13 * k), {.emit = k % 4 == 3 ? Emit::archive : Emit::shared,
                                                       .triple = k % 2 == 0 ? "" : "aarch64-linux-gnu",
                                                       .jobs = 2})
        .library;
  };
  std::latch start(threads);
  std::vector<std::future<std::array<std::string, 2>>> together;
  for (int k = 0; k < threads; ++k) {
    together.push_back(std::async(std::launch::async, [&, k] {
      start.arrive_and_wait();
      return std::array{library(k), library(k)};
    }));
  }
  for (const auto& libraries : together) libraries.wait();
  for (int k = 0; k < threads; ++k) {
    const std::string alone = library(k);
    for (const std::string& bytes : together[k].get()) EXPECT_TRUE(bytes == alone) << "thread " << k;
  }
}

TEST(InsideAHost, SignalHandlersStay) {
  const auto handlers = [] {
    std::vector<void (*)(int)> all;
    for (int number = 1; number <= SIGSYS; ++number) {
      struct sigaction action{};
      ::sigaction(number, nullptr, &action);
      all.push_back(action.sa_handler);
    }
    return all;
  };
  const auto before = handlers();
  compile_in_memory(dense_layer());
  EXPECT_EQ(handlers(), before);
}

TEST(InsideAHost, TheRoundingModeChangesNothingAndStays) {
  const frontend::Model model = dense_layer();
  const std::string usual = compile_in_memory(model).library;
  std::fesetround(FE_DOWNWARD);
  const std::string library = compile_in_memory(model).library;
  EXPECT_EQ(std::fegetround(), FE_DOWNWARD);
  std::fesetround(FE_TONEAREST);
  EXPECT_TRUE(library == usual);
}

TEST(InsideAHost, AnOrdinaryErrorOfTheLinkerLeavesItUsable) {
  EXPECT_THAT([] { backends::link_elf({}, "", {}, "."); }, ThrowsMessage<InternalError>(HasSubstr("linking failed")));
  EXPECT_NE(compile_in_memory(dense_layer()).library, "");
}

/// Prints both errors.
[[noreturn]] void compile_after_fatal_link() {
  const std::array<std::string_view, 1> cut_off{std::string_view("\177ELF\2\1\1\0\0\0\0\0\0\0\0\0\1\0\76\0", 20)};
  for (const bool is_first : {true, false}) {
    try {
      is_first ? backends::link_elf(cut_off, "", {}, ".") : compile_in_memory(dense_layer()).library;
    } catch (const Error& error) {
      fmt::print(stderr, "{}\n", error.what());
    }
  }
  std::_Exit(0);
}

TEST(InsideAHost, AFatalErrorOfTheLinkerIsThrownAndEndsLinking) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(compile_after_fatal_link(), testing::ExitedWithCode(0), "linking failed.*cannot run again");
}

}  // namespace
}  // namespace onnxc::driver
