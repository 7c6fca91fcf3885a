#include "easgd/config/yaml_import.h"

#include <fmt/format.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <deque>
#include <sstream>
#include <utility>

#include "easgd/base/text.h"
#include "easgd/error.h"

namespace easgd::config {
namespace {

// Aliases can make a short file endlessly deep, wide or long.
constexpr std::size_t kMaxValues = 300'000;
constexpr std::size_t kMaxSpeltBytes = std::size_t{32} << 20U;

/// The code unit of a `\uXXXX` escape at the start of `text`, or 0.
unsigned escaped_unit(std::string_view text) {
  unsigned unit = 0;
  const bool good = text.size() >= 6 && text.starts_with("\\u") &&
                    std::from_chars(&text[2], text.data() + 6, unit, 16).ptr == text.data() + 6;
  return good ? unit : 0;
}

/// Rewrites two ordinary forms that yaml-cpp cannot read: lines that end in a lone CR, and JSON's
/// surrogate pairs.
std::string for_yaml_cpp(std::string_view text) {
  const bool lone_cr = text.find('\n') == std::string_view::npos;
  std::string out;
  while (!text.empty()) {
    const unsigned high = escaped_unit(text);
    const unsigned low = high >> 10U == 0x36 ? escaped_unit(text.substr(6)) : 0;
    const bool pair = low >> 10U == 0x37;
    if (pair) {
      out += fmt::format("\\U{:08x}", 0x10000 + ((high & 0x3ffU) << 10U) + (low & 0x3ffU));
    } else {
      out += lone_cr && text[0] == '\r' ? '\n' : text[0];
    }
    text.remove_prefix(pair ? 12 : 1);
  }
  return out;
}

/// yaml-cpp turns the escapes `\N` and `\_`, which PyYAML writes, into bytes of Latin-1.
std::string with_escapes_mended(const std::string& text) {
  std::string mended;
  int awaited = 0;  // Bytes of the present character.
  for (const unsigned char byte : text) {
    if (awaited == 0 && (byte == 0x85 || byte == 0xA0)) mended += '\xC2';
    awaited = byte >= 0xC0   ? std::countl_one(byte) - 1
              : byte >= 0x80 ? std::max(awaited - 1, 0)
                             : 0;
    mended += static_cast<char>(byte);
  }
  return mended;
}

/// Builds nodes from the parser's events, and so counts them as they come.
class Importer final : public YAML::EventHandler {
 public:
  Importer(std::string_view text, Origin file, bool with_lines, Node& into)
      : text_(text), file_(std::move(file)), with_lines_(with_lines), root_(into) {}

  void run() {
    root_.origin = file_;
    reset(root_, Node::Kind::kNull);
    // The parser holds all of a list in brackets before it tells of any.
    if (std::ranges::count_if(text_, [](char c) { return c == ',' || c == '[' || c == '{'; }) >
        static_cast<std::ptrdiff_t>(kMaxValues))
      fail_for_size(YAML::Mark::null_mark());
    try {
      std::istringstream in(for_yaml_cpp(text_));
      for (YAML::Parser parser(in); parser.HandleNextDocument(*this);) {
      }
    } catch (const YAML::Exception& failure) {
      fail(failure.mark, fmt::format("not valid YAML ({}); {}", failure.msg, advice()));
    }
  }

 private:
  using Mark = const YAML::Mark&;
  using Text = const std::string&;
  using Style = YAML::EmitterStyle::value;

  /// A list or a map that has yet to end.
  struct Open {
    Node* node;
    YAML::anchor_t anchor;
    std::optional<std::string> key;  ///< Whose value comes next.
    YAML::Mark key_mark;
    std::vector<const Node*> merged;  ///< Through `<<`.
  };

  void OnDocumentStart(Mark mark) override {
    // yaml-cpp reads a comma outside any brackets as an endless run of empty documents.
    if (std::exchange(last_start_, mark.pos) == mark.pos)
      throw YAML::ParserException(mark, "a stray comma");
  }
  void OnDocumentEnd() override {}

  void OnNull(Mark mark, YAML::anchor_t anchor) override {
    if (!open_.empty()) note_anchor(anchor, add(mark, Node::Kind::kNull));
  }

  void OnScalar(Mark mark, Text tag, YAML::anchor_t anchor, Text parsed) override {
    const std::string value = with_escapes_mended(parsed);
    const bool is_key = awaits_key();
    if (is_key) take_key(mark, value);
    if (is_key && anchor == YAML::NullAnchor) return;
    Node& node = is_key ? aside_.emplace_back(Node{.kind = Node::Kind::kScalar})
                        : add(mark, Node::Kind::kScalar);
    set_scalar(node, value, tag == "?", mark);
    note_anchor(anchor, node);
  }

  void OnAlias(Mark mark, YAML::anchor_t anchor) override {
    if (!anchors_.contains(anchor)) fail_for_size(mark);  // It lies within what it names.
    const Node& source = *anchors_[anchor];
    if (awaits_key() && source.kind == Node::Kind::kScalar) return take_key(mark, source.scalar);
    copy(source, add(mark, source.kind), mark, open_.size());
  }

  void OnSequenceStart(Mark mark, Text, YAML::anchor_t anchor, Style) override {
    open_.push_back({&add(mark, Node::Kind::kList), anchor});
  }
  void OnMapStart(Mark mark, Text, YAML::anchor_t anchor, Style) override {
    open_.push_back({&add(mark, Node::Kind::kMap), anchor});
  }
  void OnSequenceEnd() override { OnMapEnd(); }

