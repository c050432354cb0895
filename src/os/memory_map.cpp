#include "os/memory_map.h"

#include <sys/mman.h>
#include <sys/stat.h>

#include <cerrno>

#include "diag/fail.h"

namespace weft::os {

Descriptor create_shared_memory(const char* label, std::size_t bytes) {
  Descriptor file{memfd_create(label, MFD_CLOEXEC)};
  if (!file || fchmod(file.get(), S_IRUSR | S_IWUSR) != 0 || ftruncate(file.get(), static_cast<off_t>(bytes)) != 0) {
    fail_system(errno, "create shared memory");
  }
  return file;
}

MemoryMap::MemoryMap(const Descriptor& file) : data_{nullptr, Unmap{0}} {
  struct stat status{};
  if (fstat(file.get(), &status) != 0) fail_system(errno, "measure shared memory");
  const auto bytes = static_cast<std::size_t>(status.st_size);
  void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (data == MAP_FAILED) fail_system(errno, "map shared memory");
  data_ = {static_cast<std::byte*>(data), Unmap{bytes}};
  madvise(data, bytes, MADV_DONTFORK);
}

void MemoryMap::Unmap::operator()(std::byte* data) const { munmap(data, bytes); }

}  // namespace weft::os
