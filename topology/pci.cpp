#include "topology/pci.h"

#include "diag/fail.h"
#include "topology/formats/source_text.h"

namespace weft::topology {

std::optional<PciAddress> PciAddress::parse(std::string_view spelling) {
  const auto fields = split(trim(spelling), ":.");
  if (fields.size() != 3 && fields.size() != 4) return std::nullopt;
  const auto from_end = [&](std::size_t i) { return parse_integer<std::uint32_t>(fields[fields.size() - i], 16); };
  const auto domain = fields.size() == 4 ? from_end(4) : 0U;
  const auto bus = from_end(3);
  const auto device = from_end(2);
  const auto function = from_end(1);
  if (!domain || !bus || !device || !function || *bus > 0xff || *device > 0x1f || *function > 7) return std::nullopt;
  return PciAddress{*domain, *bus << 8 | *device << 3 | *function};
}

std::string PciAddress::str() const {
  return text("{:04x}:{:02x}:{:02x}.{:x}", domain, location >> 8, location >> 3 & 0x1f, location & 7);
}

}  // namespace weft::topology
