# The protocol's code and tests again under AddressSanitizer and ThreadSanitizer, and the fuzzer.
# What is not listed comes unchecked from the ordinary libraries.

set(protocol_sources
  kernels/cpu/few_bits.cpp kernels/cpu/flat.cpp kernels/cpu/narrow.cpp
  easgd/protocol/messages.cpp easgd/protocol/wire.cpp
  easgd/client/turn.cpp easgd/client/elastic_client.cpp easgd/client/shard_link.cpp
  easgd/sync/algorithm.cpp easgd/sync/codec.cpp easgd/sync/packed_changes.cpp
  easgd/sync/table_rows.cpp easgd/sync/transfer.cpp
  easgd/transport/connections.cpp easgd/transport/core_sharing.cpp
  easgd/transport/emulated_link.cpp easgd/transport/flood_guard.cpp easgd/transport/frames.cpp
  easgd/transport/listener.cpp
  easgd/transport/local_socket.cpp easgd/transport/probe.cpp easgd/transport/shared_slots.cpp
  ps/budget.cpp ps/center.cpp ps/bootstrap.cpp ps/handshake.cpp ps/reply_log.cpp ps/membership.cpp
  ps/door.cpp ps/frozen_part.cpp
  ps/clocked_rounds.cpp ps/dealer.cpp ps/move_log.cpp ps/outlier_judge.cpp easgd/passes/interval_set.cpp
  ps/rounds.cpp ps/client_session.cpp ps/server.cpp ps/shard.cpp ps/shard_requests.cpp)
set(parser_sources
  easgd/base/text.cpp easgd/cluster/address.cpp easgd/cluster/roles.cpp easgd/cluster/sources.cpp
  easgd/cluster/scheduler.cpp
  easgd/cluster/tf_config.cpp easgd/storage/array_file.cpp easgd/storage/checkpoints.cpp
  easgd/storage/manifest.cpp easgd/storage/numpy_file.cpp easgd/storage/safetensors.cpp data/byte_stream.cpp
  data/columns.cpp data/csv_layout.cpp data/csv_rows.cpp
  data/csv_source.cpp data/libsvm_source.cpp data/names.cpp data/numbers.cpp data/numpy_source.cpp
  data/tf_example.cpp data/tfrecord_source.cpp test/fuzz/targets.cpp)
set(row_sources
  easgd/storage/row_file.cpp ps/rows/change_log.cpp ps/rows/partition.cpp ps/rows/record_store.cpp
  ps/rows/row_server.cpp ps/rows/row_trainer.cpp test/unit/server_rows_test.cpp)
set(protocol_tests
  test/support/checks.cpp test/support/live_center.cpp test/support/sim_cluster.cpp
  test/support/sim_network.cpp test/unit/exchange_test.cpp test/unit/shared_slots_test.cpp)
set(simulated_tests
  test/unit/membership_test.cpp test/unit/recovery_test.cpp test/unit/rounds_test.cpp
  test/unit/rows_test.cpp)
# The pipeline, since the library's copy has the library's own registry of algorithms inlined.
set(threaded_sources
  easgd/base/appended_file.cpp easgd/optimizers/pipeline.cpp
  task/colocated_services.cpp task/embedded_worker.cpp worker/chief/chief_shell.cpp
  worker/exchanger.cpp worker/worker_shell.cpp test/support/team.cpp test/unit/delayed_nesterov.cpp
  test/unit/algorithm_test.cpp)

set_source_files_properties(${PROJECT_SOURCE_DIR}/kernels/cpu/few_bits.cpp
                            ${PROJECT_SOURCE_DIR}/kernels/cpu/flat.cpp
                            ${PROJECT_SOURCE_DIR}/kernels/cpu/narrow.cpp
                            PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

function(sanitized_program target sanitizers)
  list(TRANSFORM ARGN PREPEND ${PROJECT_SOURCE_DIR}/)
  add_executable(${target} ${ARGN})
  easgd_compile_in_batches(${target})
  target_link_libraries(${target} PRIVATE easgd_task fmt::fmt nlohmann_json::nlohmann_json
    third_party::cereal third_party::hwy third_party::xxhash third_party::zip third_party::zmq
    third_party::protozero absl::flat_hash_set ZLIB::ZLIB)
  target_include_directories(${target} PRIVATE ${PROJECT_BINARY_DIR}/easgd/generated)
  target_compile_definitions(${target} PRIVATE HWY_COMPILE_ONLY_STATIC _GLIBCXX_ASSERTIONS
                             EASGD_TEST_DIR="${CMAKE_CURRENT_SOURCE_DIR}")
  target_compile_options(${target} PRIVATE -Og -g1 -fsanitize=${sanitizers} -fno-sanitize-recover=all)
  # A library's batch may hold a listed source too. The first definition, the checked one, wins.
  target_link_options(${target} PRIVATE -fsanitize=${sanitizers} LINKER:--allow-multiple-definition)
  set_target_properties(${target} PROPERTIES EXPORT_COMPILE_COMMANDS OFF)
endfunction()

if(EASGD_FUZZ)
  sanitized_program(easgd-fuzz fuzzer,address,undefined
                    ${protocol_sources} ${parser_sources} test/fuzz/entry.cpp)
endif()

if(NOT EASGD_SANITIZE)
  add_test(NAME sanitizers COMMAND ${CMAKE_COMMAND} -E echo "SKIPPED: needs -DEASGD_SANITIZE=ON")
  set_tests_properties(sanitizers PROPERTIES LABELS slow SKIP_REGULAR_EXPRESSION "SKIPPED")
  return()
endif()

sanitized_program(easgd-tests-asan address
                  ${protocol_sources} ${parser_sources} ${protocol_tests} ${simulated_tests}
                  ${row_sources} test/fuzz/replay_test.cpp)
sanitized_program(easgd-tests-tsan thread ${protocol_sources} ${protocol_tests} ${threaded_sources})
foreach(kind asan tsan)
  target_link_libraries(easgd-tests-${kind} PRIVATE Catch2::Catch2WithMain)
  # g++ 12's sanitizers cannot start under the widest address randomization of newer kernels.
  add_test(NAME sanitizers.${kind} COMMAND sh -c
           "if setarch -R true; then exec setarch -R \"$0\" \"$1\"; fi; exec \"$0\" \"$1\""
           $<TARGET_FILE:easgd-tests-${kind}> $<IF:$<STREQUAL:${kind},tsan>,[threads],~[.]>)
  set_tests_properties(sanitizers.${kind} PROPERTIES LABELS slow TIMEOUT 300
    FAIL_REGULAR_EXPRESSION "No test cases matched|No tests ran"
    ENVIRONMENT "TSAN_OPTIONS=suppressions=${CMAKE_CURRENT_SOURCE_DIR}/support/tsan.supp")
endforeach()
