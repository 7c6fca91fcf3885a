// These run on whichever CUDA module is loaded: a real GPU's, or the stand-in.

#include <cmath>
#include <iostream>

#include "easgd/base/file.h"
#include "easgd/base/process.h"
#include "easgd/variables/placement.h"
#include "kernels/buffer.h"
#include "kernels/cpu/cpu_device.h"
#include "test/support/checks.h"
#include "test/support/kernel_table.h"
#include "test/support/live_center.h"
#include "test/support/small_net.h"

namespace easgd::test {
namespace {

using namespace std::chrono_literals;
using kernels::Precision;

bool has_gpus(std::size_t count) {
  const kernels::GpuSurvey survey = kernels::gpu_module().survey();
  if (survey.gpus.size() >= count) return true;
  std::cout << "SKIPPED, too few GPUs for a test that needs " << count << ". " << survey.problem
            << "\n";
  return false;
}

worker::DeviceGroup gpus(std::vector<int> indices, Precision precision = Precision::kFp32) {
  return worker::open_devices({.gpus = std::move(indices), .arithmetic = {precision}}, 60s);
}

/// With overlap, only a period of 1 fixes the step at which d is applied. A long period lets the
/// host run ahead of the device.
constexpr std::array kRepeatable{Pace{3, 0, 0.3F, false}, Pace{1, 0, 0.3F, true},
                                 Pace{9, 0, 0.3F, false}};

void check_alike(const SmallNet::Trained& a, const SmallNet::Trained& b, double tolerance) {
  check_close(a.center, b.center, tolerance);
  check_close(a.replica, b.replica, tolerance);
  CHECK(a.measures.samples == b.measures.samples);
  CHECK(std::abs(a.measures.score.loss_sum / b.measures.score.loss_sum - 1) < tolerance);
  CHECK(std::abs(a.measures.squared_norms / b.measures.squared_norms - 1) < 10 * tolerance);
}

void check_plugin(const std::vector<int>& indices) {
  const auto plugin = environment("EASGD_TEST_CUDA_PLUGIN");
  REQUIRE(plugin);
  SmallNet net(
      {"plugins=['" + *plugin + "']", "model.layers.drop.rate=0", "elastic.rho=0.5",
       "optimizer={name: smoothed, learning_rate: 0.05, clip_norm: 0.5, weight_decay: 0.1}"});
  REQUIRE(net.training().pipeline().inner().runs_on_gpu());
  check_alike(net.train(gpus(indices), kRepeatable[1], 7),
              net.train(alone(kernels::cpu::make_device(1)), kRepeatable[1], 7), 2e-4);
}

/// Takes batches across an epoch's end from two such feeds, one on the host and one on a GPU.
void check_picks(const std::function<std::unique_ptr<Feed>()>& make_feed, std::size_t size) {
  constexpr std::size_t kRows = 7;
  const auto device = kernels::gpu_module().open(0, {});
  const auto on_host = make_feed();
  const auto on_gpu = make_feed();
  const auto store = device->store(on_gpu->picker()->samples());
  const kernels::Mirror<kernels::Pick> picks(*device, kRows);
  const kernels::Mirror<float> batch(*device, kRows * size);
  for (Feed* feed : {on_host.get(), on_gpu.get()}) {
    feed->restart({.seed = 1}, 40);
    feed->queue({40, kPartSize});
  }
  for (int step = 0; step < 3; ++step) {
    std::vector<float> expected(kRows * size);
    std::vector<std::int32_t> expected_labels(kRows);
    std::vector<std::int32_t> labels(kRows);
    on_host->next(expected.data(), expected_labels);
    on_gpu->picker()->pick(picks.host(), labels);
    picks.upload(kernels::Stream::kCompute);
    store->load({picks.device(), kRows}, batch.device());
    batch.download(kernels::Stream::kCompute);
    device->synchronize();
    check_close(batch.host(), expected, 0);
    CHECK(labels == expected_labels);
  }
}

}  // namespace

TEST_CASE("CUDA matches the reference on the table of kernels", "[cuda][cuda_kernels]") {
  if (!has_gpus(1)) return;
  const auto device = kernels::gpu_module().open(0, {Precision::kFp32});
  check_updates(*device);
  check_conditioning(*device);
  check_norms(*device);
  check_layers(*device);
  check_copies(*device);
  check_packing(*device);
  check_losses(*device);
}

TEST_CASE("a GPU rounds its own changes, just as the host would", "[cuda][cuda_kernels]") {
  if (!has_gpus(1)) return;
  for (const std::string wire : {"int4", "int2"}) {
    CAPTURE(wire);
    SmallNet net(
        branching_net({"elastic={algorithm: async_diloco, fragments: 3, outer_momentum: 0.5}",
                       "elastic.wire=" + wire}));
    // A value that rounds the other way is made up for only a round later.
    check_close(net.train(gpus({0}), {1, 0, 0.3F, false}, 8).center,
                net.train(alone(kernels::cpu::make_device(1)), {1, 0, 0.3F, false}, 8).center,
                2e-3);
  }
}

TEST_CASE("data that a GPU holds gives the host's batches, bit for bit", "[cuda][cuda_kernels]") {
  if (!has_gpus(1)) return;
  const std::string normalize = "data.normalize={mean: [0.3, -1], std: [0.7, 3]}";
  for (const std::vector<std::string>& changes : std::vector<std::vector<std::string>>{
           {}, {normalize}, {normalize, "data.pad=2", "data.flip=true"}, {"data.crop=[6, 4]"}}) {
    CAPTURE(changes);
    SmallNet net(changes);
    check_picks([&] { return net.training().feed(0); },
                element_count(net.training().data().sample_shape()));
  }
  Dataset bytes{.sample_shape = {5}, .scale = 1.0F / 255, .labels = std::vector<std::int32_t>(47)};
  for (int i = 0; i < 5 * 47; ++i) bytes.bytes.push_back(static_cast<std::uint8_t>(i * 7));
  check_picks([&] { return std::make_unique<Batches>(bytes, 1); }, 5);

  const TempFolder folder;
  const std::string table = folder.write("gaps.csv", "a,b,y\n1,,0\n,2.5,1\n4,7,2\n");
  SmallNet gaps({"data={format: csv, label: y, train: '" + table + "'}",
                 "model.layers=[{type: dense, units: 3}]"});
  check_picks([&] { return gaps.training().feed(0); }, 2);
}

TEST_CASE("tf32 and bf16 stay near float32", "[cuda][precisions]") {
  if (!has_gpus(1)) return;
  SmallNet net({"optimizer={name: sgd, learning_rate: 0.01}"});
  const auto exact = net.train(alone(kernels::cpu::make_device(1)), kRepeatable[0], 7);
  check_layers(*kernels::gpu_module().open(0, {Precision::kTf32}), 1e-2);
  check_alike(net.train(gpus({0}, Precision::kTf32), kRepeatable[0], 7), exact, 3e-3);
  if (kernels::gpu_module().survey().gpus[0].capability < 80) return;
  check_layers(*kernels::gpu_module().open(0, {Precision::kBf16}), 6e-2);
  const auto narrow = net.train(gpus({0}, Precision::kBf16), kRepeatable[0], 7);
  check_alike(narrow, exact, 1e-2);
  CHECK(narrow.measures.score.loss_sum != exact.measures.score.loss_sum);
}

TEST_CASE("a convolutional net trains through real exchanges as on the CPU", "[cuda]") {
  if (!has_gpus(1)) return;
  // Adam's rate changes with each step, as dropout's mask does, so a frozen graph would show.
  for (const std::string optimizer : {"{name: adagrad}", "{name: adam, epsilon: 1e-4}"}) {
    SmallNet net({"optimizer=" + optimizer, "optimizer.learning_rate=0.01"});
    for (const Pace& pace : kRepeatable) {
      net.keeps_data = !net.keeps_data;
      CAPTURE(optimizer, pace.period, net.keeps_data);
      check_alike(net.train(gpus({0}), pace, 11),
                  net.train(alone(kernels::cpu::make_device(1)), pace, 11), 2e-4);
    }
  }
}

TEST_CASE("branches, statistics and tables train as on the CPU", "[cuda]") {
  if (!has_gpus(1)) return;
  SmallNet net(branching_net({"optimizer.clip_norm=0.5", "train.batch_size=3"}));
  check_alike(net.train(gpus({0}), kRepeatable[1], 7),
              net.train(alone(kernels::cpu::make_device(1)), kRepeatable[1], 7), 2e-4);
}

TEST_CASE("two GPUs train tables as the CPU does", "[cuda][two_gpus]") {
  if (!has_gpus(2)) return;
  // Each GPU has its own batch statistics, so this has none.
  const std::string tables =
      "model.layers=[{type: embedding, buckets: 40, dim: 2}, {type: dense, units: 3}]";
  SmallNet pair(branching_net(
      {tables, "train.device=auto", "train.devices=[/gpu:0, /gpu:1]", "train.batch_size=2"}));
  SmallNet single(branching_net({tables, "train.batch_size=4"}));
  const auto on_two = pair.train(gpus({1, 0}), kRepeatable[1], 7);
  check_close(on_two.center,
              single.train(alone(kernels::cpu::make_device(1)), kRepeatable[1], 7).center, 1e-4);
}

TEST_CASE("every optimizer, and all that goes around it, trains as on the CPU", "[cuda]") {
  if (!has_gpus(1)) return;
  bool other = false;
  for (const std::string& optimizer : every_optimizer()) {
    other = !other;
    CAPTURE(optimizer);
    SmallNet net({"optimizer=" + optimizer, "optimizer.schedule={type: cosine, warmup_steps: 2}",
                  other ? "elastic.rho=0.5" : "elastic.algorithm=eamsgd"});
    check_alike(net.train(gpus({0}), kRepeatable.at(other ? 1 : 0), 8),
                net.train(alone(kernels::cpu::make_device(1)), kRepeatable.at(other ? 1 : 0), 8),
                3e-4);
  }
}

TEST_CASE("a plug-in's rule runs on a GPU as on the CPU", "[cuda][plugin]") {
  if (has_gpus(1)) check_plugin({0});
}

TEST_CASE("a plug-in's rule runs on two GPUs as on the CPU", "[cuda][two_gpus]") {
  if (has_gpus(2)) check_plugin({1, 0});
}

TEST_CASE("overlapped exchanges on a GPU lose nothing, whenever they land", "[cuda]") {
  if (!has_gpus(1)) return;
  // With no step to speak of, the replica and the center can only move towards each other.
  SmallNet net({"optimizer={name: sgd, learning_rate: 1e-30}"});
  const std::vector<float> start = net.first_weights();
  LiveCenter center(net.layout(), std::vector<float>(start.size()));
  Batches batches(net.data(), 1);
  worker::NativeReplica replica(net.training().replica_spec(0), gpus({0}));
  std::copy(start.begin(), start.end(), replica.weights().begin());
  replica.store_weights();
  Stepper stepper(net.training(), replica, center, {.period = 7, .moving_rate = 0.25F});
  for (int step = 0; step < 21; ++step) stepper.step(batches);
  stepper.settle();
  replica.fetch_weights();
  const auto share = [&](float factor) {
    std::vector<float> part = start;
    for (float& weight : part) weight *= factor;
    return part;
  };
  check_close(replica.weights(), share(0.5625F), 1e-6);  // Three exchanges each halve the gap.
  check_close(center.pull(), share(0.4375F), 1e-6);
}

TEST_CASE("two GPUs match one with twice the batch", "[cuda][two_gpus]") {
  if (!has_gpus(2)) return;
  const std::string no_dropout = "model.layers.drop.rate=0";
  SmallNet pair(
      {no_dropout, "train.device=auto", "train.devices=[/gpu:0, /gpu:1]", "train.batch_size=3"});
  SmallNet single({no_dropout, "train.batch_size=6"});
  for (const Pace& pace : kRepeatable) {
    CAPTURE(pace.period);
    check_alike(pair.train(gpus({1, 0}), pace, 11), single.train(gpus({0}), pace, 11), 1e-4);
  }
}

TEST_CASE("NCCL works with one rank, which is all that a single GPU can show", "[cuda]") {
  if (!has_gpus(1)) return;
  const auto device = kernels::gpu_module().open(0, {Precision::kFp32});
  const kernels::Mirror<float> values(*device, 1000);
  const auto group = kernels::gpu_module().join(std::array{device.get()}, 60s);
  const std::vector<float> expected = random_floats(1000, 1);
  std::copy(expected.begin(), expected.end(), values.host().begin());
  values.upload(kernels::Stream::kCompute);
  group->average(std::array{values.device()}, 1000);
  group->broadcast(std::array{values.device()}, 1000);
  device->synchronize();
  std::fill(values.host().begin(), values.host().end(), 0.0F);
  values.download(kernels::Stream::kCompute);
  device->synchronize();
  check_close(values.host(), expected, 0);
}

TEST_CASE("running out of GPU memory says what was needed and what was free", "[cuda]") {
  if (!has_gpus(1)) return;
  const auto device = kernels::gpu_module().open(0, {Precision::kFp32});
  std::string message;
  try {
    const kernels::Buffer<std::byte> huge(*device, std::size_t{1} << 42U);
  } catch (const std::runtime_error& failure) {
    message = failure.what();
  }
  CHECK(message.starts_with("GPU 0 is out of memory: 4194304 MiB more were needed, and "));
  check_norms(*device);  // The device is none the worse.
}

// Hidden: it reads the stand-in's log, and needs the eager schedule, where the device keeps up.
TEST_CASE("steps replay graphs, and the host never waits", "[.no_waits]") {
  SmallNet net;
  LiveCenter center(net.layout(), net.first_weights());
  Batches batches(net.data(), 1);
  worker::NativeReplica replica(net.training().replica_spec(0), gpus({0}));
  Stepper stepper(net.training(), replica, center, {.period = 4, .moving_rate = 0.3F});
  stepper.adopt_center();
  const TempFolder folder;
  ::setenv("STAND_IN_LOG", folder.path("log").c_str(), 1);
  for (int step = 0; step < 20; ++step) {
    stepper.step(batches);
    replica.measures(false);
  }
  CHECK(replica.measures(false).samples == 120);
  CHECK(read_file(folder.path("log")).find("graph launch") != std::string::npos);
  CHECK(read_file(folder.path("log")).find("wait:") == std::string::npos);
  stepper.settle();
  CHECK(stepper.exchanges() == 5);
  replica.fetch_weights();
  CHECK(read_file(folder.path("log")).find("wait:") != std::string::npos);
  ::unsetenv("STAND_IN_LOG");
}

}  // namespace easgd::test
