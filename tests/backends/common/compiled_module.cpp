#include "tests/backends/common/compiled_module.h"

#include "backends/cpu/cpu_backend.h"
#include "compiler/ir/verify.h"

namespace onnxc::test {
namespace {

void name_interface(ir::Module& module) {
  if (module.input_names.empty()) {
    for (const ir::Value parameter : module.entry->parameters()) {
      if (!parameter.as<ir::Parameter>()->weight)
        module.input_names.push_back("x" + std::to_string(module.input_names.size()));
    }
  }
  while (module.output_names.size() < module.entry->results().size()) {
    module.output_names.push_back("y" + std::to_string(module.output_names.size()));
  }
}

}  // namespace

CompiledModule::CompiledModule(ir::Module& module, const std::string& cpu, const std::string& name)
    : CompiledModule(module, *backends::cpu::make_cpu_backend("", cpu), name) {}

CompiledModule::CompiledModule(ir::Module& module, backends::Backend& backend, const std::string& name)
    : path_(folder_ / (name + ".so")) {
  name_interface(module);
  for (const passes::Pass& pass : backend.pipeline()) pass.run(module);
  ir::verify(module);
  facts_ = backends::write_artifact(module, backend, {.path = path_});
}

backends::ArtifactSession CompiledModule::session(int threads) const {
  return backends::ArtifactSession(backends::LoadedArtifact(path_), threads);
}

std::vector<Tensor> CompiledModule::run(const std::vector<Tensor>& inputs, int threads) const {
  return session(threads).run(inputs);
}

}  // namespace onnxc::test
