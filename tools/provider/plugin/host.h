#pragma once

#include <array>
#include <memory>
#include <string>
#include <tuple>
#include <type_traits>
#include <vector>

#include "compiler/support/error.h"
#include "tools/provider/plugin/ort_api.h"

namespace onnxc::provider {

inline constexpr const char* provider_name = "OnnxCompileExecutionProvider";

/// The message, and its hint.
std::string explain(const std::exception& error);

/// The ONNX Runtime that has loaded the plug-in.
class Host {
 public:
  /// Major, minor and patch.
  using Version = std::array<int, 3>;

  Host(const OrtApi* api, const char* version);

  [[nodiscard]] const Version& version() const { return version_; }

  template <class Table, size_t position, class Result, class... Parameters>
  Result call_unchecked(Function<Table, position, Result(Parameters...)> /*function*/,
                        std::type_identity_t<Parameters>... arguments) const {
    const auto* table = reinterpret_cast<void* const*>(std::get<const Table*>(tables_));
    return reinterpret_cast<Result (*)(Parameters...)>(table[position])(arguments...);
  }

  /// A status becomes a UserError.
  template <class Called, class... Arguments>
  auto call(Called function, Arguments... arguments) const {
    if constexpr (std::is_same_v<decltype(call_unchecked(function, arguments...)), OrtStatus*>) {
      if (OrtStatus* status = call_unchecked(function, arguments...)) raise(status);
    } else {
      return call_unchecked(function, arguments...);
    }
  }

  /// What a function writes through its last parameter.
  template <class Table, size_t position, class... Parameters, class... Arguments>
  auto get(Function<Table, position, OrtStatus*(Parameters...)> function, Arguments... arguments) const {
    std::remove_pointer_t<std::tuple_element_t<sizeof...(Arguments), std::tuple<Parameters...>>> result{};
    call(function, arguments..., &result);
    return result;
  }

  /// What one function counts and another lists.
  template <class Count, size_t position, class Owner, class Item>
  std::vector<Item> list(Count count, Function<OrtApi, position, OrtStatus*(Owner, Item*, size_t)> fill,
                         std::type_identity_t<Owner> owner) const {
    std::vector<Item> items(get(count, owner));
    if (!items.empty()) call(fill, owner, items.data(), items.size());
    return items;
  }

  /// Makes `release` the end of an object.
  template <class Object, class Release>
  std::shared_ptr<Object> own(Object* object, Release release) const {
    return {object, [this, release](Object* owned) { call(release, owned); }};
  }

  /// For a function that the host calls: an exception becomes a status.
  template <class Action>
  OrtStatus* status_of(const Action& action) const noexcept {
    try {
      action();
      return nullptr;
    } catch (const UsageError& error) {
      return call_unchecked(ort::CreateStatus, ORT_INVALID_ARGUMENT, explain(error).c_str());
    } catch (const std::exception& error) {
      return call_unchecked(ort::CreateStatus, ORT_FAIL, explain(error).c_str());
    }
  }

 private:
  [[noreturn]] void raise(OrtStatus* status) const;

  std::tuple<const OrtApi*, const OrtEpApi*, const OrtModelEditorApi*> tables_;
  Version version_{};
};

/// The log of one of the host's sessions.
class Log {
 public:
  Log(const Host& host, const OrtLogger* logger) : host_(host), logger_(logger) {}

  void info(const std::string& line) const { write(ORT_LOGGING_LEVEL_INFO, line); }
  void warn(const std::string& line) const { write(ORT_LOGGING_LEVEL_WARNING, line); }

 private:
  void write(OrtLoggingLevel level, const std::string& line) const;

  const Host& host_;
  const OrtLogger* logger_;
};

}  // namespace onnxc::provider
