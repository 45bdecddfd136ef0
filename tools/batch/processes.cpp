#include "tools/batch/processes.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <fstream>
#include <list>
#include <system_error>

#include "compiler/support/error.h"
#include "tools/driver/stopwatch.h"

namespace onnxc::driver {
namespace {

using End = ProcessResult::End;

/// A process that touches new pages at full speed gains about 25 MB between two looks.
constexpr timespec between_looks{.tv_nsec = 5'000'000};
constexpr size_t most_kept_bytes = 1 << 16;

[[noreturn]] void fail_to_start() { fail("cannot start a process: {}", std::generic_category().message(errno)); }

class Pipe {
 public:
  Pipe() {
    if (::pipe2(ends_.data(), O_CLOEXEC) != 0) fail_to_start();
    ::fcntl(ends_[0], F_SETFL, O_NONBLOCK);
  }
  Pipe(const Pipe&) = delete;
  Pipe& operator=(const Pipe&) = delete;
  ~Pipe() {
    for (const int end : ends_) ::close(end);
  }

  [[nodiscard]] int writing_end() const { return ends_[1]; }

  void drain(std::string& text) const {
    std::array<char, 4096> block{};
    for (ssize_t count = 0; (count = ::read(ends_[0], block.data(), block.size())) > 0;) {
      if (text.size() < most_kept_bytes) text.append(block.data(), count);
    }
  }

 private:
  std::array<int, 2> ends_{};
};

/// While it lives, the end of a child and a request to stop are waited for rather than handled.
class Signals {
 public:
  Signals() {
    ::sigemptyset(&awaited_);
    std::signal(SIGCHLD, SIG_DFL);
    for (const int signal : {SIGCHLD, SIGINT, SIGTERM, SIGHUP}) {
      struct sigaction action{};
      ::sigaction(signal, nullptr, &action);
      // As under nohup.
      if (action.sa_handler != SIG_IGN) ::sigaddset(&awaited_, signal);
    }
    ::sigprocmask(SIG_BLOCK, &awaited_, &before_);
  }
  Signals(const Signals&) = delete;
  Signals& operator=(const Signals&) = delete;
  ~Signals() { restore(); }

  void restore() const { ::sigprocmask(SIG_SETMASK, &before_, nullptr); }

  /// Waits a moment, or until a child ends. Gives the signal that asks to stop, or 0.
  [[nodiscard]] int wait() const {
    const int signal = ::sigtimedwait(&awaited_, nullptr, &between_looks);
    return signal < 0 || signal == SIGCHLD ? 0 : signal;
  }

 private:
  sigset_t awaited_{};
  sigset_t before_{};
};

class Process {
 public:
  Process(int64_t index, const Task& task, const Signals& signals) : index_(index) {
    const pid_t parent = ::getpid();
    std::fflush(nullptr);
    id_ = ::fork();
    if (id_ < 0) fail_to_start();
    if (id_ > 0) return;
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (::getppid() != parent) ::_exit(1);
    signals.restore();
    for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) ::dup2(messages_.writing_end(), stream);
    std::string reply;
    const int status = task(index, reply);
    ::_exit(::write(reply_.writing_end(), reply.data(), reply.size()) == std::ssize(reply) ? status : 1);
  }
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process() {
    if (id_ <= 0) return;
    ::kill(id_, SIGKILL);
    ::waitpid(id_, nullptr, 0);
  }

  [[nodiscard]] int64_t index() const { return index_; }
  [[nodiscard]] const ProcessResult& result() const { return result_; }

  /// Collects its output, and kills it if it has passed a limit. True once it has ended.
  bool look(const ProcessLimits& limits) {
    int status = 0;
    const bool ended = ::waitpid(id_, &status, WNOHANG) == id_;
    messages_.drain(result_.messages);
    reply_.drain(result_.reply);
    result_.seconds = clock_.seconds();
    if (ended) {
      id_ = 0;
      result_.code = WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status);
      result_.end = WIFEXITED(status) ? End::exited : killed_for_;
    } else if (limits.seconds > 0 && result_.seconds > limits.seconds) {
      kill_for(End::timed_out);
    } else if (limits.memory_bytes > 0 && own_bytes() > limits.memory_bytes) {
      kill_for(End::out_of_memory);
    }
    return ended;
  }

 private:
  void kill_for(End reason) {
    if (killed_for_ == End::signalled) killed_for_ = reason;
    ::kill(id_, SIGKILL);
  }

  /// A limit on address space would also count mapped weights, and what drivers and thread stacks only reserve.
  [[nodiscard]] int64_t own_bytes() const {
    int64_t pages = 0;
    int64_t resident = 0;
    int64_t shared = 0;
    std::ifstream(fmt::format("/proc/{}/statm", id_)) >> pages >> resident >> shared;
    return (resident - shared) * ::getpagesize();
  }

  int64_t index_;
  Pipe messages_;
  Pipe reply_;
  Stopwatch clock_;
  pid_t id_ = 0;
  End killed_for_ = End::signalled;
  ProcessResult result_;
};

}  // namespace

int run_processes(int64_t count, const ProcessLimits& limits, const Task& task,
                  const std::function<void(int64_t, const ProcessResult&)>& on_end) {
  const Signals signals;
  std::list<Process> running;
  for (int64_t next = 0; next < count || !running.empty();) {
    while (next < count && std::ssize(running) < limits.at_once) running.emplace_back(next++, task, signals);
    if (const int signal = signals.wait()) return signal;
    for (auto process = running.begin(); process != running.end();) {
      const bool ended = process->look(limits);
      if (ended) on_end(process->index(), process->result());
      process = ended ? running.erase(process) : std::next(process);
    }
  }
  return 0;
}

}  // namespace onnxc::driver
