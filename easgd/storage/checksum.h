#pragma once

#include <xxhash.h>

#include <cstdint>
#include <memory>
#include <string_view>

namespace easgd {

/// XXH64 of bytes that come piece by piece.
class Checksum {
 public:
  Checksum() { XXH64_reset(state_.get(), 0); }

  void add(std::string_view bytes) { XXH64_update(state_.get(), bytes.data(), bytes.size()); }
  std::uint64_t value() const { return XXH64_digest(state_.get()); }

 private:
  std::unique_ptr<XXH64_state_t, decltype(&XXH64_freeState)> state_{XXH64_createState(),
                                                                    XXH64_freeState};
};

}  // namespace easgd
