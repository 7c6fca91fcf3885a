easgd_library(easgd_ps
  SOURCES bootstrap.cpp budget.cpp center.cpp client_session.cpp clocked_rounds.cpp dealer.cpp door.cpp frozen_part.cpp
          handshake.cpp membership.cpp move_log.cpp outlier_judge.cpp reply_log.cpp rounds.cpp
          server.cpp shard.cpp shard_requests.cpp
  USES easgd_core
  DEPENDS fmt::fmt)

easgd_program(easgd-ps SOURCES main.cpp USES easgd_ps DEPENDS fmt::fmt)
