// Values recorded from TensorFlow 1.14. EASGD_VECTORS names another recording of the same form.

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "easgd/base/file.h"
#include "easgd/base/process.h"
#include "easgd/cluster/roles.h"
#include "easgd/cluster/sources.h"
#include "easgd/config/settings.h"
#include "easgd/metrics/event_file.h"
#include "easgd/worker.h"
#include "test/support/checks.h"
#include "test/support/sim_cluster.h"

namespace easgd::test {
namespace {

using Json = nlohmann::json;

Json recording(const std::string& name) {
  const std::string folder = environment("EASGD_VECTORS").value_or(EASGD_TEST_DIR "/vectors");
  return Json::parse(read_file(folder + "/" + name + ".json"));
}

template <class T>
std::optional<T> optional(const Json& value) {
  return value.is_null() ? std::nullopt : std::optional(value.get<T>());
}

/// Every number in a nest of lists and maps, the maps in order of their keys.
std::vector<float> numbers(const Json& nest) {
  if (nest.is_number()) return {nest.get<float>()};
  std::vector<float> all;
  for (const Json& item : nest) {
    for (const float value : numbers(item)) all.push_back(value);
  }
  return all;
}

/// Gradients for `variables`, with the embedding's rows summed into a matrix.
std::vector<float> dense_gradients(Json given, const Json& variables) {
  if (!given.contains("emb_rows")) return numbers(given);
  auto matrix = variables.at("emb").get<std::vector<std::vector<float>>>();
  for (auto& row : matrix) row.assign(row.size(), 0);
  for (std::size_t k = 0; k < given["emb_rows"].size(); ++k) {
    auto& row = matrix.at(given["emb_rows"][k].get<std::size_t>());
    for (std::size_t i = 0; i < row.size(); ++i) row[i] += given["emb_values"][k][i].get<float>();
  }
  given.erase("emb_rows");
  given.erase("emb_values");
  given["emb"] = matrix;
  return numbers(given);
}

/// A registered optimizer with its own state.
class Stepper {
 public:
  /// Whether a case asks only for what the built-in optimizers do.
  static bool covers(const Json& each) {
    return names().contains(each["optimizer"]) && each["multipliers"].is_null() &&
           each["clip_norm"].is_null();
  }

  Stepper(const Json& each, std::size_t size) {
    Options options = Options::parse(each["args"].dump());
    optimizer_ = Registries::built_in().optimizers.at(names().at(each["optimizer"]))(options);
    options.reject_unknown();
    for (const Slot& slot : optimizer_->slots()) {
      spans_.emplace_back(slots[slot.name] = std::vector(size, slot.initial_value));
    }
  }

  void step(std::span<float> weights, const std::vector<float>& gradients) {
    optimizer_->step({weights, gradients, spans_, ++steps_});
  }

  std::map<std::string, std::vector<float>> slots;

 private:
  static std::map<std::string, std::string> names() {
    return {{"GradientDescent", "sgd"}, {"Adagrad", "adagrad"}, {"Adam", "adam"}};
  }

