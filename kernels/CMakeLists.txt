# What a server needs: the device interfaces and the flat-vector kernels.
easgd_library(easgd_kernels
  SOURCES cpu/few_bits.cpp cpu/flat.cpp cpu/narrow.cpp
  DEPENDS third_party::hwy)

easgd_library(easgd_cpu
  SOURCES gpu_module.cpp host_device.cpp
          cpu/activations.cpp cpu/average_pool.cpp cpu/conv2d.cpp cpu/conv_block.cpp
          cpu/convolution.cpp cpu/cpu_device.cpp cpu/dense.cpp
          cpu/elementwise.cpp cpu/embedding.cpp cpu/interactions.cpp cpu/losses.cpp
          cpu/max_pool.cpp cpu/norms.cpp cpu/primitive.cpp cpu/sparse_conv.cpp cpu/sparse_product.cpp
  USES easgd_kernels
  DEPENDS third_party::hwy third_party::dnnl OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS})

# Highway includes these in themselves.
set_source_files_properties(
  cpu/elementwise.cpp cpu/few_bits.cpp cpu/flat.cpp cpu/max_pool.cpp cpu/narrow.cpp
  cpu/sparse_conv.cpp cpu/sparse_product.cpp
  PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

if(EASGD_HAS_CUDA)
  add_subdirectory(cuda)
endif()

if(EASGD_BUILD_TESTS)
  easgd_library(easgd_reference
    SOURCES reference/flat.cpp reference/layers.cpp reference/losses.cpp
            reference/packing.cpp reference/reference_device.cpp
    USES easgd_cpu)
endif()
