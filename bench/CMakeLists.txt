easgd_program(plain-sockets SOURCES plain_sockets.cpp USES easgd_core DEPENDS fmt::fmt)
