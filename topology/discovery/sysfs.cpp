#include "topology/discovery/sysfs.h"

#include <fcntl.h>

#include <algorithm>
#include <array>

#include "diag/fail.h"
#include "os/descriptor.h"
#include "topology/formats/source_text.h"

namespace weft::topology {

namespace fs = std::filesystem;

std::optional<std::string> read_file(const fs::path& path) {
  constexpr std::size_t limit = 1 << 20;
  std::error_code ignored;
  if (!fs::is_regular_file(path, ignored)) return std::nullopt;
  const os::Descriptor file{open(path.c_str(), O_RDONLY | O_CLOEXEC)};
  if (!file) return std::nullopt;
  std::string content;
  std::array<char, 4096> buffer{};
  while (content.size() < limit) {
    const ssize_t count = read(file.get(), buffer.data(), buffer.size());
    if (count < 0) return std::nullopt;
    if (count == 0) break;
    content.append(buffer.data(), static_cast<std::size_t>(count));
  }
  return content;
}

std::string read_attribute(const fs::path& path) { return printable(trim(read_file(path).value_or("")), 4096); }

std::vector<fs::path> list_folder(const fs::path& folder) {
  std::vector<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator at{folder, error}; !error && at != fs::directory_iterator{}; at.increment(error)) {
    entries.push_back(at->path());
  }
  std::ranges::sort(entries, [](const fs::path& a, const fs::path& b) {
    return a.native().size() != b.native().size() ? a.native().size() < b.native().size() : a.native() < b.native();
  });
  return entries;
}

fs::path pci_folder(const fs::path& root, PciAddress address) { return root / "sys/bus/pci/devices" / address.str(); }

}  // namespace weft::topology
