#pragma once

#include <type_traits>

namespace onnxc::test {

/// Whether two types are passed alike: in the same kind of register, and with as many bytes.
template <class A, class B>
inline constexpr bool passed_alike = sizeof(A) == sizeof(B) && std::is_scalar_v<A> && std::is_scalar_v<B> &&
                                     !std::is_floating_point_v<A> && !std::is_floating_point_v<B>;

/// What pointers to numbers point at must be alike too.
template <class A, class B>
  requires(std::is_arithmetic_v<A> && !std::is_void_v<B> && !std::is_same_v<std::remove_const_t<A>, char>)
inline constexpr bool passed_alike<A*, B*> = passed_alike<A, B>;

template <class OurResult, class... Ours, class TheirResult, class... Theirs>
constexpr bool same_abi(OurResult (* /*ours*/)(Ours...), TheirResult (* /*theirs*/)(Theirs...)) {
  if constexpr (sizeof...(Ours) == sizeof...(Theirs)) {
    return (passed_alike<OurResult, TheirResult> && ... && passed_alike<Ours, Theirs>);
  }
  return false;
}

}  // namespace onnxc::test

/// Compares a member of `Api` with the function of that name in the vendor's header.
#define ONNXC_EXPECT_SAME_ABI(symbol, ...) \
  EXPECT_TRUE(test::same_abi(decltype(Api::symbol)(), decltype (&::symbol)())) << #symbol;
#define ONNXC_EXPECT_SAME_VALUE(name, official, value) EXPECT_EQ(int64_t{name}, int64_t{official}) << #official;
