#pragma once

// Finds the types of a struct's members, so that its layout for another size of pointers follows from its definition.

namespace onnxc::runtime {

/// A 64-bit host cannot tell size_t from uint64_t. So structs of the C interface, which start with their size, use only
/// the first, and the other tables only the second. platform/web/layout_check.cpp holds them to that.
template <class T>
concept InterfaceStruct = requires { &T::struct_size; };

/// Becomes whatever it initializes, and tells the visitor what that is.
template <class Visitor>
struct MemberProbe {
  template <class T>
  constexpr operator T() const {
    visitor->template add<T>();
    return {};
  }
  Visitor* visitor;
};

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wmissing-braces"

/// Calls `visitor.add<Member>()` for each member of the aggregate T in turn, and for each element of an array.
template <class T, class Visitor, class... Probes>
constexpr void for_each_member(Visitor& visitor, Probes... probes) {
  if constexpr (requires { T{probes..., MemberProbe<Visitor>{}}; }) {
    for_each_member<T>(visitor, probes..., MemberProbe<Visitor>{&visitor});
  } else {
    [[maybe_unused]] const T probed{probes...};
  }
}

#pragma GCC diagnostic pop

}  // namespace onnxc::runtime
