#include "worker/data/source.h"

namespace easgd::worker {

std::unique_ptr<DataSource> make_data_source(Options& options) {
  return options.choice("format", {"idx", "synthetic"}) == "idx" ? make_idx_source(options)
                                                                 : make_synthetic_source(options);
}

}  // namespace easgd::worker
