#include "easgd/arrow/parts.h"

namespace easgd::on_arrow {
namespace {

class Module final : public ArrowModule {
 public:
  ObjectStores& stores() override { return object_stores(); }
  std::unique_ptr<ParquetFile> open_parquet(std::unique_ptr<RandomFile> file,
                                            const std::string& path, bool is_remote) override {
    return on_arrow::open_parquet(std::move(file), path, is_remote);
  }
};

}  // namespace
}  // namespace easgd::on_arrow

easgd::ArrowModule* easgd_arrow_module(int version) {
  static auto* const module = new easgd::on_arrow::Module;
  return version == easgd::kArrowModuleVersion ? module : nullptr;
}
