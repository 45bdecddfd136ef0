#include <cstdlib>
#include <sstream>

#include "backends/cpu/cpu_backend.h"
#include "compiler/support/error.h"
#include "compiler/support/output_file.h"
#include "tests/backends/package/fixture.h"

namespace onnxc::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

/// The whole programs among the C examples in docs/c.md.
std::vector<std::string> documented_programs() {
  const std::string page = read_text(ONNXC_SOURCE_FOLDER "/docs/c.md");
  std::vector<std::string> programs;
  for (size_t start = 0; (start = page.find("```c\n#include", start)) != std::string::npos;) {
    start += 5;
    programs.push_back(page.substr(start, page.find("```", start) - start));
  }
  return programs;
}

void expect_output(const CommandResult& result, const std::string& output) {
  EXPECT_EQ(result.status, 0);
  EXPECT_EQ(result.output, output);
}

TEST(Library, TheDocumentedProgramsRun) {
  Classifier module;
  const CompiledModule compiled(module, "native", "classifier");
  const std::vector<std::string> programs = documented_programs();
  ASSERT_EQ(programs.size(), 2);
  expect_output(compile_c(compiled.folder(), programs[0], "-L. -l:classifier.so -Wl,-rpath,'$ORIGIN'"), "");
  expect_output(run_command(compiled.folder(), "./main"), "3 6 10\n11 18 26\n");
  expect_output(compile_c(compiled.folder(), programs[1], "-ldl"), "");
  expect_output(run_command(compiled.folder(), "./main ./classifier.so"), "features: batch 4\n");
}

#if defined(__x86_64__)
TEST(Library, ACpuWithoutTheInstructionsGetsAnError) {
  Classifier module;
  const CompiledModule compiled(module, "x86-64-v4", "classifier");
  expect_output(compile_c(compiled.folder(), documented_programs()[0], "./classifier.so"), "");
  for (const auto& [cpu, missing] : {std::pair{"Haswell", " avx512f"}, std::pair{"qemu64", " avx2"}}) {
    const CommandResult result = run_command(compiled.folder(), fmt::format("qemu-x86_64 -cpu {} ./main", cpu));
    EXPECT_EQ(result.status, ONNXC_UNSUPPORTED);
    EXPECT_THAT(result.output, testing::ContainsRegex(fmt::format("lacks instructions.*{}", missing)));
  }
}
#endif

TEST(Library, TwoModelsWithAwkwardNamesShareAProgram) {
  const std::string awkward = "*/\n#error /* \"\\ ?\?/ \xff %s */*/";
  TestModule first;
  first.entry->set_results({first.input(awkward, ElementType::f32, {first.add_symbol(awkward)})});
  first.output_names = {"\\"};
  const CompiledModule compiled(first, "native", "3d-net.v2");
  EXPECT_EQ(compiled.session().artifact().info().inputs[0]->name, awkward);
  Classifier second;
  const CompiledModule other(second, "native", "classifier");
  const std::string source = R"(
#include <stdio.h>
#include "3d-net.v2.h"
#include "classifier.h"
#include "3d-net.v2.h"
int main(void) { return printf("%s %s", model_3d_net_v2_get_info()->name, classifier_get_info()->name) < 0; }
)";
  const std::string flags = fmt::format("-I{} {} {}", other.folder(), compiled.path(), other.path());
  expect_output(compile_c(compiled.folder(), source, flags), "");
  expect_output(run_command(compiled.folder(), "./main"), "model_3d_net_v2 classifier");
  const std::string as_cpp = ONNXC_CXX_COMPILER " -pedantic -Wall -Wextra -Werror -o cpp -x c++ main.c -x none ";
  expect_output(run_command(compiled.folder(), as_cpp + flags + " && ./cpp"), "model_3d_net_v2 classifier");
}

TEST(Library, ARepeatedRunAllocatesNothing) {
  Classifier module;
  const ir::Value scores = module.entry->results()[0];
  module.entry->set_results({scores - ir::reduce(ir::ReduceKind::max, scores, {0})});
  const CompiledModule compiled(module);
  const std::string source = read_text(ONNXC_SOURCE_FOLDER "/tests/backends/package/count_allocations.c");
  expect_output(compile_c(compiled.folder(), source, "./model.so"), "");
  expect_output(run_command(compiled.folder(), "./main"), "some none none none some none ");
}

TEST(Library, NeedsOnlyAnOldGlibc) {
  TestModule module;
  const ir::Value x = module.input("x", ElementType::f64, {3});
  module.entry->set_results({ir::map(ir::ScalarOp::pow, {ir::map(ir::ScalarOp::log, {x}), x})});
  const CompiledModule compiled(module);
  std::istringstream words(run_command(compiled.folder(), "readelf -d -V model.so").output);
  std::vector<std::string> libraries;
  for (std::string word; words >> word;) {
    if (word.starts_with("[lib")) libraries.push_back(word);
    if (!word.starts_with("GLIBC_2.")) continue;
    EXPECT_LE(std::stoi(word.substr(8)), 28) << word;
  }
  EXPECT_THAT(libraries, ElementsAre("[libc.so.6]", "[libm.so.6]", "[libpthread.so.0]"));
}

