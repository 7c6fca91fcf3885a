// For libFuzzer. EASGD_FUZZ names the target.

#include <cstdint>

#include "easgd/base/process.h"
#include "test/fuzz/targets.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  static const auto target =
      easgd::test::fuzz_targets().at(easgd::environment("EASGD_FUZZ").value_or("frames"));
  target({reinterpret_cast<const char*>(data), size});
  return 0;
}
