#include "python/bindings/dlpack.h"

#include <fmt/format.h>

#include "python/bindings/stream.h"
#include "python/bindings/values.h"
#include "winnow/device_scope.h"

namespace winnow::python {
namespace {

using namespace nb::literals;

constexpr std::pair<DType, DLDataTypeCode> kTypeCodes[] = {
    {DType::kFloat16, kDLFloat},
    {DType::kFloat32, kDLFloat},
    {DType::kFloat64, kDLFloat},
    {DType::kBFloat16, kDLBfloat},
    {DType::kBool, kDLBool},
    {DType::kInt8, kDLInt},
    {DType::kInt16, kDLInt},
    {DType::kInt32, kDLInt},
    {DType::kInt64, kDLInt},
    {DType::kUint8, kDLUInt},
    {DType::kUint16, kDLUInt},
    {DType::kUint32, kDLUInt},
    {DType::kUint64, kDLUInt},
    {DType::kComplex64, kDLComplex},
    {DType::kComplex128, kDLComplex},
    {DType::kFloat8E4M3FN, kDLFloat8_e4m3fn},
    {DType::kFloat8E4M3FNUZ, kDLFloat8_e4m3fnuz},
    {DType::kFloat8E5M2, kDLFloat8_e5m2},
    {DType::kFloat8E5M2FNUZ, kDLFloat8_e5m2fnuz},
    {DType::kFloat8E8M0, kDLFloat8_e8m0fnu}};

template <typename Managed>
constexpr bool kVersioned = std::is_same_v<Managed, DLManagedTensorVersioned>;
template <typename Managed>
constexpr const char* kName = kVersioned<Managed> ? "dltensor_versioned" : "dltensor";
template <typename Managed>
constexpr const char* kUsedName = kVersioned<Managed> ? "used_dltensor_versioned" : "used_dltensor";

DLDataType to_dlpack(DType given) {
  for (const auto& [type, code] : kTypeCodes)
    if (type == given)
      return {static_cast<std::uint8_t>(code), static_cast<std::uint8_t>(8 * dtype_size(type)), 1};
  raise_error("NotShareable", fmt::format("{} cannot go through DLPack", dtype_name(given)));
}

struct Imported {
  Tensor start;                       // As if it were dense.
  std::vector<std::int64_t> strides;  // In bytes. Empty if it is dense.
  DLDevice device;
  std::uint64_t flags = 0;
};

template <typename Managed>
Imported consume(nb::handle capsule) {
  auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule.ptr(), kName<Managed>));
  if (managed == nullptr) throw nb::python_error();
  Imported imported;
  if constexpr (kVersioned<Managed>) {
    if (managed->version.major != DLPACK_MAJOR_VERSION)
      throw InvalidArgument(fmt::format("DLPack {} is unsupported", managed->version.major));
    imported.flags = managed->flags;
  }
  PyCapsule_SetName(capsule.ptr(), kUsedName<Managed>);
  const std::shared_ptr<void> owner(managed, [](Managed* done) {
    if (done->deleter != nullptr) done->deleter(done);
  });
  const DLTensor& given = managed->dl_tensor;
  imported.device = given.device;
  imported.start = Tensor(from_dlpack(given.dtype), {given.shape, given.shape + given.ndim},
                          static_cast<char*>(given.data) + given.byte_offset, owner);
  if (is_dense(given)) return imported;
  for (int axis = 0; axis < given.ndim; ++axis)
    imported.strides.push_back(given.strides[axis] * dtype_size(imported.start.type()));
  return imported;
}

Imported import(nb::handle object, nb::handle stream) {
  nb::object capsule;
  try {
    capsule = object.attr("__dlpack__")(
        "stream"_a = stream,
        "max_version"_a = nb::make_tuple(DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_TypeError)) throw;
    capsule = object.attr("__dlpack__")("stream"_a = stream);  // A producer from before 1.0.
  }
  return PyCapsule_IsValid(capsule.ptr(), kName<DLManagedTensorVersioned>)
             ? consume<DLManagedTensorVersioned>(capsule)
             : consume<DLManagedTensor>(capsule);
}