/// Has constants of `size` elements and of half as many.
struct Weighty : TestModule {
  explicit Weighty(int64_t size) {
    const ir::Value x = input("x", ElementType::f32, {});
    entry->set_results({x + ir::constant(*entry, counting({size})), x - ir::constant(*entry, counting({size / 2}))});
  }
};

TEST(Library, WeightsSurviveStripping) {
  // The larger weights are aligned for huge pages.
  for (const int64_t size : {1000, 3'000'000}) {
    Weighty module(size);
    const CompiledModule compiled(module);
    EXPECT_THAT(compiled.facts().weight_bytes, testing::AllOf(testing::Ge(6 * size), testing::Lt(6 * size + 256)));
    EXPECT_EQ(compiled.facts().file_bytes, std::ssize(read_text(compiled.path())));
    expect_output(run_command(compiled.folder(), "strip model.so"), "");
    const std::vector<Tensor> outputs = compiled.run({counting({})});
    EXPECT_EQ(outputs[0].at(size - 1).as_double(), size + 1);
    EXPECT_EQ(outputs[1].at(1).as_double(), -1);
  }
}

TEST(Library, EqualConstantsAreStoredOnce) {
  TestModule module;
  module.entry->set_results(
      {ir::constant(*module.entry, counting({32, 32})), ir::constant(*module.entry, counting({1024}))});
  module.output_names = {"square", "flat"};
  const TemporaryFolder folder;
  const auto backend = backends::cpu::make_cpu_backend("", "native");
  EXPECT_EQ(backends::write_artifact(module, *backend, {.path = folder / "model.so"}).weight_bytes, 4096);
}

/// A classifier that is ready for write_artifact().
struct Lowered {
  explicit Lowered(const std::string& triple = "", const std::string& cpu = "native")
      : backend(backends::cpu::make_cpu_backend(triple, cpu)) {
    for (const passes::Pass& pass : backend->pipeline()) pass.run(module);
  }

  void write(const backends::ArtifactOptions& options) { backends::write_artifact(module, *backend, options); }

  Classifier module;
  std::unique_ptr<backends::Backend> backend;
};

TEST(Library, TheSameModelGivesTheSameBytes) {
  const TemporaryFolder first;
  const TemporaryFolder second;
  Lowered().write({.path = first / "model.so", .jobs = 1});
  Lowered().write({.path = second / "model.so", .jobs = 4});
  EXPECT_TRUE(read_text(first / "model.so") == read_text(second / "model.so"));
  EXPECT_EQ(read_text(first / "model.h"), read_text(second / "model.h"));
}

TEST(Library, AFailedCompileLeavesTheOldFiles) {
  const TemporaryFolder folder;
  write_file(folder / "model.so", "old library");
  write_file(folder / "model.h", "old header");
  const auto fail_to_link = [](std::string_view stage) {
    if (stage == "link") fail("interrupted");
  };
  EXPECT_THROW(Lowered().write({.path = folder / "model.so", .on_stage = fail_to_link}), UserError);
  expect_output(run_command(folder.path(), "ls -A; cat model.so model.h"),
                "model.h\nmodel.so\noutput.txt\nold libraryold header");
}

TEST(Library, AFileThatIsNotAWholeArtifactIsRefused) {
  const TemporaryFolder folder;
  Lowered().write({.path = folder / "model.so"});
  const std::string whole = read_text(folder / "model.so");
  for (const auto& [contents, cause] :
       {std::pair{whole.substr(0, whole.size() / 2), "cut off"}, std::pair{std::string("text"), "not a library"}}) {
    write_file(folder / "bad.so", contents);
    EXPECT_THAT([&] { return backends::LoadedArtifact(folder / "bad.so"); },
                testing::ThrowsMessage<UserError>(HasSubstr(cause)));
  }
}

TEST(Library, PrefixesAndHeadersFollowThePath) {
  EXPECT_EQ(backends::default_prefix("out.d/bert"), "bert");
  EXPECT_EQ(backends::default_prefix("__my  model (1).so"), "my_model_1");
  EXPECT_EQ(backends::default_prefix("a/\xc3\xa9.so"), "model");
  EXPECT_EQ(backends::header_path("out.d/bert"), "out.d/bert.h");
  EXPECT_EQ(backends::header_path("a.b.so"), "a.b.h");
  for (const char* name : {"", "3d", "a-b", "a\"b"}) EXPECT_THROW(backends::check_prefix(name), UsageError) << name;
}

}  // namespace
}  // namespace onnxc::test
