#include "backends/package/code.h"

#include <cstring>

#include "backends/program/digest.h"
#include "compiler/support/error.h"

namespace onnxc::backends {
namespace {

void append_sized(std::string& bytes, std::string_view part) {
  const uint64_t size = part.size();
  bytes.append(reinterpret_cast<const char*>(&size), sizeof size).append(part);
}

std::optional<std::string> take_sized(std::string_view& bytes) {
  uint64_t size = 0;
  if (bytes.size() < sizeof size) return std::nullopt;
  std::memcpy(&size, bytes.data(), sizeof size);
  if (bytes.size() - sizeof size < size) return std::nullopt;
  std::string part(bytes.substr(sizeof size, size));
  bytes.remove_prefix(sizeof size + size);
  return part;
}

/// Each part is an architecture and its bytes. An object for the CPU has an empty one.
std::string encode(const Code& code) {
  std::string bytes;
  for (const std::string& object : code.objects) {
    append_sized(bytes, "");
    append_sized(bytes, object);
  }
  for (const DeviceImage& image : code.images) {
    append_sized(bytes, image.architecture);
    append_sized(bytes, image.bytes);
  }
  return bytes;
}

std::optional<Code> decode(std::string_view bytes) {
  Code code{.was_cached = true};
  while (!bytes.empty()) {
    std::optional<std::string> architecture = take_sized(bytes);
    std::optional<std::string> contents = take_sized(bytes);
    if (!architecture || !contents) return std::nullopt;
    if (architecture->empty()) {
      code.objects.push_back(std::move(*contents));
    } else {
      code.images.push_back({std::move(*architecture), std::move(*contents)});
    }
  }
  return code;
}

/// Empty if the code must not be cached.
std::string key_of(const Backend& backend, const std::string& symbol_prefix) {
  std::string all = backend.fingerprint();
  if (all.empty()) return {};
  const Machine& machine = backend.machine();
  for (const std::string& part : {symbol_prefix, machine.triple, machine.cpu, machine.device}) append_sized(all, part);
  for (const std::string& feature : machine.features) append_sized(all, feature);
  const Digest digest = digest_of(std::as_bytes(std::span(all)));
  return fmt::format("{:016x}{:016x}", digest[1], digest[0]);
}

}  // namespace

Code emit_code(const Backend& backend, const std::string& symbol_prefix, CodeStore* store, int jobs) {
  const std::string key = store == nullptr ? "" : key_of(backend, symbol_prefix);
  if (const std::optional<std::string> stored = store == nullptr || key.empty() ? std::nullopt : store->find(key)) {
    if (std::optional<Code> code = decode(*stored)) return std::move(*code);
  }
  Code code{backend.emit(CodeForm::object, symbol_prefix, jobs), backend.emit_for_device(jobs)};
  if (!key.empty()) store->keep(key, encode(code));
  return code;
}

}  // namespace onnxc::backends
