easgd_library(easgd_ps
  SOURCES budget.cpp center.cpp filling.cpp handshake.cpp reply_log.cpp roster.cpp rounds.cpp
          seat.cpp server.cpp shard.cpp shard_requests.cpp
  USES easgd_core
  DEPENDS fmt::fmt)

easgd_program(easgd-ps SOURCES main.cpp USES easgd_ps DEPENDS fmt::fmt)
