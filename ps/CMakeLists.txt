easgd_library(easgd_ps
  SOURCES bootstrap.cpp budget.cpp center.cpp client_session.cpp clocked_rounds.cpp dealer.cpp door.cpp frozen_part.cpp
          handshake.cpp membership.cpp move_log.cpp outlier_judge.cpp reply_log.cpp rounds.cpp
          server.cpp shard.cpp shard_requests.cpp
          rows/change_log.cpp rows/partition.cpp rows/record_store.cpp rows/row_copy.cpp
          rows/row_server.cpp rows/row_service.cpp rows/row_trainer.cpp
  USES easgd_core
  DEPENDS absl::flat_hash_set fmt::fmt Threads::Threads third_party::xxhash)
set_target_properties(easgd_ps PROPERTIES UNITY_BUILD_BATCH_SIZE 17)

easgd_program(easgd-ps SOURCES main.cpp USES easgd_ps DEPENDS fmt::fmt)
