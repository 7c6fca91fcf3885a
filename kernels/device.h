#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "kernels/layer.h"
#include "kernels/packing.h"
#include "kernels/samples.h"
#include "kernels/timer.h"
#include "kernels/update.h"

namespace easgd::kernels {

/// Work on one stream runs in order. Streams are ordered against each other only by events.
enum class Stream { kCompute, kInput, kExchange };

enum class Memory {
  kDevice,  ///< For kernels. The host may touch it only if `shares_host_memory()`.
  kHost,    ///< For the host, and for copies that do not block.
};

/// A point in a stream. One that was never recorded counts as reached.
class Event {
 public:
  virtual ~Event() = default;
  /// Marks the present end of `stream`.
  virtual void record(Stream stream) = 0;
  /// Makes later work on `stream` wait for the mark, without blocking the host.
  virtual void precede(Stream stream) = 0;
  virtual bool reached() = 0;
  /// Blocks the host until the mark is reached.
  virtual void wait() = 0;
};

/// All that a worker asks of a processor. Operations are enqueued and may finish later; arithmetic
/// goes on the compute stream. Only the thread that made a device may use it.
class Device {
 public:
  virtual ~Device() = default;

  /// For people, such as "CPU, AVX3, 2 threads".
  virtual std::string description() const = 0;
  virtual bool shares_host_memory() const = 0;

  /// Zeroed, and aligned to 64 bytes. Throws when memory runs out.
  virtual void* allocate(std::size_t bytes, Memory memory) = 0;
  virtual void release(void* data, Memory memory) noexcept = 0;
  /// A GPU has few copy engines, so this may wait for a copy on another stream.
  virtual void copy(void* to, const void* from, std::size_t bytes, Stream stream) = 0;
  /// For what a step waits for: it needs no copy engine, so it never queues behind an exchange.
  /// It moves whole, aligned words of 4 bytes, between memory from `allocate`.
  virtual void copy_by_kernel(void* to, const void* from, std::size_t bytes, Stream stream) {
    copy(to, from, bytes, stream);
  }
  virtual std::unique_ptr<Event> make_event() = 0;
  /// Of the compute stream.
  virtual std::unique_ptr<Timer> make_timer() { return std::make_unique<HostTimer>(); }
  /// Blocks. Null if the device shares the host's memory, or has too little to spare.
  virtual std::unique_ptr<SampleStore> store(const Samples& /*samples*/) { return nullptr; }
  /// Blocks the host until every stream is empty.
  virtual void synchronize() = 0;

  /// Wraps work that enqueues the same arithmetic, with the same arguments, each time it is called.
  /// A GPU replays it as a graph, so the work may neither allocate, wait nor use other streams.
  virtual std::function<void()> repeatable(std::function<void()> work) = 0;

  /// Makes this GPU the thread's current one, and gives its compute stream. Null on a CPU.
  virtual void* native_stream() = 0;

  virtual void clear(void* data, std::size_t bytes) = 0;
  virtual void condition(const GradientPass& pass) = 0;
  virtual void update(const Update& update) = 0;
  virtual void gather(const Gather& gather) = 0;
  virtual void pack_change(const PackChange& job) = 0;
  /// *sum += Σ values², the same every time.
  virtual void add_squares(const float* values, std::size_t count, double* sum) = 0;
  virtual std::unique_ptr<Layer> make_layer(const LayerShape& shape) = 0;
  virtual void copy_block(const Block& block) = 0;
  virtual void loss(const Loss& loss) = 0;
};

/// Operations over several devices, with one array on each, enqueued on their compute streams. If
/// a device fails or hangs, these and the devices' own waits throw within a deadline.
class Collective {
 public:
  virtual ~Collective() = default;
  /// Every array becomes their mean, bit for bit the same.
  virtual void average(std::span<float* const> arrays, std::size_t count) = 0;
  /// Every array becomes the first.
  virtual void broadcast(std::span<float* const> arrays, std::size_t count) = 0;
};

}  // namespace easgd::kernels
