#include "backends/package/web/wasm_module.h"

#include <algorithm>
#include <cctype>
#include <nlohmann/json.hpp>
#include <set>

#include "backends/llvm/link.h"
#include "backends/package/table_layout.h"
#include "backends/package/web/memory_limit.h"
#include "backends/package/web/wasm_format.h"
#include "compiler/support/error.h"

namespace onnxc::backends {
namespace {

using nlohmann::json;
using wasm::Reader;
using wasm::SectionId;

/// No locals, `unreachable` and `end`, after their size.
constexpr std::string_view stub_function{"\3\0\0\x0b", 4};

std::vector<std::string> linker_flags() {
  // With the stack at the bottom, running out of it traps.
  std::vector<std::string> flags{"--no-entry",
                                 "--import-memory",
                                 "--stack-first",
                                 "--compress-relocations",
                                 "--strip-debug",
                                 fmt::format("-zstack-size={}", wasm_stack_bytes),
                                 fmt::format("--max-memory={}", wasm32_memory_bytes),
                                 "--export=__stack_pointer"};
  for (const char* function : {"start", "allocate", "free", "serve"})
    flags.push_back(fmt::format("--export=host_{}", function));
  for (const char* function : {"get_info", "load_with", "create_session", "run", "set_seed", "reset_state", "get_state",
                               "set_state", "rewind_state", "get_state_length"}) {
    flags.push_back(fmt::format("--export=model_{}", function));
  }
  return flags;
}

struct Imports {
  uint64_t functions = 0;
  /// The byte that says whether the memory is shared, and the pages that it needs at first.
  const char* memory_flags = nullptr;
  uint64_t pages = 0;
};

Imports read_imports(std::string_view section) {
  constexpr uint8_t of_function = 0;
  Imports imports;
  Reader reader(section);
  for (uint64_t left = reader.number(); left > 0; --left) {
    reader.sized();
    reader.sized();
    if (reader.byte() == of_function) {
      ++imports.functions;
    } else {
      imports.memory_flags = reader.take(1).data();
      imports.pages = reader.number();
    }
    // The function's type, or the memory's most pages.
    reader.number();
  }
  return imports;
}

std::set<uint64_t> functions_named(std::string_view prefix, std::string_view name_section) {
  constexpr uint8_t of_functions = 1;
  std::set<uint64_t> found;
  for (Reader reader(name_section); !prefix.empty() && !reader.rest().empty();) {
    const uint8_t kind = reader.byte();
    Reader names(reader.sized());
    for (uint64_t left = kind == of_functions ? names.number() : 0; left > 0; --left) {
      const uint64_t function = names.number();
      if (names.sized().starts_with(prefix)) found.insert(function);
    }
  }
  return found;
}

/// The code section, cut around the stretch of functions that holds all those with relaxed SIMD.
struct SplitCode {
  std::string before;
  std::string relaxed;
  /// The same stretch with stubs for those.
  std::string plain;
  std::string after;

