cmake_minimum_required(VERSION 3.22)
project(own_loop LANGUAGES CXX)

find_package(easgd REQUIRED)
add_executable(fit-line fit_line.cpp)
target_link_libraries(fit-line PRIVATE easgd::easgd)
