# What find_package(easgd) gives: the library easgd::easgd, and easgd_add_plugin.
include(${CMAKE_CURRENT_LIST_DIR}/easgd-targets.cmake)

option(EASGD_PLUGIN_CUDA "Compile plug-ins with nvcc, if there is one, so that they run on GPUs" ON)

# easgd_add_plugin(NAME SOURCES...) makes libNAME.so. It is a macro because only a project's own
# scope can enable a language.
macro(easgd_add_plugin name)
  add_library(${name} MODULE ${ARGN})
  target_link_libraries(${name} PRIVATE easgd::easgd)
  if(NOT CMAKE_BUILD_TYPE)
    target_compile_options(${name} PRIVATE -O3)
  endif()
  if(EASGD_PLUGIN_CUDA)
    find_package(CUDAToolkit 12 QUIET)
  endif()
  if(EASGD_PLUGIN_CUDA AND CUDAToolkit_NVCC_EXECUTABLE)
    set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
    if(NOT CMAKE_CUDA_ARCHITECTURES)
      set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90)
    endif()
    enable_language(CUDA)
    # CMake before 3.25.2 does not know nvcc's flag for C++20.
    set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
    set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
    set_source_files_properties(${ARGN} PROPERTIES LANGUAGE CUDA)
    set_target_properties(${name} PROPERTIES CUDA_STANDARD 20
                          CUDA_ARCHITECTURES "${CMAKE_CUDA_ARCHITECTURES}")
    target_compile_options(${name} PRIVATE --expt-relaxed-constexpr)
  else()
    message(STATUS "${name} is built without nvcc, so it runs only on the CPU")
  endif()
endmacro()
