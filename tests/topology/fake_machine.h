#pragma once

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "diag/fail.h"

namespace weft::test {

/// A folder that looks like the root of a machine, as far as discovery cares.
class FakeMachine {
 public:
  FakeMachine() {
    std::string pattern = (std::filesystem::temp_directory_path() / "weft-XXXXXX").string();
    if (mkdtemp(pattern.data()) == nullptr) fail_system(errno, "make a folder");
    root_ = pattern;
    add_node(0, "cpu_cores_count 64\nsimd_count 0\n");
    add_node(1, "cpu_cores_count 64\nsimd_count 0\n");
  }
  FakeMachine(const FakeMachine&) = delete;
  FakeMachine& operator=(const FakeMachine&) = delete;
  ~FakeMachine() {
    std::error_code ignored;
    std::filesystem::remove_all(root_, ignored);
  }

  [[nodiscard]] const std::filesystem::path& root() const { return root_; }

  void write(const std::string& path, const std::string& content) const {
    std::filesystem::create_directories((root_ / path).parent_path());
    std::ofstream{root_ / path} << content;
  }

  void add_node(int node, const std::string& properties) const {
    write(text("{}/{}/properties", nodes, node), properties);
  }

  /// `model` is the lines that tell the kind of GPU.
  void add_gpu(int node, int location, const std::string& model, int numa = 0) const {
    add_node(node, text("cpu_cores_count 0\nlocation_id {}\nunique_id {}\n{}", location,
                        0xabc0'0000'0000'0000 + (std::uint64_t{1} << 48) * node, model));
    add_link(node, numa, 2, 20, 32'000);
  }

  void add_link(int from, int to, int type, int weight, int mb_per_s) const {
    write(text("{}/{}/io_links/{}/properties", nodes, from, to),
          text("type {}\nnode_from {}\nnode_to {}\nweight {}\nmin_bandwidth 0\nmax_bandwidth {}\n", type, from, to,
               weight, mb_per_s));
  }

  void join(int a, int b, int weight, int mb_per_s) const {
    add_link(a, b, 11, weight, mb_per_s);
    add_link(b, a, 11, weight, mb_per_s);
  }

  static constexpr std::string_view nodes = "sys/class/kfd/kfd/topology/nodes";

 private:
  std::filesystem::path root_;
};

}  // namespace weft::test
