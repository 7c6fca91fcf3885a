#include "kernels/host_device.h"
#include "kernels/reference/reference.h"

namespace easgd::kernels::reference {
namespace {

class ReferenceDevice final : public HostDevice {
 public:
  std::string description() const override { return "plain reference"; }
  bool shares_host_memory() const override { return false; }

  void condition(const GradientPass& pass) override { reference::condition(pass); }
  void update(const Update& update) override { reference::update(update); }
  void add_squares(const float* values, std::size_t count, double* sum) override {
    reference::add_squares(values, count, sum);
  }
  std::unique_ptr<Layer> make_layer(const LayerShape& shape) override {
    return reference::make_layer(shape);
  }
  void gather(const Gather& gather) override { reference::gather(gather); }
  void pack_change(const PackChange& job) override { reference::pack_change(job); }
  void copy_block(const Block& block) override { reference::copy_block(block); }
  void loss(const Loss& loss) override { reference::loss(loss); }
};

}  // namespace

std::unique_ptr<Device> make_device() { return std::make_unique<ReferenceDevice>(); }

}  // namespace easgd::kernels::reference
