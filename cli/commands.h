#pragma once

#include "easgd/config/flags.h"
#include "easgd/error.h"

namespace easgd::cli {

struct Command {
  Usage usage;
  ExitCode (*run)(const Flags& flags);
};

Command train_command();
Command sweep_command();
Command task_command();
Command join_command();
Command manifest_command();
Command plan_command();
Command status_command();
Command eval_command();
Command predict_command();
Command serve_command();
Command export_command();
Command split_command();
Command average_command();
Command keygen_command();
Command optimizers_command();
Command devices_command();
Command bench_exchange_command();
Command bench_update_command();
Command bench_step_command();

}  // namespace easgd::cli
