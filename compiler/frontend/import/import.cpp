#include "compiler/frontend/import/import.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <set>

#include "compiler/frontend/import/dimension_roles.h"
#include "compiler/frontend/import/half_chains.h"
#include "compiler/frontend/import/importer.h"
#include "compiler/frontend/import/interface.h"
#include "compiler/frontend/import/unsupported.h"
#include "compiler/frontend/import/untangle.h"
#include "compiler/interpreter/fold.h"
#include "compiler/support/error.h"
#include "compiler/support/text.h"

namespace onnxc::frontend {
namespace {

using Inputs = std::vector<const ValueInfo*>;

bool is_fixed(const Dimension& dimension) { return dimension.size && *dimension.size >= 0; }

/// Gives the model's inputs their types.
class InputTypes {
 public:
  InputTypes(ir::Module& module, const Inputs& inputs, const ImportOptions& options)
      : module_(module), inputs_(inputs), options_(options) {
    pin_dimensions(inputs);
    for (const auto& [name, sizes] : options.shapes) {
      const auto input = std::ranges::find(inputs, name, [](const ValueInfo* info) { return info->name; });
      if (input == inputs.end()) {
        throw UserError(
            fmt::format("a shape is given for {}, which is not an input", quote(name)),
            "the inputs are " + join(inputs, ", ", [](const ValueInfo* info) { return quote(info->name); }));
      }
      pin_shape(**input, sizes);
    }
    // A name that the shapes give several sizes stays open in the other inputs.
    for (const auto& [name, sizes] : sizes_in_shapes_) {
      if (sizes.size() > 1 && !options.dims.contains(name)) continue;
      for (const int64_t size : sizes) pin(name, size);
    }
  }

  ir::Type type_of(const ValueInfo& input) {
    if (input.type.kind != DeclaredType::Kind::tensor || !input.type.element_type())
      fail("its type is {}, which is not supported", to_string(input.type));
    ir::Type type = {input.type.element_type().value(), {}};
    if (const auto pinned = options_.shapes.find(input.name); pinned != options_.shapes.end()) {
      type.shape = to_shape(pinned->second);
    } else if (input.type.shape) {
      for (const Dimension& dimension : *input.type.shape) type.shape.push_back(size_of(dimension, input, type.rank()));
    } else {
      throw UserError("its rank is not declared", "give its shape with --shapes");
    }
    check_limits(type);
    return type;
  }

 private:
  void pin_dimensions(const Inputs& inputs) {
    std::set<std::string> names;
    for (const ValueInfo* input : inputs) {
      for (const Dimension& dimension : input->type.shape.value_or(std::vector<Dimension>())) {
        if (is_named(dimension)) names.insert(dimension.name);
      }
    }
    for (const auto& [name, size] : options_.dims) {
      if (!names.contains(name)) {
        throw UserError(fmt::format("a size is given for {}, which is not a dimension of any input", quote(name)),
                        names.empty() ? "the inputs have no named dimensions"
                                      : "the named dimensions are " + join(names, ", ", quote));
      }
      pin(name, size);
    }
  }

  void pin(const std::string& name, int64_t size) {
    if (size < 0 || size > largest_dimension) fail("the size {} for dimension {} is out of range", size, quote(name));
    const Dim& earlier = sizes_.emplace(name, size).first->second;
    if (earlier != size) fail("dimension {} is pinned to both {} and {}", quote(name), earlier.to_string(), size);
  }

  void pin_shape(const ValueInfo& input, const std::vector<int64_t>& sizes) {
    const std::vector<Dimension> declared = input.type.shape.value_or(std::vector<Dimension>(sizes.size()));
    const auto fits = [](const Dimension& dimension, int64_t size) {
      return is_fixed(dimension) ? size == dimension.size : size >= 0;
    };
    if (!std::ranges::equal(declared, sizes, fits)) {
      fail("the shape {} does not fit input {}, which is {}", to_string(to_shape(sizes)), quote(input.name),
           to_string(input.type));
    }
    for (size_t axis = 0; axis < sizes.size(); ++axis) {
      if (is_named(declared[axis])) sizes_in_shapes_[declared[axis].name].insert(sizes[axis]);
    }
  }

