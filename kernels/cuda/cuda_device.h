#pragma once

#include "kernels/cuda/context.h"

namespace easgd::kernels::cuda {

class CudaDevice final : public Device {
 public:
  CudaDevice(int index, const Gpu& gpu, Arithmetic arithmetic);

  Context& context() { return context_; }

  std::string description() const override;
  bool shares_host_memory() const override { return false; }
  void* allocate(std::size_t bytes, Memory memory) override;
  void release(void* data, Memory memory) noexcept override;
  void copy(void* to, const void* from, std::size_t bytes, Stream stream) override;
  void copy_by_kernel(void* to, const void* from, std::size_t bytes, Stream stream) override;
  std::unique_ptr<Event> make_event() override;
  std::unique_ptr<Timer> make_timer() override { return std::make_unique<CudaTimer>(context_); }
  std::unique_ptr<SampleStore> store(const Samples& samples) override;  // In sample_store.cpp.
  void synchronize() override;
  std::function<void()> repeatable(std::function<void()> work) override;

  void* native_stream() override { return context_.stream(); }

  void clear(void* data, std::size_t bytes) override;
  void condition(const GradientPass& pass) override;
  void update(const Update& update) override;
  void add_squares(const float* values, std::size_t count, double* sum) override;
  std::unique_ptr<Layer> make_layer(const LayerShape& shape) override;
  void pack_change(const PackChange& job) override;
  void gather(const Gather& gather) override;
  void copy_block(const Block& block) override;
  void loss(const Loss& loss) override;

 private:
  Context context_;
  std::string name_;
  std::unique_ptr<Event> end_of_stream_;
  DeviceArray<float> squares_scratch_;
};

std::unique_ptr<Collective> make_nccl_group(std::span<Device* const> devices,
                                            std::chrono::milliseconds deadline);

}  // namespace easgd::kernels::cuda
