#pragma once

#include <cuda_runtime_api.h>

#include <cstdio>
#include <memory>
#include <stdexcept>
#include <string>
#include <type_traits>

namespace easgd::kernels::cuda {

/// Null for success. Each library's status type has one, beside the code that uses it.
template <class Status>
const char* failure_of(Status status);

template <>
inline const char* failure_of(cudaError_t status) {
  return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}

template <class Status>
void check(Status status, const char* call) {
  if (const char* failure = failure_of(status)) {
    throw std::runtime_error(std::string(call) + " failed: " + failure);
  }
}

/// For destructors, which cannot throw. Only the first is shown, since the rest follow from it.
template <class Status>
void check_release(Status status) noexcept {
  static bool shown = false;
  if (const char* failure = failure_of(status); failure != nullptr && !shown) {
    shown = true;
    std::fprintf(stderr, "warning: releasing a GPU resource failed: %s\n", failure);
  }
}

template <auto Destroy>
struct Destroyer {
  template <class T>
  void operator()(T* handle) const {
    check_release(Destroy(handle));
  }
};

/// Owns a library's handle.
template <class Handle, auto Destroy>
class Owned : public std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<Destroy>> {
 public:
  Owned() = default;
  /// Calls create(&handle, arguments...).
  template <class Create, class... Arguments>
  Owned(const char* call, Create create, Arguments... arguments) {
    Handle handle = nullptr;
    check(create(&handle, arguments...), call);
    this->reset(handle);
  }
};

}  // namespace easgd::kernels::cuda
