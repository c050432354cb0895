#include <cstring>
#include <vector>

#include "boundary.h"
#include "groups.h"

/// What a weftMoe_t points to. It owns itself until the application destroys it, and work in progress holds it too. It
/// does not keep its communicator alive.
struct weftMoe {
  std::optional<weft::Moe> moe;
  std::weak_ptr<ncclComm> comm;
  std::shared_ptr<weftMoe> self;
  std::uint32_t forks = weft::rccl::forks_so_far;
  int put_off = 0;  ///< the creation and placements that wait for the end of a group
};

using namespace weft::rccl;

namespace {

[[noreturn]] void misuse(const char* why) { throw weft::Error{weft::ErrorCode::invalid_usage, why}; }

/// C lets an enumeration hold any int, and C++ does not let it be read as one.
template <typename To, typename From>
To enumerator(const From& given) {
  int number = 0;
  std::memcpy(&number, &given, sizeof number);
  return static_cast<To>(number);
}

weft::DataType data_type(const ncclDataType_t& given) {
  const int number = enumerator<int>(given);
  if (number < 0 || number >= ncclNumTypes) refuse("unknown data type " + std::to_string(number) + ".");
  return static_cast<weft::DataType>(number);
}

template <typename Struct>
const Struct& initialized(const Struct* given, const char* name, const char* initializer) {
  if (required(given, name).size < sizeof(Struct))
    refuse(std::string{name}.append(" was not set up with ").append(initializer).append("."));
  return *given;
}

weft::MoeOptions read(const weftMoeConfig_t* config) {
  const weftMoeConfig_t& given = initialized(config, "config", "WEFT_MOE_CONFIG_INITIALIZER");
  return {.experts = given.experts,
          .top_k = given.topK,
          .hidden = given.hidden,
          .max_tokens = given.maxTokens,
          .type = data_type(given.datatype),
          .slots = given.slots,
          .on_gpu = given.onGpu != NCCL_CONFIG_UNDEF_INT ? std::optional{given.onGpu != 0} : std::nullopt};
}

weft::MoeDispatch read(const weftMoeDispatch_t* call) {
  const weftMoeDispatch_t& given = initialized(call, "call", "WEFT_MOE_DISPATCH_INITIALIZER");
  return {.tokens = given.tokens,
          .token_count = given.tokenCount,
          .input = given.input,
          .expert_ids = given.expertIds,
          .id_type = data_type(given.idType),
          .weights = given.weights,
          .quantization = enumerator<weft::Quantization>(given.quantization),
          .is_quantized = given.isQuantized != 0,
          .input_scales = given.inputScales,
          .scale_bytes = given.scaleBytes != WEFT_MOE_USUAL_SCALES ? std::optional{given.scaleBytes} : std::nullopt,
          .layout = enumerator<weft::MoeLayout>(given.layout),
          .alignment = given.alignment,
          .row_capacity = given.rowCapacity,
          .rows = given.rows,
          .row_scales = given.rowScales,
          .row_weights = given.rowWeights,
          .row_slots = given.rowSlots,
          .counts = given.counts,
          .offsets = given.offsets,
          .handle = given.handle,
          .follows_handle = given.followsHandle != 0};
}

weft::MoeCombine read(const weftMoeCombine_t* call) {
  const weftMoeCombine_t& given = initialized(call, "call", "WEFT_MOE_COMBINE_INITIALIZER");
  return {.handle = given.handle,
          .row_capacity = given.rowCapacity,
          .rows = given.rows,
          .row_weights = given.rowWeights,
          .tokens = given.tokens,
          .output = given.output,
          .returns_values = given.returnsValues != 0,
          .row_values = given.rowValues,
          .values = given.values};
}

/// Holding it lets another thread abort it during a call.
std::shared_ptr<ncclComm> comm_of(weftMoe_t moe) {
  if (required(moe, "moe").forks != forks_so_far) refuse_inherited();
  std::shared_ptr<ncclComm> comm = moe->comm.lock();
  if (!comm) misuse("the Moe's communicator has been destroyed.");
  return comm;
}

weft::Moe& created(weftMoe& handle) {
  if (!handle.moe) misuse("the Moe's creation has failed.");
  return *handle.moe;
}

/// Makes a call once the communicator's work in progress has ended.
template <typename Body>
ncclResult_t use(const char* function, weftMoe_t moe, const Body& body) noexcept {
  return guarded(function, [&] {
    const std::shared_ptr<ncclComm> comm = comm_of(moe);
    if (moe->put_off > 0) misuse("the Moe is created or placed only when this group ends. Call ncclGroupEnd first.");
    comm->get();
    body(created(*moe));
  });
}

/// Makes a call that waits for all ranks, so in a group they run side by side.
ncclResult_t set_up(const std::shared_ptr<weftMoe>& handle, std::function<void(weftMoe&, weft::Communicator&)> step) {
  ++handle->put_off;
  return after_group([handle, comm = handle->comm.lock(), step = std::move(step)] {
    --handle->put_off;
    auto task =
        comm->follow_up([handle, step](weft::Communicator& own, const std::stop_token&) { step(*handle, own); });
    return run(comm->blocking, std::move(task), comm->latest());
  });
}

}  // namespace

