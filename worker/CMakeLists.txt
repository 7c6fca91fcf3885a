# The worker and the chief, for any replica.
easgd_library(easgd_worker
  SOURCES
    data_lease.cpp delivery_log.cpp exchanger.cpp followers.cpp
    period_tuner.cpp round_clock.cpp server_rows.cpp stall_clock.cpp
    step_watch.cpp worker.cpp worker_leaving.cpp worker_shell.cpp
  COLD_SOURCES
    chief/alarms.cpp chief/best_model.cpp chief/center_copy.cpp chief/chief.cpp
    chief/chief_center.cpp chief/chief_shell.cpp chief/directory_store.cpp chief/evaluator.cpp
    chief/recorder.cpp chief/roll_call.cpp chief/row_keeper.cpp chief/row_restorer.cpp training.cpp
  USES easgd_core
  DEPENDS fmt::fmt Threads::Threads third_party::xxhash)

add_subdirectory(native)
