easgd_library(easgd_worker
  SOURCES
    chief/chief.cpp chief/evaluator.cpp chief/run_store.cpp
    data/batches.cpp data/idx_file.cpp data/idx_source.cpp data/samples.cpp
    data/synthetic_source.cpp
    models/layer_config.cpp models/layer_model.cpp models/scoring.cpp
    training/device_choice.cpp training/exchanger.cpp training/member.cpp
    training/optimizer_file.cpp training/rank.cpp training/replica.cpp training/trainer.cpp
    plan.cpp plugins.cpp recipe.cpp
  USES easgd_core easgd_cpu
  DEPENDS fmt::fmt Threads::Threads third_party::xxhash ZLIB::ZLIB ${CMAKE_DL_LIBS})
