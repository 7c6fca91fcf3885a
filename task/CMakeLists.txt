# All that a task needs but a model, so that the Python package carries no layers.
easgd_library(easgd_services
  SOURCES colocated_services.cpp embedded_rows.cpp embedded_training.cpp embedded_worker.cpp
          leased_samples.cpp
  USES easgd_worker easgd_ps
  DEPENDS fmt::fmt Threads::Threads)

easgd_library(easgd_task
  SOURCES elastic_average_optimizer.cpp row_gradients.cpp worker_main.cpp
  USES easgd_services easgd_native
  DEPENDS fmt::fmt Threads::Threads)
# The work is done in the libraries below, so more would only slow the build.
target_compile_options(easgd_services PRIVATE $<$<CONFIG:Release>:-Og>)
target_compile_options(easgd_task PRIVATE $<$<CONFIG:Release>:-O1>)

# Workers, plug-ins and users' programs share one copy of everything. Servers link only their part.
easgd_shared_library(easgd_library
  easgd_kernels easgd_cpu easgd_core easgd_ps easgd_data easgd_models easgd_worker easgd_native
  easgd_services easgd_task)
set_target_properties(easgd_library PROPERTIES OUTPUT_NAME easgd EXPORT_NAME easgd SOVERSION 0)
add_library(easgd::easgd ALIAS easgd_library)

easgd_program(easgd-worker SOURCES main.cpp USES easgd_library)
