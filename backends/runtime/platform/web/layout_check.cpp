// Here size_t is unsigned long and uint64_t is not, so this can check what the compiler assumes of the tables.

#include "backends/runtime/core/program.h"
#include "backends/runtime/device/device.h"
#include "backends/runtime/members.h"

namespace onnxc::runtime {
namespace {

template <bool in_interface>
struct MemberCheck {
  template <class T>
  constexpr void add() {
    static_assert(!__is_same(T, long), "use int64_t");
    static_assert(!__is_same(T, uint64_t) || !in_interface, "in the C interface's tables, use size_t or int64_t");
    static_assert(!__is_same(T, size_t) || in_interface, "in the program's tables, use uint64_t");
    if constexpr (__is_pointer(T)) {
      MemberCheck<false>().add<__remove_cv(__remove_pointer(T))>();
    } else if constexpr (__is_class(T)) {
      MemberCheck<InterfaceStruct<T>> members;
      for_each_member<T>(members);
    }
  }
};

static_assert((MemberCheck<false>().add<Library>(), true));

}  // namespace
}  // namespace onnxc::runtime
