easgd_program(easgd
  SOURCES bench_exchange.cpp bench_step.cpp bench_update.cpp children.cpp console.cpp devices.cpp
          keygen.cpp local_job.cpp main.cpp onlooker.cpp optimizers.cpp plan.cpp status.cpp
          supervisor.cpp train.cpp
  USES easgd_library
  DEPENDS fmt::fmt nlohmann_json::nlohmann_json)
add_dependencies(easgd easgd-ps easgd-worker)
if(EASGD_HAS_CUDA)
  add_dependencies(easgd easgd_cuda)
endif()
