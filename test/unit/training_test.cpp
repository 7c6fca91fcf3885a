#include <cmath>
#include <numeric>

#include "kernels/cpu/cpu_device.h"
#include "kernels/reference/reference.h"
#include "models/device_model.h"
#include "models/fusion.h"
#include "models/network.h"
#include "models/scoring.h"
#include "test/support/allocations.h"
#include "test/support/checks.h"
#include "test/support/live_center.h"
#include "test/support/small_net.h"

namespace easgd::test {
namespace {

using kernels::cpu::make_device;

/// Subtracts 1 from every weight, whatever the gradient, so that sums can be predicted.
class Drift final : public Optimizer {
 public:
  void step(const Step& step) override {
    for (float& weight : step.weights) weight -= 1;
  }
};

SmallNet drifting_net() {
  Registries registries = Registries::built_in();
  registries.optimizers.add("drift", [](Options& /*none*/) { return std::make_unique<Drift>(); });
  return SmallNet({"optimizer={name: drift}"}, registries);
}

/// Runs a training pass, and adds the tables' gradients by rows into the arena.
void run_densely(DeviceModel& model, const Layout& layout, const Pass& pass) {
  const std::vector<Lookup> lookups = model.lookups();
  std::vector<std::vector<std::uint32_t>> ids;
  std::vector<std::vector<float>> rows;
  std::vector<LookupMemory> memory;
  for (const Lookup& lookup : lookups) {
    model.find_rows(memory.size(), pass.inputs, ids.emplace_back(pass.rows * lookup.ids_a_sample),
                    nullptr);
    memory.push_back(
        {ids.back().data(), rows.emplace_back(ids.back().size() * lookup.width).data()});
  }
  model.run_with(pass, memory);
  for (std::size_t table = 0; table < lookups.size(); ++table) {
    const std::size_t width = lookups[table].width;
    float* gradient = layout.variables()[lookups[table].index].in(pass.gradients);
    for (std::size_t i = 0; i < rows[table].size(); ++i) {
      const std::uint32_t id = ids[table][i / width];
      if (id != kernels::Embedding::kNoId) gradient[id * width + i % width] += rows[table][i];
    }
  }
}

void check_gradients(kernels::Device& device, const std::vector<std::string>& changes) {
  SmallNet net(changes);
  const auto model = net.training().make_model();
  constexpr int kRows = 4;
  prepare_model(*model, device, kRows, true);
  std::vector<float> weights = random_floats(
      net.layout().arena_size(), 3, changes.empty() ? -0.5 : -1, changes.empty() ? 0.5 : 1);
  const std::uint64_t key = 11;
  const auto loss = [&](std::vector<float>& gradients) {
    Score score;
    run_densely(dynamic_cast<DeviceModel&>(*model), net.layout(),
                {kRows, net.data().floats.data(), net.data().labels.data(), weights.data(),
                 gradients.data(), &key, &score});
    return score.loss_sum / kRows;
  };
  std::vector<float> gradients(weights.size());
  std::vector<float> unused(weights.size());
  loss(gradients);
  for (const Variable& variable : net.layout().variables()) {
    if (variable.options.policy == Policy::kAveraged) continue;
    double largest = 0;
    for (std::size_t i = variable.offset; i < variable.offset + variable.size; ++i) {
      const float step =
          changes.empty() ? 1e-3F : 1e-2F;  // Longer where there is no kink to cross.
      const float weight = weights[i];
      weights[i] = weight + step;
      const double above = loss(unused);
      weights[i] = weight - step;
      const double slope = (above - loss(unused)) / (2 * step);
      weights[i] = weight;
      CAPTURE(variable.name, i - variable.offset, slope, gradients[i]);
      // Float32 rounds each loss, differently on each processor.
      const double rounding = 5e-7 * above / step;
      CHECK(std::abs(slope - gradients[i]) < 3e-4 + rounding + 1e-3 * std::abs(slope));
      largest = std::max(largest, std::abs(slope));
    }
    CAPTURE(variable.name);
    CHECK(largest > 0.002);
  }
}

}  // namespace

TEST_CASE("gradients match finite differences through every kind of layer", "[training]") {
  for (const std::vector<std::string>& changes :
       {std::vector<std::string>(), branching_net(),
        branching_net(
            {"model.loss=binary_cross_entropy", "model.layers.out.units=1", "data.classes=2"}),
        branching_net(
            {"model.loss=squared_error", "model.layers.out.units=1", "data.classes=2"})}) {
    CAPTURE(changes.size());
    check_gradients(*make_device(1), changes);
    check_gradients(*kernels::reference::make_device(), changes);
  }
}

TEST_CASE("fusing layers changes no output and no gradient", "[training]") {
  Options model = Options::parse(R"(layers:
    - {name: shared, type: conv2d, filters: 4, kernel_size: 3}
    - {name: pooled, type: max_pool, pool_size: 2}
    - {type: conv2d, input: shared, filters: 4, kernel_size: 1}
    - {type: max_pool, pool_size: 2}
    - {type: dropout, rate: 0.2}
    - {type: relu}
    - {type: dropout, rate: 0.3}
    - {name: third, type: dropout, rate: 0.1}
    - {type: add, inputs: [third, pooled]}
    - {type: dense, units: 9}
    - {type: relu}
    - {type: dense, units: 3})");
  VariableRegistry variables;
  const Architecture plain = read_architecture(model, {8, 6, 2}, variables);
  const Architecture fused = easgd::fused(plain);
  CHECK(plain.specs.size() - fused.specs.size() == 5);

  const auto device = make_device(1);
  const std::vector<float> weights = random_floats(Layout(variables, {}, 1).arena_size(), 1);
  const std::vector<float> inputs = random_floats(288, 2);
  const std::vector<std::int32_t> labels{0, 2, 1};
  const std::uint64_t key = 7;
  for (const bool training : {true, false}) {
    const auto results = [&](const Architecture& architecture) {
      std::vector<float> all(weights.size() + 9);
      Score score;
      Pass pass{3,    inputs.data(), labels.data(), weights.data(), training ? all.data() : nullptr,
                &key, &score};
      pass.outputs = &all[weights.size()];
      Network(*device, architecture, 3, training).run(pass, {});
      return all;
    };
    check_close(results(fused), results(plain), 1e-4);
  }
}

TEST_CASE("branches, statistics and tables train as on the reference", "[training]") {
  for (const std::string optimizer : {"{name: adagrad, learning_rate: 0.05, clip_norm: 0.5}",
                                      "{name: sgd, learning_rate: 0.05, l2: 0.1}"}) {
    SmallNet net(branching_net({"optimizer=" + optimizer}));
    CHECK(net.training().pipeline().sparse_tables().size() ==
          (optimizer.ends_with("0.1}") ? 0 : 2));
    const auto fast = net.train(alone(make_device(1)), {1, 0, 0.3F, true}, 10);
    const auto plain = net.train(alone(kernels::reference::make_device()), {1, 0, 0.3F, true}, 10);
    check_close(fast.center, plain.center, 1e-4);
    check_close(fast.replica, plain.replica, 1e-4);
  }
}

TEST_CASE("undamped rows carry every step of a lone worker, whenever they land", "[training]") {
  SmallNet net(branching_net({"elastic.row_damping=0"}));
  const std::vector<float> start = net.first_weights();
  const auto trained = net.train(alone(make_device(1)), {.period = 3, .moving_rate = 0.3F}, 20);
  for (const std::size_t index : net.training().pipeline().sparse_tables()) {
    const Variable& table = net.layout().variables()[index];
    const auto part = [&](const std::vector<float>& arena) {
      return std::span(table.in(arena.data()), table.size);
    };
    check_close(part(trained.center), part(trained.replica), 1e-6);
    CHECK(part(trained.center).front() != part(start).front());
    if (table.name == "each.weight") CHECK(part(trained.center).back() == part(start).back());
  }
}

TEST_CASE("no optimizer moves a statistic", "[training]") {
  const auto statistics = [](const std::string& optimizer) {
    SmallNet net(branching_net({"optimizer=" + optimizer}));
    const std::vector<float> replica =
        net.train(alone(make_device(1)), {1, 0, 0.5F, false}, 1).replica;
    const Variable& variance = net.layout().variables().at(5);
    REQUIRE(variance.name == "bn.running_var");
    return std::vector(variance.in(replica.data()), variance.in(replica.data()) + variance.size);
  };
  const std::vector<float> plain = statistics("{name: sgd, learning_rate: 0.1}");
  CHECK(plain.front() < 1);
  CHECK(statistics("{name: ftrl, learning_rate: 0.1}") == plain);
  CHECK(statistics("{name: adamw, learning_rate: 0.1, weight_decay: 1, l2: 1}") == plain);
}

TEST_CASE("the area under the curve counts a tie as half", "[training]") {
  std::vector<Ranked> samples{{3, -1}, {1, -1}, {4, 1}, {3, 1}, {2, 1}, {0, 1}};
  CHECK(area_under_curve(samples) == 4.5 / 8);
  samples = {{3, -2}, {1, -1}, {2, 5}};
  CHECK(area_under_curve(samples) == 1.0 / 3);
  samples = {{1, 1}};
  CHECK(!area_under_curve(samples));
}

TEST_CASE("training on the CPU matches the reference, which has its own memory", "[training]") {
  for (const std::string& optimizer : every_optimizer()) {
    CAPTURE(optimizer);
    SmallNet net({"optimizer=" + optimizer, "elastic.rho=0.5"});
    // With overlap, only a period of 1 fixes the step at which d is applied.
    for (const Pace pace : {Pace{3, 0, 0.3F, false}, {1, 0, 0.3F, true}}) {
      const auto fast = net.train(alone(make_device(1)), pace, 10);
      const auto plain = net.train(alone(kernels::reference::make_device()), pace, 10);
      check_close(fast.center, plain.center, 1e-4);
      check_close(fast.replica, plain.replica, 1e-4);
      CHECK(std::abs(fast.measures.score.loss_sum - plain.measures.score.loss_sum) < 1e-3);
      CHECK(fast.center != net.first_weights());
    }
  }
}

TEST_CASE("overlapped exchanges keep the period and lose no step", "[training]") {
  SmallNet net = drifting_net();
  const std::vector<float> start = net.first_weights();
  const auto trained =
      net.train(alone(make_device(1)), {.period = 4, .phase = 1, .moving_rate = 0.3F}, 22);
  CHECK(trained.exchanges == 6);  // After steps 3, 7, 11, 15 and 19, and on settling.
  for (const Variable& variable : net.layout().variables()) {
    const std::size_t i = variable.offset;
    CHECK(std::abs(trained.replica[i] + trained.center[i] - (2 * start[i] - 22)) < 1e-4);
    CHECK(trained.center[i] < start[i] - 5);
  }
}

TEST_CASE("blocking exchanges follow the rule to the letter", "[training]") {
  SmallNet net = drifting_net();
  const auto trained = net.train(alone(make_device(1)), {2, 0, 0.25F, false}, 4);
  const std::size_t bias = net.layout().variables().back().offset;  // It starts at 0.
  // x = -2, d = -0.5; then x = -3.5, d = -0.75.
  CHECK(trained.center[bias] == -1.25F);
  CHECK(trained.replica[bias] == -2.75F);
}

TEST_CASE("a step allocates nothing of ours, exchanges included", "[training]") {
  SmallNet net;
  LiveCenter center(net.layout(), net.first_weights());
  Batches batches(net.data(), 1);
  worker::NativeReplica replica(net.training().replica_spec(0), alone(make_device(1)));
  Stepper stepper(net.training(), replica, center, {.period = 3, .moving_rate = 0.3F});
  stepper.adopt_center();
  const Allocations seen = count_allocations([&] {
    for (int step = 0; step < 30; ++step) {
      stepper.step(batches);
      replica.measures(false);
    }
  });
  CHECK(seen.ours == 0);
  CHECK(seen.largest_in_onednn < 4096);  // Its table of arguments, and no scratch memory.
  CHECK(stepper.exchanges() >= 9);
  CHECK(count_allocations([&] { net.first_weights(); }).ours > 0);  // The counter does count.
}

namespace {

void check_restoring(const std::vector<std::string>& changes) {
  CAPTURE(changes);
  SmallNet net(changes);
  const TempFolder folder;
  Batches batches(net.data(), 1);
  const auto step = [](worker::NativeReplica& replica, Batches& from) {
    replica.compute_gradients(from);
    replica.step({}, {});
    return std::vector(replica.weights().begin(), replica.weights().end());
  };
  worker::NativeReplica first(net.training().replica_spec(0), alone(make_device(1)));
  net.training().make_model()->initialize(first.weights().data(), 1);
  first.store_weights();
  for (int i = 0; i < 5; ++i) step(first, batches);
  first.save_state(folder.path("o/state"));

  worker::NativeReplica second(net.training().replica_spec(0), alone(make_device(1)));
  std::copy(first.weights().begin(), first.weights().end(), second.weights().begin());
  second.restore_state(folder.path("o/state"));
  Batches same_batches = batches;
  CHECK(step(second, same_batches) == step(first, batches));
}

}  // namespace

TEST_CASE("a restored optimizer takes exactly the same next step", "[training]") {
  for (const std::string& optimizer : every_optimizer())
    check_restoring({"optimizer=" + optimizer});
  check_restoring({"elastic.algorithm=eamsgd"});
  check_restoring({"plugins=['" EASGD_TEST_PLUGIN "']", "optimizer={name: smoothed, inner: adam}"});
}

TEST_CASE("evaluation scores each sample once, without dropout", "[training]") {
  SmallNet net;
  SmallNet without_dropout({"model.layers.drop.rate=0"});
  const auto device = make_device(1);
  const Scan data = net.training().data().scan(Split::kEval, true);
  const std::vector<float> weights = net.first_weights();
  const auto uneven = evaluate(*device, *net.training().make_model(), weights.data(), data, 8);
  const auto singly =
      evaluate(*device, *without_dropout.training().make_model(), weights.data(), data, 1);
  CHECK(uneven.samples == 21);
  CHECK(std::abs(uneven.loss - singly.loss) < 1e-5);
  CHECK(uneven.accuracy == singly.accuracy);
}

TEST_CASE("what a fused layer hides counts towards the limit on activations", "[training]") {
  const std::string layers =
      "model.layers=[{type: conv2d, filters: 64, kernel_size: 1}, {type: max_pool, pool_size: 6}, "
      "{type: dense, units: 3}]";
  check_refused([&] { SmallNet({layers, "train.batch_size=500000"}); }, {"2^31", "at most 261410"});
}

TEST_CASE("the registry gives a variable once, and refuses a clash", "[training]") {
  VariableRegistry registry(DeviceSpec::parse("/job:worker/task:3/gpu:1"));
  const Variable first = registry.get_variable("w", {3, 3});
  CHECK(first.local_device.to_string() == "/job:worker/task:3/device:GPU:1");
  CHECK(registry.get_variable("b", {3}).offset == 16);
  CHECK(registry.get_variable("w", {3, 3}).offset == first.offset);
  check_refused([&] { registry.get_variable("w", {9}); }, {"already exists with shape [3, 3]"});
  check_refused([&] { registry.get_variable("x", {2, 0}); }, {"\"x\" [2, 0]"});
  check_refused([] { Registries::built_in().optimizers.add("adam", {}); }, {"registered twice"});
}

}  // namespace easgd::test
