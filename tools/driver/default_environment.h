#pragma once

#include <cfenv>
#include <clocale>

namespace onnxc::driver {

/// Gives this thread the "C" locale and the default floating-point modes for as long as it lives. A host may have set
/// a decimal comma, or have denormals flushed to zero, and neither may change an artifact. New threads inherit the
/// modes but not the locale, so they must not read or write numbers through the C library.
class DefaultEnvironment {
 public:
  DefaultEnvironment() : plain_(::newlocale(LC_ALL_MASK, "C", nullptr)), host_locale_(::uselocale(plain_)) {
    std::fegetenv(&host_modes_);
    std::fesetenv(FE_DFL_ENV);
  }
  DefaultEnvironment(const DefaultEnvironment&) = delete;
  DefaultEnvironment& operator=(const DefaultEnvironment&) = delete;
  ~DefaultEnvironment() {
    std::fesetenv(&host_modes_);
    ::uselocale(host_locale_);
    if (plain_ != nullptr) ::freelocale(plain_);
  }

 private:
  locale_t plain_;
  locale_t host_locale_;
  std::fenv_t host_modes_{};
};

}  // namespace onnxc::driver
