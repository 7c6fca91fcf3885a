easgd_library(easgd_data
  SOURCES
    batches.cpp byte_stream.cpp cifar_source.cpp columns.cpp csv_rows.cpp csv_source.cpp feeding.cpp
    idx_file.cpp image_file.cpp labels.cpp libsvm_source.cpp names.cpp numbers.cpp
    parquet_source.cpp preparation.cpp read_ahead.cpp records.cpp samples.cpp stream.cpp survey.cpp
    synthetic_source.cpp tf_example.cpp tfrecord_source.cpp numpy_source.cpp
  COLD_SOURCES
    bad_rows.cpp catalog.cpp column_kinds.cpp csv_layout.cpp data.cpp file_source.cpp formats.cpp
    idx_source.cpp image_codecs.cpp image_source.cpp pipe_input.cpp precedent.cpp
  USES easgd_core
  DEPENDS fmt::fmt Threads::Threads third_party::exif third_party::protozero third_party::stb
          third_party::tiff third_party::webp third_party::xxhash ZLIB::ZLIB)
set_target_properties(easgd_data PROPERTIES UNITY_BUILD_BATCH_SIZE 26)
