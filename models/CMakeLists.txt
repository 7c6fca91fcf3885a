easgd_library(easgd_models
  SOURCES id_census.cpp id_reader.cpp layer_model.cpp network.cpp saved_model.cpp scoring.cpp
  COLD_SOURCES fusion.cpp layer_config.cpp layer_reader.cpp layer_reader_features.cpp wiring.cpp
  USES easgd_cpu easgd_data
  DEPENDS fmt::fmt third_party::xxhash)
