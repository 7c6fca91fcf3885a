easgd_library(easgd_ps
  SOURCES center.cpp roster.cpp server.cpp shard.cpp
  USES easgd_core
  DEPENDS fmt::fmt)

easgd_program(easgd-ps SOURCES main.cpp USES easgd_ps DEPENDS fmt::fmt)
