#include "cli/commands.h"
#include "cli/local_job.h"
#include "easgd/cluster/sources.h"
#include "easgd/metrics/timings.h"
#include "worker/training/trainer.h"

namespace easgd::cli {
namespace {

ExitCode bench_step(const Flags& flags) {
  const int repeats = flags.integer("repeats", 1, 1 << 24).value_or(500);
  Options config = load_config(flags);
  const Registries registries = Registries::built_in();
  worker::Recipe recipe(local_job(flags, config, read_cluster(config)), registries);
  const TrainSettings& train = recipe.job().settings.train;
  const worker::Dataset data = recipe.load(worker::Split::kTrain);
  worker::Batches batches(data, train.seed, 0, 1);

  const worker::DeviceChoice choice = worker::choose_device(recipe.job());
  const auto device = worker::open_device(choice);
  worker::Replica replica = worker::make_replica(recipe, *device, 0);
  recipe.make_model()->initialize(replica.weights().data(), train.seed);
  replica.store_weights();
  Figures figures = time_repeats(repeats, [&] {
    replica.compute_gradients(batches);
    replica.update({});
  });
  const auto& running = replica.score(true);
  figures.emplace_back("threads", choice.threads);
  figures.emplace_back("mean_loss", running.score.loss_sum / static_cast<double>(running.samples));
  print_figures(flags, figures);
  return ExitCode::kFinished;
}

}  // namespace

Command bench_step_command() {
  return {{"easgd bench step", "CONFIG", "Times one worker's training step, with no servers.",
           "easgd bench step configs/fashion_mlp.yaml --set train.threads=1",
           with_timing_flags(config_flags())},
          bench_step};
}

}  // namespace easgd::cli
