#include "passes/pipeline/stages.h"

#include <gmock/gmock.h>

#include "compiler/interpreter/fold.h"
#include "compiler/ir/parse.h"
#include "compiler/support/error.h"
#include "passes/lower/to_formulas.h"
#include "passes/pipeline/pass_manager.h"

namespace onnxc::passes {
namespace {

const Pass idle{"idle", [](ir::Module&) { return false; }};
const Pass formulas{"to-formulas", on_each_function(to_formulas)};

std::unique_ptr<ir::Module> with_symbolic_work() {
  return ir::parse("func @main(%x: f32[n]) {\n%y = exp(%x)\n%s = dims element=i64 values=[n]\nreturn %y, %s }",
                   interpreter::fold);
}

TEST(Stages, RefuseWhatMustNotBeLeft) {
  const Pipeline pipeline = in_stages({{formulas_stage, {idle, formulas}}});
  EXPECT_NO_THROW(run_pipeline(pipeline, *with_symbolic_work()));
  EXPECT_THAT([&] { run_pipeline(pipeline, *with_symbolic_work(), {.disabled = {"to-formulas"}}); },
              testing::ThrowsMessage<InternalError>(testing::HasSubstr("the stage formulas left a map")));
}

TEST(Stages, SwitchFoldingOffOnlyForTheirOwnPasses) {
  const auto module = with_symbolic_work();
  run_pipeline(in_stages({{formulas_stage, {formulas}}}), *module);
  EXPECT_NE(module->entry->results()[1].as<ir::Compute>(), nullptr);
  EXPECT_EQ(module->folder, interpreter::fold);
}

}  // namespace
}  // namespace onnxc::passes
