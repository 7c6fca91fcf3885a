#pragma once

#include <optional>
#include <string>

#include "easgd/cluster.h"
#include "easgd/transport/secret.h"

namespace easgd {

/// What was found at a server's address.
struct Finding {
  std::optional<Address> numeric;  ///< The best of the addresses that its name has now.
  std::string trouble;             ///< Why a link cannot be made, if so.
  bool is_final = false;           ///< The trouble is with the secret, and waiting will not help.
};

/// Looks a name up afresh and tries its addresses. ZeroMQ would do the first on the thread that
/// carries every link, and would report no failure. It blocks, for seconds at worst.
Finding probe(const Address& address, const Secret& secret);

}  // namespace easgd
