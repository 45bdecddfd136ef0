#include "tools/tensor_io/value_files.h"

#include <deque>
#include <filesystem>

#include "compiler/frontend/read/value_file.h"
#include "compiler/support/error.h"
#include "compiler/support/mapped_file.h"
#include "compiler/support/output_file.h"
#include "compiler/support/text.h"
#include "tools/tensor_io/npy.h"
#include "tools/tensor_io/zip_file.h"

namespace onnxc::driver {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view member_suffix = ".npy";

std::string numbered_file(const std::string& folder, std::string_view role, size_t index) {
  return fs::path(folder) / fmt::format("{}_{}.pb", role, index);
}

bool exists(const std::string& path) {
  std::error_code unreadable;
  return fs::exists(path, unreadable);
}

template <class Parse>
auto parse_file(const std::string& path, const Parse& parse) {
  return with_context([&] { return path; },
                      [&] {
                        const MappedFile file(path);
                        return parse({reinterpret_cast<const char*>(file.bytes().data()), file.bytes().size()});
                      });
}

/// Part 0 is the keys, and part 1 the values.
ElementType map_part_type(const onnxc_value_info& map, size_t part) {
  const std::optional<ElementType> type = element_type_from_onnx(part == 0 ? map.type : map.value_type);
  if (!type) fail("input {} is a map of a type that this version does not know", quote(map.name));
  return *type;
}

/// Also reads expected outputs, which are stored in the same ways.
class InputReader {
 public:
  InputReader(std::span<const onnxc_value_info* const> declared, std::string_view role)
      : inputs_(declared), role_(role) {
    given_.values.resize(inputs_.size());
  }

  GivenInputs read(const InputFiles& files) && {
    std::error_code unreadable;
    if (fs::is_directory(files.bundle, unreadable)) {
      read_folder(files.bundle);
    } else if (!files.bundle.empty()) {
      read_npz(files.bundle);
    }
    for (const std::string& assignment : files.assignments) read_assignment(assignment);
    return std::move(given_);
  }

 private:
  [[nodiscard]] std::optional<size_t> find(std::string_view name) const {
    for (size_t index = 0; index < inputs_.size(); ++index) {
      if (name == inputs_[index]->name) return index;
    }
    return std::nullopt;
  }

  [[nodiscard]] std::string_view verb() const { return role_ == "input" ? "takes" : "gives"; }

  [[noreturn]] void no_such_input(std::string_view name) const {
    const std::string names = join(inputs_, ", ", [](const onnxc_value_info* input) { return quote(input->name); });
    fail("the model has no {} {}; it {} {}", role_, quote(name), verb(), names.empty() ? "none" : names);
  }

  [[nodiscard]] StoredValue parse(size_t index, std::string_view npy) const {
    if (inputs_[index]->kind == ONNXC_MAP)
      fail("the input is a map, which takes a .pb file, or its keys and values as NAME/0 and NAME/1 of a .npz file");
    if (inputs_[index]->kind != ONNXC_TENSOR) fail("the {} is a sequence, which takes a .pb file", role_);
    return {.tensor = parse_npy(npy, element_type_from_onnx(inputs_[index]->type))};
  }

  [[nodiscard]] StoredValue read_pb(size_t index, const std::string& path) const {
    const onnxc_value_info& info = *inputs_[index];
    if (info.kind == ONNXC_MAP) return frontend::read_map_file(path, map_part_type(info, 0), map_part_type(info, 1));
    return frontend::read_value_file(path, stored_kind(info));
  }

  /// Whether `name` is that of the keys or the values of a map.
  bool read_map_part(std::string_view name, std::string_view npy) {
    const bool numbered = name.ends_with("/0") || name.ends_with("/1");
    const std::optional<size_t> index = numbered ? find(name.substr(0, name.size() - 2)) : std::nullopt;
    if (!index || inputs_[*index]->kind != ONNXC_MAP) return false;
    std::optional<StoredValue>& map = given_.values[*index];
    if (!map) map = {.kind = StoredValue::Kind::sequence, .items = std::vector<StoredValue>(2)};
    const size_t part = name.back() - '0';
    map->items[part].tensor = with_context([&] { return quote(name); },
                                           [&] { return parse_npy(npy, map_part_type(*inputs_[*index], part)); });
    return true;
  }

  void read_folder(const std::string& folder) {
    const std::string surplus = numbered_file(folder, role_, inputs_.size());
    if (exists(surplus)) fail("{}: the model {} only {}", surplus, verb(), counted(std::ssize(inputs_), role_));
    for (size_t index = 0; index < inputs_.size(); ++index) {
      const std::string path = numbered_file(folder, role_, index);
      if (exists(path)) given_.values[index] = read_pb(index, given_.paths.emplace_back(path));
    }
  }

  void read_npz(const std::string& path) {
    if (role_ == "input" && (path.ends_with(".npy") || path.ends_with(".pb"))) {
      throw UsageError(fmt::format("--inputs takes a .npz file or a folder, not {}", path),
                       fmt::format("for one input, use --input NAME={}", path));
    }
    parse_file(given_.paths.emplace_back(path), [&](std::string_view archive) {
      for (const auto& member : parse_zip(archive)) {
        std::string_view name = member.first;
        if (name.ends_with(member_suffix)) name.remove_suffix(member_suffix.size());
        const std::optional<size_t> index = find(name);
        if (!index && read_map_part(name, member.second)) continue;
        if (!index) no_such_input(name);
        given_.values[*index] = with_context([&] { return quote(name); }, [&] { return parse(*index, member.second); });
      }
    });
  }

