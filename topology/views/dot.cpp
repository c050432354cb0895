#include <set>

#include "diag/fail.h"
#include "topology/views/pictures.h"
#include "topology/views/table.h"
#include "topology/views/text_report.h"

namespace weft::topology {
namespace {

/// A quoted label of several lines. Graphviz also expands HTML entities inside quotes.
std::string label(const std::vector<std::string>& lines) {
  std::string out;
  for (const std::string& line : lines) {
    if (line.empty()) continue;
    if (!out.empty()) out += "\\n";
    for (const char letter : line) {
      if (letter == '"' || letter == '\\') out += '\\';
      out += letter;
      if (letter == '&') out += "amp;";
    }
  }
  return text("label=\"{}\"", out);
}

}  // namespace

std::string to_dot(const Topology& topology) {
  std::string out = text("graph weft {{\n  graph [{}, labelloc=t, fontname=Helvetica];\n", label({summary(topology)}));
  out += "  node [shape=box, fontname=Helvetica];\n  edge [fontname=Helvetica, fontsize=10];\n";
  std::set<int> cpus;
  const auto add = [&](const std::string& id, const std::vector<std::string>& lines, std::string_view style,
                       const PciSlot& slot) {
    out += text("  {} [{}, {}];\n", id, label(lines), style);
    if (slot.parent < 0) cpus.insert(slot.numa);
    out += text("  {} -- {} [color=gray];\n",
                slot.parent < 0 ? text("\"cpu{}\"", slot.numa) : text("switch{}", slot.parent), id);
  };
  const auto address = [](const PciSlot& slot) { return slot.address ? slot.address->str() : ""; };
  for (int index = 0; index < std::ssize(topology.switches); ++index) {
    const PciSlot& slot = topology.switches[index];
    add(text("switch{}", index), {"switch", address(slot)}, "color=gray, fontsize=9", slot);
  }
  for (int index = 0; index < topology.physical_count(); ++index) {
    const PhysicalGpu& gpu = topology.physical[index];
    add(text("gpu{}", index), {"GPU " + format_ranges(topology.partitions_of(index)), gpu.model, address(gpu.slot)},
        "style=filled, fillcolor=lightblue", gpu.slot);
  }
  for (int index = 0; index < std::ssize(topology.nics); ++index) {
    const Nic& nic = topology.nics[index];
    add(text("nic{}", index), {nic.name, nic.gbit_per_s > 0 ? text("{:g} Gb/s", nic.gbit_per_s) : ""}, "shape=ellipse",
        nic.slot);
  }
  for (const int numa : cpus) {
    out += text("  \"cpu{}\" [{}];\n", numa, label({"CPU", numa < 0 ? "" : text("NUMA {}", numa)}));
  }
  for (const XgmiLink& link : topology.xgmi) {
    const bool two_way = topology.link(link.to, link.from) != nullptr;
    if (two_way && link.from > link.to) continue;
    out +=
        text("  gpu{} -- gpu{} [x{}, penwidth={}, constraint=false, {}];\n", link.from, link.to,
             label({text("{:g} GB/s", link.gb_per_s)}), link.count, two_way ? "color=blue" : "color=red, dir=forward");
  }
  return out + "}\n";
}

}  // namespace weft::topology
