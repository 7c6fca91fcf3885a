#include "test/support/kernel_table.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "kernels/buffer.h"
#include "kernels/reference/reference.h"
#include "test/support/checks.h"

namespace easgd::test {
namespace {

using namespace kernels;  // NOLINT(google-build-using-namespace)

/// Values on a device, `shift` cells off alignment and between guards.
template <class T>
class Guarded {
 public:
  Guarded(Device& device, const std::vector<T>& values, std::size_t shift = 0)
      : device_(&device),
        begin_(kGuards + shift),
        size_(values.size()),
        cells_(device, begin_ + size_ + kGuards) {
    std::fill(cells_.host().begin(), cells_.host().end(), kGuard);
    std::copy(values.begin(), values.end(), &cells_.host()[begin_]);
    cells_.upload(Stream::kCompute);
  }

  T* data() const { return cells_.device() + begin_; }

  /// The guards come too, so that comparing with the reference checks them.
  void append_to(std::vector<float>& out) const {
    cells_.download(Stream::kCompute);
    device_->synchronize();
    for (const T cell : cells_.host()) out.push_back(static_cast<float>(cell));
  }

 private:
  static constexpr std::size_t kGuards = 64;
  static constexpr T kGuard = 77;

  Device* device_;
  std::size_t begin_;
  std::size_t size_;
  Mirror<T> cells_;
};

template <class... T>
std::vector<float> contents(const Guarded<T>&... arrays) {
  std::vector<float> all;
  (arrays.append_to(all), ...);
  return all;
}

template <class Run>
void compare_with_reference(Device& device, double tolerance, const Run& run) {
  check_close(run(device), run(*reference::make_device()), tolerance);
}

struct LayerCase {
  const char* name;
  LayerShape shape;
  float bias_offset = 0;  ///< Below zero, it closes most ReLUs.
  float zero_share = 0;   ///< Of the inputs.
};

std::size_t product(std::initializer_list<int> sides) {
  std::size_t count = 1;
  for (const int side : sides) count *= side;
  return count;
}

Axis axis(int input, int window, int stride = 1, int pad = 0) {
  return {input, (input + 2 * pad - window) / stride + 1, window, stride, pad};
}

std::vector<LayerCase> layer_cases() {
  const Axis uneven{.input = 6, .output = 3, .window = 3, .stride = 2, .pad = 0};  // Pads after.
  const auto block = [](Conv2d conv, int window, int stride, int pad, float first, float second) {
    const MaxPool pool{conv.batch_size, axis(conv.y.output, window, stride, pad),
                       axis(conv.x.output, window, stride, pad), conv.filters};
    const std::size_t count =
        product({pool.batch_size, pool.y.output, pool.x.output, pool.channels});
    return ConvBlock{conv, pool, {Dropout{count, first, 5}, Dropout{count, second, 9}}};
  };
  return {
      {"dense of one", Dense{1, 1, 1, false}},
      {"dense", Dense{5, 19, 7, false}},
      {"dense with relu", Dense{33, 70, 17, true}},
      {"dense of whole vectors", Dense{16, 32, 64, true}},
      {"dense of wide sides", Dense{35, 33, 37, false}},
      {"dense, half closed", Dense{32, 256, 9, true}},
      {"dense, mostly closed", Dense{33, 263, 83, true}, -5},
      {"dense of sparse inputs", Dense{35, 301, 70, false}, 0, 0.6F},
      {"dense, sparse throughout", Dense{165, 290, 131, true}, -2, 0.6F},
      {"dense of empty inputs", Dense{32, 256, 64, true}, 0, 1},
      {"conv of one channel", Conv2d{3, axis(9, 3), axis(8, 3), 1, 5, true}},
      {"conv of many pixels", Conv2d{2, axis(14, 2), axis(13, 1), 2, 36, true}},
      {"conv with padding", Conv2d{2, axis(5, 3, 1, 1), axis(7, 5, 1, 2), 3, 17, false}},
      {"conv with strides", Conv2d{2, axis(9, 2, 3), axis(8, 3, 2, 1), 18, 4, true}},
      {"conv of one tap", Conv2d{1, axis(4, 1), axis(5, 1, 2), 16, 32, false}},
      {"conv padded unevenly", Conv2d{2, uneven, uneven, 2, 3, true}},
      {"conv, mostly closed", Conv2d{3, axis(6, 3), axis(7, 3), 32, 70, true}, -5},
      {"conv, closed and padded", Conv2d{2, uneven, axis(6, 5, 2, 2), 59, 5, true}, -7},
      {"block", block({3, axis(7, 2), axis(8, 3), 2, 5, true}, 2, 2, 0, 0, 0)},
      {"block that overlaps", block({2, uneven, axis(6, 2), 3, 19, false}, 3, 2, 1, 0.3F, 0.5F)},
      {"block of many channels",
       block({3, axis(4, 1), axis(7, 2), 24, 18, true}, 2, 2, 0, 0.25F, 0.5F)},
      {"pool", MaxPool{3, axis(8, 2, 2), axis(7, 2, 2), 5}},
      {"pool that tiles", MaxPool{2, axis(4, 2, 2), axis(9, 3, 3), 35}},
      {"pool that overlaps", MaxPool{2, axis(7, 3, 2, 1), axis(6, 2, 1), 19}},
      {"pool with gaps", MaxPool{1, axis(9, 2, 3), axis(9, 1, 2), 4}},
      {"pool padded unevenly", MaxPool{2, uneven, uneven, 16}},
      {"average", AveragePool{3, axis(8, 2, 2), axis(7, 2, 2), 5}},
      {"average that overlaps", AveragePool{2, axis(7, 3, 2, 1), axis(6, 2, 1), 19}},
      {"average with gaps", AveragePool{1, axis(9, 2, 3), axis(9, 1, 2), 4}},
      {"average padded unevenly", AveragePool{2, uneven, uneven, 16}},
      {"average of everything", AveragePool{3, axis(5, 5), axis(4, 4), 9}},
      {"sigmoid", Activation{131, Curve::kSigmoid, 0}},
      {"tanh", Activation{131, Curve::kTanh, 0}},
      {"gelu", Activation{131, Curve::kGelu, 0}},
      {"silu", Activation{131, Curve::kSilu, 0}},
      {"elu", Activation{131, Curve::kElu, 0}},
      {"leaky relu", Activation{131, Curve::kLeakyRelu, 0.2F}},
      {"batch norm", BatchNorm{7, 5, 1e-3F, 0.8F, true}},
      {"batch norm of many rows", BatchNorm{261, 35, 1e-5F, 0.9F, true}},
      {"batch norm in use", BatchNorm{3, 19, 0.1F, 0.9F, false}},
      {"layer norm", LayerNorm{5, 7, 1e-3F}},
      {"layer norm of long rows", LayerNorm{3, 75, 1e-5F}},
      {"embedding", Embedding{21, 1, 16, false}},
      {"sum of bags", Embedding{9, 3, 1, false}},
      {"mean of bags", Embedding{11, 2, 19, true}},
      {"weighted sum of bags", Embedding{9, 3, 5, false, true}},
      {"weighted mean of bags", Embedding{11, 4, 19, true, true}},
      {"dot", PairwiseDots{9, 2, 37}},
      {"factorization machine", PairwiseDots{5, 7, 16}},
      {"multiply", Multiply{7, 19}},
      {"relu of one", Relu{1}},
      {"relu", Relu{1027}},
      {"relu over threads", Relu{70001}},
      {"dropout of nothing", Dropout{35, 0, 1}},
      {"dropout", Dropout{1027, 0.3F, 0xfedcba9876543210}},
      {"dropout over threads", Dropout{70001, 0.5F, 3}}};
}

struct Sizes {
  std::size_t input = 0;
  std::size_t output = 0;
  std::size_t weight = 0;
  std::size_t bias = 0;
  std::size_t ids = 0;
  std::size_t weight_gradient = weight;
};

constexpr int kTableRows = 6;

Sizes sizes_of(const Dense& s) {
  return {product({s.batch_size, s.inputs}), product({s.batch_size, s.outputs}),
          product({s.inputs, s.outputs}), product({s.outputs})};
}
template <class Pool>
Sizes sizes_of(const Pool& s) {
  return {product({s.batch_size, s.y.input, s.x.input, s.channels}),
          product({s.batch_size, s.y.output, s.x.output, s.channels})};
}
Sizes sizes_of(const Conv2d& s) {
  return {product({s.batch_size, s.y.input, s.x.input, s.channels}),
          product({s.batch_size, s.y.output, s.x.output, s.filters}),
          product({s.filters, s.y.window, s.x.window, s.channels}), product({s.filters})};
}
Sizes sizes_of(const ConvBlock& s) {
  Sizes sizes = sizes_of(s.conv);
  sizes.output = sizes_of(s.pool).output;
  return sizes;
}
Sizes sizes_of(const BatchNorm& s) {
  return {product({s.rows, s.channels}), product({s.rows, s.channels}), product({s.channels}),
          product({s.channels})};
}

Sizes sizes_of(const LayerNorm& s) { return sizes_of(BatchNorm{s.rows, s.width}); }

Sizes sizes_of(const Embedding& s) {
  return {s.weighted ? product({s.bags, s.ids_a_bag}) : 0,
          product({s.bags, s.width}),
          product({kTableRows, s.width}),
          0,
          product({s.bags, s.ids_a_bag}),
          product({s.bags, s.ids_a_bag, s.width})};
}

Sizes sizes_of(const PairwiseDots& s) {
  return {product({s.rows, s.fields, s.width}), product({s.rows})};
}
Sizes sizes_of(const Multiply& s) {
  return {product({s.rows, 2, s.width}), product({s.rows, s.width})};
}
Sizes sizes_of(const Activation& s) { return {s.count, s.count}; }
Sizes sizes_of(const Relu& s) { return {s.count, s.count}; }
Sizes sizes_of(const Dropout& s) { return {s.count, s.count}; }

/// Sixteenths. They make ties for pooling, and are exact in every precision.
std::vector<float> coarse_floats(std::size_t count, std::uint64_t seed) {
  std::vector<float> values = random_floats(count, seed);
  for (float& value : values) value = std::round(value * 16) / 16;
  return values;
}

/// Zeroes the gradient of each window whose winner, or whose ReLU, rounding could change.
void silence_close_calls(ConvBlock s, LayerTensors t, std::vector<float>& gradient) {
  std::vector<float> images(sizes_of(s.conv).output);
  t.output = images.data();
  s.conv.relu = false;
  reference::make_layer(s.conv)->forward(t);
  const auto [rows, y, x, channels] = s.pool;
  for (int i = 0; static_cast<std::size_t>(i) < gradient.size(); ++i) {
    const int pixel = i / channels;
    std::vector<float> rivals{-1e9F};
    for (int tap = 0; tap < y.window * x.window; ++tap) {
      const int down = pixel / x.output % y.output * y.stride - y.pad + tap / x.window;
      const int across = pixel % x.output * x.stride - x.pad + tap % x.window;
      if (down < 0 || down >= y.input || across < 0 || across >= x.input) continue;
      const int line = pixel / x.output / y.output * y.input + down;
      rivals.push_back(images[(line * x.input + across) * channels + i % channels]);
    }
    std::sort(rivals.begin(), rivals.end(), std::greater());
    if (std::min(rivals[0] - rivals[1], std::abs(rivals[0])) < 0.05F) gradient[i] = 0;
  }
}

/// The same for a plain convolution, whose sums a GPU rounds to bf16 before it adds the bias.
void silence_close_calls(Conv2d s, LayerTensors t, std::vector<float>& gradient) {
  std::vector<float> sums(gradient.size());
  t.output = sums.data();
  s.relu = false;
  reference::make_layer(s)->forward(t);
  for (std::size_t i = 0; i < sums.size(); ++i) {
    if (std::abs(sums[i]) < 0.05F) gradient[i] = 0;
  }
}

std::vector<float> run_layer(Device& on, const LayerCase& each, std::size_t shift, bool to_input) {
  const Sizes n = std::visit([](const auto& kind) { return sizes_of(kind); }, each.shape);
  // Products are multiples of 1/256, so no dense ReLU is a close call that rounding could turn.
  std::vector<float> biases = coarse_floats(n.bias, 3);
  for (float& value : biases) value = value / 2 + 1.0F / 512 + each.bias_offset;
  std::vector<float> inputs = coarse_floats(n.input, 1);
  const std::vector<float> draws = random_floats(n.input, 11, 0, 1);
  for (std::size_t i = 0; i < inputs.size(); ++i)
    inputs[i] *= draws[i] < each.zero_share ? 0.0F : 1.0F;
  const std::vector<float> weights = coarse_floats(n.weight, 2);
  std::vector<float> gradients = random_floats(n.output, 4);
  const LayerTensors on_host{inputs.data(), nullptr, weights.data(), biases.data()};
  if (const auto* block = std::get_if<ConvBlock>(&each.shape))
    silence_close_calls(*block, on_host, gradients);
  if (const auto* conv = std::get_if<Conv2d>(&each.shape); conv != nullptr && conv->relu)
    silence_close_calls(*conv, on_host, gradients);
  const Guarded input(on, inputs, shift);
  const Guarded weight(on, weights, shift);
  const Guarded bias(on, biases, shift);
  const Guarded output_gradient(on, gradients, shift);
  const Guarded output(on, random_floats(n.output, 5), shift);
  const Guarded input_gradient(on, random_floats(n.input, 6), shift);
  const Guarded weight_gradient(on, random_floats(n.weight_gradient, 7), shift);
  const Guarded bias_gradient(on, random_floats(n.bias, 8), shift);
  const Guarded running_mean(on, random_floats(n.bias, 9), shift);
  const Guarded running_variance(on, random_floats(n.bias, 10, -0.2, 2), shift);
  std::vector<std::uint32_t> rows(n.ids);
  for (std::uint32_t i = 0; i < n.ids; ++i)
    rows[i] = i % 7 < 2 ? Embedding::kNoId : i * i % kTableRows;
  const Guarded ids(on, rows, shift);
  const Guarded key(on, std::vector<std::uint64_t>{0x0123456789abcdef});
  const LayerTensors tensors{input.data(),
                             output.data(),
                             weight.data(),
                             bias.data(),
                             key.data(),
                             output_gradient.data(),
                             to_input || n.weight == 0 ? input_gradient.data() : nullptr,
                             weight_gradient.data(),
                             bias_gradient.data(),
                             running_mean.data(),
                             running_variance.data(),
                             ids.data()};
  const auto layer = on.make_layer(each.shape);
  layer->forward(tensors);
  const auto* norm = std::get_if<BatchNorm>(&each.shape);
  if (norm == nullptr || norm->training) layer->backward(tensors);
  return contents(input, weight, bias, output, input_gradient, weight_gradient, bias_gradient,
                  running_mean, running_variance);
}

const std::array<Rule, 10> kRules{NoRule{},
                                  Sgd{},
                                  Momentum{0.9F, false},
                                  Momentum{0.8F, true},
                                  Adagrad{},
                                  RmsProp<false>{0.8F, 0.5F, 0.01F},
                                  RmsProp<true>{0.9F, 0.4F, 0.01F},
                                  Adam{0.8F, 0.9F, 0.01F},
                                  Ftrl{0.5F, 0, 0, 0},
                                  Ftrl{0.6F, 0.3F, 0.1F, 0.05F}};

/// Each bit of `variant` is one of: apply, snapshot, misaligned, and live rates with a lookahead.
std::vector<float> run_update(Device& on, const Rule& rule, unsigned variant, std::size_t size,
                              std::size_t width = 0, const std::vector<RowUse>& uses = {}) {
  const auto has = [&](unsigned bit) { return (variant >> bit & 1U) != 0; };
  const std::size_t shift = has(2) ? 1 : 0;
  const Guarded weights(on, random_floats(size, 1), shift);
  const Guarded gradients(on, random_floats(size, 2), shift);
  const Guarded first(on, random_floats(size, 3, 0.3, 1), shift);
  const Guarded second(on, random_floats(size, 4, 0.1, 1), shift);
  const Guarded third(on, random_floats(size, 6, -0.3, 0.3), shift);
  const Guarded velocity(on, random_floats(size, 7), shift);
  const Guarded staging(on, random_floats(size, 5), shift);
  const Guarded rates(on, std::vector{0.2F, 0.03F});
  std::vector<std::uint32_t> cells;
  for (const RowUse use : uses) cells.insert(cells.end(), {use.row, use.position});
  const Guarded rows(on, cells);
  on.update({rule,
             width > 0 ? uses.size() : size,
             weights.data(),
             gradients.data(),
             {first.data(), second.data(), third.data()},
             {0.3F, 0},
             staging.data(),
             {has(0), has(1)},
             has(3) ? reinterpret_cast<const Rates*>(rates.data()) : nullptr,
             {has(3) ? velocity.data() : nullptr, 0.7F},
             {width > 0 ? reinterpret_cast<const RowUse*>(rows.data()) : nullptr, width}});
  return contents(weights, gradients, first, second, third, velocity, staging);
}

}  // namespace

void check_updates(Device& device) {
  for (const Rule& rule : kRules) {
    for (const std::size_t count : {0, 3, 17, 64, 1027}) {
      for (const unsigned variant : {0, 1, 2, 3, 7, 8, 11, 14}) {
        CAPTURE(rule.index(), count, variant);
        compare_with_reference(device, 3e-6,
                               [&](Device& on) { return run_update(on, rule, variant, count); });
      }
    }
    if (std::holds_alternative<NoRule>(rule)) continue;
    const std::vector<RowUse> uses{{0, 2}, {3, 0}, {3, 4}, {3, 5}, {6, 1}, {RowUse::kUnused, 3}};
    for (const std::size_t width : {1, 16, 261}) {
      for (const unsigned variant : {0, 12}) {
        CAPTURE(rule.index(), width, variant);
        compare_with_reference(device, 5e-6, [&](Device& on) {
          return run_update(on, rule, variant, 7 * width, width, uses);
        });
      }
    }
  }
  compare_with_reference(device, 3e-6,
                         [&](Device& on) { return run_update(on, Adagrad{}, 11, 70001); });
}

void check_conditioning(Device& device) {
  for (const std::size_t count : {0, 3, 1027, 70001}) {
    // Each bit is one of: weights, a center too, a norm over the limit, misaligned.
    for (const unsigned variant : {3, 0, 1, 4, 7, 15}) {
      if (count > 2000 && variant != 7) continue;
      CAPTURE(count, variant);
      compare_with_reference(device, 1e-6, [&](Device& on) {
        const Guarded gradients(on, random_floats(count, 1), variant / 8);
        const Guarded weights(on, random_floats(count, 2), variant / 8);
        const Guarded center(on, random_floats(count, 3), variant / 8);
        const Guarded squared_norm(on, std::vector{(variant & 4U) != 0 ? 9.0 : 0.0});
        on.condition({count, gradients.data(), variant == 4 ? 1 : 0.5F,
                      (variant & 1U) != 0 ? weights.data() : nullptr, 0.1F,
                      (variant & 2U) != 0 ? center.data() : nullptr, 0.7F, squared_norm.data(), 2});
        on.clear(center.data(), count / 2 * sizeof(float));
        return contents(gradients, weights, center);
      });
    }
  }
}

void check_norms(Device& device) {
  for (const std::size_t count : {0, 1, 255, 1027, 9001}) {
    CAPTURE(count);
    compare_with_reference(device, 1e-5, [&](Device& on) {
      const Guarded values(on, random_floats(count, 1), 1);
      const Guarded sum(on, std::vector{2.0});
      on.add_squares(values.data(), count, sum.data());
      return contents(values, sum);
    });
  }
}

void check_layers(Device& device, double tolerance) {
  for (const LayerCase& each : layer_cases()) {
    for (const bool plain : {true, false}) {
      CAPTURE(each.name, plain);
      // The libraries may need 16 bytes of alignment, which tensors with weights always have.
      const std::size_t shift = std::holds_alternative<Dense>(each.shape) ||
                                        std::holds_alternative<Conv2d>(each.shape) ||
                                        std::holds_alternative<ConvBlock>(each.shape)
                                    ? 4
                                    : 1;
      compare_with_reference(device, tolerance, [&](Device& on) {
        return run_layer(on, each, plain ? 0 : shift, plain);
      });
    }
  }
}

void check_large_block(Device& device) {
  const Conv2d conv{7, axis(33, 1), axis(32, 1), 1, 20, true};
  const MaxPool pool{7, axis(33, 2, 2), axis(32, 2, 2), 20};
  const LayerCase each{"", ConvBlock{conv, pool, {Dropout{sizes_of(pool).output, 0.5F, 1}}}};
  compare_with_reference(device, 1e-3, [&](Device& on) { return run_layer(on, each, 0, true); });
}

void check_copies(Device& device) {
  // Rows, columns, and the two strides.
  for (const auto& n :
       {std::array<std::size_t, 4>{1, 1027, 1027, 1027}, {5, 3, 7, 4}, {6, 8, 8, 20}}) {
    for (const unsigned variant : {0, 1, 3}) {
      CAPTURE(n, variant);
      compare_with_reference(device, 0, [&](Device& on) {
        const Guarded from(on, random_floats(n[0] * n[2], 1), variant / 2);
        const Guarded to(on, random_floats(n[0] * n[3], 2), variant / 2);
        on.copy_block({n[0], n[1], from.data(), n[2], to.data(), n[3], variant % 2 == 1});
        return contents(from, to);
      });
    }
  }
  for (const auto& n : {std::array<std::size_t, 2>{1, 0}, {1027, 0}, {1027, 1}, {70001, 0}}) {
    CAPTURE(n);  // A length, and a shift.
    compare_with_reference(device, 0, [&](Device& on) {
      const Guarded from(on, random_floats(n[0], 1), n[1]);
      const Guarded to(on, random_floats(n[0], 2));
      const Buffer<float> pinned(on, n[0], Memory::kHost);
      on.copy_by_kernel(pinned.data(), from.data(), n[0] * sizeof(float), Stream::kCompute);
      on.copy_by_kernel(to.data(), pinned.data(), n[0] * sizeof(float), Stream::kCompute);
      return contents(from, to);
    });
  }
  for (const std::size_t width : {1, 19}) {
    compare_with_reference(device, 0, [&](Device& on) {
      const Guarded table(on, random_floats(7 * width, 1), 1);
      const Guarded out(on, random_floats(3 * width, 2), 1);
      const Guarded uses(on, std::vector<std::uint32_t>{0, 2, 3, 0, 6, 1});
      on.gather(
          {3, table.data(), {reinterpret_cast<const RowUse*>(uses.data()), width}, out.data()});
      return contents(table, out);
    });
  }
}

void check_packing(Device& device) {
  for (const Packing packing : {Packing::kInt4, Packing::kInt2}) {
    for (const std::size_t count : {1, 17, 256, 2600}) {
      CAPTURE(packing, count);
      std::vector<float> values = coarse_floats(count, 1);  // So that sums are exact in any order.
      const std::vector<float> center = coarse_floats(count, 2);
      // A block with no change, and one with a single change.
      if (count > 1024) std::copy_n(center.begin() + 257, 767, values.begin() + 257);
      const auto pack = [&](Device& on) {
        const Guarded snapshot(on, values, 1);
        const Guarded base(on, center, 1);
        const Guarded words(on, std::vector<std::uint16_t>(2 * packed_words(packing, count)), 2);
        on.pack_change(
            {packing, count, snapshot.data(), base.data(), reinterpret_cast<float*>(words.data())});
        return contents(words, snapshot, base);
      };
      compare_with_reference(device, 0, pack);

      // The upper half of the first word, after the guards, must show what is not finite.
      for (const float bad : {NAN, INFINITY}) {
        values.front() = bad;
        CHECK((static_cast<unsigned>(pack(device).at(64 + 2 + 1)) & 0x7f80U) == 0x7f80U);
      }
    }
  }
}

void check_losses(Device& device) {
  for (const LossKind kind : {LossKind::kBinary, LossKind::kSquared, LossKind::kSoftmax}) {
    CAPTURE(kind);
    const bool has_classes = kind == LossKind::kSoftmax;
    constexpr int kRows = 45;
    std::vector<float> samples = random_floats(product({kRows, 3}), 2, 0, 3);
    for (std::size_t row = 0; row < kRows; ++row)
      samples[3 * row + 2] = row % 5 == 0 ? NAN : static_cast<float>(row % 2);
    compare_with_reference(device, 1e-5, [&](Device& on) {
      const std::vector<float> values = coarse_floats(product({kRows, has_classes ? 4 : 1}), 1);
      const Guarded outputs(on, values, 1);
      const Guarded labels(on, std::vector<std::int32_t>(kRows, 2));
      const Guarded columns(on, samples);
      const Guarded gradient(on, values, 1);
      const Guarded sums(on, std::vector{2.0, 5.0});
      on.loss({kRows, has_classes ? 4 : 1, outputs.data(), labels.data(), gradient.data(),
               sums.data(), sums.data() + 1, kind, 3, columns.data() + 1,
               has_classes ? nullptr : columns.data() + 2, 0.5F});
      return contents(gradient, sums);
    });
  }
  for (const LossKind kind : {LossKind::kBinary, LossKind::kSquared}) {
    for (const int rows : {1, 45, 300}) {
      CAPTURE(kind, rows);
      std::vector<float> values = coarse_floats(rows, 1);
      values.back() = -200;
      std::vector<std::int32_t> answers;
      for (const float target : random_floats(rows, 2))
        answers.push_back(kind == LossKind::kSquared ? std::bit_cast<std::int32_t>(target)
                          : target > 0               ? 1
                                                     : 0);
      compare_with_reference(device, 1e-5, [&](Device& on) {
        const Guarded outputs(on, values, 1);
        const Guarded labels(on, answers, 1);
        const Guarded gradient(on, values, 1);
        const Guarded sums(on, std::vector{2.0, 5.0});
        on.loss({rows, 1, outputs.data(), labels.data(), gradient.data(), sums.data(),
                 sums.data() + 1, kind});
        std::vector<float> all = contents(outputs, gradient, sums);
        CHECK(std::erase_if(all, [](float x) { return std::isnan(x); }) ==
              (kind == LossKind::kSquared ? 1 : 0));
        return all;
      });
    }
  }
  for (const auto& size : {std::pair{1, 2}, {7, 10}, {130, 3}, {3, 1001}}) {
    for (const float spread : {1.0F, 300.0F}) {
      const int rows = size.first;
      const int classes = size.second;
      CAPTURE(rows, classes, spread);
      std::vector<float> values = coarse_floats(product({rows, classes}), 1);
      for (float& value : values) value *= spread;
      std::vector<std::int32_t> answers(rows);
      for (int row = 0; row < rows; ++row) answers[row] = row * 7 % classes;
      compare_with_reference(device, 1e-5, [&](Device& on) {
        const Guarded logits(on, values, 1);
        const Guarded labels(on, answers, 1);
        const Guarded gradient(on, values, 1);
        const Guarded sums(on, std::vector{2.0, 5.0});
        on.loss({rows, classes, logits.data(), labels.data(), gradient.data(), sums.data(),
                 sums.data() + 1});
        return contents(logits, gradient, sums);
      });
    }
  }
}

}  // namespace easgd::test
