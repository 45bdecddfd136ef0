#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <random>
#include <thread>

#include "compiler/support/error.h"
#include "compiler/support/output_file.h"
#include "tests/backends/package/fixture.h"

namespace onnxc::test {
namespace {

#ifdef ONNXC_SANITIZERS
#define INSTRUMENTATION " -fsanitize=" ONNXC_SANITIZERS " -fsanitize-trap=undefined -mllvm -asan-globals=0"
#else
#define INSTRUMENTATION ""
#endif

/// Runs every node with probe_kernel.c, one task for each element.
class ProbeBackend : public backends::Backend {
 public:
  [[nodiscard]] const backends::Machine& machine() const override { return machine_; }
  [[nodiscard]] passes::Pipeline lowering() const override { return {}; }
  [[nodiscard]] std::vector<backends::KernelInfo> kernels() const override { return {{"probe", "probe"}}; }

  backends::KernelLaunch add_kernel(const ir::Node& node) override {
    const Dim tasks = node.result().type().element_count();
    return {.scalars = {tasks},
            .tasks = tasks,
            .scratch_bytes = 8,
            .cycles = tasks * 5000,
            .failures = {"negative", "the runtime broke its contract"}};
  }

  [[nodiscard]] std::vector<std::string> emit(backends::CodeForm, const std::string&, int) const override {
    const TemporaryFolder folder;
    run_command(folder.path(), ONNXC_C_COMPILER INSTRUMENTATION
                " -O1 -fPIC -fno-stack-protector -c '" ONNXC_SOURCE_FOLDER "/tests/backends/package/probe_kernel.c'");
    return {read_text(folder / "probe_kernel.o")};
  }

 private:
#if defined(__x86_64__)
  backends::Machine machine_{"x86_64-linux-gnu"};
#else
  backends::Machine machine_{"aarch64-linux-gnu"};
#endif
};

struct Probe : TestModule {
  Probe() { entry->set_results({-input("x", ElementType::f32, {add_symbol("n")})}); }
};

class ThreadsTest : public testing::Test {
 protected:
  static bool runs_each_task_once(backends::ArtifactSession& session, int64_t tasks) {
    const std::vector<float> ones(tasks, 1);
    std::vector<float> sums(tasks);
    const onnxc_value input = onnxc_input(nullptr, ONNXC_FLOAT32, 1, &tasks, ones.data());
    onnxc_value output = onnxc_output(nullptr, sums.data(), sums.size() * sizeof(float));
    session.run({&input, 1}, {&output, 1});
    return sums == ones;
  }

  /// A joined thread stays listed for a moment, so this waits for the count to fall.
  static bool thread_count_becomes(int64_t count) {
    for (int attempt = 0; attempt < 10'000; ++attempt) {
      if (thread_count() == count) return true;
      ::usleep(1000);
    }
    return false;
  }

  static int64_t thread_count() { return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {}); }

