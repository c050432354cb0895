#pragma once

#include <variant>

#include "comm/dispatcher.h"

namespace weft::comm {

/// One rank of a Moe. It checks each call, has it signed, and hands it to an exchange. The communicator owns that,
/// since it must not outlive the back end.
class MoeRank {
 public:
  MoeRank(Dispatcher& rank, const MoeOptions& options);
  MoeRank(const MoeRank&) = delete;
  MoeRank& operator=(const MoeRank&) = delete;
  ~MoeRank();

  /// Throws if the communicator has been destroyed.
  [[nodiscard]] moe::Exchange& exchange() const;

  void place(std::span<const int> experts_by_slot);
  /// For the first half, or both.
  void start(const MoeDispatch& given, moe::Halves halves, void* stream);
  void start(const MoeCombine& given, moe::Halves halves, void* stream);
  void finish_dispatch(void* stream);
  void finish_combine(void* stream);

 private:
  void require_no_open_call(std::string_view function) const;
  template <typename Arguments>
  void start_call(std::string_view function, const Arguments& given, moe::Halves halves, void* stream);
  template <typename Call>
  void finish_call(std::string_view function, void* stream);

  Dispatcher& rank_;
  os::Origin origin_;
  std::shared_ptr<MoeGuard> guard_;
  moe::Exchange* exchange_ = nullptr;
  moe::CallChecker checker_{};
  std::variant<std::monostate, moe::DispatchCall, moe::CombineCall> open_;  ///< whose first half has run
};

}  // namespace weft::comm
