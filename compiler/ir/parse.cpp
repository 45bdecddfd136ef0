#include "compiler/ir/parse.h"

#include "compiler/ir/fields.h"
#include "compiler/ir/parse_fields.h"
#include "compiler/support/error.h"
#include "compiler/support/text.h"

namespace onnxc::ir {
namespace {

template <class... Ops>
std::optional<Operation> operation_named(std::string_view name, const std::variant<Ops...>* /*all*/) {
  std::optional<Operation> found;
  ((name == Ops::name ? void(found = Ops{}) : void()), ...);
  return found;
}

class Parser {
 public:
  Parser(std::string_view text, Module& module) : scanner_(text), module_(module), fields_(scanner_, module) {}

  void parse() {
    with_context([&] { return fmt::format("line {}", scanner_.line()); },
                 [&] {
                   while (scanner_.next_line()) read_declaration();
                   if (module_.entry == nullptr) imply_entry();
                 });
  }

 private:
  void read_declaration() {
    if (scanner_.accept_word("symbol")) {
      fields_.declare_symbol();
    } else if (scanner_.accept_word("func")) {
      read_function();
    } else if (scanner_.accept_word("initializer")) {
      fields_.read(module_.initializer);
    } else if (scanner_.accept_word("entry")) {
      fields_.read(module_.entry);
      read_names("inputs", module_.input_names);
      read_names("outputs", module_.output_names);
    } else {
      scanner_.expected("symbol, func, initializer or entry");
    }
    scanner_.end_line();
  }

  void read_names(std::string_view key, std::vector<std::string>& names) {
    if (!scanner_.accept_word(key)) scanner_.expected(key);
    scanner_.expect('=');
    fields_.read(names);
  }

  /// The last function, with its inputs named after its parameters.
  void imply_entry() {
    if (function_ == nullptr) fail("there is no function");
    module_.entry = function_;
    const size_t weights = module_.initializer == nullptr ? 0 : module_.initializer->results().size();
    parameter_names_.resize(parameter_names_.size() - std::min(weights, parameter_names_.size()));
    module_.input_names = parameter_names_;
    for (size_t k = 0; k < function_->results().size(); ++k) module_.output_names.push_back(fmt::format("output{}", k));
  }

  void read_function() {
    scanner_.expect('@');
    const std::string_view name = scanner_.word();
    function_ = &module_.add_function(name);
    values_.clear();
    parameter_names_.clear();
    scanner_.expect('(');
    scanner_.list_until(')', [&] {
      const bool weight = scanner_.accept_word("weight");
      parameter_names_.push_back(read_value_name());
      scanner_.expect(':');
      define(parameter_names_.back(), function_->add_parameter(fields_.read<Type>(), weight));
    });
    scanner_.expect('{');
    while (scanner_.next_line() && !scanner_.accept_word("return")) read_node();
    Values results;
    while (scanner_.peek() != '\n' && scanner_.peek() != '}' && (results.empty() || scanner_.accept(','))) {
      results.push_back(read_operand());
    }
    function_->set_results(std::move(results));
    scanner_.next_line();
    scanner_.expect('}');
    fields_.define_function(name, *function_);
  }

  std::string read_value_name() {
    scanner_.expect('%');
    return std::string(scanner_.word());
  }

  void define(const std::string& name, Value value) {
    if (!values_.emplace(name, value).second) fail("%{} is defined twice", name);
  }

  bool at_constant() { return element_type_from_short_name(scanner_.peek_word()).has_value(); }

  Value read_operand() {
    if (at_constant()) return function_->make(Constant{fields_.read<Tensor>()});
    const std::string name = read_value_name();
    if (!values_.contains(name)) fail("%{} is not defined", name);
    return values_.at(name);
  }

  Operation read_operation_name() {
    if (at_constant()) return Constant{fields_.read<Tensor>()};
    if (scalar_op_named(scanner_.peek_word())) return Map{fields_.read<ScalarOp>()};
    std::optional<Operation> operation = operation_named(scanner_.peek_word(), static_cast<Operation*>(nullptr));
    if (!operation || std::holds_alternative<Parameter>(*operation)) scanner_.expected("an operation");
    scanner_.word();
    return std::move(*operation);
  }

  void read_attributes(Operation& operation) {
    while (!scanner_.peek_word().empty() && scanner_.peek_word() != "from") {
      const std::string_view key = scanner_.word();
      scanner_.expect('=');
      bool known = false;
      const auto read_if_named = [&](std::string_view name, auto& field, const auto& by_default) {
        if (name != key) return;
        known = true;
        field = by_default;
        fields_.read(field);
      };
      std::visit([&](auto& op) { for_each_named_field(op, read_if_named); }, operation);
      if (!known) fail("{} has no attribute {}", name_of(operation), quote(key));
    }
    const auto require_function = [&]<class T>(std::string_view name, const T& field, const T& /*by_default*/) {
      if constexpr (std::is_same_v<T, Function*>) {
        if (field == nullptr) fail("{} does not name its function with {}=", name_of(operation), name);
      }
    };
    std::visit([&](const auto& op) { for_each_named_field(op, require_function); }, operation);
    if (std::holds_alternative<Compute>(operation) && formulas_of(operation).empty()) {
      fail("compute has no element");
    }
  }

  template <class T>
  std::vector<T> read_unbracketed() {
    std::vector<T> items{fields_.read<T>()};
    while (scanner_.accept(',')) items.push_back(fields_.read<T>());
    return items;
  }

  void read_node() {
    std::vector<std::string> names;
    if (scanner_.peek() == '%') scanner_.list_until('=', [&] { names.push_back(read_value_name()); });
    Operation operation = read_operation_name();
    Values operands;
    if (scanner_.accept('(')) scanner_.list_until(')', [&] { operands.push_back(read_operand()); });
    read_attributes(operation);
    const std::vector<Type> types = scanner_.accept(':') ? read_unbracketed<Type>() : std::vector<Type>();
    const auto origins = scanner_.accept_word("from") ? read_unbracketed<std::string>() : std::vector<std::string>();
    function_->set_origins(Origins(origins.begin(), origins.end()));
    scanner_.end_line();

    const Values results = function_->make_results(std::move(operation), std::move(operands));
    function_->set_origins({});
    if (results.size() != names.size() || (!types.empty() && types.size() != results.size())) {
      fail("the operation has {}", counted(std::ssize(results), "result"));
    }
    for (size_t k = 0; k < results.size(); ++k) {
      if (!types.empty() && types[k] != results[k].type()) {
        fail("%{} is {}, not {}", names[k], results[k].type().to_string(), types[k].to_string());
      }
      define(names[k], results[k]);
    }
  }

  Scanner scanner_;
  Module& module_;
  FieldParser fields_;
  Function* function_ = nullptr;
  std::unordered_map<std::string, Value> values_;
  std::vector<std::string> parameter_names_;
};

}  // namespace

std::unique_ptr<Module> parse(std::string_view text, Module::Folder folder) {
  auto module = std::make_unique<Module>();
  module->folder = folder;
  Parser(text, *module).parse();
  return module;
}

}  // namespace onnxc::ir