  void read_assignment(const std::string& assignment) {
    const size_t first = assignment.find('=');
    if (first == std::string::npos) throw UsageError(fmt::format("--input takes NAME=FILE, not {}", quote(assignment)));
    // Both a name and a path may hold an equals sign.
    for (size_t at = first; at != std::string::npos; at = assignment.find('=', at + 1)) {
      if (const std::optional<size_t> index = find(assignment.substr(0, at))) {
        const std::string& path = given_.paths.emplace_back(assignment.substr(at + 1));
        given_.values[*index] = path.ends_with(".pb")
                                    ? read_pb(*index, path)
                                    : parse_file(path, [&](std::string_view npy) { return parse(*index, npy); });
        return;
      }
    }
    no_such_input(assignment.substr(0, first));
  }

  std::span<const onnxc_value_info* const> inputs_;
  std::string_view role_;
  GivenInputs given_;
};

/// The items of a sequence become "name/0", "name/1" and so on, and an empty optional is left out.
void add_arrays(ZipMembers& members, const std::string& name, const StoredValue& value) {
  if (value.kind == StoredValue::Kind::tensor) members[name + std::string(member_suffix)] = serialize_npy(value.tensor);
  for (size_t k = 0; k < value.items.size(); ++k) {
    add_arrays(members, value.kind == StoredValue::Kind::optional ? name : fmt::format("{}/{}", name, k),
               value.items[k]);
  }
}

void write_npz(const onnxc_model_info& model, const std::vector<StoredValue>& outputs, const std::string& path) {
  ZipMembers members;
  for (size_t index = 0; index < outputs.size(); ++index) {
    add_arrays(members, model.outputs[index]->name, outputs[index]);
  }
  write_file(path, serialize_zip(members));
}

void write_folder(const onnxc_model_info& model, const std::vector<StoredValue>& outputs, const std::string& folder) {
  std::error_code error;
  const bool made = fs::create_directories(folder, error);
  if (error) fail("{}: cannot make the folder: {}", folder, error.message());
  try {
    // No file gets its name until all are written.
    std::deque<OutputFile> files;
    for (size_t index = 0; index < outputs.size(); ++index) {
      files.emplace_back(numbered_file(folder, "output", index))
          .append(frontend::serialize_value(model.outputs[index]->name, outputs[index]));
    }
    for (OutputFile& file : files) file.commit();
  } catch (...) {
    if (made) fs::remove(folder, error);
    throw;
  }
}

}  // namespace

GivenInputs read_inputs(const onnxc_model_info& model, const InputFiles& files) {
  return InputReader({model.inputs, model.input_count}, "input").read(files);
}

GivenInputs read_outputs(const onnxc_model_info& model, const std::string& bundle) {
  return InputReader({model.outputs, model.output_count}, "output").read({.bundle = bundle});
}

std::vector<StoredValue> require_all(const onnxc_model_info& model, const GivenInputs& inputs) {
  std::vector<StoredValue> values;
  std::vector<std::string_view> missing;
  for (size_t index = 0; index < inputs.values.size(); ++index) {
    if (inputs.values[index]) {
      values.push_back(*inputs.values[index]);
    } else if (model.inputs[index]->optional != 0) {
      values.push_back({StoredValue::Kind::optional});
    } else {
      missing.emplace_back(model.inputs[index]->name);
    }
  }
  if (missing.empty()) return values;
  throw UserError(
      fmt::format("no value is given for {}: {}", counted(std::ssize(missing), "input"), join(missing, ", ", quote)),
      "give --inputs a .npz file or a folder of input_K.pb files, or use --input NAME=FILE");
}

std::vector<std::string> output_paths(const onnxc_model_info& model, const std::string& destination) {
  if (destination.ends_with(".npz")) return {destination};
  if (destination.ends_with(".npy") || destination.ends_with(".pb")) {
    throw UsageError(fmt::format("--outputs takes a .npz file or a folder, not {}", destination));
  }
  std::vector<std::string> paths;
  for (size_t index = 0; index < model.output_count; ++index) {
    paths.push_back(numbered_file(destination, "output", index));
  }
  return paths;
}

void write_outputs(const onnxc_model_info& model, const std::vector<StoredValue>& outputs,
                   const std::string& destination) {
  (destination.ends_with(".npz") ? write_npz : write_folder)(model, outputs, destination);
}

std::string describe_type(const StoredValue& value) {
  if (value.kind == StoredValue::Kind::sequence) return fmt::format("sequence of {}", value.items.size());
  if (value.kind == StoredValue::Kind::optional)
    return value.items.empty() ? "absent" : describe_type(value.items.front());
  const Tensor& tensor = value.tensor;
  return fmt::format("{}[{}]", long_name(tensor.type()),
                     join(tensor.shape(), ",", [](int64_t size) { return std::to_string(size); }));
}

}  // namespace onnxc::driver
