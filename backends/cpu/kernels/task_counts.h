#pragma once

#include "backends/backend.h"

namespace onnxc::backends::cpu {

/// With so many equal tasks for each, threads wait for at most a fifth of a launch.
inline constexpr int64_t fine_tasks_for_thread = 4;

/// 1 if threads would wait for more than one part in `parts` of the time that so many equal tasks take, else 0.
inline Dim leaves_threads_idle(const Dim& tasks, int64_t parts) {
  return is_less(tasks, (parts - 1) * mod(0 - tasks, thread_count()));
}

/// Into how many pieces, two or more, to cut each of `tasks` so that a thread has up to `for_thread`.
inline Dim pieces_for_threads(const Dim& tasks, int64_t for_thread = fine_tasks_for_thread) {
  return max(floor_div(for_thread * thread_count(), max(tasks, 1)), 2);
}

}  // namespace onnxc::backends::cpu
