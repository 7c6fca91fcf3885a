# Lets a target's sources include each file as a string, by its name and `.inc`.
function(easgd_embed target)
  foreach(path IN LISTS ARGN)
    get_filename_component(name ${path} NAME)
    file(READ ${path} text)
    file(CONFIGURE OUTPUT generated/${name}.inc CONTENT "R\"embedded(@text@)embedded\"" @ONLY)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
  endforeach()
  target_include_directories(${target} PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
  target_compile_options(${target} PRIVATE -Wno-overlength-strings)
endfunction()

easgd_program(easgd
  SOURCES average.cpp bench_exchange.cpp predict.cpp split.cpp
  COLD_SOURCES
          bench_step.cpp bench_update.cpp children.cpp console.cpp devices.cpp eval.cpp export.cpp
          invitation.cpp join.cpp keygen.cpp local_cluster.cpp local_job.cpp main.cpp model_files.cpp
          optimizers.cpp reception.cpp script.cpp
          serve.cpp supervisor.cpp task.cpp train.cpp plan.cpp memory_plan.cpp
          status.cpp status_client.cpp
          manifests/command.cpp manifests/katib.cpp manifests/kubernetes.cpp manifests/pods.cpp
          manifests/request.cpp manifests/slurm.cpp manifests/workloads.cpp
          sweeping/command.cpp sweeping/findings.cpp sweeping/grid.cpp sweeping/outcome.cpp
          sweeping/report.cpp sweeping/runner.cpp sweeping/spec.cpp sweeping/tables.cpp
  USES easgd_library
  DEPENDS fmt::fmt nlohmann_json::nlohmann_json third_party::xxhash third_party::yaml)
set_target_properties(easgd_cold PROPERTIES UNITY_BUILD_BATCH_SIZE 20)
# The work is done in the library, so more would only slow the build.
target_compile_options(easgd PRIVATE $<$<CONFIG:Release>:-O1>)
easgd_embed(easgd_cold manifests/job.sbatch sweeping/report.html sweeping/charts.js ${d3_SCRIPT})
add_dependencies(easgd easgd_http easgd-ps easgd-serve easgd-worker)
if(EASGD_HAS_CUDA)
  add_dependencies(easgd easgd_cuda)
endif()
if(EASGD_HAS_ARROW)
  add_dependencies(easgd easgd_arrow)
endif()

# A program of its own, so that no other command loads the HTTP library and its TLS.
easgd_program(easgd-serve
  SOURCES serving/batcher.cpp serving/follower.cpp serving/main.cpp serving/meter.cpp
          serving/request_reader.cpp serving/served_model.cpp
  USES easgd_library easgd_http_server
  DEPENDS fmt::fmt nlohmann_json::nlohmann_json Threads::Threads)
easgd_embed(easgd-serve serving/page.html)
