// The tables ncclNetPlugin_v8 to v12. They are laid out from NCCL's headers net_v8.h to net_v12.h, and share nothing
// with Weft's declarations, so that a mistake in either shows.

#include <array>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <stdexcept>
#include <utility>

#include "plugin/stand_in/comms.h"

namespace stand_in {
namespace {

using Logger = void (*)(int level, unsigned long flags, const char* file, int line, const char* format, ...);

struct Handle {
  Address listener;
  Comm* connecting;
};

struct Context {
  int traffic_class;
};

Logger logger = nullptr;
bool has_started = false;

template <typename Work>
int guarded(const Work& work) {
  constexpr int warning = 2;
  constexpr int system_error = 2;
  const std::scoped_lock lock{mutex};
  try {
    work();
    return 0;
  } catch (const std::exception& error) {
    logger(warning, ~0UL, __FILE__, __LINE__, "NET/StandIn %s", error.what());
    return system_error;
  }
}

long number(const char* name, long otherwise) {
  const char* value = std::getenv(name);
  return value != nullptr ? std::strtol(value, nullptr, 10) : otherwise;
}

void start() {
  require(!has_started, "the plug-in was started twice");
  has_started = true;
  const char* failing = std::getenv("STAND_IN_FAIL");
  options = {static_cast<int>(number("STAND_IN_DEVICES", 1)),
             static_cast<std::size_t>(number("STAND_IN_MAX_BYTES", 1 << 30)),
             number("STAND_IN_GRANTS", 0) != 0,
             number("STAND_IN_GPU", 1) != 0,
             static_cast<std::uint64_t>(number("STAND_IN_BREAK_AFTER", 0)),
             failing != nullptr ? failing : ""};
  if (options.failing == "init") throw std::runtime_error{"no provider was found"};
  Endpoint::find_provider();
}

int init_v8(Logger log) {
  return guarded([&] {
    logger = log;
    start();
  });
}
int init_v10(Logger log, void* /*profiler*/) { return init_v8(log); }
int init_v11(void** context, std::uint64_t /*id*/, const int* config, Logger log, void* /*profiler*/) {
  return guarded([&] {
    logger = log;
    if (census.contexts++ == 0) start();
    *context = new Context{*config};
  });
}
int finalize(Context* context) {
  return guarded([&] {
    delete context;
    --census.contexts;
  });
}

int devices(int* count) {
  return guarded([&] { *count = options.devices; });
}

/// Writes a struct's members one after the other, each at its alignment.
class Members {
 public:
  explicit Members(void* start) : start_{static_cast<std::byte*>(start)} {}

  template <typename Member>
  void add(Member value) {
    offset_ = (offset_ + alignof(Member) - 1) / alignof(Member) * alignof(Member);
    std::memcpy(start_ + offset_, &value, sizeof(Member));
    offset_ += sizeof(Member);
  }

