#include "topology/discovery/kfd_nodes.h"

#include <algorithm>
#include <utility>

#include "diag/fail.h"
#include "topology/discovery/sysfs.h"
#include "topology/formats/source_text.h"
#include "topology/topology.h"

namespace weft::topology {
namespace {

namespace fs = std::filesystem;

constexpr int max_nodes = 2 * max_gpus;

/// Only these fields are kept, so a later kernel may add others of any form.
constexpr std::array<std::string_view, 15> wanted_fields{
    "cpu_cores_count", "simd_count",    "simd_per_cu", "gfx_target_version",
    "device_id",       "location_id",   "domain",      "unique_id",
    "num_xcc",         "type",          "node_to",     "weight",
    "min_bandwidth",   "max_bandwidth", "node_from"};

KfdProperties parse_properties(const SourceText& source) {
  KfdProperties properties;
  std::size_t line = 0;
  for (const std::string_view content : source.lines()) {
    ++line;
    const auto words = split(content.substr(0, content.find('#')));
    if (words.empty() || std::ranges::count(wanted_fields, words[0]) == 0) continue;
    const auto value = words.size() == 2 ? parse_integer<std::uint64_t>(words[1]) : std::nullopt;
    if (!value) source.reject(line, text("{} must be followed by one whole number", words[0]));
    if (properties.values.emplace(words[0], *value).first->second != *value) {
      source.reject(line, text("{} appears twice, with different values", words[0]));
    }
  }
  return properties;
}

SourceText properties_in(const fs::path& folder) {
  const fs::path file = folder / "properties";
  return {printable(file.string(), 400), read_file(file).value_or("")};
}

KfdNode read_node(const fs::path& folder, int number) {
  const SourceText own = properties_in(folder);
  KfdNode node{parse_properties(own)};
  if (node.readable() && !node.properties.values.contains("simd_count")) {
    own.reject(own.lines().size(), "simd_count is missing; the file seems cut short");
  }
  if (!node.is_gpu()) return node;
  for (const char* kind : {"io_links", "p2p_links"}) {
    for (const fs::path& entry : list_folder(folder / kind)) {
      const SourceText source = properties_in(entry);
      KfdProperties link = parse_properties(source);
      if (link.values.empty()) continue;
      for (const char* field : {"type", "node_to", "weight"}) {
        if (!link.values.contains(field)) {
          source.reject(source.lines().size(), text("{} is missing; the file seems cut short", field));
        }
      }
      const auto line_of = [&](std::string_view field) { return source.line_at(source.content().find(field)); };
      if (link.values.contains("node_from") && std::cmp_not_equal(link["node_from"], number)) {
        source.reject(line_of("node_from"),
                      text("node_from is {}, but the link belongs to node {}", link["node_from"], number));
      }
      if (link["node_to"] >= max_nodes || std::cmp_equal(link["node_to"], number)) {
        source.reject(line_of("node_to"), text("node {} cannot have a link to node {}", number, link["node_to"]));
      }
      node.links.push_back(std::move(link));
    }
  }
  return node;
}

}  // namespace

std::uint64_t KfdProperties::operator[](std::string_view name) const {
  const auto found = values.find(name);
  return found == values.end() ? 0 : found->second;
}

std::optional<PciAddress> KfdNode::address() const {
  if (properties["location_id"] == 0 && properties["domain"] == 0) return std::nullopt;
  return PciAddress{static_cast<std::uint32_t>(properties["domain"]),
                    static_cast<std::uint32_t>(properties["location_id"] & 0xffff)};
}

KfdNodes read_kfd_nodes(const fs::path& folder) {
  KfdNodes nodes;
  const std::string name = printable(folder.string(), 400);
  for (const fs::path& entry : list_folder(folder)) {
    const auto number = parse_integer<int>(entry.filename().string());
    if (!number || *number < 0) continue;
    if (*number >= max_nodes) {
      fail(ErrorCode::invalid_argument, "{} has more than the limit of {} nodes.", name, max_nodes);
    }
    nodes[*number] = read_node(entry, *number);
  }
  if (nodes.empty()) fail(ErrorCode::invalid_argument, "{} holds no readable KFD node.", name);
  return nodes;
}

void merge(KfdNodes& into, const KfdNodes& other) {
  for (const auto& [number, node] : other) {
    const auto address = node.address();
    const bool known =
        address && std::ranges::any_of(into, [&](const auto& entry) { return entry.second.address() == address; });
    if (!known && !into[number].readable()) into[number] = node;
  }
}

std::string serialize(const KfdNodes& nodes) {
  std::string out;
  const auto append = [&](const KfdProperties& properties) {
    out += '|';
    for (const auto& [name, value] : properties.values) out += text("{} {}\n", name, value);
    out += '\n';
  };
  for (const auto& [number, node] : nodes) {
    out += text(";{}", number);
    append(node.properties);
    for (const KfdProperties& link : node.links) append(link);
  }
  return out;
}

KfdNodes deserialize_kfd_nodes(std::string_view serialized) {
  KfdNodes nodes;
  for (const std::string_view record : split(serialized, ";")) {
    const auto parts = split(record, "|");
    const auto number = parts.size() >= 2 ? parse_integer<int>(parts[0]) : std::nullopt;
    if (!number) fail(ErrorCode::internal, "another rank sent a broken list of KFD nodes.");
    const auto part = [&](std::size_t i) { return parse_properties({"another rank's KFD nodes", parts[i]}); };
    KfdNode& node = nodes[*number];
    node.properties = part(1);
    for (std::size_t i = 2; i < parts.size(); ++i) node.links.push_back(part(i));
  }
  return nodes;
}

}  // namespace weft::topology
