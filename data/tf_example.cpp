#include "data/tf_example.h"

#include <fmt/format.h>
#include <protozero/pbf_reader.hpp>

#include "easgd/error.h"

namespace easgd {
namespace {

using protozero::pbf_reader;
using Wire = protozero::pbf_wire_type;

// The fields of Feature. Example, Features and the lists have only a field 1, and a map's entry has
// its key there and its value in field 2.
enum FeatureField : protozero::pbf_tag_type { kBytesList = 1, kFloatList = 2, kInt64List = 3 };

/// Calls visit(field's number, its bytes) for each field that has a length.
template <class Visit>
void each_part(std::string_view message, const Visit& visit) {
  try {
    for (pbf_reader reader(message.data(), message.size()); reader.next();) {
      if (reader.wire_type() != Wire::length_delimited) {
        reader.skip();
        continue;
      }
      const protozero::pbf_tag_type field = reader.tag();
      const protozero::data_view view = reader.get_view();
      visit(field, std::string_view(view.data(), view.size()));
    }
  } catch (const protozero::exception&) {
    throw InputError("it is not a tf.Example");
  }
}

/// Numbers may be packed or one by one.
void read_list(protozero::pbf_tag_type kind, std::string_view bytes, Feature& feature) {
  for (pbf_reader list(bytes.data(), bytes.size()); list.next(1);) {
    const bool packed = list.wire_type() == Wire::length_delimited;
    if (kind == kBytesList && packed) {
      const protozero::data_view view = list.get_view();
      feature.texts.emplace_back(view.data(), view.size());
    } else if (kind == kFloatList && packed) {
      for (const float value : list.get_packed_float()) feature.floats.push_back(value);
    } else if (kind == kInt64List && packed) {
      for (const std::int64_t value : list.get_packed_int64()) feature.integers.push_back(value);
    } else if (kind == kFloatList && list.wire_type() == Wire::fixed32) {
      feature.floats.push_back(list.get_float());
    } else if (kind == kInt64List && list.wire_type() == Wire::varint) {
      feature.integers.push_back(list.get_int64());
    } else {
      list.skip();
    }
  }
}

}  // namespace

std::string Feature::text(std::size_t index) const {
  if (!texts.empty()) return std::string(texts[index]);
  return floats.empty() ? std::to_string(integers[index]) : fmt::format("{}", floats[index]);
}

void Example::parse(std::string_view bytes) {
  names_.clear();
  values_.clear();
  each_part(bytes, [&](auto field, std::string_view features) {
    if (field != 1) return;
    each_part(features, [&](auto /*one*/, std::string_view entry) {
      names_.emplace_back();
      values_.emplace_back();
      each_part(entry, [&](auto part, std::string_view content) {
        (part == 1 ? names_ : values_).back() = content;
      });
    });
  });
}

const Feature& Example::feature(std::size_t place) {
  const auto clear = [&] {
    found_.texts.clear();
    found_.floats.clear();
    found_.integers.clear();
  };
  clear();
  each_part(values_[place], [&](auto kind, std::string_view list) {
    clear();
    read_list(kind, list, found_);
  });
  return found_;
}

}  // namespace easgd
