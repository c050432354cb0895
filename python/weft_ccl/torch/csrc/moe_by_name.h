#pragma once

#include <bit>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "weft/moe.h"

namespace weft::pytorch {

/// A `Moe` whose members and their arguments go by their names in `weft/moe.h`, as `_moe_exchange.py` gives them. It
/// needs nothing of PyTorch, so that `weft_ccl._native` serves the group in Python with it too.
class MoeByName {
 public:
  /// Numbers and addresses. One that is left out is 0.
  using Fields = std::map<std::string, std::int64_t, std::less<>>;

  /// `table` is only for "place".
  void call(Communicator& communicator, std::string_view member, const Fields& fields, const std::vector<int>& table,
            void* stream) {
    const Reader read{fields};
    if (member == "create") {
      moe_.emplace(communicator, options_of(read));
      return;
    }
    Moe& own = moe();
    if (member == "place") return own.place(table);
    if (member == "dispatch") return own.dispatch(dispatch_of(read), stream);
    if (member == "dispatch_send") return own.dispatch_send(dispatch_of(read), stream);
    if (member == "dispatch_receive") return own.dispatch_receive(stream);
    if (member == "combine") return own.combine(combine_of(read), stream);
    if (member == "combine_send") return own.combine_send(combine_of(read), stream);
    if (member == "combine_receive") return own.combine_receive(stream);
    throw Error{ErrorCode::invalid_argument, "a Moe has no such member."};
  }

  /// The slots, a handle's bytes, and the bytes that this rank has allocated.
  std::tuple<int, std::size_t, std::size_t> sizes() {
    return {moe().slots(), moe().handle_bytes(), moe().memory_bytes()};
  }

  /// It may wait for the GPU, so Python calls it without the GIL.
  void close() { moe_.reset(); }

 private:
  struct Reader {
    const Fields& fields;

    template <typename T>
    void operator()(std::string_view name, T& field) const {
      const auto found = fields.find(name);
      const std::int64_t value = found == fields.end() ? 0 : found->second;
      if constexpr (std::is_pointer_v<T>) {
        field = std::bit_cast<T>(value);
      } else {
        field = static_cast<T>(value);
      }
    }
  };

  Moe& moe() {
    if (!moe_) throw Error{ErrorCode::invalid_argument, "the Moe has been deleted."};
    return *moe_;
  }

  static MoeOptions options_of(const Reader& read) {
    MoeOptions options;
    read("experts", options.experts);
    read("top_k", options.top_k);
    read("hidden", options.hidden);
    read("max_tokens", options.max_tokens);
    read("type", options.type);
    read("slots", options.slots);
    read("on_gpu", options.on_gpu.emplace());
    return options;
  }

  static MoeDispatch dispatch_of(const Reader& read) {
    MoeDispatch call;
    read("tokens", call.tokens);
    read("token_count", call.token_count);
    read("input", call.input);
    read("expert_ids", call.expert_ids);
    read("id_type", call.id_type);
    read("weights", call.weights);
    read("quantization", call.quantization);
    read("is_quantized", call.is_quantized);
    read("input_scales", call.input_scales);
    if (call.is_quantized) read("scale_bytes", call.scale_bytes.emplace());
    read("layout", call.layout);
    read("alignment", call.alignment);
    read("row_capacity", call.row_capacity);
    read("rows", call.rows);
    read("row_scales", call.row_scales);
    read("row_weights", call.row_weights);
    read("row_slots", call.row_slots);
    read("counts", call.counts);
    read("offsets", call.offsets);
    read("handle", call.handle);
    read("follows_handle", call.follows_handle);
    return call;
  }

  static MoeCombine combine_of(const Reader& read) {
    MoeCombine call;
    read("handle", call.handle);
    read("row_capacity", call.row_capacity);
    read("rows", call.rows);
    read("row_weights", call.row_weights);
    read("tokens", call.tokens);
    read("output", call.output);
    read("returns_values", call.returns_values);
    read("row_values", call.row_values);
    read("values", call.values);
    return call;
  }

  std::optional<Moe> moe_;
};

}  // namespace weft::pytorch
