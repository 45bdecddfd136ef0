#include <algorithm>
#include <array>

#include "compiler/support/error.h"
#include "compiler/support/text.h"
#include "tools/driver/options/compile_options.h"
#include "tools/driver/options/option_files.h"

namespace onnxc::driver {
namespace {

using Kind = Document::Kind;
using Texts = std::vector<std::string>;
using Options = CompileOptions;
using enum CompileOption::Form;

constexpr int batch = CompileOption::for_batch;
constexpr int cache = CompileOption::for_cache;
constexpr int everywhere = CompileOption::for_batch | CompileOption::for_verify;
constexpr int64_t most_jobs = 1024;

template <class Value, size_t count>
using Names = std::array<std::pair<std::string_view, Value>, count>;

/// In each, the default comes first.
constexpr Names<Emit, 6> emit_names{{{"shared", Emit::shared},
                                     {"static", Emit::archive},
                                     {"ir", Emit::ir},
                                     {"llvm", Emit::llvm},
                                     {"asm", Emit::assembly},
                                     {"source", Emit::source}}};
constexpr Names<Weights, 3> weights_names{
    {{"auto", Weights::automatic}, {"embed", Weights::embedded}, {"external", Weights::external}}};
constexpr Names<ElementType, 3> state_precision_names{
    {{"fp32", ElementType::f32}, {"fp16", ElementType::f16}, {"bf16", ElementType::bf16}}};
constexpr Names<ElementType, 4> precision_names{
    {{"fp32", ElementType::f32}, {"fp16", ElementType::f16}, {"bf16", ElementType::bf16}, {"int16", ElementType::i16}}};
constexpr Names<int64_t, 5> quantization_names{{{"none", 0}, {"int8", 8}, {"int6", 6}, {"int5", 5}, {"int4", 4}}};
constexpr Names<int64_t, 4> width_names{{{"int8", 8}, {"int6", 6}, {"int5", 5}, {"int4", 4}}};

template <class Value, size_t count>
Value choose(const Names<Value, count>& names, const Document& given) {
  for (const auto& [name, value] : names) {
    if (same_key(given.text, name)) return value;
  }
  given.expect("one of " + join(names, ", ", [](const auto& entry) { return entry.first; }));
}

template <class Value, size_t count>
Texts chosen(const Names<Value, count>& names, Value value) {
  const auto found = std::ranges::find_if(names, [&](const auto& entry) { return entry.second == value; });
  return found == names.begin() ? Texts() : Texts{std::string(found->first)};
}

Texts only_if(bool set, std::string text = {}) { return set ? Texts{std::move(text)} : Texts(); }

Texts texts_of(const Document& value) {
  Texts texts;
  for (const Document& item : value.as_list()) texts.push_back(item.as_text());
  return texts;
}

std::string name_of(const Document& place, std::string text) {
  if (text.empty()) place.expect("a name");
  return text;
}

/// From a list, or from texts in which commas divide them.
Texts names_of(const Document& value) {
  Texts names;
  for (const Document& item : value.as_list()) {
    const std::string& text = item.as_text();
    for (size_t start = 0; start <= text.size(); start += names.back().size() + 1)
      names.push_back(name_of(item, text.substr(start, text.find(',', start) - start)));
  }
  return names;
}

template <class Pairs, class ToText>
Texts assignments(const Pairs& pairs, const ToText& to_text, char separator = '=') {
  Texts texts;
  for (const auto& [name, value] : pairs) texts.push_back(fmt::format("{}{}{}", name, separator, to_text(value)));
  return texts;
}

/// From a map, or from texts that are written NAME=VALUE.
std::vector<std::pair<std::string, std::string>> pairs_of(const Document& value, std::string_view form) {
  std::vector<std::pair<std::string, std::string>> pairs;
  for (const Document& item : value.as_list()) {
    if (item.kind == Kind::map) {
      for (const Document& member : item.items) {
        pairs.emplace_back(member.key, join(texts_of(member), ",", std::identity()));
      }
      continue;
    }
    const size_t at = item.text.find('=');
    if (at == 0 || at == std::string::npos || at + 1 == item.text.size()) item.expect(form);
    pairs.emplace_back(item.text.substr(0, at), item.text.substr(at + 1));
  }
  return pairs;
}

std::string shape_text(const std::vector<int64_t>& shape) {
  return shape.empty() ? "scalar" : join(shape, "x", [](int64_t size) { return std::to_string(size); });
}

/// Lets a file's message say where a value is that the command line's parser refuses.
Pins parse_pins_at(const Document& place, const Texts& shapes, const Texts& dims, const Texts& typical_dims = {}) {
  try {
    return parse_pins(shapes, dims, typical_dims);
  } catch (const UsageError& error) {
    if (place.file.empty()) throw;
    place.refuse(error.what(), error.hint());
  }
}

void apply_shapes(const Document& value, Job& job) {
  auto& shapes = job.compile.pins.shapes;
  if (value.kind != Kind::map) {
    for (const auto& [name, shape] : parse_pins_at(value, texts_of(value), {}).shapes) shapes[name] = shape;
    return;
  }
  for (const Document& input : value.items) {
    std::vector<int64_t> shape;
    for (const Document& size : input.items) shape.push_back(size.as_integer(0));
    if (input.kind != Kind::list) shape = parse_pins_at(input, {"x:" + input.as_text()}, {}).shapes["x"];
    shapes[input.key] = shape;
  }
}

using Sizes = std::map<std::string, int64_t>;

/// `parse` reads the texts of a value that is not a map.
template <class Parse>
void add_sizes(const Document& value, Sizes& sizes, const Parse& parse) {
  if (value.kind == Kind::map) {
    for (const Document& dim : value.items) sizes[dim.key] = dim.as_integer(0);
  } else {
    for (const auto& [name, size] : parse(texts_of(value))) sizes[name] = size;
  }
}

void apply_dims(const Document& value, Job& job) {
  add_sizes(value, job.compile.pins.dims, [&](const Texts& texts) { return parse_pins_at(value, {}, texts).dims; });
}

void apply_typical_dims(const Document& value, Job& job) {
  add_sizes(value, job.compile.pins.typical_dims,
            [&](const Texts& texts) { return parse_pins_at(value, {}, {}, texts).typical_dims; });
}

void apply_target(const Document& value, Job& job) {
  const size_t colon = value.as_text().find(':');
  job.compile.target = backend_of(value);
  if (colon == std::string::npos) return;
  Document id = value;
  id.text.erase(0, colon + 1);
  job.compile.device_id = id.as_integer(0);
}

void apply_backend_options(const Document& value, Job& job) {
  std::map<std::string, std::string> given;
  for (const auto& [key, text] : pairs_of(value, "KEY=VALUE")) {
    // A key that is given again adds to its list, as in arch=sm_80 and arch=sm_90.
    given[key] += (given[key].empty() ? "" : ",") + text;
    job.compile.backend_options[key] = given[key];
  }
}

void apply_state(const Document& value, Job& job) {
  const auto given = pairs_of(value, "IN=OUT");
  auto& pairs = job.compile.state.pairs;
  for (const auto& pair : given) std::erase_if(pairs, [&](const auto& old) { return old.first == pair.first; });
  pairs.insert(pairs.end(), given.begin(), given.end());
}

/// From a map, or from texts. Those are cut at their last equals sign, since a pattern may have some.
void apply_node_bits(const Document& value, Job& job) {
  std::vector<passes::NodeBits> all;
  for (const Document& item : value.as_list()) {
    if (item.kind == Kind::map) {
      for (const Document& member : item.items) all.push_back({member.key, choose(width_names, member)});
      continue;
    }
    const size_t at = item.as_text().rfind('=');
    if (at == 0 || at == std::string::npos) item.expect("REGEX=TYPE, such as lm_head=int8");
    Document type = item;
    type.text.erase(0, at + 1);
    all.push_back({item.text.substr(0, at), choose(width_names, type)});
  }
  job.compile.precision.node_bits = all;
}

Texts describe_node_bits(const Options& options) {
  return assignments(options.precision.node_bits, [](int64_t bits) { return fmt::format("int{}", bits); });
}

/// In a file, true stands for the bare flag.
void apply_explain(const Document& value, Job& job) {
  const std::string& text = value.as_text();
  job.explain = same_key(text, "true") ? all_passes : same_key(text, "false") ? "" : std::string_view(text);
}

/// The file that `value` names. A --config file or a manifest may hold its contents instead.
Document contents_of(const Document& value, Job& job) {
  if (value.kind != Kind::scalar) return value;
  return read_document(job.option_files.emplace_back(value.as_path()));
}

Texts describe_specializations(const Options& options) {
  Texts texts;
  for (const auto& [name, dims] : options.specializations) {
    texts.push_back((name.empty() ? "" : name + ":") + join(assignments(dims, std::identity()), ",", std::identity()));
  }
  return texts;
}

constexpr std::array table = std::to_array<CompileOption>({
    {.key = "output",
     .value_name = "OUT.so",
     .help = "By default named after MODEL, in the current folder",
     .apply = [](const Document& value, Job& job) { job.compile.output = value.as_path(); },
     .letter = 'o'},
    {"config", single, "FILE", "Read options from a JSON or YAML file; flags win over it", everywhere | cache},
    {"shapes", keyed, "NAME:1x3x224x224", "Pin the shapes of inputs; a list with commas", everywhere, apply_shapes,
     [](const Options& options) { return assignments(options.pins.shapes, shape_text, ':'); }},
    {"dim", keyed, "NAME=SIZE", "Pin a named dimension in every input", everywhere, apply_dims,
     [](const Options& options) { return assignments(options.pins.dims, std::identity()); }, "dims"},
    {"typical-dim", keyed, "NAME=SIZE", "Tune for this size of a named dimension, and leave it open", everywhere,
     apply_typical_dims, [](const Options& options) { return assignments(options.pins.typical_dims, std::identity()); },
     "typical_dims"},
    {"specializations", single, "FILE", "Add code for the sizes in QEfficient's specializations.json", everywhere,
     [](const Document& value, Job& job) {
       job.compile.specializations = parse_specializations(contents_of(value, job));
     },
     describe_specializations},
    {"device", single, "ID", "The device that the artifact opens by default; the same as --target BACKEND:ID",
     everywhere, [](const Document& value, Job& job) { job.compile.device_id = value.as_integer(0); },
     [](const Options& options) { return only_if(options.device_id != 0, std::to_string(options.device_id)); },
     "device_id"},
    {"target", single, "BACKEND[:ID]", "cpu (the default), cuda or opencl, and the device", everywhere, apply_target,
     [](const Options& options) { return only_if(options.target != "cpu", options.target); }, "backend"},
    {"backend-option", keyed, "KEY=VALUE", "An option of the back end, such as arch=sm_90", everywhere,
     apply_backend_options,
     [](const Options& options) { return assignments(options.backend_options, std::identity()); }, "options"},
    {"no-fallback", flag, "", "With a GPU target, refuse to run tensor work on the CPU", everywhere,
     [](const Document& value, Job& job) { job.compile.fallback = !value.as_bool(); },
     [](const Options& options) { return only_if(!options.fallback); }},
    {"mcpu", single, "NAME[,NAME...]", "The CPU, such as x86-64-v3; by default this one. Several: chosen at load",
     everywhere,
     [](const Document& value, Job& job) { job.compile.cpu = join(texts_of(value), ",", std::identity()); }},
    {"mtriple", single, "TRIPLE", "Cross-compile: aarch64-linux-gnu, wasm32 or x86_64-windows", batch,
     [](const Document& value, Job& job) { job.compile.triple = value.as_text(); }},
    {"name", single, "IDENT", "The prefix of the C symbols; by default named after the output", 0,
     [](const Document& value, Job& job) { job.compile.name = value.as_text(); }},
    {"emit", single, "shared|static|ir|llvm|asm|source", "A library (shared by default), or text; `-o -` prints text",
     batch, [](const Document& value, Job& job) { job.compile.emit = choose(emit_names, value); },
     [](const Options& options) { return chosen(emit_names, options.emit); }},
    {"weights", single, "auto|embed|external", "Where weights go; by default in the library up to 1 GiB", everywhere,
     [](const Document& value, Job& job) { job.compile.weights = choose(weights_names, value); },
     [](const Options& options) { return chosen(weights_names, options.weights); }},
    {"precision", single, "fp32|fp16|bf16|int16", "What matmuls and convolutions read; they sum in float32", everywhere,
     [](const Document& value, Job& job) { job.compile.precision.compute = choose(precision_names, value); },
     [](const Options& options) { return chosen(precision_names, options.precision.compute); }},
    {"quantize-weights", single, "none|int8|int6|int5|int4", "Quantize weights by group, without calibration",
     everywhere,
     [](const Document& value, Job& job) { job.compile.precision.weight_bits = choose(quantization_names, value); },
     [](const Options& options) { return chosen(quantization_names, options.precision.weight_bits); }},
    {"quantize-nodes", list, "REGEX=TYPE", "Quantize the nodes whose names match to another of those types", everywhere,
     apply_node_bits, describe_node_bits},
    {"keep-fp32", list, "REGEX", "Exempt the nodes whose names match from those three", everywhere,
     [](const Document& value, Job& job) { job.compile.precision.keep_fp32 = texts_of(value); },
     [](const Options& options) { return options.precision.keep_fp32; }},
    {"io-precision", single, "FILE", "Change the types of inputs and outputs as custom_io.yaml says", everywhere,
     [](const Document& value, Job& job) { job.compile.precision.io = parse_io_precision(contents_of(value, job)); },
     [](const Options& options) { return assignments(options.precision.io, long_name); }},
    {"outputs", list, "NAME[,NAME...]", "Keep only these outputs, and the work that they need", everywhere,
     [](const Document& value, Job& job) { job.compile.outputs.names = names_of(value); },
     [](const Options& options) { return options.outputs.names; }},
    {"last-position", list, "NAME[,NAME...]", "Compute only the last position of these outputs' sequences", everywhere,
     [](const Document& value, Job& job) { job.compile.outputs.last_position = names_of(value); },
     [](const Options& options) { return options.outputs.last_position; }},
    {"skip-padding", single, "MASK", "Give zeros where this input hides a position, and do not compute it", everywhere,
     [](const Document& value, Job& job) { job.compile.outputs.padding_mask = name_of(value, value.as_text()); },
     [](const Options& options) {
       return only_if(!options.outputs.padding_mask.empty(), options.outputs.padding_mask);
     }},
    {"retain-state", flag, "", "Keep inputs and outputs that pair by name, such as a KV cache, in the session",
     everywhere, [](const Document& value, Job& job) { job.compile.state.by_convention = value.as_bool(); },
     [](const Options& options) { return only_if(options.state.by_convention); }},
    {"state", keyed, "IN=OUT", "Keep this pair in the session", everywhere, apply_state,
     [](const Options& options) { return assignments(options.state.pairs, std::identity()); }},
    {"state-capacity", single, "N", "The positions that growing state can hold", everywhere,
     [](const Document& value, Job& job) { job.compile.state.capacity = value.as_integer(1); },
     [](const Options& options) {
       return only_if(options.state.capacity > 0, std::to_string(options.state.capacity));
     }},
    {"state-precision", single, "fp32|fp16|bf16", "Store state of wider floats, such as a KV cache, in this type",
     everywhere,
     [](const Document& value, Job& job) { job.compile.state.precision = choose(state_precision_names, value); },
     [](const Options& options) { return chosen(state_precision_names, options.state.precision); }},
    {"paged-state", flag, "", "Keep the KV cache in pages, for sequences of their own lengths", batch,
     [](const Document& value, Job& job) { job.compile.state.paged = value.as_bool(); },
     [](const Options& options) { return only_if(options.state.paged); }},
    {"page-size", single, "N", "The positions in a page of --paged-state", batch,
     [](const Document& value, Job& job) { job.compile.state.page_size = value.as_integer(1); },
     [](const Options& options) {
       return only_if(options.state.page_size > 0, std::to_string(options.state.page_size));
     }},
    {"init-ops", single, "FILE", "Run the nodes that this JSON file names once, at load", everywhere,
     [](const Document& value, Job& job) { job.compile.init_ops = parse_init_ops(contents_of(value, job)); },
     [](const Options& options) { return options.init_ops; }},
    {"prefer-size", flag, "", "Leave out what trades larger weights for speed, such as Winograd's method", everywhere,
     [](const Document& value, Job& job) { job.compile.prefer_size = value.as_bool(); },
     [](const Options& options) { return only_if(options.prefer_size); }},
    {"no-outline", flag, "", "Do not look for repeated blocks", everywhere,
     [](const Document& value, Job& job) { job.compile.outline = !value.as_bool(); },
     [](const Options& options) { return only_if(!options.outline); }},
    {"disable-pass", list, "NAME", "Skip a pass; -v lists them", everywhere,
     [](const Document& value, Job& job) { job.compile.disabled_passes = texts_of(value); },
     [](const Options& options) { return options.disabled_passes; }},
    {"cache-dir", single, "DIR", "Reuse earlier work; also ONNX_COMPILE_CACHE_DIR", batch | cache,
     [](const Document& value, Job& job) { job.cache_folder = value.as_path(); }},
    {"cache-size", single, "SIZE", "The most that the cache keeps, by default 1GB; also ONNX_COMPILE_CACHE_SIZE",
     batch | cache, [](const Document& value, Job& job) { job.cache_bytes = value.as_bytes(); }},
    {"depfile", single, "FILE", "List the files that were read, for Make or Ninja", 0,
     [](const Document& value, Job& job) { job.depfile = value.as_path(); }},
    {"report", single, "FILE.json", "Write blocks, kernels, placement, memory and the time of each stage", 0,
     [](const Document& value, Job& job) { job.compile.report = value.as_path(); }},
    {.key = "explain",
     .value_name = "[PASS]",
     .help = "Print what the passes did, and what they nearly did and why not",
     .apply = apply_explain,
     .implied_value = all_passes},
    {"dump-ir", single, "DIR", "Write the IR after each pass that changes it", 0,
     [](const Document& value, Job& job) { job.compile.dump_folder = value.as_path(); }},
    {.key = "jobs",
     .value_name = "N",
     .help = "Threads to compile on; by default one for each CPU",
     .apply = [](const Document& value,
                 Job& job) { job.compile.jobs = static_cast<int>(std::min(value.as_integer(1), most_jobs)); },
     .letter = 'j'},
    {.key = "quiet",
     .form = flag,
     .help = "Print only errors and warnings",
     .apply = [](const Document& value, Job& job) { job.quiet = value.as_bool(); },
     .letter = 'q'},
    {.key = "verbose",
     .form = flag,
     .help = "Print each stage and each pass with its time, and where each node runs",
     .apply = [](const Document& value, Job& job) { job.verbose = value.as_bool(); },
     .letter = 'v'},
});

}  // namespace

std::span<const CompileOption> compile_options() { return table; }

}  // namespace onnxc::driver
