#include "compiler/ir/parse_fields.h"

#include <cctype>
#include <charconv>

#include "compiler/support/error.h"
#include "compiler/support/text.h"

namespace onnxc::ir {
namespace {

constexpr int deepest_nesting = 2000;
constexpr int64_t index_count = 63;

/// Counts a level of recursion, so that no text overflows the stack.
class Nesting {
 public:
  explicit Nesting(int& depth) : depth_(depth) {
    if (++depth_ > deepest_nesting) fail("an expression nests too deeply");
  }
  ~Nesting() { --depth_; }

 private:
  int& depth_;
};

template <class T, class... Base>
T to_number(std::string_view text, Base... base) {
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, base...);
  if (error != std::errc() || end != text.data() + text.size()) fail("{} is not a number of its type", quote(text));
  return value;
}

template <class LookUp>
auto read_named(Scanner& scanner, const LookUp& look_up, std::string_view what) {
  const auto found = look_up(scanner.peek_word());
  if (!found) scanner.expected(what);
  scanner.word();
  return *found;
}

}  // namespace

void FieldParser::declare_symbol() {
  const std::string name = read_symbol_name();
  Range range{0, largest_dimension};
  if (scanner_.accept_word("in")) {
    const auto bounds = read<Ints>();
    if (bounds.size() != 2 || bounds[0] > bounds[1]) fail("a range is a least and a greatest value");
    range = {bounds[0], bounds[1]};
  }
  const auto typical = scanner_.accept_word("typical") ? std::optional(scanner_.integer()) : std::nullopt;
  const Dim symbol = scanner_.accept('=') ? abbreviated(read_sum()) : module_.add_symbol(name, range, typical);
  if (!symbols_.emplace(name, symbol).second) fail("{} is declared twice", quote(name));
}

void FieldParser::define_function(std::string_view name, Function& function) {
  if (!functions_.emplace(name, &function).second) fail("@{} is defined twice", name);
}

void FieldParser::read(bool& value) {
  value = scanner_.accept_word("true");
  if (!value && !scanner_.accept_word("false")) scanner_.expected("true or false");
}

void FieldParser::read(ElementType& type) {
  type = read_named(scanner_, element_type_from_short_name, "an element type");
}
void FieldParser::read(ScalarOp& op) { op = read_named(scanner_, scalar_op_named, "a scalar operation"); }
void FieldParser::read(ReduceKind& kind) { kind = read_named(scanner_, reduce_kind_named, "a kind of reduction"); }

void FieldParser::read(BlockFormat& format) {
  scanner_.expect('[');
  for (int64_t* size : {&format.panel, &format.bits, &format.block}) {
    read(*size);
    scanner_.expect(',');
  }
  read(format.scale);
  if (scanner_.accept(',')) read(format.zero_point);
  if (scanner_.accept('|')) read(format.levels);
  scanner_.expect(']');
}

void FieldParser::read(Function*& function) {
  scanner_.expect('@');
  const std::string_view name = scanner_.word();
  const auto found = functions_.find(name);
  if (found == functions_.end()) fail("@{} is not defined above", name);
  function = found->second;
}

void FieldParser::read(Type& type) {
  const auto opens = [&](std::string_view container) {
    return scanner_.accept_word(container) && (scanner_.expect('<'), true);
  };
  const bool optional = opens("optional");
  const bool sequence = opens("sequence");
  read(type.element);
  if (scanner_.peek() == '[') read(type.shape);
  if (optional) scanner_.expect('>');
  if (sequence) scanner_.expect('>');
  if (optional) type.container = sequence ? Container::optional_sequence : Container::optional_tensor;
  if (sequence && !optional) type.container = Container::sequence;
}