template <typename Managed>
nb::object make_capsule(const CudaTensor& tensor, int gpu) {
  struct Exported {
    CudaTensor tensor;
    std::vector<std::int64_t> strides;
    Managed managed{};
  };
  const DLDataType type = to_dlpack(tensor.type);
  const int rank = static_cast<int>(tensor.extents.size());
  auto* exported = new Exported{tensor, std::vector<std::int64_t>(rank, 1)};
  for (int axis = rank - 1; axis > 0; --axis)
    exported->strides[axis - 1] = exported->strides[axis] * tensor.extents[axis];
  Managed& managed = exported->managed;
  managed.dl_tensor = {tensor.data,
                       {kDLCUDA, gpu},
                       rank,
                       type,
                       exported->tensor.extents.data(),
                       exported->strides.data(),
                       0};
  managed.manager_ctx = exported;
  managed.deleter = [](Managed* done) { delete static_cast<Exported*>(done->manager_ctx); };
  if constexpr (kVersioned<Managed>) managed.version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION};
  return nb::steal(PyCapsule_New(&managed, kName<Managed>, [](PyObject* capsule) {
    if (!PyCapsule_IsValid(capsule, kName<Managed>)) return;  // A consumer took it over.
    auto* unused = static_cast<Managed*>(PyCapsule_GetPointer(capsule, kName<Managed>));
    unused->deleter(unused);
  }));
}

}  // namespace

DType from_dlpack(DLDataType given) {
  for (const auto& [type, code] : kTypeCodes)
    if (code == given.code && given.bits == 8 * dtype_size(type) && given.lanes == 1) return type;
  throw InvalidArgument(fmt::format("DLPack type code {} with {} bits and {} lanes is unsupported",
                                    given.code, given.bits, given.lanes));
}

bool is_dense(const DLTensor& tensor) {
  if (tensor.strides == nullptr || std::count(tensor.shape, tensor.shape + tensor.ndim, 0) > 0)
    return true;
  for (std::int64_t axis = tensor.ndim, step = 1; axis-- > 0; step *= tensor.shape[axis])
    if (tensor.shape[axis] != 1 && tensor.strides[axis] != step) return false;
  return true;
}

std::optional<int> gpu_of(nb::handle object) {
  if (is_array(object) || !nb::hasattr(object, "__dlpack_device__")) return std::nullopt;
  const nb::object device = object.attr("__dlpack_device__")();
  const int kind = nb::cast<int>(nb::int_(device[0]));
  if (kind != kDLCUDA && kind != kDLCUDAManaged) return std::nullopt;
  return nb::cast<int>(device[1]);
}

Tensor import_host_tensor(nb::handle object) {
  const Imported imported = import(object, nb::none());
  const DLDeviceType kind = imported.device.device_type;
  if (kind != kDLCPU && kind != kDLCUDAHost)
    throw InvalidArgument(
        fmt::format("expected host memory, but got DLPack device type {}", static_cast<int>(kind)));
  const Tensor& start = imported.start;
  if (!imported.strides.empty()) return dense(start, imported.strides);
  const bool aligned =
      reinterpret_cast<std::uintptr_t>(start.data()) % dtype_size(start.type()) == 0;
  return aligned ? start : start.clone();
}

CudaTensor import_cuda_tensor(nb::handle object, int gpu, CudaStream stream, Access access) {
  const std::optional<int> found = gpu_of(object);
  if (!found)
    throw InvalidArgument(
        fmt::format("expected a CUDA tensor, but got {}", nb::inst_name(object).c_str()));
  if (*found != gpu)
    throw InvalidArgument(fmt::format("the tensor is on GPU {}, but the session runs on {}", *found,
                                      gpu < 0 ? "the CPU" : fmt::format("GPU {}", gpu)));
  // A producer takes the stream for one of the current device, and PyTorch refuses any other.
  const DeviceScope scope(gpu);
  Imported imported = import(object, nb::int_(number_of(stream)));
  if (!imported.strides.empty()) throw InvalidArgument("a CUDA tensor must be contiguous");
  constexpr std::uint64_t kUnwritable =
      DLPACK_FLAG_BITMASK_READ_ONLY | DLPACK_FLAG_BITMASK_IS_COPIED;
  if (access == Access::kWrite && (imported.flags & kUnwritable) != 0)
    throw InvalidArgument("the tensor is read-only");
  Tensor& start = imported.start;
  return {start.type(), start.extents(), start.mutable_data(), start.owner()};
}

nb::object export_cuda_tensor(const CudaTensor& tensor, int gpu, bool versioned) {
  return versioned ? make_capsule<DLManagedTensorVersioned>(tensor, gpu)
                   : make_capsule<DLManagedTensor>(tensor, gpu);
}

}  // namespace winnow::python
