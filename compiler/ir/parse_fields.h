#pragma once

#include <map>

#include "compiler/ir/module.h"
#include "compiler/ir/scanner.h"

namespace onnxc::ir {

/// Reads each kind of attribute that an operation can have.
class FieldParser {
 public:
  FieldParser(Scanner& scanner, Module& module) : scanner_(scanner), module_(module) {}

  /// Reads a symbol's name and, if one follows, its range. Symbols that are not declared are sizes.
  void declare_symbol();
  /// Lets later text name a function.
  void define_function(std::string_view name, Function& function);

  void read(bool& value);
  void read(int64_t& value) { value = scanner_.integer(); }
  void read(double& value) { value = read_scalar(ElementType::f64).as_double(); }
  void read(std::string& text) { text = scanner_.quoted(); }
  void read(ElementType& type);
  void read(ScalarOp& op);
  void read(ReduceKind& kind);
  void read(Dim& dim) { dim = read_sum(); }
  void read(Type& type);
  void read(Tensor& tensor);
  void read(Expr& formula);
  void read(BlockFormat& format);
  void read(Function*& function);

  template <class T>
  void read(std::optional<T>& value) {
    read(value.emplace());
  }

  template <class T>
  void read(std::vector<T>& items) {
    scanner_.expect('[');
    scanner_.list_until(']', [&] { read(items.emplace_back()); });
  }

  template <class T>
  T read() {
    T value{};
    read(value);
    return value;
  }

 private:
  Scalar read_scalar(ElementType type);
  std::string read_symbol_name();
  Dim read_sum();
  Dim read_product(int64_t sign);
  Dim read_factor();
  void read_index_declarations();
  Expr read_expr();
  Expr read_dim_expr();
  Expr read_reduction();
  Expr read_application();

  Scanner& scanner_;
  Module& module_;
  std::map<std::string, Dim> symbols_;
  std::map<std::string, Function*, std::less<>> functions_;
  /// In the formula being read: the extents of its loop indices, and its named parts.
  std::map<int64_t, Dim> extents_;
  std::map<int64_t, Expr> parts_;
  int depth_ = 0;
};

}  // namespace onnxc::ir
