#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

/// What the plug-in and the program say to each other. The plug-in starts `onnx-compile --provider-request` with a
/// Request on its standard input, and reads a Setup or a Plan from its standard output. Plans are also kept in the
/// cache. All are CBOR, since names and paths need not be UTF-8.
namespace onnxc::provider {

inline constexpr std::string_view request_flag = "--provider-request";

/// The graph that the plug-in describes has every node of the host's. One whose `doc` is not empty must stay with the
/// host, for the reason that it gives, and lacks its attributes and constants.
inline constexpr std::string_view taken_by_another = "another provider runs it";

using ProviderOptions = std::map<std::string, std::string>;
/// A shape. Sizes that may vary are numbered -1, -2 and so on as they appear in a cluster's inputs, and those with one
/// number are equal.
using Sizes = std::vector<int64_t>;

/// All besides the graph and the options that decides a partition.
struct Circumstances {
  bool is_main_graph = true;
  /// Whether the host gives a cluster the values that only its subgraphs read.
  bool passes_captures = true;
  /// Whether a cluster may be compiled when it first runs.
  bool may_defer = true;
};

struct Request {
  enum class Kind : uint8_t {
    /// Checks the options, and gives a Setup.
    setup,
    /// Gives the Plan for `model`, with its libraries in the same folder.
    partition,
    /// Gives a Plan of one cluster: all of `model`, for inputs of `shapes`.
    variant
  };

  Kind kind = Kind::setup;
  ProviderOptions options;
  std::string model;
  /// The file that the host read; empty if it was given bytes.
  std::string host_model;
  Circumstances circumstances;
  /// The stem of a variant's files.
  std::string name;
  std::vector<Sizes> shapes;
};

struct OperatorVersions {
  int64_t first_opset = 0;
  int64_t last_opset = 0;
};

struct Setup {
  /// Stands for the compiler, the machine and the options.
  std::string key;
  std::string cache_folder;
  /// By operator_key().
  std::map<std::string, OperatorVersions> operators;
};

inline std::string operator_key(std::string_view domain, std::string_view op_type) {
  return std::string(domain).append("::").append(op_type);
}

struct ClusterInput {
  std::string name;
  bool has_rank = true;
  Sizes shape;
};

/// Files are named relative to the plan's folder.
struct Cluster {
  /// Each by its first output.
  std::vector<std::string> nodes;
  /// In the order of the library's.
  std::vector<ClusterInput> inputs;
  std::vector<std::string> outputs;
  /// The library, and then its weights if they are apart. None if the rank of an input is not known.
  std::vector<std::string> files;
  std::string files_hash;
  /// The cluster as an ONNX file, if its inputs may have other shapes than `inputs` says.
  std::string source;
};

/// A line for the host's log.
struct Note {
  bool is_warning = false;
  std::string text;
};

struct Plan {
  std::vector<Cluster> clusters;
  std::vector<Note> notes;
  /// False after a failure that might not happen again.
  bool is_lasting = true;
};

template <class Message>
std::string encode(const Message& message);

/// Throws UserError if the bytes are damaged, or of another version.
template <class Message>
Message decode(std::string_view bytes);

}  // namespace onnxc::provider
