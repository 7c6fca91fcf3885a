// A worker with a model and an optimizer of its own. It runs beside the ordinary easgd-ps:
//   easgd-ps examples/custom_worker.yaml &
//   custom-worker examples/custom_worker.yaml

#include <algorithm>
#include <cmath>
#include <cstdio>

#include "easgd/worker.h"

namespace {

/// Each class has a prototype, and a sample belongs to the nearest. The loss is half the squared
/// distance to the prototype of its own class.
class Prototypes final : public easgd::Model {
 public:
  Prototypes(easgd::Options& options, const easgd::Shape& sample,
             easgd::VariableRegistry& variables)
      : classes_(static_cast<int>(options.integer("classes", {2, 1000}))) {
    for (const std::int64_t side : sample) width_ *= side;
    points_ = variables.get_variable("prototypes", {classes_, width_});
  }

  int classes() const override { return classes_; }
  void initialize(float* /*weights*/, std::uint64_t /*seed*/) const override {}  // Zeros will do.

  void run(const easgd::Pass& pass) override {
    const float* points = points_.in(pass.weights);
    if (pass.gradients != nullptr) std::fill_n(points_.in(pass.gradients), points_.size, 0.0F);
    for (int row = 0; row < pass.rows; ++row) {
      const float* sample = pass.inputs + row * width_;
      const std::int64_t own = pass.labels[row] * width_;
      const float own_loss = loss(sample, points + own);
      int rivals = 0;
      for (int k = 0; k < classes_; ++k)
        rivals += loss(sample, points + k * width_) <= own_loss ? 1 : 0;
      pass.score->loss_sum += own_loss;
      pass.score->correct += rivals == 1 ? 1 : 0;
      for (std::int64_t i = 0; pass.gradients != nullptr && i < width_; ++i) {
        points_.in(pass.gradients)[own + i] +=
            (points[own + i] - sample[i]) / static_cast<float>(pass.rows);
      }
    }
  }

 private:
  float loss(const float* sample, const float* point) const {
    float sum = 0;
    for (std::int64_t i = 0; i < width_; ++i)
      sum += (sample[i] - point[i]) * (sample[i] - point[i]);
    return sum / 2;
  }

  int classes_;
  std::int64_t width_ = 1;
  easgd::Variable points_;
};

/// weights -= learning_rate * sign(gradients)
class SignSgd final : public easgd::Optimizer {
 public:
  explicit SignSgd(easgd::Options& options)
      : rate_(static_cast<float>(options.number("learning_rate", easgd::Range::above(0), 0.01))) {}

  void step(const easgd::Step& step) override {
    for (std::size_t i = 0; i < step.weights.size(); ++i) {
      if (step.gradients[i] != 0) step.weights[i] -= std::copysign(rate_, step.gradients[i]);
    }
  }

 private:
  float rate_;
};

}  // namespace

int main(int argc, char** argv) try {
  auto registries = easgd::Registries::built_in();
  registries.models.add("prototypes", [](auto& options, const auto& sample, auto& variables) {
    return std::make_unique<Prototypes>(options, sample, variables);
  });
  registries.optimizers.add("sign_sgd",
                            [](auto& options) { return std::make_unique<SignSgd>(options); });
  return easgd::worker_main(argc, argv, registries);
} catch (const std::exception& failure) {  // A name that is already registered.
  std::fprintf(stderr, "%s\n", failure.what());
  return 1;
}
