#include "backends/llvm/captured_output.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <future>
#include <new>
#include <system_error>
#include <thread>

#include "compiler/support/error.h"
#include "compiler/support/mapped_file.h"

namespace onnxc::backends {
namespace {

class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {
    if (number < 0) fail("cannot open a pipe for the linker: {}", std::generic_category().message(errno));
  }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { ::close(number_); }

  [[nodiscard]] int number() const { return number_; }

 private:
  int number_;
};

/// Empties the pipe even when memory runs out, since its writer would wait for ever.
std::string read_until(const Descriptor& pipe, const Descriptor& finished) {
  std::string bytes;
  bool is_whole = true;
  // What a pipe holds on Linux.
  std::array<char, 64 << 10> piece{};
  for (bool is_last = false; !is_last;) {
    std::array<pollfd, 2> watched{{{pipe.number(), POLLIN, 0}, {finished.number(), POLLIN, 0}}};
    is_last = ::poll(watched.data(), watched.size(), -1) > 0 && watched[1].revents != 0;
    for (ssize_t count = 0; (count = ::read(pipe.number(), piece.data(), piece.size())) > 0;) {
      try {
        if (is_whole) bytes.append(piece.data(), count);
      } catch (const std::bad_alloc&) {
        is_whole = false;
      }
    }
  }
  if (!is_whole) throw std::bad_alloc();
  return bytes;
}

}  // namespace

std::string capture_output(const std::string& path, const std::function<void()>& write) {
  if (::mkfifo(path.c_str(), 0600) != 0) {
    std::async(std::launch::async, write).get();
    const MappedFile file(path);
    return {reinterpret_cast<const char*>(file.bytes().data()), file.bytes().size()};
  }
  // The pipe's own end cannot serve: a process that the host forks meanwhile would hold it open.
  const Descriptor finished(::eventfd(0, EFD_CLOEXEC));
  const Descriptor pipe(::open(path.c_str(), O_RDWR | O_NONBLOCK | O_CLOEXEC));
  std::packaged_task<void()> task(write);
  std::future<void> outcome = task.get_future();
  const std::jthread writer([&] {
    task();
    ::eventfd_write(finished.number(), 1);
  });
  std::string bytes = read_until(pipe, finished);
  outcome.get();
  return bytes;
}

}  // namespace onnxc::backends