 private:
  std::byte* start_;
  std::size_t offset_ = 0;
};

template <int Version>
int get_properties(int device, void* properties) {
  return guarded([&] {
    static constexpr std::array names{"loop0", "loop1", "loop2", "loop3"};
    census.version = Version;
    Members members{properties};
    members.add(names.at(device));
    members.add<const char*>(nullptr);                                       // pciPath
    members.add<std::uint64_t>(device);                                      // guid
    members.add(host_memory | (options.takes_gpu_memory ? gpu_memory : 0));  // ptrSupport
    members.add(0);                                                          // regIsGlobal
    if (Version >= 9) members.add(0);                                        // forceFlush
    members.add(10'000);                                                     // speed
    members.add(1);                                                          // port
    members.add(20.0F);                                                      // latency
    members.add(65'536);                                                     // maxComms
    members.add(1);                                                          // maxRecvs
    members.add(0);                                                          // netDeviceType
    members.add(0);                                                          // netDeviceVersion
    if (Version == 8) return;
    members.add(1);  // vProps
    members.add(std::array<int, (Version >= 12 ? 8 : 4)>{device});
    members.add(options.max_bytes);                                       // maxP2pBytes
    members.add(options.max_bytes);                                       // maxCollBytes
    if (Version >= 11) members.add(1);                                    // maxMultiRequestSize
    if (Version >= 12) members.add(std::array<std::int16_t, 2>{-1, -1});  // railId and planeId
  });
}

int listen_v8(int device, Handle* handle, Listener** listener) {
  return guarded([&] {
    ++census.listens;
    *listener = new Listener{device};
    *handle = {(*listener)->address(), nullptr};
    ++census.comms;
  });
}
int listen_v11(const Context* context, int device, Handle* handle, Listener** listener) {
  return context->traffic_class == -1 ? listen_v8(device, handle, listener) : 4;
}

int connect_v8(int device, Handle* handle, Comm** comm, void** /*device_comm*/) {
  return guarded([&] {
    std::unique_ptr<Comm> made{std::exchange(handle->connecting, nullptr)};
    if (!made) made = std::make_unique<Comm>(Endpoint::of_this_thread(device), handle->listener, true);
    const bool is_ready = made->introduce();
    *comm = nullptr;
    (is_ready ? *comm : handle->connecting) = made.release();
    census.comms += is_ready ? 1 : 0;
  });
}
int connect_v10(int device, const int* config, Handle* handle, Comm** comm, void** device_comm) {
  return *config == -1 ? connect_v8(device, handle, comm, device_comm) : 4;
}
int connect_v11(const Context* context, int device, Handle* handle, Comm** comm, void** device_comm) {
  return connect_v10(device, &context->traffic_class, handle, comm, device_comm);
}

int accept(Listener* listener, Comm** comm, void** /*device_comm*/) {
  return guarded([&] {
    *comm = listener->accept().release();
    census.comms += *comm != nullptr ? 1 : 0;
  });
}

template <typename Object>
int close(Object* object) {
  return guarded([&] {
    delete object;
    --census.comms;
  });
}

int reg_mr(Comm* comm, std::byte* data, std::size_t bytes, int kind, Registration** registration) {
  return guarded([&] { *registration = comm->register_memory({data, bytes}, kind); });
}
int dereg_mr(Comm* comm, Registration* registration) {
  return guarded([&] { comm->deregister(registration); });
}

template <typename Size>
int isend(Comm* comm, std::byte* data, Size bytes, int tag, Registration* registration, Request** request) {
  return guarded([&] { *request = comm->send({data, static_cast<std::size_t>(bytes)}, tag, registration); });
}
int isend_v10(Comm* comm, std::byte* data, std::size_t bytes, int tag, Registration* registration, void* /*profile*/,
              Request** request) {
  return isend(comm, data, bytes, tag, registration, request);
}

template <typename Size>
int irecv(Comm* comm, int count, std::byte** data, Size* bytes, int* tags, Registration** registrations,
          Request** request) {
  return guarded([&] {
    require(count == 1, "receives cannot be grouped");
    *request = comm->receive({*data, static_cast<std::size_t>(*bytes)}, *tags, *registrations);
  });
}
int irecv_v10(Comm* comm, int count, std::byte** data, std::size_t* bytes, int* tags, Registration** registrations,
              void** /*profiles*/, Request** request) {
  return irecv(comm, count, data, bytes, tags, registrations, request);
}

int iflush(Comm* comm, int count, std::byte** data, int* bytes, Registration** registrations, Request** request) {
  return guarded([&] {
    require(count == 1, "receives cannot be grouped");
    *request = comm->flush({*data, static_cast<std::size_t>(*bytes)}, *registrations);
  });
}

int test(Request* request, int* done, int* bytes) {
  return guarded([&] { *done = request->comm->test(*request, bytes) ? 1 : 0; });
}

/// Every member of a table is a pointer.
template <int Version>
using Table = std::array<const void*, Version == 8    ? 19
                                      : Version <= 10 ? 20
                                                      : 22>;

template <int Version>
Table<Version> table() noexcept {
  const auto at = [](auto* function) { return reinterpret_cast<const void*>(function); };
  const auto by_version = [&](auto* v8, auto* v9, auto* v10, auto* v11) {
    return std::array{at(v8), at(v9), at(v10), at(v11), at(v11)}[Version - 8];
  };
  Table<Version> members{"StandIn",
                         by_version(init_v8, init_v8, init_v10, init_v11),
                         at(devices),
                         at(get_properties<Version>),
                         by_version(listen_v8, listen_v8, listen_v8, listen_v11),
                         by_version(connect_v8, connect_v8, connect_v10, connect_v11),
                         at(accept),
                         at(reg_mr),
                         nullptr,  // regMrDmaBuf
                         at(dereg_mr),
                         by_version(isend<int>, isend<std::size_t>, isend_v10, isend_v10),
                         by_version(irecv<int>, irecv<std::size_t>, irecv_v10, irecv_v10),
                         at(iflush),
                         at(test),
                         at(close<Comm>),
                         at(close<Comm>),
                         at(close<Listener>)};  // then getDeviceMr, irecvConsumed, makeVDevice, finalize, setNetAttr
  if constexpr (Version >= 11) members[20] = at(finalize);
  return members;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

std::array<const void*, 19> ncclNetPlugin_v8 = table<8>();
std::array<const void*, 20> ncclNetPlugin_v9 = table<9>();
std::array<const void*, 20> ncclNetPlugin_v10 = table<10>();
std::array<const void*, 22> ncclNetPlugin_v11 = table<11>();
std::array<const void*, 22> ncclNetPlugin_v12 = table<12>();

void stand_in_census(Census* copy) {
  const std::scoped_lock lock{mutex};
  *copy = census;
}
}
#pragma GCC visibility pop

}  // namespace stand_in
