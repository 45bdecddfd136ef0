#include "tests/backends/runtime/ptx/executor.h"

#include "tests/backends/runtime/ptx/decoder.h"

namespace onnxc::ptx {

struct Module::Contents {
  std::string text;
  Syntax syntax = parse(text);
  std::map<std::string, Kernel> kernels;
};

Module::Module(std::string_view text) : contents_(new Contents{std::string(text)}) {}

Module::~Module() = default;

int Module::architecture() const { return contents_->syntax.architecture; }

bool Module::has_kernel(const std::string& name) const {
  const auto found = contents_->syntax.routines.find(name);
  return found != contents_->syntax.routines.end() && found->second.is_kernel;
}

const Signature& Module::signature(const std::string& name) {
  auto& [text, syntax, kernels] = *contents_;
  if (!has_kernel(name)) throw Fault("there is no kernel " + name);
  if (!kernels.contains(name)) kernels.emplace(name, decode(syntax, syntax.routines.at(name)));
  return kernels.at(name).signature;
}

void Module::launch(const std::string& name, const Grid& grid, std::span<const int64_t> arguments, Memory& memory) {
  const Signature& expected = signature(name);
  if (arguments.size() < expected.parameter_bytes.size()) throw Fault(name + " lacks arguments");
  if (int64_t{grid.threads[0]} * grid.threads[1] * grid.threads[2] > expected.most_threads) {
    throw Fault(name + " has too many threads");
  }
  try {
    run(contents_->kernels.at(name), grid, arguments, memory);
  } catch (const Fault& fault) {
    throw Fault(name + ", " + fault.what());
  }
}

}  // namespace onnxc::ptx
