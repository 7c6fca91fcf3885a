#include <cstring>
#include <map>

#include "test/cuda/stand_in/stand_in.h"

using namespace stand_in;  // NOLINT(google-build-using-namespace)

struct CUevent_st {
  int device = 0;
  std::shared_ptr<Operation> mark;
  int queries = 0;
};

struct CUgraph_st {
  std::vector<std::function<void()>> work;
};

struct CUgraphExec_st : CUgraph_st {};

namespace {

std::map<const char*, std::size_t>& pinned() {
  static auto* ranges = new std::map<const char*, std::size_t>;
  return *ranges;
}

bool is_pageable(const void* data) {
  const auto* start = static_cast<const char*>(data);
  auto range = pinned().upper_bound(start);
  if (device_at(data) >= 0) return false;
  if (range == pinned().begin()) return true;
  --range;
  return start >= range->first + range->second;
}

int device_count() { return std::stoi(setting("STAND_IN_GPUS", "2")); }

void require_no_capture() {
  require(!any_stream_captures(), "memory was allocated or freed during a capture");
}

template <class T>
cudaError_t dispose(T* handle) {
  delete handle;
  return cudaSuccess;
}

template <class T, class Value>
cudaError_t give(T* out, Value value) {
  *out = value;
  return cudaSuccess;
}

}  // namespace

const char* cudaGetErrorString(cudaError_t /*error*/) { return "an error of the stand-in"; }
cudaError_t cudaGetLastError() { return cudaSuccess; }

cudaError_t cudaGetDeviceCount(int* count) {
  return device_count() == 0 ? cudaErrorNoDevice : give(count, device_count());
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* prop, int device) {
  *prop = {.name = "CPU stand-in, not a GPU", .totalGlobalMem = total_bytes(), .major = 8};
  return device < device_count() ? cudaSuccess : cudaErrorInvalidDevice;
}

cudaError_t cudaSetDevice(int device) {
  return device < device_count() ? give(&current_device(), device) : cudaErrorInvalidDevice;
}

cudaError_t cudaDeviceSynchronize() {
  note("wait: device");
  finish_device(current_device());
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** devPtr, size_t size) {
  require_no_capture();
  *devPtr = allocate(current_device(), size);
  return *devPtr != nullptr ? cudaSuccess : cudaErrorMemoryAllocation;
}

cudaError_t cudaFree(void* devPtr) {
  require_no_capture();
  finish_device(device_at(devPtr));
  release(devPtr);
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  *free = free_bytes(current_device());
  return give(total, total_bytes());
}

cudaError_t cudaHostAlloc(void** pHost, size_t size, unsigned int /*flags*/) {
  require_no_capture();
  if (::posix_memalign(pHost, 256, size) != 0) return cudaErrorMemoryAllocation;
  pinned()[static_cast<char*>(std::memset(*pHost, 0xff, size))] = size;
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* ptr) {
  require(pinned().erase(static_cast<char*>(ptr)) == 1,
          "cudaFreeHost of memory that is not pinned");
  std::free(ptr);
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* devPtr, int value, size_t count, cudaStream_t stream) {
  require_allocated(stream->device, devPtr, count);
  enqueue(stream, [=] { std::memset(devPtr, value, count); });
  return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void* dst, const void* src, size_t count, cudaMemcpyKind /*kind*/,
                            cudaStream_t stream) {
  for (const void* end : {static_cast<const void*>(dst), src}) {
    if (device_at(end) >= 0) require_allocated(stream->device, end, count);
  }
  const auto copy = enqueue(stream, [=] { std::memcpy(dst, src, count); });
  if (is_pageable(dst) || is_pageable(src)) {
    note("wait: pageable copy");
    require(copy != nullptr, "pageable memory was copied during a capture");
    finish(*copy);
  }
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* pStream, unsigned int flags) {
  require(flags == cudaStreamNonBlocking, "a stream would synchronise with the legacy stream");
  return give(pStream, make_stream());
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  destroy_stream(stream);
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned int /*flags*/) {
  return give(event, new CUevent_st{current_device()});
}

cudaError_t cudaEventDestroy(cudaEvent_t event) { return dispose(event); }

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  if (event->device != stream->device) return cudaErrorInvalidResourceHandle;
  return give(event, CUevent_st{event->device, enqueue(stream, {})});
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned int /*flags*/) {
  if (event->mark) enqueue(stream, {}, {event->mark});
  return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  constexpr int kPatience = 4;  // Even the lazy schedule gets there for a host that keeps asking.
  let_time_pass();
  const bool done = !event->mark || event->mark->done ||
                    (++event->queries > kPatience && try_finish(*event->mark));
  return done ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  note("wait: event");
  if (event->mark) finish(*event->mark);
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  if (stream->capture) return cudaErrorIllegalState;
  stream->capture = std::make_unique<std::vector<std::function<void()>>>();
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* pGraph) {
  const auto captured = std::move(stream->capture);
  return captured ? give(pGraph, new CUgraph_st{*captured}) : cudaErrorIllegalState;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* pGraphExec, cudaGraph_t graph,
                                          unsigned long long /*flags*/) {
  return give(pGraphExec, new CUgraphExec_st{*graph});
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream) {
  require(stream->device == current_device(), "a graph was launched on another device's stream");
  note("graph launch");
  for (const auto& work : graphExec->work) enqueue(stream, work);
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return dispose(graph); }
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graphExec) { return dispose(graphExec); }
