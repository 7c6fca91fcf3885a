# The test-only stand-in builds these same sources with the host's compiler.
set(EASGD_CUDA_KERNELS flat.cu input.cu interactions.cu layers.cu loss.cu norms.cu pack.cu
                       pooling.cu rows.cu update.cu)
set(EASGD_CUDA_HOST context.cpp conv2d.cpp cuda_device.cpp cudnn_convolution.cpp dense.cpp
                    module.cpp nccl_group.cpp plain_layers.cpp sample_store.cpp)

add_library(easgd_cuda MODULE ${EASGD_CUDA_KERNELS} ${EASGD_CUDA_HOST})
easgd_configure(easgd_cuda DEPENDS CUDA::cublas third_party::cudnn third_party::nccl)
set(architectures 75-real 80-real 90)
if(CMAKE_CUDA_COMPILER_VERSION VERSION_GREATER_EQUAL 12.8)
  list(APPEND architectures 100-real 120-real)
endif()
if(EASGD_CUDA_ARCHITECTURES)
  set(architectures ${EASGD_CUDA_ARCHITECTURES})
endif()
set_target_properties(easgd_cuda PROPERTIES
  CUDA_ARCHITECTURES "${architectures}"
  CUDA_RUNTIME_LIBRARY Static
  CUDA_STANDARD 20
  CXX_VISIBILITY_PRESET hidden
  EXPORT_COMPILE_COMMANDS OFF  # The linter cannot read nvcc's, and uses the stand-in's.
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

target_compile_options(easgd_cuda PRIVATE
  "$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr>"
  "$<$<AND:$<COMPILE_LANGUAGE:CUDA>,$<BOOL:${EASGD_WERROR}>>:--Werror=all-warnings>")
target_link_options(easgd_cuda PRIVATE LINKER:--no-undefined)

foreach(sources EASGD_CUDA_KERNELS EASGD_CUDA_HOST)
  list(TRANSFORM ${sources} PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
  set(${sources} ${${sources}} CACHE INTERNAL "")
endforeach()
