#include "models/scoring.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "data/ids.h"

namespace easgd {
namespace {

using kernels::LossKind;

/// The scores of one of a model's outputs. Every sample counts by its weight.
class OutputScore {
 public:
  OutputScore(LossKind loss, std::size_t width) : loss_(loss), width_(width) {}

  void add(const float* outputs, double target, float weight, std::optional<std::uint64_t> group) {
    if (std::isnan(target)) return;
    ++samples_;
    weight_ += weight;
    targets_ += weight * target;
    if (loss_ == LossKind::kSquared) {
      loss_sum_ += weight * (*outputs - target) * (*outputs - target);
      predictions_ += double{weight} * *outputs;
      return;
    }
    const std::array pair{0.0F, *outputs};  // One logit is class 1's against 0.
    const std::span<const float> logits = width_ == 1 ? pair : std::span(outputs, width_);
    const auto best = std::ranges::max_element(logits);
    const auto label = static_cast<std::size_t>(target);
    double sum = 0;
    for (const double logit : logits) sum += std::exp(logit - *best);
    loss_sum_ += weight * (std::log(sum) + *best - logits[label]);
    correct_ += static_cast<std::size_t>(best - logits.begin()) == label ? weight : 0;
    if (logits.size() != 2) return;
    const Ranked ranked{logits[1] - logits[0], label == 1 ? weight : -weight};
    predictions_ += weight * std::exp(double{logits[1]} - *best) / sum;
    if (std::isnan(ranked.margin)) return;
    ranked_.push_back(ranked);
    if (group) grouped_.emplace_back(*group, ranked);
  }

  Evaluation result() {
    Evaluation made{loss_sum_ / weight_, loss_ == LossKind::kSquared ? NAN : correct_ / weight_,
                    samples_, area_under_curve(ranked_)};
    if (width_ <= 2 && std::isfinite(predictions_ / targets_))
      made.calibration = predictions_ / targets_;
    made.group_auc = group_auc();
    return made;
  }

 private:
  std::optional<double> group_auc() {
    std::ranges::sort(grouped_, {}, &decltype(grouped_)::value_type::first);
    std::vector<Ranked> group;
    double weight = 0;
    double all_weights = 0;
    double sum = 0;
    for (std::size_t i = 0; i < grouped_.size(); ++i) {
      weight += std::abs(group.emplace_back(grouped_[i].second).weight);
      if (i + 1 < grouped_.size() && grouped_[i + 1].first == grouped_[i].first) continue;
      if (const auto area = area_under_curve(group)) {
        sum += weight * *area;
        all_weights += weight;
      }
      group.clear();
      weight = 0;
    }
    return all_weights > 0 ? std::optional(sum / all_weights) : std::nullopt;
  }

  LossKind loss_;
  std::size_t width_;
  std::uint64_t samples_ = 0;
  double weight_ = 0;
  double loss_sum_ = 0;
  double correct_ = 0;
  double predictions_ = 0;
  double targets_ = 0;
  std::vector<Ranked> ranked_;
  std::vector<std::pair<std::uint64_t, Ranked>> grouped_;
};

std::size_t output_width(const Model& model) {
  return loss_of(model) == LossKind::kSoftmax ? model.classes() : 1;
}

}  // namespace

std::vector<float> outputs_for(kernels::Device& device, Model& model, const float* weights,
                               const Batch& batch, Score& score) {
  std::vector<float> outputs(batch.rows * (output_width(model) + objective_of(model).others.size()),
                             NAN);
  const std::uint64_t random_key = 0;
  prepare_model(model, device, batch.rows, false);
  model.run({batch.rows, batch.inputs, batch.labels, weights, nullptr, &random_key, &score,
             outputs.data()});
  return outputs;
}

Evaluation evaluate(kernels::Device& device, Model& model, const float* weights, const Scan& scan,
                    int batch_size, const LabelScale& scale) {
  const Objective& objective = objective_of(model);
  const std::size_t width = output_width(model);
  const bool has_numbers = loss_of(model) == LossKind::kSquared;
  std::vector<OutputScore> scores{{loss_of(model), width}};
  for (const Objective::Output& other : objective.others) scores.emplace_back(other.loss, 1);
  Score own_score;
  scan(batch_size, [&](const Batch& batch) {
    const std::vector<float> outputs = outputs_for(device, model, weights, batch, own_score);
    const auto rows = static_cast<std::size_t>(batch.rows);
    for (std::size_t row = 0; row < rows; ++row) {
      const float* sample = batch.inputs + row * objective.sample_size;
      const float weight = objective.weight_offset ? sample[*objective.weight_offset] : 1;
      const auto group = objective.group_offset
                             ? load_id(sample + *objective.group_offset, objective.group_floats)
                             : std::nullopt;
      const std::int32_t label = batch.labels[row];
      const auto number = static_cast<float>(scale.restore(outputs[row * width]));
      scores.front().add(has_numbers ? &number : &outputs[row * width],
                         has_numbers ? scale.restore(std::bit_cast<float>(label)) : label, weight,
                         group);
      for (std::size_t i = 0; i < objective.others.size(); ++i) {
        scores[i + 1].add(&outputs[(width + i) * rows + row],
                          sample[objective.others[i].label_offset], weight, group);
      }
    }
  });
  Evaluation made = scores.front().result();
  if (!objective.weight_offset && objective.others.empty()) {  // A plug-in's loss is its own.
    made.loss = own_score.loss_sum / static_cast<double>(made.samples) *
                (has_numbers ? scale.deviation * scale.deviation : 1);
    made.accuracy = own_score.correct / static_cast<double>(made.samples);
  }
  for (std::size_t i = 0; i < objective.others.size(); ++i)
    made.others.emplace_back(scores[i + 1].result()).label = objective.others[i].label;
  return made;
}

std::optional<double> area_under_curve(std::span<Ranked> samples) {
  std::ranges::sort(samples, {}, &Ranked::margin);
  double negatives = 0;
  double positives = 0;
  double wins = 0;
  for (auto tie = samples.begin(); tie != samples.end();) {
    const double below = negatives;
    double tied_positives = 0;
    for (const float margin = tie->margin; tie != samples.end() && tie->margin == margin; ++tie)
      (tie->weight > 0 ? tied_positives : negatives) += std::abs(tie->weight);
    wins += tied_positives * (below + negatives) / 2;
    positives += tied_positives;
  }
  return negatives > 0 && positives > 0 ? std::optional(wins / (negatives * positives))
                                        : std::nullopt;
}

}  // namespace easgd
