#pragma once

// Gives each block of a dispatch its part. A platform's header must be included first, and then its conversions.

#include "gpu/kernels/moe/deliver.h"
#include "gpu/kernels/moe/index.h"
#include "gpu/kernels/moe/send.h"

namespace weft::gpu {

/// In the block's shared memory.
struct MoeDispatchState {
  MoeCrew crew;
  union {
    MoeIndexState index;
    MoeSendState send;
    MoeDeliveryState delivery;
  };
};

WEFT_DEVICE inline void send_for_dispatch(const MoeDispatchLaunch& launch, const MoeMail& mail,
                                          MoeDispatchState& state) {
  const std::uint32_t sources = launch.call.crosses_hosts != 0 ? 1 : launch.call.tables.served_count;
  const bool may_send = mail.may_send();
  const bool indexes = mail.block() < launch.indexers;
  std::uint32_t chunk = mail.block() - launch.indexers;
  WEFT_ROLLED
  for (std::uint32_t guest = indexes ? mail.block() : 0; guest < sources; guest += indexes ? launch.indexers : 1) {
    if (!state.crew.start(may_send)) return;
    if (indexes) {
      MoeIndexer{launch, mail, state.index, guest}.run(state.crew);
    } else {
      chunk = MoeSender{launch, mail, state.send, guest}.run(state.crew, chunk, launch.call.senders - launch.indexers);
    }
    device::barrier();
  }
}

WEFT_DEVICE inline void run_moe_dispatch(const MoeDispatchLaunch& launch, MoeDispatchState& state) {
  const std::uint32_t block = launch.call.first_block + device::block();
  Stopwatch watch{block == launch.call.last_block ? launch.call.timing : nullptr};
  const MoeMail mail{launch.call, block};
  if (block < launch.call.senders) {
    send_for_dispatch(launch, mail, state);
    if (launch.call.crosses_hosts == 0) mail.count_call();
  } else {
    const MoeDelivery delivery{launch, mail, state.delivery};
    delivery.await_counts();
    watch.has_only_waited();
    mail.count_call();
    delivery.run();
  }
  mail.check_halves(block < launch.call.senders);
  if (device::thread() == 0) watch.stop();
}

}  // namespace weft::gpu