ncclResult_t weftMoeCreate(ncclComm_t comm, const weftMoeConfig_t* config, weftMoe_t* moe) {
  return guarded(__func__, [&] {
    required(moe, "moe") = nullptr;
    const auto made = std::make_shared<weftMoe>();
    made->comm = required(comm, "comm").weak_from_this();
    const ncclResult_t result = set_up(
        made, [options = read(config)](weftMoe& handle, weft::Communicator& own) { handle.moe.emplace(own, options); });
    *moe = (made->self = made).get();
    return result;
  });
}

ncclResult_t weftMoePlace(weftMoe_t moe, const int* expertsBySlot, size_t count) {
  return guarded(__func__, [&] {
    const std::shared_ptr<ncclComm> held = comm_of(moe);
    const int* first = &required(expertsBySlot, "expertsBySlot");
    return set_up(moe->self, [table = std::vector(first, first + count)](weftMoe& handle, weft::Communicator&) {
      created(handle).place(table);
    });
  });
}

ncclResult_t weftMoeDestroy(weftMoe_t moe) {
  return guarded(__func__, [&] {
    if (moe == nullptr || moe->forks != forks_so_far) return ncclSuccess;
    return after_group([moe] {
      const std::shared_ptr<ncclComm> comm = moe->comm.lock();
      if (comm) comm->latest().wait();
      const auto last = std::move(moe->self);
      last->moe.reset();
      return ncclSuccess;
    });
  });
}

ncclResult_t weftMoeSlots(weftMoe_t moe, int* slots) {
  return use(__func__, moe, [&](weft::Moe& own) { required(slots, "slots") = own.slots(); });
}

ncclResult_t weftMoeIsOnGpu(weftMoe_t moe, int* isOnGpu) {
  return use(__func__, moe, [&](weft::Moe& own) { required(isOnGpu, "isOnGpu") = own.is_on_gpu() ? 1 : 0; });
}

ncclResult_t weftMoeHandleBytes(weftMoe_t moe, size_t* bytes) {
  return use(__func__, moe, [&](weft::Moe& own) { required(bytes, "bytes") = own.handle_bytes(); });
}

ncclResult_t weftMoeMemoryBytes(weftMoe_t moe, size_t* bytes) {
  return use(__func__, moe, [&](weft::Moe& own) { required(bytes, "bytes") = own.memory_bytes(); });
}

ncclResult_t weftMoeMaxRows(weftMoe_t moe, weftMoeLayout_t layout, size_t alignment, size_t* rows) {
  return use(__func__, moe, [&](weft::Moe& own) {
    required(rows, "rows") = own.max_rows(enumerator<weft::MoeLayout>(layout), alignment);
  });
}

ncclResult_t weftMoeDispatch(weftMoe_t moe, const weftMoeDispatch_t* call, hipStream_t stream) {
  return use(__func__, moe, [&](weft::Moe& own) { own.dispatch(read(call), stream); });
}

ncclResult_t weftMoeDispatchSend(weftMoe_t moe, const weftMoeDispatch_t* call, hipStream_t stream) {
  return use(__func__, moe, [&](weft::Moe& own) { own.dispatch_send(read(call), stream); });
}

ncclResult_t weftMoeDispatchReceive(weftMoe_t moe, hipStream_t stream) {
  return use(__func__, moe, [&](weft::Moe& own) { own.dispatch_receive(stream); });
}

ncclResult_t weftMoeCombine(weftMoe_t moe, const weftMoeCombine_t* call, hipStream_t stream) {
  return use(__func__, moe, [&](weft::Moe& own) { own.combine(read(call), stream); });
}

ncclResult_t weftMoeCombineSend(weftMoe_t moe, const weftMoeCombine_t* call, hipStream_t stream) {
  return use(__func__, moe, [&](weft::Moe& own) { own.combine_send(read(call), stream); });
}

ncclResult_t weftMoeCombineReceive(weftMoe_t moe, hipStream_t stream) {
  return use(__func__, moe, [&](weft::Moe& own) { own.combine_receive(stream); });
}
