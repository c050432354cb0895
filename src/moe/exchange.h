#pragma once

#include "bootstrap/state.h"
#include "bootstrap/wire.h"
#include "moe/calls.h"
#include "moe/hosts.h"
#include "moe/placement.h"
#include "observe/recorder.h"
#include "transport/health.h"

namespace weft::moe {

/// Which part of a call to run. Both halves get the same call, and no other call of the exchange comes between them.
enum class Halves : std::uint8_t { send = 1, receive = 2, both = 3 };

constexpr bool sends(Halves halves) { return halves != Halves::receive; }
constexpr bool receives(Halves halves) { return halves != Halves::send; }

/// What an exchange is made with. All ranks make theirs together, and if that fails on any, it throws on all.
struct SetUp {
  Shape shape;
  int number;  ///< among the communicator's
  Hosts hosts;
  bootstrap::AllGather all_gather;
  // These outlive the exchange.
  const bootstrap::BootstrapState& state;
  transport::Health& health;
  const observe::Recorder& recorder;
};

/// Runs one rank's dispatches and combines on one kind of processor. numeric/moe.h defines the results.
class Exchange {
 public:
  Exchange(const Exchange&) = delete;
  Exchange& operator=(const Exchange&) = delete;
  virtual ~Exchange() = default;

  [[nodiscard]] const Shape& shape() const { return shape_; }
  [[nodiscard]] virtual std::size_t handle_bytes() const = 0;
  [[nodiscard]] virtual std::size_t memory_bytes() const = 0;

  /// It comes before the first call, and otherwise only when all of this rank's calls have ended.
  virtual void place(const Placement& placement) = 0;
  virtual void dispatch(const DispatchCall& call, Halves halves, void* stream) = 0;
  virtual void combine(const CombineCall& call, Halves halves, void* stream) = 0;

 protected:
  explicit Exchange(const Shape& shape) : shape_{shape} {}

 private:
  Shape shape_;
};

}  // namespace weft::moe
