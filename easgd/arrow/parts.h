#pragma once

#include "easgd/base/arrow_module.h"

namespace easgd::on_arrow {

ObjectStores& object_stores();
std::unique_ptr<ParquetFile> open_parquet(std::unique_ptr<RandomFile> file, const std::string& path,
                                          bool is_remote);

}  // namespace easgd::on_arrow
