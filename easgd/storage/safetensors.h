#pragma once

#include <map>
#include <string>
#include <vector>

#include "easgd/error.h"
#include "easgd/storage/array_file.h"
#include "easgd/variables.h"

namespace easgd {

inline constexpr std::int64_t kModelFormat = 3;

using Metadata = std::map<std::string, std::string>;

using Tensors = std::vector<std::pair<std::string, Array>>;

/// What a framework's model has beside its variables, and needs in order to load a file strictly.
struct Extras {
  std::map<std::string, std::string> aliases;  ///< Other names of variables, such as tied weights.
  std::map<std::string, Array> buffers;        ///< That are not exchanged, such as counters.
  /// The names that checkpoints before format 4 have for variables, where they differ.
  std::map<std::string, std::string> former_names;
};

/// From the format's name for it, such as I64. Throws InputError.
NumberType number_type(const std::string& name);
/// An arena's variables as float32 tensors in PyTorch's layouts. They may borrow its memory.
Tensors tensors_in(const std::vector<Variable>& variables, const float* arena);
/// Adds the buffers, and notes them and the aliases in the metadata.
void add_extras(const Extras& extras, Tensors& tensors, Metadata& metadata);
/// Adds a tensor for each alias that the metadata notes.
void add_aliases(const Metadata& metadata, Tensors& tensors);
/// The tensors of a file that are no variables of its model, by its metadata.
std::vector<std::string> extra_names(const Metadata& metadata);
/// A file with server tables has at least format 2.
std::vector<std::string> server_table_names(const Metadata& metadata);
void note_server_tables(const std::vector<std::string>& names, Metadata& metadata);

/// The metadata gains `checksum`, of the tensors' bytes, and `content_checksum`, which readers
/// prefer. Throws Error.
void save_tensors(const std::string& path, const Tensors& tensors, Metadata metadata);
inline void save_tensors(const std::string& path, const std::vector<Variable>& variables,
                         const float* arena, const Metadata& metadata) {
  save_tensors(path, tensors_in(variables, arena), metadata);
}
/// Hands over the tensors of these files together, with the first's metadata and its aliases.
void join_tensor_files(const std::vector<std::string>& parts,
                       const std::function<void(const Tensors&, const Metadata&)>& use);

/// Any program's safetensors file. Throws InputError.
std::unique_ptr<ArrayFile> open_safetensors(const std::string& path);

/// Such a file's metadata, once its checksum is found to match. Throws InputError.
Metadata read_metadata(const std::string& path);

/// The same from its header alone, unchecked.
Metadata peek_metadata(const std::string& path);

/// A file that does not hold the variables that were asked for.
class TensorMismatch : public InputError {
 public:
  using InputError::InputError;
};

/// Reads such a file into an arena, and returns its metadata. Throws InputError, leaving the arena
/// alone, if the file is damaged, and TensorMismatch if it holds other tensors.
Metadata load_tensors(const std::string& path, const std::vector<Variable>& variables,
                      float* arena);
/// Likewise, from files that hold the variables between them. It gives the first's metadata.
Metadata load_tensors(const std::vector<std::string>& paths, const std::vector<Variable>& variables,
                      float* arena, const Extras& extras);

}  // namespace easgd
