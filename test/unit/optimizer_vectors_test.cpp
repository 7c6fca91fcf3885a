// Every recorded case, through the public optimizer, real sockets and real shards.

#include <array>
#include <map>

#include "test/support/checks.h"
#include "test/support/recordings.h"
#include "test/support/team.h"

namespace easgd::test {
namespace {

constexpr double kTolerance = 1e-5;

std::vector<float> numbers(const Json& nest) {
  if (nest.is_number()) return {nest.get<float>()};
  std::vector<float> all;
  for (const Json& item : nest) {
    for (const float value : numbers(item)) all.push_back(value);
  }
  return all;
}

/// A case's variables, which map between its JSON and arenas.
class Variables {
 public:
  explicit Variables(const Json& initial) {
    for (const auto& entry : initial.items()) {
      Shape shape;
      for (const Json* nest = &entry.value(); nest->is_array(); nest = &nest->front())
        shape.push_back(std::ssize(*nest));
      by_name[entry.key()] = registry.get_variable(entry.key(), shape);
    }
  }

  void write(const Json& values, std::span<float> arena) const {
    for (const auto& [name, variable] : by_name) {
      const std::vector<float> given =
          values.contains(name) ? numbers(values[name]) : std::vector<float>(variable.size);
      std::copy(given.begin(), given.end(), variable.in(arena.data()));
    }
  }

  void check(std::span<const float> arena, const Json& expected) const {
    for (const auto& [name, variable] : by_name) {
      check_close(arena.subspan(variable.offset, variable.size), numbers(expected[name]),
                  kTolerance);
    }
  }

  VariableRegistry registry;
  std::map<std::string, Variable> by_name;
};

std::string inner_of(const Json& each) {
  Json inner = each["args"];
  inner["name"] = each["optimizer"] == "GradientDescent" ? "sgd" : each["optimizer"];
  return inner.dump();
}

std::string transforms_of(const Json& each) {
  return "optimizer: " +
         Json{{"gradient_multipliers", each["multipliers"]}, {"clip_norm", each["clip_norm"]}}
             .dump();
}

/// Steps with the arena's gradients, and with the embedding's rows if `given` has any.
void step(ElasticAverageOptimizer& optimizer, const Variables& variables, const Json& given,
          bool by_rows, bool every_row = false) {
  if (!given.contains("emb_rows")) return optimizer.step();
  const Variable& table = variables.by_name.at("emb");
  const std::size_t width = table.size / table.shape[0];
  auto rows = given["emb_rows"].get<std::vector<std::int64_t>>();
  std::vector<float> values = numbers(given["emb_values"]);
  if (!by_rows) {
    for (std::size_t i = 0; i < values.size(); ++i)
      table.in(optimizer.gradients().data())[rows[i / width] * width + i % width] += values[i];
    return optimizer.step();
  }
  for (std::int64_t row = 0; every_row && row < table.shape[0]; ++row) rows.push_back(row);
  values.resize(rows.size() * width);
  optimizer.step(std::array{RowGradient{"emb", rows, values}});
}

void replay_elastic(const Json& each) {
  const Variables variables(each["initial"]);
  const Json elastic{
      {"overlap", false},
      {"moving_rate", each["moving_rate"].is_null() ? "tensorflow" : each["moving_rate"]},
      {"rho", each["rho"].is_null() ? "tensorflow" : each["rho"]}};
  Team team(each["num_worker"], inner_of(each), variables.registry,
            {.communication_period = each["communication_period"].get<int>(),
             .config = transforms_of(each) + "\nelastic: " + elastic.dump()});
  CHECK(std::abs(team[0].moving_rate() - each["effective_moving_rate"].get<double>()) < 1e-12);
  variables.write(each["initial"], team[0].weights());
  team.together([](ElasticAverageOptimizer& worker) { worker.running(); });
  std::vector<float> curvature(variables.registry.arena_size());
  variables.write(each["curvature"], curvature);
  // TensorFlow extends a gradient by rows to the whole table, which only these two do not feel.
  const bool every_row = each["optimizer"] != "Adagrad" && each["optimizer"] != "GradientDescent";

  for (const Json& recorded : each["steps"]) {
    ElasticAverageOptimizer& worker = team[recorded["worker"]];
    REQUIRE(worker.running());
    variables.write(recorded["input"], worker.gradients());
    for (std::size_t i = 0; i < curvature.size(); ++i)
      worker.gradients()[i] += curvature[i] * worker.weights()[i];
    step(worker, variables, recorded["input"], true, every_row);

    std::uint64_t exchanges = 0;
    for (std::size_t rank = 0; rank < team.size(); ++rank) {
      variables.check(team[rank].weights(), recorded["locals"][rank]);
      exchanges += team[rank].exchanges();
    }
    variables.check(worker.center(), recorded["center"]);

    CHECK(worker.steps() == recorded["local_step"].get<std::uint64_t>());
    CHECK(exchanges == recorded["global_step"].get<std::uint64_t>());
  }
}

}  // namespace

TEST_CASE("every inner optimizer matches TensorFlow's, dense and by rows", "[vectors]") {
  const Json file = recording("optimizers");
  const Variables variables(file["initial"]);
  for (const Json& each : file["cases"]) {
    CAPTURE(inner_of(each), transforms_of(each), each["sparse"].dump());
    ElasticAverageOptimizer optimizer(
        make_optimizer(inner_of(each)), variables.registry,
        {.communication_period = 1000000, .config = transforms_of(each)});
    variables.write(file["initial"], optimizer.weights());
    for (std::size_t index = 0; index < file["gradients"].size(); ++index) {
      REQUIRE(optimizer.running());
      variables.write(file["gradients"][index], optimizer.gradients());
      step(optimizer, variables, file["gradients"][index], each["sparse"]);
      variables.check(optimizer.weights(), each["after_step"][index]);
    }
    for (const auto& slot : each["final_slots"].items())
      variables.check(optimizer.slot(slot.key()), slot.value());
  }
}

TEST_CASE("workers and center match ElasticAverageOptimizer's at every step", "[vectors]") {
  const Json file = recording("elastic");
  for (const Json& each : file["cases"]) {
    CAPTURE(each["name"].dump());
    replay_elastic(each);
  }
}

}  // namespace easgd::test
