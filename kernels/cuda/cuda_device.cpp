#include "kernels/cuda/cuda_device.h"

#include <algorithm>
#include <cstring>

#include "kernels/cuda/graphed_work.h"
#include "kernels/cuda/layers.h"

namespace easgd::kernels::cuda {
namespace {

class CudaEvent final : public Event {
 public:
  explicit CudaEvent(const Context& context) : context_(&context) {
    context.make_current();
    event_ = {"cudaEventCreateWithFlags", cudaEventCreateWithFlags, cudaEventDisableTiming};
  }

  void record(Stream stream) override {
    check(cudaEventRecord(event_.get(), context_->stream(stream)), "cudaEventRecord");
  }
  void precede(Stream stream) override {
    check(cudaStreamWaitEvent(context_->stream(stream), event_.get(), 0), "cudaStreamWaitEvent");
  }
  bool reached() override { return context_->reached(event_.get()); }
  void wait() override { context_->wait(event_.get()); }

 private:
  const Context* context_;
  Owned<cudaEvent_t, cudaEventDestroy> event_;
};

}  // namespace

CudaDevice::CudaDevice(int index, const Gpu& gpu, Arithmetic arithmetic)
    : context_(index, arithmetic, gpu.capability),
      name_(gpu.name),
      end_of_stream_(std::make_unique<CudaEvent>(context_)),
      squares_scratch_(context_.array<float>(kSquaresScratchSize)) {}

std::string CudaDevice::description() const {
  std::string text = name_ + (context_.precision() == Precision::kFp32   ? ", fp32"
                              : context_.precision() == Precision::kTf32 ? ", tf32"
                                                                         : ", bf16");
  if (context_.widened_convolutions == 0) return text;
  return text + ", which cuDNN lacks for " + std::to_string(context_.widened_convolutions) +
         " of the convolutions, so those use more bits";
}

void* CudaDevice::allocate(std::size_t bytes, Memory memory) {
  context_.make_current();
  if (memory == Memory::kHost) {
    void* pinned = nullptr;
    if (const char* failure = failure_of(
            cudaHostAlloc(&pinned, std::max<std::size_t>(bytes, 1), cudaHostAllocPortable))) {
      throw std::runtime_error("cannot pin " + std::to_string(bytes) +
                               " bytes of host memory: " + failure);
    }
    return std::memset(pinned, 0, bytes);
  }
  DeviceArray<std::byte> data = context_.array<std::byte>(bytes);
  clear(data.get(), bytes);
  synchronize();  // The other streams may use it next.
  return data.release();
}

void CudaDevice::release(void* data, Memory memory) noexcept {
  check_release(cudaSetDevice(context_.index()));
  check_release(cudaDeviceSynchronize());  // Enqueued work may still use it.
  check_release(memory == Memory::kHost ? cudaFreeHost(data) : cudaFree(data));
}

void CudaDevice::copy(void* to, const void* from, std::size_t bytes, Stream stream) {
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, context_.stream(stream)),
        "cudaMemcpyAsync");
}

void CudaDevice::copy_by_kernel(void* to, const void* from, std::size_t bytes, Stream stream) {
  copy_over_bus(context_.stream(stream), to, from, bytes);
}

std::unique_ptr<Event> CudaDevice::make_event() { return std::make_unique<CudaEvent>(context_); }

void CudaDevice::synchronize() {
  for (const Stream stream : {Stream::kInput, Stream::kCompute, Stream::kExchange}) {
    end_of_stream_->record(stream);
    end_of_stream_->wait();
  }
}

std::function<void()> CudaDevice::repeatable(std::function<void()> work) {
  return [graphed = std::make_shared<GraphedWork>(context_, std::move(work))] { graphed->run(); };
}

void CudaDevice::clear(void* data, std::size_t bytes) {
  check(cudaMemsetAsync(data, 0, bytes, context_.stream()), "cudaMemsetAsync");
}

void CudaDevice::condition(const GradientPass& pass) { cuda::condition(context_.stream(), pass); }

void CudaDevice::update(const Update& update) { cuda::update(context_.stream(), update); }

void CudaDevice::add_squares(const float* values, std::size_t count, double* sum) {
  cuda::add_squares(context_.stream(), values, count, sum, squares_scratch_.get());
}

std::unique_ptr<Layer> CudaDevice::make_layer(const LayerShape& shape) {
  return std::visit([&](const auto& kind) { return cuda::make_layer(context_, kind); }, shape);
}

void CudaDevice::pack_change(const PackChange& job) { cuda::pack_change(context_.stream(), job); }

void CudaDevice::gather(const Gather& gather) { cuda::gather(context_.stream(), gather); }

void CudaDevice::copy_block(const Block& block) { cuda::copy_block(context_.stream(), block); }

void CudaDevice::loss(const Loss& loss) { cuda::loss(context_.stream(), loss); }

}  // namespace easgd::kernels::cuda