Scalar FieldParser::read_scalar(ElementType type) {
  const std::string_view text = scanner_.number();
  if (text == "...") fail("the elements of a large constant were left out of this text");
  if (text.starts_with("0x")) return Scalar::from_bits(type, to_number<uint64_t>(text.substr(2), 16));
  if (type == ElementType::f64) return Scalar::from_double(type, to_number<double>(text));
  if (is_float(type)) return Scalar::from_double(type, to_number<float>(text));
  if (type == ElementType::u64) return Scalar::from_bits(type, to_number<uint64_t>(text));
  const auto value = to_number<int64_t>(text);
  const Scalar scalar = Scalar::from_int(type, value);
  if (scalar.as_int() != value) fail("{} does not fit in {}", value, short_name(type));
  return scalar;
}

void FieldParser::read(Tensor& tensor) {
  const auto type = read<ElementType>();
  const Ints shape = scanner_.peek() == '[' ? read<Ints>() : Ints();
  std::vector<std::string> strings;
  std::vector<Scalar> numbers;
  scanner_.expect('{');
  scanner_.list_until('}', [&] {
    if (type == ElementType::string) return strings.push_back(scanner_.quoted());
    numbers.push_back(read_scalar(type));
  });
  const int64_t count = std::ssize(strings) + std::ssize(numbers);
  if (numbers.size() == 1) {
    tensor = Tensor::filled(numbers[0], shape);
  } else if (count != element_count(shape)) {
    fail("a constant of shape {} has {}", to_string(to_shape(shape)), counted(count, "element"));
  } else if (type == ElementType::string) {
    tensor = Tensor::from_strings(shape, std::move(strings));
  } else {
    tensor = Tensor::zeros(type, shape);
    for (int64_t i = 0; i < count; ++i) tensor.set(i, numbers[i]);
  }
}

std::string FieldParser::read_symbol_name() {
  return scanner_.peek() == '"' ? scanner_.quoted() : std::string(scanner_.word());
}

Dim FieldParser::read_sum() {
  const Nesting nesting(depth_);
  Dim sum = read_product(scanner_.accept('-') ? -1 : 1);
  while (scanner_.peek() == '+' || scanner_.peek() == '-') {
    const bool negative = scanner_.accept('-');
    if (!negative) scanner_.expect('+');
    sum = sum + read_product(negative ? -1 : 1);
  }
  return sum;
}

Dim FieldParser::read_product(int64_t sign) {
  // The least integer has no positive counterpart.
  const bool least = sign < 0 && scanner_.accept_word("9223372036854775808");
  Dim product = least ? std::numeric_limits<int64_t>::min() : read_factor();
  while (true) {
    if (scanner_.accept('*')) {
      product = product * read_factor();
    } else if (scanner_.accept('/')) {
      product = floor_div(product, read_factor());
    } else if (scanner_.accept('%')) {
      product = mod(product, read_factor());
    } else {
      return least ? product : product * sign;
    }
  }
}

Dim FieldParser::read_factor() {
  if (std::isdigit(static_cast<unsigned char>(scanner_.peek())) != 0) return scanner_.integer();
  if (scanner_.accept('$')) {
    const int64_t number = scanner_.integer();
    if (!extents_.contains(number)) fail("the index ${} has no extent", number);
    return Dim::index(number, extents_.at(number));
  }
  const bool is_min = scanner_.accept_word("min");
  const bool is_call = is_min || scanner_.accept_word("max");
  if (is_call || scanner_.peek() == '(') {
    scanner_.expect('(');
    Dim value = read_sum();
    if (is_call) {
      scanner_.expect(',');
      value = is_min ? min(value, read_sum()) : max(value, read_sum());
    }
    scanner_.expect(')');
    return value;
  }
  const std::string name = read_symbol_name();
  if (!symbols_.contains(name)) symbols_.emplace(name, module_.add_symbol(name));
  return symbols_.at(name);
}

void FieldParser::read_index_declarations() {
  Scanner ahead = scanner_;
  if (!ahead.accept('$')) return;
  ahead.integer();
  if (ahead.peek() != '<') return;
  scanner_.list_until('|', [&] {
    scanner_.expect('$');
    const int64_t number = scanner_.integer();
    if (number < 0 || number >= index_count) fail("there is no index ${}", number);
    scanner_.expect('<');
    extents_[number] = read_sum();
  });
}

