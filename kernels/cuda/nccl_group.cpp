#include <nccl.h>

#include <thread>
#include <utility>

#include "kernels/cuda/cuda_device.h"

namespace easgd::kernels::cuda {

template <>
const char* failure_of(ncclResult_t status) {
  return status == ncclSuccess || status == ncclInProgress ? nullptr : ncclGetErrorString(status);
}

namespace {

using Clock = std::chrono::steady_clock;

/// One thread drives every rank. The communicators do not block, so that each wait can have a
/// deadline; and their work stays outside graphs, where it could deadlock.
class NcclGroup final : public Collective {
 public:
  NcclGroup(std::span<Device* const> devices, std::chrono::milliseconds deadline)
      : deadline_(deadline), communicators_(devices.size()) {
    for (Device* device : devices)
      contexts_.push_back(&static_cast<CudaDevice*>(device)->context());
    ncclUniqueId id;
    check(ncclGetUniqueId(&id), "ncclGetUniqueId");
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    on_every_rank("joining the GPUs with NCCL", [&](std::size_t rank, cudaStream_t /*stream*/) {
      return ncclCommInitRankConfig(&communicators_[rank], static_cast<int>(devices.size()), id,
                                    static_cast<int>(rank), &config);
    });
    for (Context* context : contexts_) {
      context->watchdog = [this](Clock::duration waited) { guard([&] { poll(waited); }); };
    }
  }

  ~NcclGroup() override {
    for (Context* context : contexts_) context->watchdog = nullptr;
    abort();
  }

  void average(std::span<float* const> arrays, std::size_t count) override {
    on_every_rank("ncclAllReduce", [&](std::size_t rank, cudaStream_t stream) {
      return ncclAllReduce(arrays[rank], arrays[rank], count, ncclFloat, ncclAvg,
                           communicators_[rank], stream);
    });
  }

  void broadcast(std::span<float* const> arrays, std::size_t count) override {
    on_every_rank("ncclBroadcast", [&](std::size_t rank, cudaStream_t stream) {
      return ncclBroadcast(arrays[rank], arrays[rank], count, ncclFloat, 0, communicators_[rank],
                           stream);
    });
  }

 private:
  /// Returns once the operation is in every rank's stream, so that later kernels follow it.
  template <class Call>
  void on_every_rank(const char* name, const Call& call) {
    guard([&] {
      check(ncclGroupStart(), "ncclGroupStart");
      ncclResult_t status = ncclSuccess;
      for (std::size_t rank = 0; rank < contexts_.size() && failure_of(status) == nullptr; ++rank) {
        status = call(rank, contexts_[rank]->stream());
      }
      const ncclResult_t ended = ncclGroupEnd();
      check(status, name);
      check(ended, name);
      for (const auto start = Clock::now(); !poll(Clock::now() - start);) std::this_thread::yield();
    });
  }

  /// Whether NCCL has finished all calls so far. Throws if a rank has failed or time is up.
  bool poll(Clock::duration waited) const {
    bool idle = true;
    for (std::size_t rank = 0; rank < contexts_.size(); ++rank) {
      ncclResult_t state = ncclSuccess;
      check(ncclCommGetAsyncError(communicators_[rank], &state), "ncclCommGetAsyncError");
      if (const char* failure = failure_of(state)) {
        throw std::runtime_error("NCCL failed on GPU " + std::to_string(contexts_[rank]->index()) +
                                 ": " + failure);
      }
      idle = idle && state == ncclSuccess;
    }
    if (waited > deadline_) {
      throw std::runtime_error("a GPU of the group has not answered for " +
                               std::to_string(deadline_.count() / 1000) +
                               " s; check it with nvidia-smi, or raise network.timeout_seconds");
    }
    return idle;
  }

  /// Any failure ends the whole group, which frees the ranks that wait for the failed one.
  template <class Action>
  void guard(const Action& action) {
    if (aborted_) throw std::runtime_error("the group of GPUs has failed");
    try {
      action();
    } catch (const std::exception&) {
      abort();
      throw;
    }
  }

  void abort() noexcept {
    if (std::exchange(aborted_, true)) return;
    // As a group, because one rank's abort may wait for kernels that wait for the others.
    check_release(ncclGroupStart());
    for (ncclComm_t communicator : communicators_) {
      if (communicator != nullptr) check_release(ncclCommAbort(communicator));
    }
    check_release(ncclGroupEnd());
  }

  std::chrono::milliseconds deadline_;
  std::vector<Context*> contexts_;
  std::vector<ncclComm_t> communicators_;
  bool aborted_ = false;
};

}  // namespace

std::unique_ptr<Collective> make_nccl_group(std::span<Device* const> devices,
                                            std::chrono::milliseconds deadline) {
  return std::make_unique<NcclGroup>(devices, deadline);
}

}  // namespace easgd::kernels::cuda
