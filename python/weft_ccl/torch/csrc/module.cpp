// The extension that `_build.py` compiles against the installed PyTorch. Its parts are headers, because each further
// source would parse PyTorch's headers again, and the user waits for that.

#include <pybind11/chrono.h>
#include <pybind11/stl.h>
#include <torch/csrc/utils/pybind.h>

#include "backend.h"
#include "moe.h"
#include "norm.h"

namespace weft::pytorch {
namespace {

namespace py = pybind11;

c10::intrusive_ptr<Backend> join(const std::string& id_bytes, int rank, int size, Milliseconds timeout, bool has_gpu) {
  UniqueId id{};
  id_bytes.copy(id.bytes.data(), id.bytes.size());
  c10::intrusive_ptr<Backend> made;
  Status{timeout}.run([&] {
    Communicator communicator{id, rank, size, Group::options(CommunicatorOptions::no_device, timeout)};
    made = c10::make_intrusive<Backend>(std::move(communicator), timeout, has_gpu);
  });
  return made;
}

/// PyTorch's translation of its errors applies only to its own functions.
void translate(std::exception_ptr thrown) {
  try {
    std::rethrow_exception(std::move(thrown));
  } catch (const c10::DistBackendError& error) {
    PyErr_SetString(py::module_::import("torch.distributed").attr("DistBackendError").ptr(),
                    error.what_without_backtrace());
  } catch (const c10::ValueError& error) {
    PyErr_SetString(PyExc_ValueError, error.what_without_backtrace());
  }
}

void define(py::module_& module) {
  using Unlocked = py::call_guard<py::gil_scoped_release>;
  py::register_local_exception_translator(translate);

  find_stream_handle = [](const c10::Stream& stream) {
    const py::gil_scoped_acquire gil;
    const py::object handle =
        py::module_::import("weft_ccl.torch._extension")
            .attr("stream_handle")(stream.id(), stream.device_index(), static_cast<int>(stream.device_type()));
    return PyLong_AsVoidPtr(handle.ptr());
  };

  if (py::hasattr(py::type::of<c10d::Backend>(), "Options")) {  // not in PyTorch 2.4
    py::class_<Backend::Options, c10d::Backend::Options, c10::intrusive_ptr<Backend::Options>>{module, "Options"}.def(
        "__deepcopy__", [](const Backend::Options& self, const py::dict&) { return self.clone(); });
  }

  py::class_<MoeByName>{module, "Moe", py::module_local()}
      .def(py::init<>())
      .def("sizes", &MoeByName::sizes)
      .def("close", &MoeByName::close, Unlocked{});

  py::class_<Backend, c10d::Backend, c10::intrusive_ptr<Backend>>{module, "Backend"}
      .def_property_readonly("options", &Backend::getBackendOptions)
      .def("_set_default_timeout", &Backend::setTimeout, Unlocked{})
      .def("abort", &Backend::abort, Unlocked{})
      // PyTorch calls this on the ranks that a new group leaves out. Weft's new groups need only their members.
      .def("perform_nocolor_split", [](Backend&, const py::object&) {})
      .def(
          "_all_reduce_rms_norm",
          [](Backend& self, const Tensors& tensors, float epsilon, int quantization) {
            self.run_now(all_reduce_rms_norm(tensors, epsilon, static_cast<Quantization>(quantization)));
          },
          Unlocked{})
      .def(
          "_call_moe",
          [](Backend& self, MoeByName& moe, at::Device device, const std::string& member,
             const MoeByName::Fields& fields,
             const std::vector<int>& table) { self.run_now(moe_call(moe, device, member, fields, table)); },
          Unlocked{});

  module.def("join", join, Unlocked{});
  module.def(
      "abort_blocked_groups",
      [](std::int64_t microseconds) {
        Groups::all().abort_blocked_since(WallClock::time_point{std::chrono::microseconds{microseconds}});
      },
      Unlocked{});
  module.def("close_groups", [](Milliseconds time_for_gpu) { Groups::all().close(time_for_gpu); }, Unlocked{});
}

}  // namespace
}  // namespace weft::pytorch

PYBIND11_MODULE(_c10d, module) { weft::pytorch::define(module); }
