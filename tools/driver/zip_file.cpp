#include "tools/driver/zip_file.h"

#include <zip.h>

#include <algorithm>
#include <array>
#include <memory>
#include <new>

#include "compiler/support/error.h"
#include "compiler/support/text.h"

namespace onnxc::driver {
namespace {

using Source = std::unique_ptr<zip_source_t, decltype(&zip_source_free)>;
using Archive = std::unique_ptr<zip_t, decltype(&zip_discard)>;

/// 2 January 1980, which the format can hold in every time zone.
constexpr time_t member_time = 315'619'200;

/// The end record of an archive without members, which libzip would delete instead of writing.
constexpr std::string_view empty_archive{"PK\5\6\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0", 22};

Source source_of(std::string_view bytes) {
  Source source(zip_source_buffer_create(bytes.data(), bytes.size(), 0, nullptr), zip_source_free);
  if (!source) throw std::bad_alloc();
  return source;
}

Archive open(const Source& source, int flags) {
  Archive archive(zip_open_from_source(source.get(), flags, nullptr), zip_discard);
  if (!archive) fail("this is not a zip archive, as a .npz file is, or it is cut short");
  // The archive took over a reference.
  zip_source_keep(source.get());
  return archive;
}

/// Reads to the end and trusts no stated size. The last read is also what checks a member's CRC.
template <class Stream>
bool read_all(zip_int64_t (*read)(Stream*, void*, zip_uint64_t), Stream* stream, std::string& contents) {
  std::array<char, 1 << 16> chunk{};
  zip_int64_t count = 0;
  while ((count = read(stream, chunk.data(), chunk.size())) > 0) contents.append(chunk.data(), count);
  return count == 0;
}

}  // namespace

ZipMembers parse_zip(std::string_view archive) {
  if (archive.empty()) fail("the file is empty");
  const Archive zip = open(source_of(archive), ZIP_RDONLY);
  ZipMembers members;
  for (zip_int64_t index = 0; index < zip_get_num_entries(zip.get(), 0); ++index) {
    const char* name = zip_get_name(zip.get(), index, ZIP_FL_ENC_RAW);
    const std::unique_ptr<zip_file_t, decltype(&zip_fclose)> file(zip_fopen_index(zip.get(), index, 0), zip_fclose);
    if (name == nullptr || !file) fail("cannot read the archive: {}", zip_strerror(zip.get()));
    std::string contents;
    if (!read_all(zip_fread, file.get(), contents)) fail("{}: {}", quote(name), zip_file_strerror(file.get()));
    members[name] = std::move(contents);
  }
  return members;
}

std::string serialize_zip(const ZipMembers& members) {
  if (members.empty()) return std::string(empty_archive);
  const Source target = source_of({});
  Archive zip = open(target, ZIP_TRUNCATE);
  const auto check = [&](bool succeeded) {
    if (!succeeded) fail("cannot make the archive: {}", zip_strerror(zip.get()));
  };
  for (const auto& [name, contents] : members) {
    const Source source = source_of(contents);
    // Left to guess, libzip would mark other text as code page 437, and NumPy would read another name.
    const bool ascii = std::ranges::all_of(name, [](unsigned char byte) { return byte < 0x80; });
    const zip_int64_t index = zip_file_add(zip.get(), name.c_str(), source.get(), ascii ? 0 : ZIP_FL_ENC_UTF_8);
    if (index < 0) throw UserError("a zip archive cannot hold the name " + quote(name), "write to a folder instead");
    zip_source_keep(source.get());
    check(zip_set_file_compression(zip.get(), index, ZIP_CM_STORE, 0) == 0);
    check(zip_file_set_mtime(zip.get(), index, member_time, 0) == 0);
  }
  check(zip_close(zip.get()) == 0);
  [[maybe_unused]] const zip_t* freed_by_closing = zip.release();
  std::string archive;
  if (zip_source_open(target.get()) != 0 || !read_all(zip_source_read, target.get(), archive)) throw std::bad_alloc();
  return archive;
}

}  // namespace onnxc::driver