  Dim size_of(const Dimension& dimension, const ValueInfo& input, int64_t axis) {
    if (is_fixed(dimension)) return dimension.size.value();
    const auto new_symbol = [&](const std::string& name) {
      const auto given = options_.typical_dims.find(dimension.name);
      return module_.add_symbol(
          name, {0, largest_dimension},
          given != options_.typical_dims.end() ? given->second : typical_size_by_role(inputs_, input, axis));
    };
    if (!is_named(dimension)) return new_symbol(fmt::format("{}_dim{}", input.name, axis));
    if (!sizes_.contains(dimension.name)) sizes_.emplace(dimension.name, new_symbol(dimension.name));
    return sizes_.at(dimension.name);
  }

  ir::Module& module_;
  const Inputs& inputs_;
  const ImportOptions& options_;
  std::map<std::string, Dim> sizes_;
  std::map<std::string, std::set<int64_t>> sizes_in_shapes_;
};

ops::Items add_inputs(ir::Module& module, const Graph& graph, const ImportOptions& options) {
  const Inputs inputs = fed_inputs(graph);
  InputTypes types(module, inputs, options);
  ops::Items items;
  for (const ValueInfo* input : inputs) {
    const auto tensor_type = [&](const ValueInfo& tensor) { return types.type_of(tensor); };
    items.push_back(with_context([&] { return "input " + quote(input->name); },
                                 [&] { return add_input(module, *input, tensor_type); }));
  }
  return items;
}

void set_outputs(ir::Module& module, const Graph& graph, const ops::Items& items) {
  for (size_t k = 0; k < items.size(); ++k) {
    const ValueInfo& output = graph.outputs[k];
    module.entry->set_origins({output.name});
    with_context([&] { return "output " + quote(output.name); }, [&] { add_output(module, output, items[k]); });
  }
}

std::unique_ptr<ir::Module> translate(const Model& model, const ImportOptions& options, const Warn& warn,
                                      bool is_untangled) {
  auto module = std::make_unique<ir::Module>();
  module->folder = interpreter::fold;
  module->entry = &module->add_function("main");
  const ops::Items inputs = add_inputs(*module, model.graph, options);
  const Frame frame = {.opsets = &model.opsets, .random_key = [&] { return module->entry->make(ir::RunKey{}); }};
  Scope scope(*module->entry, frame);
  Importer importer(model, is_untangled);
  set_outputs(*module, model.graph, importer.import_graph(scope, model.graph, inputs));
  if (warn) std::ranges::for_each(importer.warnings(), warn);
  return module;
}

}  // namespace

bool is_named(const Dimension& dimension) {
  constexpr std::array<std::string_view, 10> placeholders = {"",     "?",   "*",       "-1",      "none",
                                                             "null", "unk", "unknown", "dynamic", "any"};
  std::string name;
  for (const unsigned char letter : dimension.name) {
    if (std::isspace(letter) == 0) name += static_cast<char>(std::tolower(letter));
  }
  return !is_fixed(dimension) && std::ranges::count(placeholders, name) == 0;
}

std::unique_ptr<ir::Module> import_model(const Model& model, const ImportOptions& options, const Warn& warn) {
  require_supported(model);
  std::unique_ptr<ir::Module> module;
  try {
    module = translate(model, options, warn, /*is_untangled=*/false);
  } catch (const TangledForks&) {
    module = translate(untangled(model), options, warn, /*is_untangled=*/true);
  }
  module->entry->sweep();
  module->remove_unused_functions();
  widen_half_chains(*module);
  for (ir::Function* function : module->functions()) function->set_origins({});
  return module;
}

}  // namespace onnxc::frontend
