# The replica that runs our own optimizers, and a config's model and data.
easgd_library(easgd_native
  SOURCES change_packer.cpp device_replica.cpp native_replica.cpp row_feed.cpp table_exchange.cpp
  COLD_SOURCES configured_training.cpp device_choice.cpp optimizer_file.cpp precedent_search.cpp
               trainer.cpp
  USES easgd_models easgd_worker
  DEPENDS fmt::fmt Threads::Threads third_party::xxhash ${CMAKE_DL_LIBS})
