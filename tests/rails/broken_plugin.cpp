// A network plug-in with one NIC, whose `listen` fails, and whose `init` returns INIT_RESULT. The stand-in in
// tests/plugin cannot serve here: its libfabric needs the real libibverbs.

#include "transport/plugin/abi.h"

namespace abi = weft::transport::plugin::abi;

namespace {

constexpr abi::Result system_error = 2;

abi::Result init(abi::Logger /*logger*/) { return INIT_RESULT; }

abi::Result devices(int* count) {
  *count = 1;
  return 0;
}

abi::Result get_properties(int /*device*/, void* properties) {
  *static_cast<abi::PropertiesV8*>(properties) = {.name = "deaf0", .memory_kinds = abi::host_memory};
  return 0;
}

abi::Result listen(int /*device*/, abi::Handle* /*handle*/, void** /*listener*/) { return system_error; }

}  // namespace

extern "C" [[gnu::visibility("default")]] const abi::Table ncclNetPlugin_v8{
    "Broken", {init}, devices, get_properties, {listen}};
