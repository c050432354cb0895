// The one function of libhsa-runtime64.so.1 that Weft calls. Its dma-buf is a file that holds the start and the
// end of a range of addresses, for the stand-in for libibverbs to read.

#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <cstdint>

extern "C" [[gnu::visibility("default")]] int hsa_amd_portable_export_dmabuf(const void* memory, std::size_t bytes,
                                                                             int* dmabuf, std::uint64_t* offset) {
  *offset = 8192;  // ROCm carves small allocations out of larger ones
  const auto address = reinterpret_cast<std::uintptr_t>(memory);
  const std::array range{address - *offset, address + bytes};
  *dmabuf = memfd_create("dmabuf", MFD_CLOEXEC);
  return write(*dmabuf, range.data(), sizeof range) == sizeof range ? 0 : 1;
}