void FieldParser::read(Expr& formula) {
  scanner_.expect('{');
  read_index_declarations();
  while (true) {
    Scanner ahead = scanner_;
    const int64_t number = ahead.accept('#') ? ahead.integer() : -1;
    if (number < 0 || !ahead.accept('=')) break;
    scanner_ = ahead;
    parts_.insert_or_assign(number, read_expr());
    scanner_.expect(';');
  }
  formula = read_expr();
  scanner_.expect('}');
  extents_.clear();
  parts_.clear();
}

Expr FieldParser::read_expr() {
  const Nesting nesting(depth_);
  if (scanner_.peek() == '[') return read_dim_expr();
  if (scanner_.accept('#')) {
    const int64_t number = scanner_.integer();
    if (!parts_.contains(number)) fail("#{} is not defined", number);
    return parts_.at(number);
  }
  if (const bool second = scanner_.accept_word("second_accumulator"); second || scanner_.accept_word("accumulator"))
    return Expr::accumulator(scanner_.accept('.') ? read<ElementType>() : ElementType::f32, second ? 1 : 0);
  if (scanner_.accept_word("reduce")) return read_reduction();
  if (!element_type_from_short_name(scanner_.peek_word())) return read_application();
  const auto tensor = read<Tensor>();
  if (!tensor.shape().empty() || tensor.type() == ElementType::string) fail("a formula's constants are single numbers");
  return Expr::constant(tensor.at(0));
}

Expr FieldParser::read_dim_expr() {
  const auto outer = extents_;
  scanner_.expect('[');
  read_index_declarations();
  const Dim dim = read_sum();
  scanner_.expect(']');
  extents_ = outer;
  return dim;
}

Expr FieldParser::read_reduction() {
  const auto outer = extents_;
  scanner_.expect('.');
  const auto kind = read<ReduceKind>();
  scanner_.expect('(');
  scanner_.expect('$');
  const int64_t number = scanner_.integer();
  if (number < first_reduction_index || number >= index_count) fail("${} is not the index of a reduction", number);
  scanner_.expect('<');
  const Dim extent = extents_[number] = read_sum();
  scanner_.expect(',');
  const Expr body = read_expr();
  scanner_.expect(')');
  extents_ = outer;
  return Expr::reduce(kind, extent, [&](const Dim& index) {
    return substitute(body, [&](const Atom& atom) {
      return atom.kind == Atom::Kind::index && atom.number == number ? std::optional(index) : std::nullopt;
    });
  });
}

Expr FieldParser::read_application() {
  const bool is_load = scanner_.accept_word("load");
  const bool is_checked = !is_load && scanner_.accept_word("checked");
  const ScalarOp op = is_load || is_checked ? ScalarOp::add : read<ScalarOp>();
  const ElementType type = scanner_.accept('.') ? read<ElementType>() : ElementType::f32;
  std::vector<Expr> arguments;
  int64_t operand = -1;
  std::string message;
  scanner_.expect('(');
  scanner_.list_until(')', [&] {
    if (is_load && operand < 0) return read(operand);
    if (is_checked && arguments.size() == 2) return read(message);
    arguments.push_back(read_expr());
  });
  if (is_load) {
    if (arguments.size() != 1 || arguments[0].type() != ElementType::i64) fail("load takes an operand and a position");
    return Expr::load(operand, type, arguments[0]);
  }
  if (is_checked) {
    if (arguments.size() != 2 || arguments[0].type() != ElementType::boolean) {
      fail("checked takes a condition, a value and a message");
    }
    return Expr::checked(arguments[0], arguments[1], message);
  }
  if (std::ssize(arguments) != arity(op)) fail("{} takes {}", name_of(op), counted(arity(op), "argument"));
  return Expr::apply(op, std::move(arguments), type);
}

}  // namespace onnxc::ir
