#include "models/layer_reader.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "easgd/base/config_reading.h"
#include "easgd/base/random.h"
#include "easgd/base/text.h"
#include "easgd/variables/placement.h"

namespace easgd {
namespace {

using SpecKind = LayerSpec::Kind;

constexpr Range kSide{1, 1 << 24};
constexpr double kMaxRowSize = 1 << 30;

/// In the order of `kernels::Curve`, and then the ReLU.
std::vector<std::string> activation_names() {
  return {"sigmoid", "tanh", "gelu", "silu", "elu", "leaky_relu", "relu"};
}

}  // namespace

std::size_t Flow::size() const { return element_count(shape); }

std::vector<std::string> LayerReader::types() {
  std::vector<std::string> all{"dense",
                               "conv2d",
                               "max_pool",
                               "average_pool",
                               "global_max_pool",
                               "global_average_pool",
                               "dropout",
                               "flatten",
                               "batch_norm",
                               "layer_norm",
                               "embedding",
                               "embedding_bag",
                               "concat",
                               "add",
                               "multiply",
                               "dot",
                               "fm",
                               "cross"};
  for (const std::string& name : activation_names()) all.push_back(name);
  return all;
}

LayerReader::LayerReader(Options options, std::string name, std::vector<Flow> inputs,
                         Architecture& architecture, Owners& owners, VariableRegistry& variables)
    : options_(std::move(options)),
      name_(std::move(name)),
      inputs_(std::move(inputs)),
      flow_(inputs_.front()),
      architecture_(architecture),
      specs_(architecture.specs),
      owners_(owners),
      variables_(variables) {}

Flow LayerReader::read(const std::string& type) {
  const bool joins = type == "concat" || type == "add";
  if (type.starts_with("embedding")) {
    embedding(type == "embedding_bag");
  } else if (type == "dot" || type == "multiply") {
    multiply(inputs_, type == "dot");
  } else if (type == "fm") {
    factorization_machine();
  } else if (type == "cross" && inputs_.size() == 1) {
    cross_network();
  } else if (joins != (inputs_.size() > 1)) {
    options_.fail("inputs",
                  joins ? "name two or more layers, as in `inputs: [a, b]`"
                        : fmt::format("a {} layer takes one; join them with concat or add", type));
  } else if (joins) {
    type == "concat" ? concat() : add();
  } else if (type == "dense") {
    dense();
  } else if (type == "conv2d") {
    conv2d();
  } else if (type.ends_with("pool")) {
    pool(type.ends_with("average_pool"), type.starts_with("global"));
  } else if (type.ends_with("norm")) {
    norm(type == "batch_norm");
  } else if (type == "dropout") {
    dropout();
  } else if (type == "flatten") {
    flow_.shape = {static_cast<std::int64_t>(flow_.size())};
  } else {
    activate(type);
  }
  return flow_;
}

void LayerReader::dense() {
  const auto units = static_cast<int>(options_.integer("units", kSide));
  const std::string after = activation();
  add_dense(units, after == "relu");
  if (after != "relu") activate(after);
}

void LayerReader::add_dense(int units, bool relu, const std::string& part) {
  const auto inputs = static_cast<int>(flow_.size());
  LayerSpec spec = with_weights({units, inputs}, flow_.channels, part);
  spec.shape = [=](int batch_size, bool) {
    return kernels::Dense{batch_size, inputs, units, relu};
  };
  push(spec, {units}, 1);
}

void LayerReader::conv2d() {
  const int channels = image_channels();
  const auto filters = static_cast<int>(options_.integer("filters", kSide));
  const auto axes = slide("kernel_size", false);
  const std::string after = activation();
  LayerSpec spec = with_weights({filters, channels, axes[0].window, axes[1].window}, channels);
  spec.shape = [=, relu = after == "relu"](int batch_size, bool) {
    return kernels::Conv2d{batch_size, axes[0], axes[1], channels, filters, relu};
  };
  push(spec, {axes[0].output, axes[1].output, filters}, filters);
  if (after != "relu") activate(after);
}

void LayerReader::pool(bool average, bool global) {
  const int channels = image_channels();
  const auto whole = [&](std::size_t axis) {
    const auto side = static_cast<int>(flow_.shape[axis]);
    return kernels::Axis{side, 1, side, 1, 0};
  };
  const auto axes = global ? std::array{whole(0), whole(1)} : slide("pool_size", true);
  const LayerSpec spec{.shape = [=](int batch_size, bool) -> kernels::LayerShape {
    if (average) return kernels::AveragePool{batch_size, axes[0], axes[1], channels};
    return kernels::MaxPool{batch_size, axes[0], axes[1], channels};
  }};
  if (global) return push(spec, {channels}, 1);
  push(spec, {axes[0].output, axes[1].output, channels}, channels);
}

void LayerReader::dropout() {
  const auto rate = static_cast<float>(options_.number("rate", {0, 0.9999}));
  push({.shape =
            [rate, size = flow_.size(), salt = Random(specs_.size() - 1).next()](int batch_size,
                                                                                 bool) {
              return kernels::Dropout{batch_size * size, rate, salt};
            },
        .only_in_training = true});
}

void LayerReader::norm(bool batch) {
  refuse_flat_image(flow_);
  const bool is_grey_image = batch && flow_.shape.size() == 2;
  const auto width = static_cast<int>(is_grey_image ? 1 : flow_.shape.back());
  const auto lines = static_cast<int>(flow_.size()) / width;
  const auto epsilon = static_cast<float>(options_.number("epsilon", {1e-12, 1}, 1e-5));
  LayerSpec spec = with_weights({width}, 1);
  if (batch) {
    const auto momentum = static_cast<float>(options_.number("momentum", Range::fraction(), 0.9));
    spec.running_mean = declare("running_mean", {width}, {.policy = Policy::kAveraged});
    spec.running_variance = declare("running_var", {width}, {.policy = Policy::kAveraged});
    spec.shape = [=](int batch_size, bool training) {
      return kernels::BatchNorm{batch_size * lines, width, epsilon, momentum, training};
    };
  } else {
    spec.shape = [=](int batch_size, bool) {
      return kernels::LayerNorm{batch_size * lines, width, epsilon};
    };
  }
  push(spec);
  activate(activation());
}

void LayerReader::concat() {
  const Shape positions(flow_.shape.begin(), flow_.shape.end() - 1);
  LayerSpec spec{.kind = SpecKind::kConcat, .positions = element_count(positions)};
  std::int64_t width = 0;
  for (const Flow& input : inputs_) {
    refuse_flat_image(input);
    if (Shape(input.shape.begin(), input.shape.end() - 1) != positions) {
      options_.fail("inputs", fmt::format("{} and {} may differ only in their last side",
                                          format_shape(flow_.shape), format_shape(input.shape)));
    }
    spec.inputs.push_back(values_of(input));
    width += input.shape.back();
  }
  Shape shape = positions;
  shape.push_back(width);
  push(spec, shape, shape.size() == 3 ? width : 1);
  const std::int64_t field_width = inputs_.front().field_width;
  if (std::ranges::all_of(inputs_,
                          [&](const Flow& each) { return each.field_width == field_width; }))
    flow_.field_width = field_width;
}

void LayerReader::add() {
  LayerSpec spec{.kind = SpecKind::kAdd};
  for (const Flow& input : inputs_) {
    if (input.shape != flow_.shape) {
      options_.fail("inputs", fmt::format("cannot add {} and {}; give them the same shape",
                                          format_shape(flow_.shape), format_shape(input.shape)));
    }
    refuse_flat_image(input);
    spec.inputs.push_back(values_of(input));
  }
  push(spec);
  activate(activation());
}

void LayerReader::activate(const std::string& kind) {
  const std::size_t size = flow_.size();
  if (kind == "none") return;
  if (kind == "relu")
    return push({.shape = [=](int batch_size, bool) { return kernels::Relu{batch_size * size}; }});
  const std::vector<std::string> names = activation_names();
  const auto curve =
      static_cast<kernels::Curve>(std::find(names.begin(), names.end(), kind) - names.begin());
  const auto slope = static_cast<float>(
      curve == kernels::Curve::kLeakyRelu ? options_.number("negative_slope", {0, 1}, 0.01) : 0);
  push({.shape = [=](int batch_size, bool) {
    return kernels::Activation{batch_size * size, curve, slope};
  }});
}

std::string LayerReader::activation() {
  std::vector<std::string> names = activation_names();
  names.insert(names.begin(), "none");
  return options_.choice("activation", names, "none");
}

LayerSpec LayerReader::with_weights(const Shape& shape, std::int64_t channels,
                                    const std::string& part) {
  return {.weight = declare(part + "weight", shape, {.channels_last = channels}),
          .bias = declare(part + "bias", {shape.front()})};
}

Variable LayerReader::declare(const std::string& role, const Shape& shape,
                              const VariableOptions& options) {
  return config::blame(options_, "",
                       [&] { return variables_.get_variable(name_ + "." + role, shape, options); });
}

void LayerReader::push(LayerSpec spec, Shape shape, std::int64_t channels) {
  double size = 1;
  for (const std::int64_t side : shape) size *= static_cast<double>(side);
  if (size > kMaxRowSize) {
    options_.fail("", fmt::format("{}'s output of {} is over 2^30 values a sample; make it smaller",
                                  name_, format_shape(shape)));
  }
  if (spec.inputs.empty() && spec.ids.empty()) spec.inputs = {values_of(flow_)};
  spec.output_size = element_count(shape);
  specs_.push_back(std::move(spec));
  flow_ = {specs_.size() - 1, std::move(shape), channels};
}

std::size_t LayerReader::values_of(const Flow& flow) {
  if (!flow.in_sample) return flow.spec;
  if (flow.in_sample->floats > 0) {
    options_.fail(
        "", fmt::format("{} is given a categorical column; put an embedding between them", name_));
  }
  if (flow.size() == specs_.front().output_size) return 0;
  specs_.push_back({.kind = SpecKind::kSlice,
                    .inputs = {0},
                    .output_size = flow.size(),
                    .offset = flow.in_sample->offset});
  return specs_.size() - 1;
}

void LayerReader::refuse_flat_image(const Flow& flow) const {
  // Its cells are in another order here than in PyTorch, which only a dense layer makes up for.
  if (!flow.is_flat_image()) return;
  options_.fail("", fmt::format("{} cannot take a flattened image; put it before the flatten, or "
                                "after a dense layer or a global pool",
                                name_));
}

int LayerReader::image_channels() const {
  const Shape& shape = flow_.shape;
  if (shape.size() != 2 && shape.size() != 3) {
    options_.fail("",
                  fmt::format("{} needs images of [height, width] or [height, width, channels], "
                              "but gets {}; put it before any dense or flatten layer",
                              name_, format_shape(shape)));
  }
  return shape.size() == 3 ? static_cast<int>(shape[2]) : 1;
}

/// One number for both axes, or [height, width].
std::array<int, 2> LayerReader::pair(const char* key, Range range) {
  const std::vector<std::int64_t> values = options_.integers(key, range);
  if (values.empty() || values.size() > 2)
    options_.fail(key, "give one number, or [height, width]");
  return {static_cast<int>(values.front()), static_cast<int>(values.back())};
}

std::array<kernels::Axis, 2> LayerReader::slide(const char* window_key, bool stride_is_window) {
  const auto window = pair(window_key, kSide);
  const auto stride = options_.has("strides") ? pair("strides", kSide)
                      : stride_is_window      ? window
                                              : std::array{1, 1};
  if (!options_.has("padding")) options_.text("padding", "valid");
  const bool same = options_.is("padding", "same");
  std::array<int, 2> padding{};
  if (!same && !options_.is("padding", "valid")) {
    try {
      padding = pair("padding", {0, kSide.high});
    } catch (const InputError&) {
      options_.fail("padding", "expected valid, same, a number of cells, or [height, width]");
    }
  }
  std::array<kernels::Axis, 2> axes{};
  for (std::size_t i = 0; i < 2; ++i) {
    kernels::Axis& axis = axes[i];
    axis = {static_cast<int>(flow_.shape[i]), 0, window[i], stride[i], padding[i]};
    if (axis.pad >= axis.window) {
      options_.fail("padding", fmt::format("must be less than {}", window_key));
    }
    if (same) {
      axis.output = (axis.input + axis.stride - 1) / axis.stride;
      axis.pad = axis.pad_after() / 2;  // As in TensorFlow, an odd cell goes after.
    } else if (axis.input + 2 * axis.pad >= axis.window) {
      axis.output = (axis.input + 2 * axis.pad - axis.window) / axis.stride + 1;
    } else {
      options_.fail(window_key,
                    fmt::format("{}'s window of {}x{} does not fit its input of {}; make it "
                                "smaller, or set `padding: same`",
                                name_, window[0], window[1], format_shape(flow_.shape)));
    }
  }
  return axes;
}

}  // namespace easgd