  [[nodiscard]] std::string size_with(const std::string& middle) const {
    return wasm::padded_number(before.size() + middle.size() + after.size());
  }
};

SplitCode split_code(std::string_view section, uint64_t first_function, const std::set<uint64_t>& relaxed) {
  Reader reader(section);
  reader.number();
  SplitCode code{.before = {section.data(), reader.rest().data()}};
  for (uint64_t function = first_function; !reader.rest().empty(); ++function) {
    const char* start = reader.rest().data();
    reader.sized();
    const std::string_view body(start, reader.rest().data());
    if (relaxed.empty() || function < *relaxed.begin()) {
      code.before += body;
    } else if (function > *relaxed.rbegin()) {
      code.after += body;
    } else {
      code.relaxed += body;
      code.plain += relaxed.contains(function) ? stub_function : body;
    }
  }
  return code;
}

/// The size of a struct of the C interface, and the offsets of some of its members.
template <class T>
json describe_struct(std::initializer_list<std::pair<const char*, size_t>> members) {
  const NarrowLayout& layout = NarrowLayout::of<T>();
  json description{{"size", layout.bytes()}};
  for (const auto& [name, host_offset] : members) description[name] = layout.offset_of(host_offset);
  return description;
}

json describe_structs() {
  using Model = onnxc_model_info;
  using Port = onnxc_value_info;
  using Value = onnxc_value;
  // clang-format off
  return {
      {"error", {{"size", sizeof(onnxc_error)}}},
      {"loadOptions", describe_struct<onnxc_load_options>({{"path", offsetof(onnxc_load_options, weights_path)}})},
      {"sessionOptions", describe_struct<onnxc_session_options>({{"threads", offsetof(onnxc_session_options, threads)}})},
      {"model", describe_struct<Model>({
          {"inputCount", offsetof(Model, input_count)}, {"inputs", offsetof(Model, inputs)},
          {"outputCount", offsetof(Model, output_count)}, {"outputs", offsetof(Model, outputs)},
          {"stateCount", offsetof(Model, state_count)}, {"states", offsetof(Model, states)}})},
      {"port", describe_struct<Port>({
          {"name", offsetof(Port, name)}, {"kind", offsetof(Port, kind)}, {"type", offsetof(Port, type)},
          {"rank", offsetof(Port, rank)}, {"shape", offsetof(Port, shape)},
          {"dimensionNames", offsetof(Port, dimension_names)}, {"optional", offsetof(Port, optional)},
          {"valueType", offsetof(Port, value_type)}})},
      {"value", describe_struct<Value>({
          {"name", offsetof(Value, name)}, {"kind", offsetof(Value, kind)}, {"type", offsetof(Value, type)},
          {"rank", offsetof(Value, rank)}, {"shape", offsetof(Value, shape)}, {"data", offsetof(Value, data)},
          {"itemCount", offsetof(Value, item_count)}, {"items", offsetof(Value, items)}})}};
  // clang-format on
}

/// Gives all that lies between the manifest and the weights, and says in the manifest how modules are made of it: as
/// lists of the starts and ends of pieces.
std::string arrange(const std::string& linked, std::string_view relaxed_prefix, json& manifest) {
  const std::vector<wasm::Section> sections = wasm::sections_of(linked);
  const auto names = std::ranges::find(sections, "name", &wasm::Section::name);
  ONNXC_ASSERT(names != sections.end());
  std::string bytes;
  Imports imports;
  SplitCode code;
  size_t code_size = 0;
  for (const wasm::Section& section : sections) {
    if (section.id == SectionId::imports) {
      imports = read_imports(section.contents);
      manifest["memoryFlags"] = bytes.size() + (imports.memory_flags - section.whole.data());
      manifest["pages"] = imports.pages;
    }
    if (section.id == SectionId::code) {
      code = split_code(section.contents, imports.functions, functions_named(relaxed_prefix, names->contents));
      bytes += static_cast<char>(section.id);
      code_size = bytes.size();
      bytes += code.size_with(code.plain) + code.before + code.plain + code.after;
    } else if (section.id != SectionId::custom) {
      bytes += section.whole;
    }
  }
  const size_t end = bytes.size();
  manifest["plain"] = json::array({{0, end}});
  const std::string size = code.size_with(code.relaxed);
  bytes += wasm::custom_section_head("onnxc.relaxed", size.size() + code.relaxed.size());
  const size_t spare = bytes.size();
  bytes += size + code.relaxed;
  const size_t middle = code_size + size.size() + code.before.size();
  manifest["relaxed"] = {{0, code_size},
                         {spare, spare + size.size()},
                         {code_size + size.size(), middle},
                         {spare + size.size(), bytes.size()},
                         {middle + code.plain.size(), end}};
  return bytes;
}

/// As a relative URL, which has nothing that could end a string.
std::string url_of(std::string_view file_name) {
  std::string url = "./";
  for (const unsigned char c : file_name) {
    const bool is_plain = c < 0x80 && (std::isalnum(c) != 0 || c == '.' || c == '-' || c == '_');
    url += is_plain ? std::string(1, static_cast<char>(c)) : fmt::format("%{:02X}", c);
  }
  return url;
}

/// Bundlers find a module's files by this spelling.
std::string url_function(std::string_view name, std::string_view file_name) {
  return fmt::format("const {} = () => {};\n", name,
                     file_name.empty() ? "null" : fmt::format("new URL(\"{}\", import.meta.url)", url_of(file_name)));
}

}  // namespace

WasmModule::WasmModule(const TargetFiles& target, std::string file_name, const StoredWeights& weights,
                       const ScheduledFlavor& first)
    : target_(target),
      file_name_(std::move(file_name)),
      weights_(weights),
      relaxed_prefix_(first.backend->machine().cpu == wasm_relaxed_simd ? first.kernel_prefix : "") {}

LibraryFile::Linked WasmModule::write(Output& file, std::span<const std::string> objects, const std::string& folder) {
  std::vector<std::string_view> inputs{target_.runtime};
  inputs.insert(inputs.end(), objects.begin(), objects.end());
  const bool embeds = weights_.file_name.empty();
  const uint64_t weights_file_bytes = weights_.header.offset + weights_.header.bytes;
  json manifest{{"format", artifact_format},
                {"stackBytes", wasm_stack_bytes},
                {"weightBytes", weights_file_bytes},
                {"embedded", embeds},
                {"structs", describe_structs()}};
  std::string code = arrange(link_wasm(inputs, linker_flags(), folder), relaxed_prefix_, manifest);
  if (embeds) code += wasm::custom_section_head("onnxc.weights", weights_file_bytes);
  manifest["codeBytes"] = code.size();

  const std::string text = manifest.dump();
  const std::string head = std::string(wasm::magic) + wasm::custom_section_head("onnxc", text.size()) + text + code;
  file.write_at(0, std::as_bytes(std::span(head)));
  if (embeds) file.write_at(std::ssize(head), std::as_bytes(std::span(&weights_.header, 1)));
  weights_offset_ = static_cast<int64_t>(head.size() + weights_.header.offset);
  return {embeds ? weights_offset_ + weights_.bytes : std::ssize(head), std::ssize(head),
          fmt::format("{}\n{}{}", loader_text(), url_function("wasmBesideThis", file_name_),
                      url_function("weightsBesideThis", weights_.file_name))};
}

}  // namespace onnxc::backends
