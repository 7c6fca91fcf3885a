#include "easgd/config/metrics_settings.h"

#include "easgd/base/config_reading.h"
#include "easgd/base/text.h"

namespace easgd {
namespace {

Address read_endpoint(Options& options) {
  const std::string text = trimmed(options.text("prometheus"));
  if (parse_integer(text)) {
    return {"127.0.0.1", static_cast<std::uint16_t>(options.integer("prometheus", {0, 65535}))};
  }
  return config::or_words("a port alone", [&] {
    return config::blame(options, "prometheus", [&] { return Address::parse(text); });
  });
}

}  // namespace

MetricsSettings read_metrics(Options options) {
  MetricsSettings metrics;
  metrics.summary_interval = from_seconds(options.number("summary_every_seconds", {0.05, 1e6}, 1));
  if (options.has("eval_every_seconds"))
    metrics.eval_interval = from_seconds(options.number("eval_every_seconds", {0.05, 1e8}));
  if (options.has("eval_every_steps"))
    metrics.eval_steps = options.integer("eval_every_steps", {1, 1e15});
  if (options.has("eval_points")) metrics.eval_points = options.integer("eval_points", {1, 1e6});
  metrics.eval_later = options.flag("eval_later", false);
  metrics.prints_time = options.has("print") && options.is("print", "timed");
  if (!config::is_auto(options, "print")) {
    metrics.print = metrics.prints_time ||
                    config::or_words("auto or timed", [&] { return options.flag("print", true); });
  }
  if (options.has("prometheus")) metrics.prometheus = read_endpoint(options);
  if (options.has("trace")) {
    Options trace = options.section("trace");
    metrics.trace = {static_cast<std::uint64_t>(trace.integer("from_step", {1, 1e15}, 100)),
                     static_cast<std::uint64_t>(trace.integer("steps", {1, 100000}, 100))};
  }
  return metrics;
}

}  // namespace easgd
