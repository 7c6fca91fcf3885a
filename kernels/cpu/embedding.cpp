#include <algorithm>

#include "kernels/cpu/layers.h"
#include "kernels/widths.h"

namespace easgd::kernels::cpu {
namespace {

class EmbeddingLayer final : public Layer {
 public:
  explicit EmbeddingLayer(const Embedding& s)
      : bags_(s.bags),
        ids_a_bag_(s.ids_a_bag),
        width_(s.width),
        mean_(s.mean),
        weighted_(s.weighted) {}

  void forward(const LayerTensors& t) override {
    // A large table's rows are in neither the cache nor the TLB, and misses overlap best in a
    // burst.
    constexpr std::size_t kBurst = 128;
    const bool copies = ids_a_bag_ == 1 && !weighted_;
    if (!copies) std::fill_n(t.output, bags_ * width_, 0.0F);
    with_width(width_, [&](auto width) {
      each_use(t, [&](std::size_t bag, std::size_t use, float share) {
        for (std::size_t next = use;
             use % kBurst == 0 && next < std::min(use + kBurst, bags_ * ids_a_bag_); ++next) {
          if (t.ids[next] != Embedding::kNoId) __builtin_prefetch(t.weight + t.ids[next] * width);
        }
        float* sum = t.output + bag * width;
        if (t.ids[use] == Embedding::kNoId)
          return copies ? void(std::fill_n(sum, width_, 0.0F)) : void();
        const float* row = t.weight + t.ids[use] * width;
        if (copies) return copy_row(sum, row, width);
#pragma omp simd
        for (std::size_t c = 0; c < std::size_t{width}; ++c) sum[c] += share * row[c];
      });
    });
  }

  void backward(const LayerTensors& t) override {
    with_width(width_, [&](auto width) {
      each_use(t, [&](std::size_t bag, std::size_t use, float share) {
        const float factor = t.ids[use] == Embedding::kNoId ? 0 : share;
        const float* from = t.output_gradient + bag * width;
        float* to = t.weight_gradient + use * width;
#pragma omp simd
        for (std::size_t c = 0; c < std::size_t{width}; ++c) to[c] = factor * from[c];
      });
    });
  }

 private:
  /// Calls visit(bag, index of the id, what an id counts for in that bag).
  template <class Visit>
  void each_use(const LayerTensors& t, const Visit& visit) const {
    const auto weight_of = [&](std::size_t use) { return weighted_ ? t.input[use] : 1; };
    for (std::size_t bag = 0, first = 0; bag < bags_; ++bag, first += ids_a_bag_) {
      float total = mean_ ? 0 : 1;
      for (std::size_t use = first; mean_ && use < first + ids_a_bag_; ++use)
        total += t.ids[use] != Embedding::kNoId ? weight_of(use) : 0;
      const float share = !mean_ ? 1 : total != 0 ? 1 / total : 0;
      for (std::size_t use = first; use < first + ids_a_bag_; ++use)
        visit(bag, use, share * weight_of(use));
    }
  }

  std::size_t bags_;
  std::size_t ids_a_bag_;
  std::size_t width_;
  bool mean_;
  bool weighted_;
};

}  // namespace

std::unique_ptr<Layer> make_layer(const Embedding& shape) {
  return std::make_unique<EmbeddingLayer>(shape);
}

}  // namespace easgd::kernels::cpu
