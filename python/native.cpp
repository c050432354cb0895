// weft_ccl._native: the C++ API on raw addresses. It knows nothing of PyTorch, and so serves every build of it.

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>
#include <unistd.h>

#include <bit>
#include <cstring>
#include <mutex>

#include "weft/weft.h"
#include "weft_ccl/torch/csrc/moe_by_name.h"

namespace nb = nanobind;

namespace {

using weft::Compression;
using weft::DataType;
using weft::ReduceOp;
using weft::pytorch::MoeByName;

enum class Kind : std::uint8_t {
  all_reduce,
  all_to_all,
  all_gather,
  reduce_scatter,
  broadcast,
  reduce,
  gather,
  scatter,
  send,
  receive,
  barrier
};

/// The kind, the input's and the output's address, the count, the type, the operation, and the root or peer.
using Call = std::tuple<Kind, std::uintptr_t, std::uintptr_t, std::size_t, DataType, ReduceOp, int>;

void* pointer_to(std::uintptr_t address) { return std::bit_cast<void*>(address); }

void make(weft::Communicator& comm, const Call& call, const weft::CallOptions& options) {
  const auto& [kind, from, to, count, type, op, other] = call;
  const void* input = pointer_to(from);
  void* output = pointer_to(to);
  switch (kind) {
    case Kind::all_reduce: return comm.all_reduce(input, output, count, type, op, options);
    case Kind::all_to_all: return comm.all_to_all(input, output, count, type, options);
    case Kind::all_gather: return comm.all_gather(input, output, count, type, options);
    case Kind::reduce_scatter: return comm.reduce_scatter(input, output, count, type, op, options);
    case Kind::broadcast: return comm.broadcast(input, output, count, type, other, options);
    case Kind::reduce: return comm.reduce(input, output, count, type, op, other, options);
    case Kind::gather: return comm.gather(input, output, count, type, other, options);
    case Kind::scatter: return comm.scatter(input, output, count, type, other, options);
    case Kind::send: return comm.send(input, count, type, other, options);
    case Kind::receive: return comm.receive(output, count, type, other, options);
    case Kind::barrier: return comm.barrier(options);
  }
}

/// Python's threads take turns with it. Nothing here runs with the GIL.
struct Communicator {
  explicit Communicator(weft::Communicator made) : comm{std::move(made)} {}

  std::optional<weft::Request> run(const std::vector<Call>& calls, std::uintptr_t stream, bool in_background,
                                   std::optional<Compression> compression) {
    const auto turn = take_turn();
    const weft::CallOptions options{.stream = pointer_to(stream), .compression = compression};
    if (calls.size() == 1 && !in_background) {
      make(comm, calls[0], options);
      return std::nullopt;
    }
    weft::group_start();
    try {
      for (const Call& call : calls) make(comm, call, options);
    } catch (const weft::Error&) {
      weft::group_simulate_end();  // drops the calls before the one that was refused
      throw;
    }
    std::optional<weft::Request> request;
    weft::group_end(in_background ? &request.emplace() : nullptr);
    return request;
  }

  void all_reduce_rms_norm(const std::array<std::uintptr_t, 8>& addresses, std::size_t tokens, std::size_t hidden,
                           DataType type, float epsilon, weft::Quantization quantization, std::uintptr_t stream) {
    const auto [input, residual, weight, tensor_scale, output, residual_output, quantized, scales] = addresses;
    const auto turn = take_turn();
    comm.all_reduce_rms_norm(pointer_to(input), pointer_to(output), tokens, hidden, type,
                             {.weight = pointer_to(weight),
                              .epsilon = epsilon,
                              .residual = pointer_to(residual),
                              .residual_output = pointer_to(residual_output),
                              .quantization = quantization,
                              .quantized = pointer_to(quantized),
                              .tensor_scale = static_cast<const float*>(pointer_to(tensor_scale)),
                              .scales = pointer_to(scales)},
                             {.stream = pointer_to(stream)});
  }

  void call_moe(MoeByName& moe, const std::string& member, const MoeByName::Fields& fields,
                const std::vector<int>& table, std::uintptr_t stream) {
    const auto turn = take_turn();
    moe.call(comm, member, fields, table, pointer_to(stream));
  }

  /// A forked child must not wait for a thread of its parent's. The library refuses all its calls.
  std::unique_lock<std::mutex> take_turn() {
    std::unique_lock turn{mutex, std::try_to_lock};
    if (!turn && getpid() == process) turn.lock();
    return turn;
  }

