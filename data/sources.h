#pragma once

#include "easgd/data.h"

namespace easgd {

std::unique_ptr<DataSource> make_cifar_source(Options& options);
std::unique_ptr<DataSource> make_csv_source(Options& options);
std::unique_ptr<DataSource> make_idx_source(Options& options);
std::unique_ptr<DataSource> make_image_source(Options& options);
std::unique_ptr<DataSource> make_libsvm_source(Options& options);
std::unique_ptr<DataSource> make_numpy_source(Options& options);
std::unique_ptr<DataSource> make_parquet_source(Options& options);
std::unique_ptr<DataSource> make_tfrecord_source(Options& options);

std::unique_ptr<DataSource> make_synthetic_source(Options& options);

}  // namespace easgd
