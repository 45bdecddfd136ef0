#include "tools/tensor_io/zip_file.h"

#include <minizip/unzip.h>
#include <minizip/zip.h>

#include <algorithm>
#include <array>
#include <memory>
#include <new>

#include "compiler/support/error.h"
#include "compiler/support/text.h"

namespace onnxc::driver {
namespace {

constexpr size_t chunk_bytes = 1 << 16;
constexpr size_t longest_name = 0xffff;
/// From here on, sizes need the format's 64-bit extension.
constexpr size_t large_member = 0xffffffff;
constexpr uLong utf8_flag = 1 << 11;

/// The end record of an archive without members, which minizip does not find.
constexpr std::string_view empty_archive{"PK\5\6\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0", 22};

/// What minizip takes for a file. No exception may pass through it.
struct MemoryFile {
  std::string_view bytes;
  std::string written;
  size_t position = 0;
  bool failed = false;

  zlib_filefunc64_def functions() { return {open, read, write, tell, seek, status, status, this}; }

 private:
  static MemoryFile& of(void* self) { return *static_cast<MemoryFile*>(self); }
  static void* open(void* self, const void* /*name*/, int /*mode*/) { return self; }
  static ZPOS64_T tell(void* self, void* /*stream*/) { return of(self).position; }
  static int status(void* self, void* /*stream*/) { return of(self).failed ? -1 : 0; }

  static uLong read(void* self, void* /*stream*/, void* target, uLong size) {
    MemoryFile& file = of(self);
    const size_t count = file.bytes.copy(static_cast<char*>(target), size, file.position);
    file.position += count;
    return count;
  }

  static uLong write(void* self, void* /*stream*/, const void* source, uLong size) {
    MemoryFile& file = of(self);
    try {
      file.bytes = file.written.replace(file.position, size, static_cast<const char*>(source), size);
    } catch (const std::bad_alloc&) {
      file.failed = true;
      return 0;
    }
    file.position += size;
    return size;
  }

  static long seek(void* self, void* /*stream*/, ZPOS64_T offset, int origin) {
    MemoryFile& file = of(self);
    if (origin == ZLIB_FILEFUNC_SEEK_CUR) offset += file.position;
    if (origin == ZLIB_FILEFUNC_SEEK_END) offset += file.bytes.size();
    if (offset > file.bytes.size()) return -1;
    file.position = offset;
    return 0;
  }
};

void read_member(unzFile zip, ZipMembers& members) {
  std::array<char, chunk_bytes> chunk{};
  unz_file_info64 info{};
  if (unzGetCurrentFileInfo64(zip, &info, chunk.data(), chunk.size(), nullptr, 0, nullptr, 0) != UNZ_OK) {
    fail("the archive's list of members is damaged");
  }
  const std::string name(chunk.data(), info.size_filename);
  if (info.compression_method != 0 && info.compression_method != Z_DEFLATED) {
    fail("{} is compressed in a way that NumPy does not use", quote(name));
  }
  // No stated size is trusted with memory. Closing is what checks the CRC.
  std::string contents;
  int count = unzOpenCurrentFile(zip);
  while (count >= 0 && (count = unzReadCurrentFile(zip, chunk.data(), chunk.size())) > 0)
    contents.append(chunk.data(), count);
  if (count != 0 || contents.size() != info.uncompressed_size || unzCloseCurrentFile(zip) != UNZ_OK) {
    fail("{} is damaged", quote(name));
  }
  members[name] = std::move(contents);
}

/// Readers take a name for UTF-8 if it is marked so, and else for code page 437. Some refuse control characters in
/// UTF-8.
uLong flags_for(const std::string& name) {
  const bool ascii = std::ranges::all_of(name, [](unsigned char byte) { return byte < 0x80; });
  std::string plain = name;
  std::erase_if(plain,
                [](char character) { return std::string_view("\\\t\r\n").find(character) != std::string_view::npos; });
  if (name.size() > longest_name || name.find('\0') != std::string::npos ||
      (!ascii && quote(plain).find("\\x") != std::string::npos)) {
    throw UserError("a zip archive cannot hold the name " + quote(name), "write to a folder instead");
  }
  return ascii ? 0 : utf8_flag;
}

bool write_member(zipFile zip, const std::string& name, std::string_view contents) {
  const zip_fileinfo info{.tmz_date = {.tm_mday = 1, .tm_year = 1980}};
  int status = zipOpenNewFileInZip4_64(zip, name.c_str(), &info, nullptr, 0, nullptr, 0, nullptr, /*method=*/0, 0, 0, 0,
                                       0, 0, nullptr, 0, 0, flags_for(name), contents.size() >= large_member ? 1 : 0);
  for (size_t at = 0; at < contents.size() && status == ZIP_OK; at += chunk_bytes) {
    status = zipWriteInFileInZip(zip, &contents[at], std::min(chunk_bytes, contents.size() - at));
  }
  return status == ZIP_OK && zipCloseFileInZip(zip) == ZIP_OK;
}

}  // namespace

ZipMembers parse_zip(std::string_view archive) {
  if (archive.empty()) fail("the file is empty");
  if (archive == empty_archive) return {};
  MemoryFile file{archive};
  zlib_filefunc64_def functions = file.functions();
  const std::unique_ptr<void, decltype(&unzClose)> zip(unzOpen2_64("", &functions), unzClose);
  if (!zip) fail("this is not a zip archive, as a .npz file is, or it is cut short");
  ZipMembers members;
  for (int status = unzGoToFirstFile(zip.get()); status != UNZ_END_OF_LIST_OF_FILE;
       status = unzGoToNextFile(zip.get())) {
    if (status != UNZ_OK) fail("the archive's list of members is damaged");
    read_member(zip.get(), members);
  }
  return members;
}

std::string serialize_zip(const ZipMembers& members) {
  MemoryFile file;
  zlib_filefunc64_def functions = file.functions();
  const auto close = [](zipFile zip) { return zipClose(zip, nullptr); };
  std::unique_ptr<void, decltype(close)> zip(zipOpen2_64("", APPEND_STATUS_CREATE, nullptr, &functions));
  const auto write = [&](const auto& member) { return write_member(zip.get(), member.first, member.second); };
  if (!zip || !std::ranges::all_of(members, write) || close(zip.release()) != ZIP_OK || file.failed)
    throw std::bad_alloc();
  return std::move(file.written);
}

}  // namespace onnxc::driver