  std::unique_ptr<Optimizer> optimizer_;
  std::vector<std::span<float>> spans_;
  std::int64_t steps_ = 0;
};

TensorToPlace tensor_of(const Json& variable) {
  TensorToPlace tensor{variable["shape"].get<Shape>()};
  tensor.element_bytes = variable.value("dtype", "float32").ends_with("64") ? 8 : 4;
  if (!variable.contains("partitioner")) return tensor;
  const Json& args = variable["partitioner"][1];
  tensor.partitioner =
      variable["partitioner"][0] == "fixed_size"
          ? Partitioner::fixed_size(args["num_shards"], args.value("axis", 0))
          : Partitioner::min_max(args.value("max_partitions", 1), args.value("axis", 0));
  if (args.contains("min_slice_size")) tensor.partitioner->min_slice_bytes = args["min_slice_size"];
  return tensor;
}

/// The shape and offset of the box from a piece's first element to its last.
std::pair<Shape, Shape> box_of(const Piece& piece, const Shape& whole) {
  Shape shape = whole;
  Shape offset = whole;
  auto first = static_cast<std::int64_t>(piece.position(0));
  auto last = static_cast<std::int64_t>(piece.position(piece.size() - 1));
  for (std::size_t axis = whole.size(); axis-- > 0; first /= whole[axis], last /= whole[axis]) {
    offset[axis] = first % whole[axis];
    shape[axis] = last % whole[axis] - offset[axis] + 1;
  }
  return {shape, offset};
}

void replay_elastic(const Json& each) {
  const std::vector<float> initial = numbers(each["initial"]);
  const std::size_t size = initial.size();
  std::vector<float> curvature;
  for (const auto& variable : each["initial"].items()) {
    const std::size_t end = curvature.size() + numbers(variable.value()).size();
    for (const float h : numbers(each["curvature"].value(variable.key(), Json()))) {
      curvature.push_back(h);
    }
    curvature.resize(end);  // An embedding has none.
  }
  SimCluster sim({.shapes = {{static_cast<std::int64_t>(size)}},
                  .shards = 2,
                  .workers = each["num_worker"],
                  .moving_rate = each["effective_moving_rate"]},
                 initial);
  std::map<std::size_t, Stepper> steppers;
  for (const Json& step : each["steps"]) {
    const std::size_t rank = step["worker"];
    const std::span weights(sim.worker(rank).weights.data(), size);
    std::vector<float> gradients = dense_gradients(step["input"], each["initial"]);
    for (std::size_t i = 0; i < size; ++i) gradients[i] += curvature[i] * weights[i];
    steppers.try_emplace(rank, each, size).first->second.step(weights, gradients);
    if (step["local_step"].get<int>() % each["communication_period"].get<int>() == 0) {
      sim.exchange(rank);
    }
    check_close(weights, numbers(step["locals"][rank]), 1e-5);
    check_close({sim.center().data(), size}, numbers(step["center"]), 1e-5);
  }
}

}  // namespace

TEST_CASE("device strings parse and print as in TensorFlow", "[vectors]") {
  const Json file = recording("device_strings");
  for (const Json& each : file["parse"]) {
    const std::string input = each["input"];
    CAPTURE(input);
    if (each.contains("error") || each["runtime_accepts"] == false) {
      check_refused([&] { DeviceSpec::parse(input); }, {input});
      continue;
    }
    const DeviceSpec expected{optional<std::string>(each["job"]), optional<int>(each["replica"]),
                              optional<int>(each["task"]),
                              optional<std::string>(each["device_type"]),
                              optional<int>(each["device_index"])};
    CHECK(DeviceSpec::parse(input) == expected);
    CHECK(DeviceSpec::parse(input).to_string() == each["canonical"].get<std::string>());
  }
}

TEST_CASE("device strings merge as in TensorFlow", "[vectors]") {
  const Json file = recording("device_strings");
  for (const Json& each : file["merge"]) {
    const auto outer = DeviceSpec::parse(each["outer"].get<std::string>());
    const auto inner = DeviceSpec::parse(each["inner"].get<std::string>());
    CHECK(outer.merged_with(inner).to_string() == each["merged"].get<std::string>());
  }
}

TEST_CASE("round-robin and greedy placement match TensorFlow's", "[vectors]") {
  const Json file = recording("placement");
  for (const Json& each : file["cases"]) {
    CAPTURE(each["model"].dump(), each["strategy"].dump(), each["ps_tasks"].dump());
    const Json& model = file["models"][each["model"].get<std::string>()];
    std::vector<TensorToPlace> tensors;
    for (const Json& variable : model) tensors.push_back(tensor_of(variable));
    const auto strategy =
        each["strategy"] == "greedy" ? PlacementStrategy::kGreedy : PlacementStrategy::kRoundRobin;
    const std::vector<Piece> pieces = place(tensors, {strategy}, each["ps_tasks"]);
    REQUIRE(pieces.size() == each["placed"].size());
    for (std::size_t i = 0; i < pieces.size(); ++i) {
      const Json& placed = each["placed"][i];
      const auto [shape, offset] = box_of(pieces[i], tensors[pieces[i].variable].shape);
      const std::string name = placed["name"];
      CHECK(name.substr(0, name.find("/part_")) ==
            model[pieces[i].variable]["name"].get<std::string>());
      CHECK(pieces[i].shard == placed["ps_task"].get<std::size_t>());
      CHECK(shape == placed["shape"].get<Shape>());
      CHECK(pieces[i].size() == element_count(shape));
      CHECK(offset == optional<Shape>(placed["offset"]).value_or(Shape(shape.size())));
    }
  }
}

TEST_CASE("SGD, Adagrad and Adam match TensorFlow's without multipliers or clipping", "[vectors]") {
  const Json file = recording("optimizers");
  for (const Json& each : file["cases"]) {
    if (!Stepper::covers(each)) continue;
    CAPTURE(each["optimizer"].dump(), each["args"].dump());
    std::vector<float> weights = numbers(file["initial"]);
    Stepper stepper(each, weights.size());
    for (std::size_t step = 0; step < file["gradients"].size(); ++step) {
      stepper.step(weights, dense_gradients(file["gradients"][step], file["initial"]));
      check_close(weights, numbers(each["after_step"][step]), 1e-5);
    }
    for (const auto& slot : each["final_slots"].items()) {
      check_close(stepper.slots.at(slot.key()), numbers(slot.value()), 1e-5);
    }
  }
}

TEST_CASE("exchanges match ElasticAverageOptimizer's where its rho is 0", "[vectors]") {
  const Json file = recording("elastic");
  for (const Json& each : file["cases"]) {
    CAPTURE(each["name"].dump());
    if (each["moving_rate"].is_null()) {
      const ElasticSettings settings{each["communication_period"],
                                     ElasticSettings::RateRule::kTensorFlow};
      const double rate = settings.moving_rate(each["num_worker"]);
      CHECK(std::abs(rate - each["effective_moving_rate"].get<double>()) < 1e-12);
    }
    if (each["effective_rho"] == 0.0 && Stepper::covers(each)) replay_elastic(each);
  }
}

TEST_CASE("TF_CONFIG gives TensorFlow's roles in clusters with servers", "[vectors]") {
  const Json file = recording("tf_config");
  for (const Json& each : file["cases"]) {
    if (each.contains("error") || each["num_ps_replicas"] == 0) continue;
    const std::string text = each["tf_config"];
    CAPTURE(text);
    if (text.find("no-port") != std::string::npos) {  // TensorFlow finds this only on connecting.
      check_refused([&] { parse_tf_config(text); }, {"TF_CONFIG", "no-port", "host:port"});
      continue;
    }
    const TfConfig parsed = parse_tf_config(text);
    const Roles roles(parsed.cluster, true);
    CHECK(parsed.task.value() == Task{each["task_type"], each["task_id"]});
    CHECK((parsed.task == roles.chief) == each["is_chief"].get<bool>());
    CHECK(roles.servers.size() == each["num_ps_replicas"].get<std::size_t>());
    CHECK(roles.trainers.size() == each["num_worker_replicas"].get<std::size_t>());
  }
}

TEST_CASE("event records are TensorFlow's, byte for byte", "[vectors]") {
  const Json file = recording("tfevents");
  for (const Json& each : file["records"]) {
    const std::string record =
        each.contains("file_version")
            ? event_version_record(each["wall_time"])
            : event_scalars_record(each["wall_time"], each["step"], {{each["tag"], each["value"]}});
    std::string hex;
    for (const char byte : record) hex += fmt::format("{:02x}", static_cast<unsigned char>(byte));
    CHECK(hex == each["hex"].get<std::string>());
  }
}

}  // namespace easgd::test
