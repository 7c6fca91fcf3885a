#include "worker/models/layer_config.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <set>

#include "easgd/base/random.h"
#include "easgd/base/text.h"
#include "easgd/config/reading.h"
#include "easgd/variables/placement.h"

namespace easgd::worker {
namespace {

constexpr Range kSide{1, 1 << 24};
constexpr double kMaxRowSize = 1 << 30;

bool is_name_letter(unsigned char letter) {
  return std::isalnum(letter) != 0 || letter > 127 || letter == '_' || letter == '-' ||
         letter == '.' || letter == '/';
}

/// What one layer hands to the next.
struct Flow {
  Shape shape;
  /// Of the last image, which a flat tensor still has interleaved.
  std::int64_t channels = 1;

  std::size_t size() const { return element_count(shape); }
};

/// Reads one layer, and moves the flow past it.
class LayerReader {
 public:
  LayerReader(Options options, std::string name, Flow& flow, VariableRegistry& variables)
      : options_(std::move(options)), name_(std::move(name)), flow_(flow), variables_(variables) {}

  LayerSpec dense() {
    const auto inputs = static_cast<int>(flow_.size());
    const auto units = static_cast<int>(options_.integer("units", kSide));
    const bool relu = has_relu();
    LayerSpec spec = with_weights({units, inputs}, flow_.channels);
    spec.shape = [=](int rows) { return kernels::Dense{rows, inputs, units, relu}; };
    flow_ = {{units}};
    return spec;
  }

  LayerSpec conv2d() {
    const int channels = image_channels();
    const auto filters = static_cast<int>(options_.integer("filters", kSide));
    const auto axes = slide("kernel_size", false);
    const bool relu = has_relu();
    LayerSpec spec = with_weights({filters, channels, axes[0].window, axes[1].window}, channels);
    spec.shape = [=](int rows) {
      return kernels::Conv2d{rows, axes[0], axes[1], channels, filters, relu};
    };
    flow_ = {{axes[0].output, axes[1].output, filters}, filters};
    return spec;
  }

  LayerSpec max_pool() {
    const int channels = image_channels();
    const auto axes = slide("pool_size", true);
    flow_ = {{axes[0].output, axes[1].output, channels}, channels};
    return {.shape = [=](int rows) { return kernels::MaxPool{rows, axes[0], axes[1], channels}; }};
  }

  LayerSpec relu() const {
    return {.shape = [size = flow_.size()](int rows) { return kernels::Relu{rows * size}; }};
  }

  LayerSpec dropout(std::size_t position) {
    const auto rate = static_cast<float>(options_.number("rate", {0, 0.9999}));
    return {.shape =
                [rate, size = flow_.size(), salt = Random(position).next()](int rows) {
                  return kernels::Dropout{rows * size, rate, salt};
                },
            .only_in_training = true};
  }

 private:
  bool has_relu() { return options_.choice("activation", {"none", "relu"}, "none") == "relu"; }

  LayerSpec with_weights(const Shape& shape, std::int64_t channels) {
    return config::blame(options_, "", [&] {
      return LayerSpec{
          .weight = variables_.get_variable(name_ + ".weight", shape, {.channels_last = channels}),
          .bias = variables_.get_variable(name_ + ".bias", {shape.front()})};
    });
  }

  int image_channels() const {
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
  std::array<int, 2> pair(const char* key, Range range) {
    const std::vector<std::int64_t> values = options_.integers(key, range);
    if (values.empty() || values.size() > 2)
      options_.fail(key, "give one number, or [height, width]");
    return {static_cast<int>(values.front()), static_cast<int>(values.back())};
  }

  std::array<kernels::Axis, 2> slide(const char* window_key, bool stride_is_window) {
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

  Options options_;
  std::string name_;
  Flow& flow_;
  VariableRegistry& variables_;
};

}  // namespace

std::vector<LayerSpec> read_layers(Options& model, const Shape& sample,
                                   VariableRegistry& variables) {
  Flow flow{sample, sample.size() == 3 ? sample[2] : 1};
  std::vector<LayerSpec> specs;
  std::set<std::string> names;
  for (Options& layer : model.sections("layers")) {
    const std::string type =
        layer.choice("type", {"dense", "conv2d", "max_pool", "relu", "dropout", "flatten"});
    const std::string name = layer.text("name", fmt::format("{}{}", type, names.size() + 1));
    if (name.empty() || !std::all_of(name.begin(), name.end(), is_name_letter)) {
      layer.fail("name", "write it with letters, digits, and any of _ - . /");
    }
    if (!names.insert(name).second) {
      layer.fail("name", fmt::format("an earlier layer is also called \"{}\"; rename one", name));
    }
    LayerReader reader(layer, name, flow, variables);
    if (type == "dense") specs.push_back(reader.dense());
    if (type == "conv2d") specs.push_back(reader.conv2d());
    if (type == "max_pool") specs.push_back(reader.max_pool());
    if (type == "relu") specs.push_back(reader.relu());
    if (type == "dropout") specs.push_back(reader.dropout(specs.size()));
    if (type == "flatten") flow.shape = {static_cast<std::int64_t>(flow.size())};
    layer.reject_unknown();

    double size = 1;
    for (const std::int64_t side : flow.shape) size *= static_cast<double>(side);
    if (size > kMaxRowSize) {
      layer.fail("", fmt::format("{}'s output of {} is over 2^30 values a sample; make it smaller",
                                 name, format_shape(flow.shape)));
    }
    if (!specs.empty()) specs.back().output_size = flow.size();
  }
  const bool weighted =
      std::any_of(specs.begin(), specs.end(), [](auto& s) { return s.weight.has_value(); });
  if (!weighted || flow.shape.size() != 1 || flow.size() < 2) {
    model.fail("layers",
               fmt::format("the model's output is {}{}, but it must be one score for each "
                           "of two or more classes; end with a dense layer of that many units",
                           format_shape(flow.shape), weighted ? "" : " with no weights"));
  }
  return specs;
}

}  // namespace easgd::worker