  weft::Communicator comm;
  std::mutex mutex;
  pid_t process = getpid();
};

/// The address, the number of elements, DLPack's type code and bits, and whether the array is on a GPU.
template <typename... Access>
std::tuple<std::uintptr_t, std::size_t, int, int, bool> describe(const nb::ndarray<nb::c_contig, Access...>& array) {
  return {reinterpret_cast<std::uintptr_t>(array.data()), array.size(), array.dtype().code, array.dtype().bits,
          array.device_type() == nb::device::rocm::value || array.device_type() == nb::device::cuda::value};
}

void raise_in_python(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const weft::Error& error) {
    const nb::object type = nb::module_::import_("weft_ccl._error").attr("Error");
    PyErr_SetObject(type.ptr(), type(error.what(), static_cast<int>(error.code()), error.lost_rank()).ptr());
  }
}

template <typename Enum>
void define_enum(nb::module_& module, const char* name, std::initializer_list<const char*> members) {
  nb::enum_<Enum> made{module, name};
  int value = 0;
  for (const char* member : members) made.value(member, static_cast<Enum>(value++));
}

}  // namespace

NB_MODULE(_native, module) {
  using Unlocked = nb::call_guard<nb::gil_scoped_release>;
  nb::set_leak_warnings(false);
  nb::register_exception_translator(raise_in_python);
  define_enum<Kind>(module, "Kind",
                    {"all_reduce", "all_to_all", "all_gather", "reduce_scatter", "broadcast", "reduce", "gather",
                     "scatter", "send", "receive", "barrier"});
  define_enum<DataType>(module, "DataType",
                        {"int8", "uint8", "int32", "uint32", "int64", "uint64", "float16", "float32", "float64",
                         "bfloat16", "float8_e4m3", "float8_e5m2", "float8_e4m3_fnuz", "float8_e5m2_fnuz"});
  define_enum<ReduceOp>(module, "ReduceOp", {"sum", "product", "max", "min", "average"});
  define_enum<Compression>(module, "Compression", {"none", "mxfp8", "mxfp6", "mxfp4"});
  define_enum<weft::Quantization>(module, "Quantization",
                                  {"none", "float8_e4m3", "float8_e4m3_fnuz", "mxfp4", "mxfp8"});

  module.def("unique_id", [] { return nb::bytes{weft::UniqueId::create().bytes.data(), sizeof(weft::UniqueId)}; });
  module.def("describe_input", describe<nb::ro>, nb::arg().noconvert());
  module.def("describe_output", describe<>, nb::arg().noconvert());
  module.def(
      "join",
      [](const nb::bytes& bytes, int rank, int size, int device, std::optional<bool> deterministic,
         std::optional<Compression> compression, std::optional<double> timeout_s) {
        weft::UniqueId id{};
        if (bytes.size() != sizeof id) {
          throw weft::Error{weft::ErrorCode::invalid_argument, "a unique id has 128 bytes."};
        }
        std::memcpy(id.bytes.data(), bytes.data(), sizeof id);
        const nb::gil_scoped_release unlocked;
        return new Communicator{
            {id,
             rank,
             size,
             {.device = device, .deterministic = deterministic, .compression = compression, .timeout_s = timeout_s}}};
      },
      nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none(), nb::arg().none());

  nb::class_<weft::Request>{module, "Request"}
      .def("is_done", &weft::Request::is_done)
      .def("wait", &weft::Request::wait, Unlocked{});
  nb::class_<MoeByName>{module, "Moe"}
      .def(nb::init<>())
      .def("sizes", &MoeByName::sizes)
      .def("close", &MoeByName::close, Unlocked{});
  nb::class_<Communicator>{module, "Communicator"}
      .def("rank", [](const Communicator& self) { return self.comm.rank(); })
      .def("size", [](const Communicator& self) { return self.comm.size(); })
      .def("run", &Communicator::run, nb::arg(), nb::arg(), nb::arg(), nb::arg().none() = nb::none(), Unlocked{})
      .def("all_reduce_rms_norm", &Communicator::all_reduce_rms_norm, Unlocked{})
      .def("call_moe", &Communicator::call_moe, Unlocked{})
      .def(
          "split",
          [](Communicator& self, int colour, int key) {
            const auto turn = self.take_turn();
            auto part = self.comm.split(colour, key);
            return part ? new Communicator{std::move(*part)} : nullptr;
          },
          Unlocked{})
      .def(
          "shrink",
          [](Communicator& self, const std::vector<int>& excluded) {
            const auto turn = self.take_turn();
            return new Communicator{self.comm.shrink(excluded)};
          },
          Unlocked{})
      .def(
          "shrink_to_survivors",
          [](Communicator& self) {
            const auto turn = self.take_turn();
            return new Communicator{self.comm.shrink_to_survivors()};
          },
          Unlocked{})
      .def(
          "lost_ranks",
          [](Communicator& self) {
            const auto turn = self.take_turn();
            return self.comm.lost_ranks();
          },
          Unlocked{})
      .def(
          "check", [](const Communicator& self) { self.comm.check(); }, Unlocked{})
      .def("abort", [](Communicator& self) { self.comm.abort(); }, Unlocked{});
}
