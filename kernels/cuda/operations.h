#pragma once

// Our own kernels. Each call enqueues on `stream`, and all pointers are to device memory.

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

#include "kernels/layer.h"
#include "kernels/packing.h"
#include "kernels/samples.h"
#include "kernels/update.h"

namespace easgd::kernels::cuda {

void update(cudaStream_t stream, const Update& update);
void condition(cudaStream_t stream, const GradientPass& pass);
inline constexpr std::size_t kSquaresScratchSize = 2048;
void add_squares(cudaStream_t stream, const float* values, std::size_t count, double* sum,
                 float* scratch);
void pack_change(cudaStream_t stream, const PackChange& job);
/// To bfloat16, rounding to nearest even; and back.
void narrow(cudaStream_t stream, std::uint16_t* out, const float* in, std::size_t count);
void widen(cudaStream_t stream, float* out, const std::uint16_t* in, std::size_t count);

/// matrix[r, c] += bias[c], then a ReLU if asked.
void add_bias(cudaStream_t stream, float* matrix, const float* bias, std::size_t rows, int columns,
              bool relu);
/// Floats of scratch that `bias_backward` needs.
std::size_t bias_scratch_size(std::size_t rows, int columns);
/// Zeroes gradient[r, c] where gate[r, c] <= 0, unless the gate is null; then sums[c] = Σ
/// gradient[r, c].
void bias_backward(cudaStream_t stream, float* sums, float* gradient, const float* gate,
                   std::size_t rows, int columns, float* scratch);

/// out = gate <= 0 ? 0 : in
void pass_where_positive(cudaStream_t stream, float* out, const float* in, const float* gate,
                         std::size_t count);
void drop(cudaStream_t stream, const Dropout& shape, const std::uint64_t* key, const float* in,
          float* out);

/// `winners` holds, for each output, the pixel of its image that gave it.
void max_pool(cudaStream_t stream, const MaxPool& shape, const float* in, float* out,
              std::int32_t* winners);
/// Pools a convolution's bare output, then applies its bias, ReLU and dropouts, in one pass.
void finish_block(cudaStream_t stream, const ConvBlock& shape, const float* images,
                  const LayerTensors& t, std::int32_t* winners);
void max_pool_backward(cudaStream_t stream, const MaxPool& shape, const float* output_gradient,
                       const std::int32_t* winners, float* input_gradient);

void average_pool(cudaStream_t stream, const AveragePool& shape, const float* in, float* out);
void average_pool_backward(cudaStream_t stream, const AveragePool& shape,
                           const float* output_gradient, float* input_gradient);

struct Images {
  int batch_size;
  int height;
  int width;
  int channels;

  constexpr std::size_t size() const {
    return static_cast<std::size_t>(batch_size) * height * width * channels;
  }
};

/// Copies images, cropping them or padding them with zeros at the bottom and the right.
void reframe(cudaStream_t stream, float* out, Images to, const float* in, Images from);

/// out = curve(in), or if there is a gradient, that times the curve's slope at `in`.
void follow_curve(cudaStream_t stream, const Activation& shape, const float* in,
                  const float* gradient, float* out);
void copy_block(cudaStream_t stream, const Block& b);

/// Floats of scratch, which a norm keeps from its forward pass to its backward pass.
std::size_t norm_scratch_size(int rows, int columns);
void normalise(cudaStream_t stream, const BatchNorm& s, const LayerTensors& t, float* scratch);
void normalise(cudaStream_t stream, const LayerNorm& s, const LayerTensors& t, float* scratch);
void normalise_backward(cudaStream_t stream, const BatchNorm& s, const LayerTensors& t,
                        float* scratch);
void normalise_backward(cudaStream_t stream, const LayerNorm& s, const LayerTensors& t,
                        float* scratch);

void embed(cudaStream_t stream, const Embedding& s, const LayerTensors& t);
void embed_backward(cudaStream_t stream, const Embedding& s, const LayerTensors& t);
void gather(cudaStream_t stream, const Gather& gather);

void pairwise_dots(cudaStream_t stream, const PairwiseDots& s, const LayerTensors& t);
void pairwise_dots_backward(cudaStream_t stream, const PairwiseDots& s, const LayerTensors& t);
/// Writes the output, or if there is a gradient of that, the input's.
void multiply(cudaStream_t stream, const Multiply& s, const float* in, const float* output_gradient,
              float* out);

void loss(cudaStream_t stream, const Loss& loss);

/// Either end may be pinned host memory, which a kernel reaches by the same address.
void copy_over_bus(cudaStream_t stream, void* to, const void* from, std::size_t bytes);

/// `Samples`, on the device.
struct StoredSamples {
  const std::uint8_t* bytes;
  const float* floats;  ///< Null if they are bytes.
  float scale;
  const float* offsets;
  const float* factors;
  std::size_t numbers;  ///< How many offsets and factors there are.
  Crop crop;
};
void load_samples(cudaStream_t stream, const StoredSamples& samples, const Pick* picks,
                  std::size_t batch_size, float* batch);

}  // namespace easgd::kernels::cuda
