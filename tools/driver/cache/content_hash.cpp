#include "tools/driver/cache/content_hash.h"

#include <link.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <span>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "compiler/support/error.h"
#include "compiler/support/mapped_file.h"
#include "compiler/support/parallel.h"
#include "tools/driver/version.h"

namespace onnxc::driver {
namespace {

/// Part of the hash's definition, which artifacts record.
constexpr size_t chunk_bytes = 4 << 20;

/// The hashes of the file's chunks, one after the other.
std::string hash_chunks(const std::string& path, int jobs) {
  const MappedFile file(path);
  const size_t size = file.bytes().size();
  // Weights that this is the first to read would else stay in small pages, and slow every run that maps them later.
  ::madvise(const_cast<std::byte*>(file.bytes().data()), size, MADV_HUGEPAGE);
  std::vector<XXH128_canonical_t> hashes((size + chunk_bytes - 1) / chunk_bytes);
  parallel_for(std::ssize(hashes), jobs, [&](int64_t k) {
    const auto chunk = file.bytes().subspan(k * chunk_bytes, std::min(chunk_bytes, size - k * chunk_bytes));
    XXH128_canonicalFromHash(&hashes[k], XXH3_128bits(chunk.data(), chunk.size()));
    // Unmapping takes a good part of the time, so each thread does its share.
    ::madvise(const_cast<std::byte*>(chunk.data()), chunk.size(), MADV_DONTNEED);
  });
  return {reinterpret_cast<const char*>(hashes.data()), hashes.size() * sizeof(XXH128_canonical_t)};
}

/// As hash_chunks(), for bytes that are not in a file.
std::string hash_streamed_chunks(const std::function<void(const ByteConsumer&)>& stream) {
  std::string hashes;
  XXH3_state_t state{};
  XXH3_128bits_reset(&state);
  size_t filled = 0;
  const auto end_chunk = [&] {
    XXH128_canonical_t hash;
    XXH128_canonicalFromHash(&hash, XXH3_128bits_digest(&state));
    hashes.append(reinterpret_cast<const char*>(&hash), sizeof hash);
    XXH3_128bits_reset(&state);
    filled = 0;
  };
  stream([&](std::span<const std::byte> piece) {
    while (!piece.empty()) {
      const size_t count = std::min(piece.size(), chunk_bytes - filled);
      XXH3_128bits_update(&state, piece.data(), count);
      piece = piece.subspan(count);
      filled += count;
      if (filled == chunk_bytes) end_chunk();
    }
  });
  if (filled > 0) end_chunk();
  return hashes;
}

std::string hash_each_file(const std::vector<std::string>& paths, int jobs) {
  std::string hashes;
  for (const std::string& path : paths) {
    hashes += hash_bytes(with_context([&] { return path; }, [&] { return hash_chunks(path, jobs); }));
  }
  return hashes;
}

bool holds(const dl_phdr_info& object, uintptr_t address) {
  return std::ranges::any_of(std::span(object.dlpi_phdr, object.dlpi_phnum), [&](const ElfW(Phdr) & segment) {
    return segment.p_type == PT_LOAD && address - object.dlpi_addr - segment.p_vaddr < segment.p_memsz;
  });
}

/// The linker's hash of a loaded object; empty if it has none.
std::string build_id(const dl_phdr_info& object) {
  for (const ElfW(Phdr) & segment : std::span(object.dlpi_phdr, object.dlpi_phnum)) {
    if (segment.p_type != PT_NOTE) continue;
    const std::string_view notes(reinterpret_cast<const char*>(object.dlpi_addr + segment.p_vaddr), segment.p_memsz);
    const size_t alignment = std::max<size_t>(segment.p_align, 4);
    const auto padded = [&](size_t offset) { return (offset + alignment - 1) / alignment * alignment; };
    ElfW(Nhdr) note{};
    for (size_t at = 0; at + sizeof note <= notes.size(); at = padded(at + note.n_descsz)) {
      std::memcpy(&note, &notes[at], sizeof note);
      const bool is_id = note.n_type == NT_GNU_BUILD_ID && notes.substr(at + sizeof note).starts_with("GNU");
      at = padded(at + sizeof note + note.n_namesz);
      if (is_id) return std::string(notes.substr(at, note.n_descsz));
    }
  }
  return {};
}

std::string identify_compiler() {
  std::vector<dl_phdr_info> objects;
  ::dl_iterate_phdr(
      [](dl_phdr_info* object, size_t /*size*/, void* list) {
        static_cast<std::vector<dl_phdr_info>*>(list)->push_back(*object);
        return 0;
      },
      &objects);
  std::string identity = version();
  for (const dl_phdr_info& object : objects) {
    const std::string path = *object.dlpi_name == '\0' ? "/proc/self/exe" : object.dlpi_name;
    const bool is_llvm = path.find("libLLVM") != std::string::npos;
    if (!is_llvm && !holds(object, reinterpret_cast<uintptr_t>(&identify_compiler))) continue;
    const std::string id = build_id(object);
    identity += id.empty() ? hash_files({path}, 1) : id;
  }
  return hash_bytes(identity);
}

}  // namespace

std::string hash_bytes(std::string_view bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

std::string hash_files(const std::vector<std::string>& paths, int jobs) {
  return hash_bytes(hash_each_file(paths, jobs));
}

std::string hash_stream_and_files(const std::function<void(const ByteConsumer&)>& stream,
                                  const std::vector<std::string>& paths) {
  return hash_bytes(hash_bytes(hash_streamed_chunks(stream)) + hash_each_file(paths, 1));
}

std::string compiler_hash() {
  static const std::string hash = identify_compiler();
  return hash;
}

}  // namespace onnxc::driver
