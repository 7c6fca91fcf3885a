foreach(source ../examples/adagrad_wrapper/smoothed.cpp plugins/extras.cpp plugins/stale.cpp)
  get_filename_component(name ${source} NAME_WE)
  add_library(${name} MODULE ${source})
  target_link_libraries(${name} PRIVATE easgd::easgd)
  target_compile_options(${name} PRIVATE ${EASGD_WARNINGS})
endforeach()

easgd_program(easgd-tests
  SOURCES
    fuzz/replay_test.cpp fuzz/targets.cpp
    support/allocations.cpp support/checks.cpp support/kernel_table.cpp support/live_center.cpp
    support/sim_cluster.cpp support/sim_data.cpp support/sim_job.cpp support/sim_network.cpp
    support/sim_strikes.cpp support/small_net.cpp support/team.cpp
    unit/algorithm_test.cpp unit/clocked_rounds_test.cpp unit/config_test.cpp unit/cuda_test.cpp
    unit/data_test.cpp unit/delayed_nesterov.cpp unit/exchange_test.cpp unit/guarantees_test.cpp
    unit/kernel_test.cpp
    unit/machine_test.cpp unit/membership_test.cpp unit/optimizer_test.cpp
    unit/optimizer_vectors_test.cpp unit/pacing_test.cpp unit/property_test.cpp
    unit/quadratic_test.cpp
    unit/readers_test.cpp unit/recovery_test.cpp unit/rounds_test.cpp unit/rows_test.cpp
    unit/server_rows_test.cpp
    unit/shared_slots_test.cpp unit/simulated_job_test.cpp unit/stall_test.cpp
    unit/storage_test.cpp unit/training_test.cpp unit/vectors_test.cpp unit/wire_test.cpp
  USES easgd_library easgd_reference
  DEPENDS Catch2::Catch2WithMain fmt::fmt nlohmann_json::nlohmann_json third_party::hwy
          third_party::rapidcheck third_party::zmq ZLIB::ZLIB ${CMAKE_DL_LIBS})
# Optimizing test code would triple its build time, and the work is done in the libraries.
target_compile_options(easgd-tests PRIVATE -O0)
target_compile_definitions(easgd-tests PRIVATE EASGD_TEST_DIR="${CMAKE_CURRENT_SOURCE_DIR}"
                           EASGD_TEST_PLUGIN="$<TARGET_FILE:smoothed>")
add_dependencies(easgd-tests smoothed)

foreach(suite algorithms config cpu_bf16 data exchange fuzz guarantees kernels machine membership
              optimizers pacing properties quadratic recovery rounds rows server_rows simulation stall
              storage training vectors)
  # A recording with no cases must not pass.
  add_test(NAME ${suite} COMMAND_EXPAND_LISTS COMMAND easgd-tests "[${suite}]"
           "$<$<STREQUAL:${suite},vectors>:--warn;NoAssertions>")
  set_tests_properties(${suite} PROPERTIES LABELS ${suite} TIMEOUT 300
                       FAIL_REGULAR_EXPRESSION "No test cases matched|No tests ran")
endforeach()
add_test(NAME guarantees.more_seeds COMMAND easgd-tests "every guarantee*")
set_tests_properties(guarantees.more_seeds PROPERTIES LABELS slow TIMEOUT 600
                     ENVIRONMENT EASGD_SEEDS=121-500)
set_tests_properties(cpu_bf16 PROPERTIES SKIP_REGULAR_EXPRESSION "SKIPPED")
set_tests_properties(properties PROPERTIES ENVIRONMENT "RC_PARAMS=seed=1 max_success=300")

add_test(NAME cuda.real_gpu COMMAND easgd-tests "[cuda]~[two_gpus]")
add_test(NAME cuda.two_real_gpus COMMAND easgd-tests "[two_gpus]")
set_tests_properties(cuda.real_gpu cuda.two_real_gpus PROPERTIES LABELS cuda TIMEOUT 600
                     SKIP_REGULAR_EXPRESSION "SKIPPED, too few GPUs")
if(EASGD_HAS_CUDA)  # The example plug-in as nvcc compiles it.
  configure_file(../examples/adagrad_wrapper/smoothed.cpp smoothed.cu COPYONLY)
  add_library(smoothed_cuda MODULE ${CMAKE_CURRENT_BINARY_DIR}/smoothed.cu)
  target_link_libraries(smoothed_cuda PRIVATE easgd::easgd)
  target_compile_options(smoothed_cuda PRIVATE --expt-relaxed-constexpr)
  get_target_property(architectures easgd_cuda CUDA_ARCHITECTURES)
  set_target_properties(smoothed_cuda PROPERTIES CUDA_ARCHITECTURES "${architectures}"
                        CUDA_STANDARD 20 EXPORT_COMPILE_COMMANDS OFF)
  set_tests_properties(cuda.real_gpu cuda.two_real_gpus PROPERTIES
                       ENVIRONMENT EASGD_TEST_CUDA_PLUGIN=$<TARGET_FILE:smoothed_cuda>)
endif()

include(sanitizers.cmake)

find_program(PYTEST NAMES pytest-3 pytest)
# Further arguments go into the test's environment. Without pytest it is listed as disabled.
function(add_pytest name label file)
  add_test(NAME ${name} COMMAND ${PYTEST} -q -rs -p no:cacheprovider -m "not slow" ${file}
           WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}/test)
  set_tests_properties(${name} PROPERTIES LABELS ${label} TIMEOUT 600
    ENVIRONMENT "EASGD_BIN=${CMAKE_RUNTIME_OUTPUT_DIRECTORY};PYTHONDONTWRITEBYTECODE=1;${ARGN}"
    DISABLED $<NOT:$<BOOL:${PYTEST}>>)
endfunction()

foreach(suite algorithms bad_input by_hand checkpoints clusters embeddings fashion_mnist faults
              formats gpu_check guarantees installed launcher layers limits manual model_files
              ordinary_files page parquet peers plan plugins public_data
              resume retraining run_script same_host schedulers secrets serve server_tables
              status stopping sweep warm_start watching)
  add_pytest(processes.${suite} processes processes/test_${suite}.py)
endforeach()
set_tests_properties(processes.fashion_mnist processes.page processes.parquet processes.peers
                     processes.public_data PROPERTIES SKIP_REGULAR_EXPRESSION "SKIPPED")

foreach(suite click_models embedding_bag join object_store python restart torch torch_streams)
  add_pytest(python.${suite} python processes/test_${suite}.py PYTHONPATH=${PROJECT_BINARY_DIR}/python)
  if(NOT EASGD_PYTHON)
    set_tests_properties(python.${suite} PROPERTIES DISABLED ON)
  endif()
endforeach()
set_tests_properties(python.click_models python.embedding_bag python.restart python.torch
                     python.torch_streams PROPERTIES SKIP_REGULAR_EXPRESSION "could not import")
set_tests_properties(python.object_store PROPERTIES SKIP_REGULAR_EXPRESSION "needs (Arrow|MinIO)")

# The longest go first, so that none is left to run alone at the end.
set_tests_properties(processes.faults processes.guarantees processes.stopping
                     processes.server_tables python.object_store PROPERTIES COST 100)

if(EASGD_HAS_CUDA AND CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  add_subdirectory(cuda)
else()
  add_test(NAME cuda.stand_in COMMAND ${CMAKE_COMMAND} -E echo "SKIPPED: needs nvcc, cuDNN, NCCL and g++")
  set_tests_properties(cuda.stand_in PROPERTIES LABELS cuda SKIP_REGULAR_EXPRESSION "SKIPPED")
endif()
