#include "tools/cli/artifact_description.h"

#include <optional>

#include "backends/package/table_layout.h"
#include "backends/runtime/interface.h"
#include "compiler/support/element_type.h"
#include "compiler/support/error.h"
#include "compiler/support/mapped_file.h"
#include "tools/cli/artifact_image.h"

namespace onnxc::driver {
namespace {

using backends::NarrowLayout;

std::string_view text_of(const MappedFile& file) {
  return {reinterpret_cast<const char*>(file.bytes().data()), file.bytes().size()};
}

/// Reads the structs of the C interface in an image, whatever its size of pointers.
class InfoReader {
 public:
  explicit InfoReader(const Image& image)
      : image_(image), word_bytes_(image.has_narrow_pointers ? NarrowLayout::pointer_bytes : sizeof(void*)) {}

  /// The onnxc_model_info is what points at a list of properties that starts with "format".
  [[nodiscard]] std::optional<ArtifactDescription> describe() const {
    const std::map<uint64_t, uint64_t>& pointers = image_.pointers;
    for (const auto& [place, target] : pointers) {
      const auto key = pointers.find(target);
      if (key == pointers.end() || key->second > image_.bytes.size()) continue;
      if (!image_.bytes.substr(key->second).starts_with({"format", sizeof "format"})) continue;
      const uint64_t info = place - offset(&onnxc_model_info::properties);
      if (pointers.contains(info + offset(&onnxc_model_info::name)) && !pointers.contains(info)) return model_at(info);
    }
    return std::nullopt;
  }

 private:
  template <class Struct, class Member>
  [[nodiscard]] uint64_t offset(Member Struct::* member) const {
    const Struct sample{};
    const size_t on_host = reinterpret_cast<const char*>(&(sample.*member)) - reinterpret_cast<const char*>(&sample);
    return image_.has_narrow_pointers ? NarrowLayout::of<Struct>().offset_of(on_host) : on_host;
  }

  /// A size_t.
  [[nodiscard]] uint64_t word(uint64_t place) const {
    return image_.has_narrow_pointers ? read_at<uint32_t>(image_.bytes, place) : read_at<uint64_t>(image_.bytes, place);
  }

  [[nodiscard]] uint64_t follow(uint64_t place) const {
    const auto found = image_.pointers.find(place);
    if (found == image_.pointers.end()) refuse_damaged_library();
    return found->second;
  }

  /// The text that the pointer at `place` points to.
  [[nodiscard]] std::string text(uint64_t place) const {
    const uint64_t start = follow(place);
    const size_t end = image_.bytes.find('\0', start);
    if (end == std::string_view::npos) refuse_damaged_library();
    return std::string(image_.bytes.substr(start, end - start));
  }

  [[nodiscard]] ValueDescription value_at(uint64_t place) const {
    using Info = onnxc_value_info;
    const auto kind = read_at<onnxc_kind>(image_.bytes, place + offset(&Info::kind));
    const auto code = read_at<onnxc_type>(image_.bytes, place + offset(&Info::type));
    const std::optional<ElementType> type = element_type_from_onnx(code);
    ValueDescription value{.name = text(place + offset(&Info::name)),
                           .kind = kind == ONNXC_TENSOR ? "tensor"
                                   : kind == ONNXC_MAPS ? "maps"
                                   : kind == ONNXC_MAP  ? "map"
                                                        : "sequence",
                           .type = type ? std::string(long_name(*type)) : fmt::format("type {}", code),
                           .optional = read_at<int64_t>(image_.bytes, place + offset(&Info::optional)) != 0};
    for (size_t axis = 0; axis < word(place + offset(&Info::rank)); ++axis) {
      const auto size = read_at<int64_t>(image_.bytes, follow(place + offset(&Info::shape)) + axis * sizeof(int64_t));
      value.shape.emplace_back(size);
      if (size != ONNXC_UNKNOWN) continue;
      value.shape.back() = text(follow(place + offset(&Info::dimension_names)) + axis * word_bytes_);
    }
    return value;
  }

  /// The count is at `place`, and the pointer to the list comes next.
  [[nodiscard]] std::vector<ValueDescription> values_at(uint64_t place) const {
    std::vector<ValueDescription> values;
    for (size_t k = 0; k < word(place); ++k)
      values.push_back(value_at(follow(follow(place + word_bytes_) + k * word_bytes_)));
    return values;
  }

  [[nodiscard]] ArtifactDescription model_at(uint64_t place) const {
    using Info = onnxc_model_info;
    ArtifactDescription model{.name = text(place + offset(&Info::name)),
                              .kind = std::string(image_.kind),
                              .inputs = values_at(place + offset(&Info::input_count)),
                              .outputs = values_at(place + offset(&Info::output_count))};
    if (word(place) > offset(&Info::states)) model.states = values_at(place + offset(&Info::state_count));
    for (size_t k = 0; k < word(place + offset(&Info::property_count)); ++k) {
      const uint64_t key = follow(place + offset(&Info::properties)) + 2 * k * word_bytes_;
      model.properties.emplace_back(text(key), text(key + word_bytes_));
    }
    return model;
  }

  const Image& image_;
  uint64_t word_bytes_;
};

}  // namespace

bool is_library(const std::string& path) { return has_library_magic(text_of(MappedFile(path))); }

ArtifactDescription describe_artifact(const std::string& path) {
  const MappedFile file(path);
  for (const Image& image : images_in(text_of(file))) {
    std::optional<ArtifactDescription> found = InfoReader(image).describe();
    if (!found) continue;
    found->file_bytes = std::ssize(file.bytes());
    return std::move(*found);
  }
  fail("not a library that onnx-compile wrote");
}

}  // namespace onnxc::driver
