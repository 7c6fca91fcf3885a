#include <hwy/targets.h>

#include <algorithm>
#include <iostream>
#include <numeric>

#include "kernels/cpu/cpu_device.h"
#include "kernels/cpu/flat.h"
#include "kernels/dropout_mask.h"
#include "kernels/reference/reference.h"
#include "test/support/checks.h"
#include "test/support/kernel_table.h"

namespace easgd::test {
namespace {

namespace cpu = kernels::cpu;
namespace reference = kernels::reference;

void on_each_instruction_set(const std::function<void()>& check) {
  for (const auto target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    CAPTURE(cpu::instruction_set());
    check();
  }
  hwy::SetSupportedTargetsForTest(0);
}

}  // namespace

TEST_CASE("the CPU matches the reference with every instruction set", "[kernels]") {
  on_each_instruction_set([] {
    const auto device = cpu::make_device(1);
    check_updates(*device);
    check_conditioning(*device);
    check_layers(*device);
    check_norms(*device);
    check_copies(*device);
    check_packing(*device);
    check_losses(*device);
  });
}

TEST_CASE("the CPU matches the reference on several threads", "[kernels]") {
  const auto device = cpu::make_device(3);
  check_updates(*device);
  check_conditioning(*device);
  check_layers(*device);
}

TEST_CASE("a block's groups of images join up", "[kernels]") {
  for (const int threads : {1, 2}) check_large_block(*cpu::make_device(threads));
}

TEST_CASE("the CPU's bf16 stays near the reference, and is not float32", "[cpu_bf16]") {
  if (!cpu::computes_in(kernels::Precision::kBf16)) {
    std::cout << "SKIPPED: this processor has no bf16\n";
    return;
  }
  for (const int threads : {1, 3})
    check_layers(*cpu::make_device(threads, kernels::Precision::kBf16), 6e-2);
  // 257 has one bit too many for bf16.
  const kernels::Axis point{1, 1, 1, 1, 0};
  for (const kernels::LayerShape& shape :
       {kernels::LayerShape(kernels::Dense{32, 32, 32, false}),
        kernels::LayerShape(kernels::Conv2d{32, point, point, 32, 32, false})}) {
    const std::vector<float> inputs(1024, 257);
    const std::vector<float> ones(1024, 1);
    std::vector<float> outputs(1024);
    cpu::make_device(1, kernels::Precision::kBf16)
        ->make_layer(shape)
        ->forward({inputs.data(), outputs.data(), ones.data(), ones.data()});
    CHECK(outputs.back() == 32 * 256 + 1);
  }
}

TEST_CASE("the host's flat kernels match the reference and stay in bounds", "[kernels]") {
  on_each_instruction_set([] {
    for (const std::size_t count : {0, 1, 15, 16, 17, 255}) {
      CAPTURE(count);
      // The operands start one cell in, and are followed by cells that must not change.
      std::vector<float> center = random_floats(count + 20, 1);
      std::vector<float> local = random_floats(count + 20, 2);
      std::vector<float> plain_center = center;
      std::vector<float> plain_local = local;
      const auto compare = [&] {
        check_close(center, plain_center, 1e-7);
        check_close(local, plain_local, 1e-7);
      };
      cpu::elastic_pull(&center[1], &local[1], 0.3F, count);
      reference::elastic_pull(&plain_center[1], &plain_local[1], 0.3F, count);
      compare();
      cpu::mix(&center[1], 0.5F, &local[1], -2, count);
      reference::mix(&plain_center[1], 0.5F, &plain_local[1], -2, count);
      compare();
      CHECK(cpu::all_within(&center[1], count, 9));
      for (const float wild : {-9.5F, INFINITY, NAN, -NAN}) {
        for (const std::size_t at : {std::size_t{0}, count, count + 1}) {
          std::vector<float> spoilt = center;
          spoilt[at] = wild;
          CHECK(cpu::all_within(&spoilt[1], count, 9) == (at == 0 || at > count));
        }
      }
      std::vector<std::uint8_t> bytes(count + 2);
      std::iota(bytes.begin(), bytes.end(), 0);
      cpu::scale_bytes(&local[1], &bytes[1], 0.5F, count);
      reference::scale_bytes(&plain_local[1], &bytes[1], 0.5F, count);
      compare();
      cpu::scale_floats(&local[1], &center[1], -3, count);
      reference::scale_floats(&plain_local[1], &center[1], -3, count);
      compare();
      if (count > 0) local[count] = plain_local[count] = local[1] = plain_local[1] = NAN;
      cpu::standardize(&local[1], &center[1], &center[2], count);
      reference::standardize(&plain_local[1], &center[1], &center[2], count);
      compare();
    }
  });
}

TEST_CASE("dropout keeps the right share, and another set with each key", "[kernels]") {
  const std::uint32_t threshold = kernels::dropout_threshold(0.25F);
  int kept = 0;
  int kept_twice = 0;
  for (std::uint32_t cell = 0; cell < 100000; ++cell) {
    const bool first = kernels::dropout_keeps(0x1234567800000001, cell, threshold);
    kept += first ? 1 : 0;
    kept_twice += first && kernels::dropout_keeps(0x1234567900000001, cell, threshold) ? 1 : 0;
  }
  CHECK(std::abs(kept - 75000) < 500);
  CHECK(std::abs(kept_twice - 56250) < 600);
}

}  // namespace easgd::test
