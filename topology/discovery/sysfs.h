#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "topology/pci.h"

namespace weft::topology {

/// The start (up to 1 MiB) of a regular file, or nothing if it cannot be read.
std::optional<std::string> read_file(const std::filesystem::path& path);

/// A one-line attribute without surrounding space; empty if it cannot be read.
std::string read_attribute(const std::filesystem::path& path);

/// A folder's entries, with shorter names first so that numbers sort as numbers. Empty if it cannot be read.
std::vector<std::filesystem::path> list_folder(const std::filesystem::path& folder);

/// The folder of a PCI device in the sysfs below `root`.
std::filesystem::path pci_folder(const std::filesystem::path& root, PciAddress address);

}  // namespace weft::topology
