easgd_library(easgd_worker
  SOURCES
    chief/chief.cpp chief/evaluator.cpp chief/run_store.cpp
    data/batches.cpp data/dataset.cpp data/idx_file.cpp data/idx_source.cpp data/source.cpp
    data/synthetic_source.cpp
    models/layer_config.cpp models/layer_model.cpp
    training/device_choice.cpp training/exchanger.cpp training/optimizer_file.cpp
    training/rank.cpp training/replica.cpp training/trainer.cpp
    recipe.cpp worker_main.cpp
  USES easgd_core easgd_cpu
  DEPENDS fmt::fmt Threads::Threads third_party::xxhash ZLIB::ZLIB)
add_library(easgd::worker ALIAS easgd_worker)

easgd_program(easgd-worker SOURCES main.cpp USES easgd_worker)
