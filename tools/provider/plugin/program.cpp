#include "tools/provider/plugin/program.h"

#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <system_error>

#include "compiler/support/error.h"
#include "tools/provider/plugin/descriptor.h"

namespace onnxc::provider {
namespace {

constexpr int wrong_usage_status = 2;

/// Unlike a pipe, it never fills up, and raises no signal in the host.
class MemoryFile {
 public:
  explicit MemoryFile(std::string_view contents = {}) : file_(::memfd_create("onnx-compile", MFD_CLOEXEC)) {
    if (::pwrite(file_.get(), contents.data(), contents.size(), 0) != std::ssize(contents))
      fail("cannot make a file in memory: {}", std::generic_category().message(errno));
  }

  [[nodiscard]] int descriptor() const { return file_.get(); }

  [[nodiscard]] std::string contents() const {
    std::string text(::lseek(file_.get(), 0, SEEK_END), '\0');
    if (::pread(file_.get(), text.data(), text.size(), 0) != std::ssize(text)) fail("cannot read a file in memory");
    return text;
  }

 private:
  Descriptor file_;
};

/// `streams` become its standard input, output and error.
pid_t start(std::string program, const std::array<MemoryFile, 3>& streams) {
  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  for (int k = 0; k < std::ssize(streams); ++k)
    ::posix_spawn_file_actions_adddup2(&actions, streams.at(k).descriptor(), k);
  posix_spawnattr_t attributes;
  ::posix_spawnattr_init(&attributes);
  sigset_t none;
  ::sigemptyset(&none);
  ::posix_spawnattr_setsigmask(&attributes, &none);
  ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  std::string flag(request_flag);
  const std::array<char*, 3> arguments{program.data(), flag.data(), nullptr};
  pid_t child = 0;
  const int failure = ::posix_spawnp(&child, program.c_str(), &actions, &attributes, arguments.data(), environ);
  ::posix_spawnattr_destroy(&attributes);
  ::posix_spawn_file_actions_destroy(&actions);
  if (failure == 0) return child;
  throw UserError(fmt::format("cannot run {}: {}", program, std::generic_category().message(failure)),
                  "put the onnx-compile program on PATH, or its path in ONNX_COMPILE");
}

}  // namespace

std::string find_program(const std::string& library) {
  if (const char* named = std::getenv("ONNX_COMPILE"); named != nullptr && *named != '\0') return named;
  // Beside it; in a build folder, an archive or `pip install --target`; in an environment's site-packages.
  for (const char* relative : {"onnx-compile", "../bin/onnx-compile", "../../../../bin/onnx-compile"}) {
    const std::filesystem::path path = std::filesystem::path(library).replace_filename(relative).lexically_normal();
    std::error_code absent;
    if (std::filesystem::is_regular_file(path, absent)) return path;
  }
  return "onnx-compile";
}

std::string ask(const std::string& program, const Request& request) {
  const std::array streams{MemoryFile(encode(request)), MemoryFile(), MemoryFile()};
  const pid_t child = start(program, streams);
  // In a host that ignores SIGCHLD or reaps all children, this waits too, but gives no status.
  int status = 0;
  while (::waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
  std::string reply = streams[1].contents();
  if (status == 0 && !reply.empty()) return reply;
  std::string message = streams[2].contents();
  message.erase(message.find_last_not_of('\n') + 1);
  if (constexpr std::string_view label = "error: "; message.starts_with(label)) message.erase(0, label.size());
  if (WIFSIGNALED(status)) fail("{} ended on signal {}", program, WTERMSIG(status));
  if (WEXITSTATUS(status) == wrong_usage_status) throw UsageError(message);
  throw UserError(message.empty() ? program + " gave no reply" : message);
}

}  // namespace onnxc::provider
