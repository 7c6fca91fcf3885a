easgd_program(custom-worker SOURCES custom_worker.cpp USES easgd::easgd)

# The folders are projects of their own, for an installed easgd. This is for the linter.
add_library(own_loop OBJECT own_loop/fit_line.cpp)
target_link_libraries(own_loop PRIVATE easgd::easgd)
target_compile_options(own_loop PRIVATE ${EASGD_WARNINGS})
