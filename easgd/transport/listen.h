#pragma once

#include "easgd/base/file.h"
#include "easgd/cluster.h"

namespace easgd {

/// A listening TCP socket for a task's address; port 0 takes a free one. For a host name it listens
/// on every interface, by IPv4 and IPv6, because a service's name need not be an address of this
/// host. Throws InputError.
Descriptor listen_on(const Address& address);

/// Where a socket listens, numerically.
Address address_of(const Descriptor& socket);

}  // namespace easgd
