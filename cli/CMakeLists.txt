easgd_program(easgd
  SOURCES average.cpp bench_exchange.cpp bench_step.cpp bench_update.cpp children.cpp console.cpp
          devices.cpp eval.cpp export.cpp keygen.cpp local_job.cpp main.cpp model_files.cpp
          onlooker.cpp optimizers.cpp plan.cpp predict.cpp serve.cpp split.cpp status.cpp
          supervisor.cpp train.cpp
  USES easgd_library
  DEPENDS fmt::fmt nlohmann_json::nlohmann_json)
set_target_properties(easgd PROPERTIES UNITY_BUILD_BATCH_SIZE 11)
add_dependencies(easgd easgd-ps easgd-serve easgd-worker)
if(EASGD_HAS_CUDA)
  add_dependencies(easgd easgd_cuda)
endif()

# A program of its own, so that no other command loads the HTTP library and its TLS.
file(READ serving/page.html page)
file(CONFIGURE OUTPUT generated/serving_page.inc CONTENT "R\"page(@page@)page\"" @ONLY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS serving/page.html)
easgd_program(easgd-serve
  SOURCES serving/main.cpp serving/predictor.cpp
  USES easgd_library
  DEPENDS fmt::fmt nlohmann_json::nlohmann_json PkgConfig::httplib Threads::Threads)
target_include_directories(easgd-serve PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
