#include "kernels/cpu/cpu_device.h"

#if defined(__x86_64__)
#include <pmmintrin.h>
#endif

#include "kernels/cpu/elementwise.h"
#include "kernels/cpu/few_bits.h"
#include "kernels/cpu/flat.h"
#include "kernels/cpu/layers.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/primitive.h"
#include "kernels/host_device.h"

namespace easgd::kernels::cpu {
namespace {

class CpuDevice final : public HostDevice {
 public:
  CpuDevice(int threads, Precision precision) : threads_(threads), precision_(precision) {}

  std::string description() const override {
    return std::string("CPU, ") + instruction_set() + ", " + std::to_string(threads_) +
           (threads_ == 1 ? " thread" : " threads") +
           (precision_ == Precision::kBf16 ? ", bf16" : "");
  }
  bool shares_host_memory() const override { return true; }

  void condition(const GradientPass& pass) override {
    in_parts(pass.count, [&](auto begin, auto end) { cpu::condition(pass, begin, end); });
  }
  void update(const Update& update) override {
    if (update.rows.uses != nullptr) return update_rows(update);
    in_parts(update.count, [&](auto begin, auto end) { cpu::update(update, begin, end); });
  }
  void add_squares(const float* values, std::size_t count, double* sum) override {
    *sum += sum_of_squares(values, count);
  }
  std::unique_ptr<Layer> make_layer(const LayerShape& shape) override {
    const auto make = [&](const auto& kind) {
      if constexpr (requires { cpu::make_layer(kind); }) {
        return cpu::make_layer(kind);
      } else {
        return cpu::make_layer(kind, precision_);
      }
    };
    return std::visit(make, shape);
  }
  void pack_change(const PackChange& job) override {
    cpu::pack_change(job.packing, job.words, job.values, job.base, job.base, job.count);
  }
  void gather(const Gather& gather) override {
    const std::size_t width = gather.rows.width;
    for (const RowUse use : std::span(gather.rows.uses, gather.count))
      std::copy_n(gather.table + use.row * width, width, gather.out + use.position * width);
  }

  void copy_block(const Block& b) override {
    for (std::size_t row = 0; row < b.rows; ++row) {
      const float* from = b.from + row * b.from_stride;
      float* to = b.to + row * b.to_stride;
      in_parts(b.columns, [&](std::size_t begin, std::size_t end) {
        if (b.add) return mix(to + begin, 1, from + begin, 1, end - begin);
        std::copy(from + begin, from + end, to + begin);
      });
    }
  }

  void loss(const Loss& loss) override { cpu::loss(loss); }

 private:
  template <class Body>
  void in_parts(std::size_t count, const Body& body) const {
    threads_ == 1 ? body(std::size_t{0}, count) : in_parallel(count, body);
  }

  int threads_;
  Precision precision_;
};

}  // namespace

bool computes_in(Precision precision) {
  // Each of oneDNN's instruction sets has the bits of those that it includes.
  const auto needed = static_cast<unsigned>(dnnl::cpu_isa::avx512_core_bf16);
  return precision == Precision::kFp32 ||
         (precision == Precision::kBf16 &&
          (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & needed) == needed);
}

std::unique_ptr<Device> make_device(int threads, Precision precision) {
  omp_set_num_threads(threads);
#if defined(__x86_64__)
#pragma omp parallel
  _mm_setcsr(_mm_getcsr() | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON);
#endif
  return std::make_unique<CpuDevice>(threads,
                                     computes_in(precision) ? precision : Precision::kFp32);
}

std::unique_ptr<Device> make_embedded_device() {
  return std::make_unique<CpuDevice>(1, Precision::kFp32);
}

}  // namespace easgd::kernels::cpu
