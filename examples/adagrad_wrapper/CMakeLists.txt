cmake_minimum_required(VERSION 3.22)
project(adagrad_wrapper LANGUAGES CXX)

find_package(easgd REQUIRED)
easgd_add_plugin(smoothed smoothed.cpp)