  /// Keys that are merged in give way to those already there.
  void OnMapEnd() override {
    const Open ended = std::move(open_.back());
    open_.pop_back();
    for (const Node* other : ended.merged) {
      for (const auto& child : other->children) {
        if (ended.node->find(child->key) == nullptr)
          copy_child(*child, *ended.node, ended.key_mark, open_.size());
      }
    }
    note_anchor(ended.anchor, *ended.node);
  }

  bool awaits_key() const {
    return !open_.empty() && open_.back().node->kind == Node::Kind::kMap && !open_.back().key;
  }

  void take_key(Mark mark, Text key) {
    open_.back().key = key;
    open_.back().key_mark = mark;
  }

  void note_anchor(YAML::anchor_t anchor, const Node& node) {
    if (anchor != YAML::NullAnchor) anchors_[anchor] = &node;
  }

  static Node& reset(Node& node, Node::Kind kind) {
    node.remove_children();
    node.kind = kind;
    node.is_literal = false;
    return node;
  }

  /// The node for the value that starts here.
  Node& add(Mark mark, Node::Kind kind) {
    if (awaits_key()) fail(mark, fmt::format("a key must be a plain word; {}", advice()));
    if (open_.empty()) {
      if (root_.kind != Node::Kind::kNull)
        fail(mark, "a config is one document; remove the `---` above this line");
      return reset(root_, kind);
    }
    Open& parent = open_.back();
    const std::optional<std::string> key = std::exchange(parent.key, std::nullopt);
    Node* node = nullptr;
    if (key == "<<" && kind == Node::Kind::kMap) {
      parent.merged.push_back(node = &aside_.emplace_back());
    } else if (const Node* first = key ? parent.node->find(*key) : nullptr) {
      fail(parent.key_mark, fmt::format("{} is also set at {}; keep one of them",
                                        first->dotted_key(), first->origin.place));
    } else {
      node = &parent.node->child(key.value_or(std::to_string(parent.node->children.size())));
    }
    node->origin = origin(key ? parent.key_mark : mark);
    count(*node, mark, open_.size());
    return reset(*node, kind);
  }

  void count(const Node& node, Mark mark, std::size_t depth) {
    for (const Node* each = &node; each != nullptr; each = each->parent) bytes_ += each->key.size();
    if (++values_ > kMaxValues || depth > kMaxConfigDepth || bytes_ > kMaxSpeltBytes)
      fail_for_size(mark);
  }

  void set_scalar(Node& node, Text value, bool is_unquoted, Mark mark) {
    bytes_ += value.size();
    if (bytes_ > kMaxSpeltBytes) fail_for_size(mark);
    node.scalar = value;
    if (!is_unquoted) return;
    unquoted_.insert(&node);
    type_unquoted(node);
  }

  void copy(const Node& source, Node& into, Mark mark, std::size_t depth) {
    into.kind = source.kind;
    if (source.kind == Node::Kind::kScalar)
      set_scalar(into, source.scalar, unquoted_.contains(&source), mark);
    for (const auto& child : source.children) copy_child(*child, into, mark, depth);
  }

  void copy_child(const Node& source, Node& parent, Mark mark, std::size_t depth) {
    Node& made = parent.child(source.key);
    made.origin = source.origin;
    count(made, mark, depth + 1);
    copy(source, made, mark, depth + 1);
  }

  const char* advice() const {
    if (text_.find("\n\t") != std::string_view::npos) return "indent with spaces, not tabs";
    for (std::size_t at = text_.find("]:"); at != std::string_view::npos;
         at = text_.find("]:", at + 1)) {
      if (parse_integer(text_.substr(at + 2, 1))) return "put an IPv6 address in quotes";
    }
    return "check the indentation, colons and brackets";
  }

  Origin origin(Mark mark) const {
    if (!with_lines_ || mark.is_null()) return file_;
    return {fmt::format("{}:{}", file_.place, mark.line + 1), file_.folder};
  }

  [[noreturn]] void fail(Mark mark, const std::string& problem) const {
    throw InputError(origin(mark).place + ": " + problem);
  }

  [[noreturn]] void fail_for_size(Mark mark) const {
    fail(mark,
         "a config may hold 300,000 values of 32 MiB in all, nested 32 deep; check its aliases");
  }

  std::string_view text_;
  Origin file_;
  bool with_lines_;
  Node& root_;
  std::vector<Open> open_;
  std::map<YAML::anchor_t, const Node*> anchors_;
  std::set<const Node*> unquoted_;
  std::deque<Node> aside_;  ///< What is merged, and keys that have anchors.
  int last_start_ = -1;
  std::size_t values_ = 0;
  std::size_t bytes_ = 0;
};

}  // namespace

bool is_a_scripts(const Node& node) { return node.dotted_key().starts_with("script."); }

void type_unquoted(Node& node) {
  if (!is_a_scripts(node)) return;
  std::string text = lower_case(node.scalar);
  if (const std::size_t first = text.starts_with('-') ? 1 : 0;
      text.size() > first && text[first] == '.')
    text.insert(first, "0");
  node.is_literal = matches(text, R"(true|false|-?(0|[1-9][0-9]*)(\.[0-9]+)?(e[-+]?[0-9]+)?)");
  if (node.is_literal) node.scalar = text;
}

void import_yaml(std::string_view text, const Origin& file, bool with_lines, Node& into) {
  Importer(text, file, with_lines, into).run();
}

}  // namespace easgd::config
