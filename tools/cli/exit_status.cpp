#include "tools/cli/exit_status.h"

#include <sys/resource.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <stdexcept>
#include <system_error>
#include <vector>

#include "compiler/support/error.h"

namespace onnxc::cli {
namespace {

enum ExitStatus : uint8_t { done = 0, user_fault = 1, wrong_usage = 2, mismatch = 3, compiler_bug = 70 };

constexpr std::string_view out_of_memory = "out of memory";
constexpr std::string_view how_to_report =
    "this is a bug in onnx-compile, not in your model. Please report it in the project's issue tracker, with the "
    "command, this message, the output of `onnx-compile --version` and, if you can, the model";

/// Allocates nothing, so it serves in a signal handler too.
int report(ExitStatus status, std::string_view message, std::string_view hint = {}) {
  const auto put = [](std::string_view text) { return ::write(STDERR_FILENO, text.data(), text.size()) >= 0; };
  if (status == compiler_bug) hint = how_to_report;
  put(status == compiler_bug ? "internal error: " : "error: ");
  put(message);
  if (!hint.empty()) {
    put("\nhint: ");
    put(hint);
  }
  put("\n");
  return status;
}

void on_crash(int signal, siginfo_t* info, void* /*context*/) {
  // Libraries built without exceptions abort when malloc fails.
  if (signal == SIGABRT && errno == ENOMEM) ::_exit(report(user_fault, out_of_memory));
  if (signal == SIGBUS && info->si_code == BUS_ADRERR) {
    ::_exit(report(user_fault, "a file was cut short, or its device failed, while it was in use"));
  }
  ::_exit(report(compiler_bug, signal == SIGABRT  ? "aborted"
                               : signal == SIGFPE ? "arithmetic fault"
                               : signal == SIGILL ? "illegal instruction"
                                                  : "invalid memory access"));
}

/// While it lives, a crash is reported, even one that comes of overflowing the stack.
class CrashReporter {
 public:
  CrashReporter() {
    const stack_t stack{.ss_sp = stack_.data(), .ss_size = stack_.size()};
    ::sigaltstack(&stack, nullptr);
    struct sigaction action{};
    action.sa_sigaction = on_crash;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK;
    for (const int signal : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT}) ::sigaction(signal, &action, nullptr);
  }
  CrashReporter(const CrashReporter&) = delete;
  CrashReporter& operator=(const CrashReporter&) = delete;
  ~CrashReporter() {
    const stack_t none{.ss_flags = SS_DISABLE};
    ::sigaltstack(&none, nullptr);
  }

 private:
  std::vector<char> stack_ = std::vector<char>(size_t{1} << 16);
};

void relax_limits() {
  // A write past `ulimit -f` then fails like one to a full disk.
  std::signal(SIGXFSZ, SIG_IGN);
  // A folder of outputs holds a descriptor for each until all are written.
  rlimit files{};
  if (::getrlimit(RLIMIT_NOFILE, &files) != 0) return;
  files.rlim_cur = files.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &files);
}

}  // namespace

int exit_status_of(const std::function<void()>& program) {
  const CrashReporter crash_reporter;
  relax_limits();
  try {
    program();
    if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) fail("cannot write to standard output");
    return done;
  } catch (const UserError& error) {
    return report(user_fault, error.what(), error.hint());
  } catch (const UsageError& error) {
    return report(wrong_usage, error.what(), error.hint());
  } catch (const MismatchError& error) {
    std::fflush(stdout);
    return report(mismatch, error.what(), error.hint());
  } catch (const std::bad_alloc&) {
    return report(user_fault, out_of_memory);
  } catch (const std::length_error&) {
    return report(user_fault, out_of_memory);
  } catch (const std::system_error& error) {
    // The system refused a thread, or a write to standard output.
    return report(user_fault, error.what());
  } catch (const std::exception& error) {
    return report(compiler_bug, error.what());
  }
}

}  // namespace onnxc::cli
