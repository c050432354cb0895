#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace weft::topology {

/// A PCI function's address, as in `0000:c1:00.0`.
struct PciAddress {
  std::uint32_t domain = 0;
  std::uint32_t location = 0;  ///< bus << 8 | device << 3 | function, like KFD's `location_id`

  /// Reads either case, with or without the domain.
  static std::optional<PciAddress> parse(std::string_view spelling);
  [[nodiscard]] std::string str() const;

  [[nodiscard]] int function() const { return static_cast<int>(location & 7); }
  [[nodiscard]] PciAddress with_function(int number) const {
    return {domain, (location & ~7U) | static_cast<std::uint32_t>(number)};
  }

  auto operator<=>(const PciAddress&) const = default;
};

/// The speed and width of a PCIe link. Zero means unknown.
struct PcieLink {
  double gt_per_s = 0;
  int width = 0;
  double total_gb_per_s = 0;  ///< for sources that give only the product of the two

  [[nodiscard]] bool known() const { return gt_per_s > 0 && width > 0; }
  /// One direction, before protocol overhead.
  [[nodiscard]] double gb_per_s() const { return known() ? gt_per_s * width / 8 : total_gb_per_s; }

  bool operator==(const PcieLink&) const = default;
};

/// Where a device or switch sits in the PCIe tree.
struct PciSlot {
  std::optional<PciAddress> address;
  int numa = -1;     ///< -1 if unknown
  int parent = -1;   ///< the switch above, or -1 for the CPU
  PcieLink link;     ///< towards the parent, as trained
  PcieLink capable;  ///< what the device could do

  bool operator==(const PciSlot&) const = default;
};

}  // namespace weft::topology
