easgd_library(easgd_task
  SOURCES duties.cpp elastic_average_optimizer.cpp row_gradients.cpp worker_main.cpp
  USES easgd_ps easgd_worker
  DEPENDS fmt::fmt Threads::Threads)

# Workers, plug-ins and users' programs share one copy of everything. Servers link only their part.
easgd_shared_library(easgd_library
  easgd_kernels easgd_cpu easgd_core easgd_ps easgd_data easgd_worker easgd_task)
set_target_properties(easgd_library PROPERTIES OUTPUT_NAME easgd EXPORT_NAME easgd SOVERSION 0)
add_library(easgd::easgd ALIAS easgd_library)

easgd_program(easgd-worker SOURCES main.cpp USES easgd_library)
