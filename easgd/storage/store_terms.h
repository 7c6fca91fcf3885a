#pragma once

// A claim's terms in an object store, which has neither locks nor a way to make a name only once.
// It needs listings that show every finished write, as those of S3 and GCS do. `own` is a holder's
// folder, `.claims/TERM/ID`. These may throw StoreFailure.

#include <string>

namespace easgd {

/// Writes a pulse, and then looks whether anyone else has written in the term. Of two that bid, the
/// later one sees the other, so at most one wins. Both may lose.
bool wins_term(const std::string& own);
/// Whether its term is whole, and still the last.
bool holds_last_term(const std::string& own);

}  // namespace easgd
