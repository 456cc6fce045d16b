#include "settings.h"

#include <algorithm>
#include <fstream>
#include <iostream>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "common.h"
#include "mixprec/checkpoint.hpp"

using nlohmann::json;

namespace {

// Copying, comparing and printing a JSON value all recurse.
constexpr int kMostDepth = 64;

// Records of the model's origin, and settings for training, for tokenizers, for `generate` and for other runtimes.
constexpr char kHarmless[] =
    R"(_.*|.*_version|.*_token_(id|index)|.*_token|unsloth.*|name_or_path|is_llama_config|transformers\.js_config\..*|)"
    R"(.*(dropout|pdrop|loss|checkpointing|flash_att|_impl).*|initializer_range|pretraining_tp|layerdrop|seq_aux|)"
    R"(output_(attentions|hidden_states|scores|router_logits)|return_dict|use_cache|use_bfloat16|torch_dtype|)"
    R"(chunk_size_feed_forward|tokenizer_class|(id2label|label2id|task_specific_params)\..*|)"
    R"((model_)?(max|min)_(length|new_tokens|seq_len|sequence_length)|do_sample|temperature|top_[kp]|typical_p|)"
    R"(num_beam.*|num_return_sequences|.*_penalty|.*ngram_size|.*suppress_tokens|early_stopping)";

// transformers passes over a key that it does not know. One with these words tells of a model that it would run
// wrongly.
constexpr char kArithmetic[] =
    R"(.*(rope|rotary|alibi|position|attn|attention|window|norm|scal|multiplier|cap|clip|clamp|bias|expert|moe|rout|)"
    R"(head|layer|embed|logit|resid|mlp|ffn|glu|activation|pooling|auto_map).*)";

bool starts_with(const std::string &key, const std::string &prefix) { return key.rfind(prefix, 0) == 0; }

json as_json(mxp_value value) {
  switch (value.kind) {
    case MXP_VALUE_INTEGER:
      return value.integer;
    case MXP_VALUE_REAL:
      return value.real;
    case MXP_VALUE_BOOL:
      return value.integer != 0;
    case MXP_VALUE_STRING:
      return std::string(static_cast<const char *>(value.data), value.bytes);
  }
  json items = json::array();
  for (mxp_value item; value.count > 0; items.push_back(as_json(item)))
    mxp::result_of(mxp_value_next(&value, &item, sizeof item)).value();
  return items;
}

json parse_file(const std::string &path) {
  std::ifstream file(path);
  if (!file) fail(path, " cannot be read");
  const auto check_depth = [&](int depth, json::parse_event_t, const json &) {
    if (depth > kMostDepth) fail(path, " nests more than ", kMostDepth, " arrays or objects");
    return true;
  };
  try {
    return json::parse(file, check_depth);
  } catch (const std::ios::failure &error) {
    fail(path, " cannot be read: ", error.what());
  } catch (const json::exception &error) {
    fail(path, " is not JSON: ", error.what());
  }
}

}  // namespace

struct Settings::Store {
  Store(const std::string &file, const std::string &spelt_prefix) : path(file), prefix(spelt_prefix) {}

  // Adds each member that is not there yet, and those of its members that are objects.
  void add(const json &object, const std::string &under) {
    for (const auto &[key, value] : object.items()) {
      if (under.size() + key.size() > kLongestName) fail(path, " has a key of more than ", kLongestName, " bytes");
      if (value.is_object()) {
        add(value, under + key + ".");
      } else {
        values.emplace(under + key, value);
      }
    }
  }

  json peek(const std::string &key) const { return values.count(key) ? values.at(key) : json(); }

  json take(const std::string &key, const json &fallback) {
    read.insert(key);
    return peek(key).is_null() ? fallback : peek(key);
  }

  // A key as the file has it.
  std::string spell(const std::string &key) const {
    return path + ": " + prefix + (old_names.count(key) ? old_names.at(key) : key);
  }

  std::vector<std::string> keys_under(const std::string &under) const {
    std::vector<std::string> keys;
    for (auto at = values.lower_bound(under); at != values.end() && starts_with(at->first, under); ++at)
      keys.push_back(at->first.substr(under.size()));
    return keys;
  }

  const std::string path, prefix;
  std::map<std::string, json> values;
  std::map<std::string, std::string> old_names;
  std::set<std::string> read;
};

Settings Settings::from_json(const std::string &path) {
  const json object = parse_file(path);
  if (!object.is_object()) fail(path, " is not a JSON object");
  const auto store = std::make_shared<Store>(path, "");
  store->add(object, "");
  return {store, ""};
}

Settings Settings::from_gguf(const mxp::Checkpoint &checkpoint, const std::string &path, const std::string &prefix) {
  const auto store = std::make_shared<Store>(path, prefix);
  for (const std::string &key : checkpoint.metadata_keys()) {
    if (starts_with(key, prefix)) store->add({{key.substr(prefix.size()), as_json(*checkpoint.metadata(key))}}, "");
  }
  return {store, ""};
}

