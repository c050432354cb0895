// The entry point for libFuzzer; scripts/fuzz builds and runs it.

#include <cstdint>

#include "read_everything.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  if (!weft::test::is_refused_or_sound({reinterpret_cast<const char*>(data), size})) std::abort();
  return 0;
}