  Probe module;
  ProbeBackend backend;
  CompiledModule compiled{module, backend};
};

TEST_F(ThreadsTest, EachTaskRunsOnce) {
  std::mt19937 random(3);
  for (const int threads : {1, 2, 3, 17}) {
    backends::ArtifactSession session = compiled.session(threads);
    for (int run = 0; run < 500; ++run) {
      // Now and then the workers have time to fall asleep.
      if (run % 100 == 0) ::usleep(3000);
      const int64_t tasks = random() % (run % 2 == 0 ? 40 : 2000);
      ASSERT_TRUE(runs_each_task_once(session, tasks)) << tasks << " tasks on " << threads << " threads";
    }
  }
}

TEST_F(ThreadsTest, AFailureOfAnyTaskIsReportedAndThenForgotten) {
  backends::ArtifactSession session = compiled.session(3);
  for (const int64_t position : {0, 5000, 9999}) {
    Tensor input = counting({10'000});
    input.set(position, Scalar::from_double(ElementType::f32, -1));
    EXPECT_THAT([&] { return session.run({&input, 1}); }, testing::ThrowsMessage<UserError>("negative"));
    EXPECT_TRUE(runs_each_task_once(session, 10'000));
  }
}

TEST_F(ThreadsTest, ManySessionsRunAtOnce) {
  std::vector<std::jthread> callers;
  for (int caller = 0; caller < 6; ++caller) {
    callers.emplace_back([this, caller] {
      for (int round = 0; round < 5; ++round) {
        backends::ArtifactSession session = compiled.session(1 + caller % 3);
        for (int run = 0; run < 20; ++run) EXPECT_TRUE(runs_each_task_once(session, 100 * caller + run));
      }
    });
  }
}

TEST_F(ThreadsTest, FreeingASessionEndsItsThreads) {
  const int64_t before = thread_count();
  {
    const backends::ArtifactSession session = compiled.session(4);
    EXPECT_EQ(thread_count(), before + 3);
  }
  EXPECT_TRUE(thread_count_becomes(before));
}

TEST_F(ThreadsTest, AHostMaySupplyTheThreads) {
  struct Host {
    bool in_turn;
    int calls = 0;
  };
  const onnxc_parallel_for parallel_for = [](void* context, void (*task)(void*, size_t), void* argument, size_t count) {
    Host& host = *static_cast<Host*>(context);
    ++host.calls;
    std::vector<std::jthread> threads;
    for (size_t k = count; k-- > 0;) {
      threads.emplace_back(task, argument, k);
      if (host.in_turn) threads.back().join();
    }
  };
  const int64_t before = thread_count();
  for (Host host : {Host{true}, Host{false}}) {
    backends::ArtifactSession session = compiled.session(3);
    ASSERT_EQ(session.artifact().api().set_parallel_for(session.handle(), parallel_for, &host, nullptr), ONNXC_OK);
    EXPECT_TRUE(thread_count_becomes(before));
    EXPECT_TRUE(runs_each_task_once(session, 1));
    EXPECT_EQ(host.calls, 0);
    for (int run = 0; run < 50; ++run) ASSERT_TRUE(runs_each_task_once(session, 1000 + run));
    EXPECT_EQ(host.calls, 50);
  }
}

TEST_F(ThreadsTest, AForkedChildGetsNewWorkers) {
  std::optional<backends::ArtifactSession> used = compiled.session(3);
  std::optional<backends::ArtifactSession> unused = compiled.session(3);
  ASSERT_TRUE(runs_each_task_once(*used, 1000));
  const pid_t child = ::fork();
  if (child == 0) {
    const bool right = runs_each_task_once(*used, 1000) && thread_count() == 3;
    used.reset();
    unused.reset();
    ::_exit(right ? 0 : 1);
  }
  int status = -1;
  ::waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_TRUE(runs_each_task_once(*used, 1000));
}

TEST_F(ThreadsTest, TheDefaultCountRespectsAffinity) {
  std::jthread([this] {
    cpu_set_t one{};
    CPU_SET(::sched_getcpu(), &one);
    ASSERT_EQ(::sched_setaffinity(0, sizeof one, &one), 0);
    EXPECT_EQ(compiled.session(0).threads(), 1);
  }).join();
}

TEST_F(ThreadsTest, TheDefaultCountRespectsCgroupQuotas) {
  const std::string source = read_text(ONNXC_SOURCE_FOLDER "/tests/backends/package/mock_cgroups.c");
  ASSERT_EQ(compile_c(compiled.folder(), source, "./model.so").output, "");
  const auto threads_after_writing = [&](const std::string& path, const std::string& contents) {
    const std::filesystem::path file = compiled.folder() + path;
    std::filesystem::create_directories(file.parent_path());
    write_file(file, contents);
    return run_command(compiled.folder(), "./main").output;
  };
  EXPECT_EQ(threads_after_writing("/proc/self/cgroup", "0::/pod/job\n"), "64");
  EXPECT_EQ(threads_after_writing("/sys/fs/cgroup/pod/job/cpu.max", "max 100000\n"), "64");
  EXPECT_EQ(threads_after_writing("/sys/fs/cgroup/pod/cpu.max", "650000 100000\n"), "7");
  EXPECT_EQ(threads_after_writing("/sys/fs/cgroup/cpu.max", "50000 100000\n"), "1");

  EXPECT_EQ(threads_after_writing("/proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/docker/1\n"), "64");
  EXPECT_EQ(threads_after_writing("/sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n"), "64");
  EXPECT_EQ(threads_after_writing("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n"), "64");
  EXPECT_EQ(threads_after_writing("/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "300000\n"), "3");
}

}  // namespace
}  // namespace onnxc::test