Settings Settings::section(const std::string &key) const {
  if (!store_->peek(prefix_ + key).is_null()) refuse(key, "it must be an object");
  return {store_, prefix_ + key + "."};
}

bool Settings::has(const std::string &key) const {
  return !store_->peek(prefix_ + key).is_null() || !store_->keys_under(prefix_ + key + ".").empty();
}

bool Settings::flag(const std::string &key, bool fallback) {
  const json value = store_->take(prefix_ + key, fallback);
  if (!value.is_boolean()) refuse(key, "it must be true or false");
  return value;
}

double Settings::number(const std::string &key, std::optional<double> fallback) {
  const json value = store_->take(prefix_ + key, fallback ? json(*fallback) : json());
  if (!value.is_number() || !(value > 0)) refuse(key, "it must be a positive number");
  return value;
}

int64_t Settings::integer(const std::string &key, std::optional<int64_t> fallback, int64_t least, int64_t most) {
  const json value = store_->take(prefix_ + key, fallback ? json(*fallback) : json());
  if (!value.is_number_integer() || value < least || value > most)
    refuse(key, text("it must be a whole number from ", least, " to ", most));
  return value;
}

int64_t Settings::size(const std::string &key, std::optional<int64_t> fallback, int64_t most) {
  return integer(key, fallback, 1, most);
}

int64_t Settings::count(const std::string &key, int64_t fallback, int64_t most) {
  return integer(key, fallback, 0, most);
}

std::string Settings::among(const std::string &key, const std::vector<std::string> &choices) {
  const json value = store_->take(prefix_ + key, choices[0]);
  if (!value.is_string() || !std::count(choices.begin(), choices.end(), value.get<std::string>()))
    refuse(key, "the engine implements only " + json(choices).dump());
  return value;
}

std::vector<std::string> Settings::each_among(const std::string &key, const std::vector<std::string> &choices,
                                              size_t length) {
  const json list = store_->take(prefix_ + key, {});
  if (!list.is_array() || list.size() < length) refuse(key, text("it must be a list of ", length));
  std::vector<std::string> items;
  for (size_t i = 0; i < length; ++i) {
    items.push_back(list[i].is_string() ? list[i].get<std::string>() : list[i].dump());
    if (!std::count(choices.begin(), choices.end(), items[i]))
      refuse(key, "the engine implements only " + json(choices).dump());
  }
  return items;
}

bool Settings::lists(const std::string &key, const std::string &item) {
  const json list = store_->take(prefix_ + key, json::array());
  if (!list.is_array()) refuse(key, "it must be a list");
  return std::count(list.begin(), list.end(), json::parse(item));
}

void Settings::expect(const std::string &key, const std::string &value) {
  const json only = json::parse(value);
  if (store_->take(prefix_ + key, only) != only) refuse(key, "the engine implements only " + value);
}

void Settings::ignore(const std::string &pattern) {
  for (const std::string &key : store_->keys_under(prefix_)) {
    if (!store_->read.count(prefix_ + key) && matches(key, pattern)) store_->read.insert(prefix_ + key);
  }
}

void Settings::defaults(const std::string &object) {
  const json members = json::parse(object);
  for (const auto &[key, value] : members.items()) {
    if (store_->values.count(prefix_ + key) || has(key)) continue;
    store_->add({{key, value}}, prefix_);
    store_->read.insert(prefix_ + key);
  }
}

void Settings::rename(const std::string &from, const std::string &to) {
  for (const std::string &key : store_->keys_under(prefix_ + from + ".")) rename(from + "." + key, to + "." + key);
  std::map<std::string, std::string> &old_names = store_->old_names;
  old_names[prefix_ + to] = old_names.count(prefix_ + from) ? old_names[prefix_ + from] : prefix_ + from;
  if (const auto moved = store_->values.extract(prefix_ + from)) store_->values[prefix_ + to] = moved.mapped();
}

void Settings::finish() {
  for (const std::string &key : store_->keys_under(prefix_)) {
    const json value = store_->peek(prefix_ + key);
    const bool is_off = value.is_null() || value == false;
    if (is_off || store_->read.count(prefix_ + key) || matches(key, kHarmless)) continue;
    if (matches(key, kArithmetic)) refuse(key, "the engine does not implement it");
    std::cerr << "llama: " << store_->spell(prefix_ + key) << " is unknown, and is ignored\n";
  }
}

void Settings::refuse(const std::string &key, const std::string &rule) const {
  const json value = store_->peek(prefix_ + key);
  const std::string shown = value.dump(-1, ' ', false, json::error_handler_t::replace);
  fail(store_->spell(prefix_ + key), " is ", value.is_null() ? "missing" : shown, "; ", rule);
}
