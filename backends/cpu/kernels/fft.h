#pragma once

#include <optional>

#include "backends/cpu/kernels/butterflies.h"
#include "backends/cpu/target/cpu_target.h"
#include "backends/cpu/target/fft_plan.h"
#include "backends/kernel/buffer_elements.h"

namespace onnxc::backends::cpu {

/// Complex numbers as an array of real parts, and one of imaginary parts.
struct Planes {
  kernel::Elements re;
  kernel::Elements im;

  [[nodiscard]] Complex get(const kernel::Value& at, int64_t lanes) const {
    return {re.get(at, lanes), im.get(at, lanes)};
  }
  void set(const kernel::Value& at, const Complex& value) const {
    re.set(at, value.re);
    im.set(at, value.im);
  }
  [[nodiscard]] Planes from(const kernel::Value& at) const { return {re.from(at), im.from(at)}; }
};

/// The forward transform of one line of complex numbers in a thread's scratch space. All planes that it gives have room
/// for a vector before their start, and for two past size().
class ComplexFft {
 public:
  /// The caller may use `extra_tables` of the frame's common memory.
  ComplexFft(kernel::Frame& frame, const CpuTarget& target, ElementType type, const Dim& length, int64_t extra_tables);

  [[nodiscard]] int64_t lanes() const { return lanes_; }
  /// Whether the length has a factor that no butterfly takes. Then size() is at least twice the length, less one.
  [[nodiscard]] const kernel::Value& is_padded() const { return is_padded_; }
  [[nodiscard]] const kernel::Value& size() const { return size_; }
  [[nodiscard]] Planes table(int64_t number) const;

  /// Must have ended, in some task, before run() starts.
  void fill_tables() const;
  /// Sets element j to `exp(-2 pi i * j * step / period)`, up to the end of the vector that has the last of `count`.
  void fill_powers(const Planes& planes, const kernel::Value& count, const kernel::Value& step,
                   const kernel::Value& period) const;

  /// The input of run(), and afterwards its result.
  [[nodiscard]] Planes data() const { return planes_at(data_.get()); }
  /// Free between runs. Its two planes together hold twice as many numbers.
  [[nodiscard]] Planes spare() const { return planes_at(spare_.get()); }
  void run() const;

 private:
  [[nodiscard]] Planes planes_at(const kernel::Value& pointer) const;
  [[nodiscard]] Planes stage_roots() const { return table(-1); }
  [[nodiscard]] Planes column_twiddles(const kernel::Value& column) const;
  void choose_size(const kernel::Value& length);
  void swap_buffers() const;
  void run_stage(int64_t radix, const kernel::Value& stride, const kernel::Value& pitch) const;
  void run_stages_of_any_size() const;
  void run_across_columns(int64_t pitch) const;

  kernel::Frame& frame_;
  kernel::Builder& builder_;
  ElementType type_;
  /// None if the length is open.
  std::optional<FftPlan> plan_;
  int64_t lanes_;
  int64_t columns_;
  /// From one plane to the next, in elements.
  Dim pitch_;
  kernel::Value tables_;
  kernel::Value is_padded_;
  kernel::Value size_;
  kernel::Value rows_;
  kernel::Variable data_;
  kernel::Variable spare_;
};

}  // namespace onnxc::backends::cpu
