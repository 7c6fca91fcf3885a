# A new algorithm is one new file in this folder.
file(GLOB algorithm_files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} sync/algorithms/*.cpp)
list(TRANSFORM algorithm_files REPLACE ".*/(.*)[.]cpp" "EASGD_ALGORITHM_FILE(\\1)" OUTPUT_VARIABLE lines)
list(JOIN lines "\n" lines)
file(CONFIGURE OUTPUT generated/algorithm_files.inc CONTENT "${lines}\n")

easgd_library(easgd_core
  SOURCES
    base/file.cpp base/signals.cpp base/text.cpp base/text_decoder.cpp metrics/trace.cpp
    optimizers/pipeline.cpp optimizers/fused_optimizer.cpp optimizers/schedule.cpp
    storage/array_file.cpp storage/file_order.cpp storage/numpy_file.cpp storage/tfrecord.cpp
    client/elastic_client.cpp client/shard_link.cpp client/turn.cpp
    sync/algorithm.cpp sync/codec.cpp sync/packed_changes.cpp sync/table_rows.cpp sync/transfer.cpp
    ${algorithm_files}
    storage/chain_rows.cpp storage/row_file.cpp storage/table_tensors.cpp
    tables/row_block.cpp tables/row_client.cpp tables/row_links.cpp
    passes/data_cut.cpp passes/interval_set.cpp protocol/messages.cpp protocol/wire.cpp
    transport/connections.cpp transport/core_sharing.cpp transport/emulated_link.cpp
    transport/flood_guard.cpp transport/frames.cpp transport/listener.cpp transport/shared_slots.cpp
  COLD_SOURCES
    base/appended_file.cpp base/folders.cpp base/host_arena.cpp base/limits.cpp base/log.cpp
    base/modules.cpp base/object_store.cpp base/process.cpp
    cluster/address.cpp cluster/cluster_spec.cpp cluster/device_spec.cpp cluster/roles.cpp
    cluster/scheduler.cpp cluster/sources.cpp cluster/tf_config.cpp
    config/document.cpp config/flags.cpp
    config/metrics_settings.cpp config/node.cpp config/options.cpp config/plugins.cpp
    config/settings.cpp config/yaml_import.cpp
    job/command_line.cpp job/end_watch.cpp job/job.cpp
    metrics/event_file.cpp metrics/gauges.cpp metrics/metrics_log.cpp metrics/progress.cpp
    metrics/summary.cpp metrics/timings.cpp optimizers/built_in.cpp optimizers/pipeline_config.cpp
    storage/checkpoints.cpp storage/folder_claim.cpp storage/manifest.cpp
    storage/run_directory.cpp storage/safetensors.cpp
    storage/servers_file.cpp storage/store_terms.cpp storage/warm_start.cpp
    sync/settings.cpp tables/server_table.cpp
    transport/listen.cpp transport/local_socket.cpp transport/probe.cpp transport/secret.cpp
    variables/layout.cpp variables/placement.cpp variables/registry.cpp variables/shares.cpp
  USES easgd_kernels
  DEPENDS absl::flat_hash_map
          Boost::program_options fmt::fmt nlohmann_json::nlohmann_json spdlog::spdlog
          Threads::Threads third_party::cereal third_party::protozero third_party::xxhash
          third_party::yaml third_party::zip third_party::zmq ${CMAKE_DL_LIBS})
set_target_properties(easgd_core PROPERTIES UNITY_BUILD_BATCH_SIZE 22)
set_target_properties(easgd_core_cold PROPERTIES UNITY_BUILD_BATCH_SIZE 25)
target_compile_options(easgd_core PRIVATE -fopenmp-simd)
target_include_directories(easgd_core PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
target_compile_definitions(easgd_core_cold PRIVATE EASGD_VERSION="${PROJECT_VERSION}")

easgd_library(easgd_http_server SOURCES transport/http_server.cpp
              DEPENDS third_party::microhttpd Threads::Threads ZLIB::ZLIB)
add_library(easgd_http MODULE)
easgd_configure(easgd_http SOURCES metrics/http_module.cpp USES easgd_http_server)
set_target_properties(easgd_http PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

if(EASGD_HAS_ARROW)
  add_library(easgd_arrow MODULE)
  easgd_configure(easgd_arrow SOURCES arrow/module.cpp arrow/parquet_file.cpp arrow/stores.cpp
                  DEPENDS third_party::arrow Threads::Threads)
  set_target_properties(easgd_arrow PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
endif()
