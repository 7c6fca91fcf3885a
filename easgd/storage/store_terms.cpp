#include "easgd/storage/store_terms.h"

#include <algorithm>

#include "easgd/base/file.h"
#include "easgd/base/folders.h"
#include "easgd/base/object_store.h"
#include "easgd/base/text.h"

namespace easgd {
namespace {

std::string folder_of(const std::string& path) { return path.substr(0, path.rfind('/')); }

}  // namespace

bool wins_term(const std::string& own) {
  write_file(own + "/pulse", {"0"});
  const bool is_alone = std::ranges::all_of(
      store::list(folder_of(own), true),
      [&](const auto& each) { return each.is_folder || each.path == own + "/pulse"; });
  if (!is_alone) remove_tree(own);
  return is_alone;
}

bool holds_last_term(const std::string& own) {
  const std::string term = folder_of(own);
  const std::string claims = folder_of(term);
  int found = 0;
  for (const FileEntry& entry : store::list(claims, true)) {
    if (entry.is_folder) continue;
    const std::string first = split(entry.path.substr(claims.size() + 1), '/').front();
    if (parse_integer(first) > parse_integer(name_of(term))) return false;
    found += entry.path == own + "/pulse" || entry.path == term + "/holder.json" ? 1 : 0;
  }
  return found == 2;
}

}  // namespace easgd
