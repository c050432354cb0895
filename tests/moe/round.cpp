#include "moe/round.h"

#include <cstring>

namespace weft::test {
namespace {

using perf::Bytes;

constexpr std::size_t guard_bytes = 1024;
constexpr std::byte untouched{0x5c};

template <typename T>
void put(void* to, const std::vector<T>& items) {
  if (to != nullptr && !items.empty()) std::memcpy(to, items.data(), items.size() * sizeof(T));
}

auto shape_of(const MoeOptions& options) {
  return std::tuple{options.experts, options.top_k, options.hidden, options.max_tokens, options.type, options.slots};
}

}  // namespace

MoeWorkload small_workload(int ranks, std::size_t tokens, Routing routing) {
  return {.options = {.experts = 3 * ranks, .top_k = 3, .hidden = 128, .max_tokens = tokens + 2},
          .tokens = std::vector(ranks, tokens),
          .routing = routing};
}

std::string MoeCase::describe() const {
  const MoeOptions& options = workload.options;
  return text(
      "{} experts in {} slots, top {}, hidden {} of type {}, tokens {}, routing {}, seed {}, quantization {}{}, {} "
      "aligned to {}, misalignment {}{}{}{}",
      options.experts, workload.slots(), options.top_k, options.hidden, static_cast<int>(options.type),
      joined(workload.tokens), static_cast<int>(workload.routing), workload.routing_seed,
      static_cast<int>(workload.quantization), workload.is_quantized ? " already" : "",
      std::array{"packed", "batched", "by_token"}.at(static_cast<int>(layout)), alignment, misalignment,
      has_token_count ? ", a token count" : "", returns_values ? ", values" : "",
      workload.table.empty() ? "" : ", a table");
}

Round::Round(Communicator& rank, Moe& moe, MoeCase given)
    : rank_{rank}, moe_{moe}, case_{std::move(given)}, reference_{reference_for(case_.workload)} {
  const MoeWorkload& workload = case_.workload;
  dispatch = {.tokens = case_.has_token_count ? workload.options.max_tokens : workload.tokens[rank.rank()],
              .id_type = case_.id_type,
              .quantization = workload.quantization,
              .is_quantized = workload.is_quantized,
              .scale_bytes = workload.scale_bytes,
              .layout = case_.layout,
              .alignment = case_.alignment,
              .row_capacity = reference_.row_capacity()};
  combine = {.row_capacity = dispatch.row_capacity, .tokens = dispatch.tokens, .returns_values = case_.returns_values};
  lay_out(nullptr);
  image_.assign(regions_.back().first + guard_bytes, untouched);
  memory_ = std::make_unique<Buffer>(rank, image_.size());
  lay_out(memory_->data());
  fill();
}

perf::MoeReference Round::reference_for(MoeWorkload workload) const {
  for (int rank = static_cast<int>(workload.hosts.size()); rank < rank_.size(); ++rank) {
    workload.hosts.push_back(rank_.host_of(rank));
  }
  const auto capacity = case_.has_max_rows ? std::optional{moe_.max_rows(case_.layout, case_.alignment)} : std::nullopt;
  return {std::move(workload), rank_.rank(), {case_.layout, case_.alignment, capacity}};
}

/// Without a `base`, it only finds the regions.
void Round::lay_out(std::byte* base) {
  regions_ = {{"the start", 0}};
  std::size_t end = 0;
  const auto add = [&]<typename T>(const char* name, T*& pointer, std::size_t bytes, std::size_t misalignment = 0) {
    const std::size_t first = (end + guard_bytes) / 256 * 256 + misalignment;
    regions_.push_back({name, first});
    end = first + bytes;
    if (base != nullptr) pointer = reinterpret_cast<T*>(base + first);
  };
  const MoeWorkload& workload = case_.workload;
  const bool is_by_token = case_.layout == MoeLayout::by_token;
  const std::size_t tokens = dispatch.tokens;
  const std::size_t rows = dispatch.row_capacity;
  const std::size_t top_k = workload.options.top_k;
  const std::size_t odd = case_.misalignment;
  const std::size_t groups = reference_.counts().size();
  const std::size_t scale_bytes = workload.token_scale_bytes();
  if (case_.has_token_count) add("token_count", dispatch.token_count, 4);
  add("input", dispatch.input, tokens * (workload.is_quantized ? workload.token_code_bytes() : workload.row_bytes()),
      odd);
  add("expert_ids", dispatch.expert_ids, tokens * top_k * size_of(case_.id_type));
  if (workload.has_weights) add("weights", dispatch.weights, tokens * top_k * 4);
  if (workload.is_quantized && scale_bytes > 0) add("input_scales", dispatch.input_scales, tokens * scale_bytes, odd);
  add("rows", dispatch.rows, rows * workload.token_code_bytes(), odd);
  if (scale_bytes > 0) add("row_scales", dispatch.row_scales, rows * scale_bytes, odd);
  add("counts", dispatch.counts, groups * 4);
  if (case_.has_optional_outputs) {
    add("row_weights", dispatch.row_weights, rows * (is_by_token ? top_k : 1) * 4);
    if (is_by_token) add("row_slots", dispatch.row_slots, rows * top_k * 4);
    add("offsets", dispatch.offsets, groups * 4);
  }
  add("handle", dispatch.handle, moe_.handle_bytes(), 16);
  combine.handle = dispatch.handle;
  add("the combine's rows", combine.rows, rows * workload.row_bytes(), odd);
  if (workload.has_weights) add("the combine's row_weights", combine.row_weights, rows * 4);
  add("output", combine.output, tokens * workload.row_bytes(), odd);
  if (case_.returns_values) {
    add("row_values", combine.row_values, rows * 4);
    add("values", combine.values, tokens * top_k * 4);
  }
  regions_.push_back({"the end", end});
}

template <typename T>
std::remove_const_t<T>* Round::in(Bytes& image, T* buffer) {
  if (buffer == nullptr) return nullptr;
  return reinterpret_cast<std::remove_const_t<T>*>(
      &image.at(reinterpret_cast<const std::byte*>(buffer) - memory_->data()));
}

void Round::fill() {
  const MoeWorkload& workload = reference_.workload();
  const int own = rank_.rank();
  const std::vector ids = workload.expert_ids(own);
  put(in(image_, dispatch.token_count), std::vector{static_cast<std::int32_t>(workload.tokens[own])});
  put(in(image_, dispatch.input), workload.input(own));
  put(in(image_, dispatch.input_scales), workload.input_scales(own));
  put(in(image_, dispatch.weights), workload.weights(own));
  case_.id_type == DataType::int32
      ? put(in(image_, dispatch.expert_ids), ids)
      : put(in(image_, dispatch.expert_ids), std::vector<std::int64_t>(ids.begin(), ids.end()));
  reference_.write_expert_outputs(in(image_, combine.rows), in(image_, combine.row_weights),
                                  in(image_, combine.row_values));
  memory_->write(image_);
}

void Round::load(MoeWorkload workload) {
  case_.workload = std::move(workload);
  reference_ = reference_for(case_.workload);
  Bytes old = std::exchange(image_, Bytes(image_.size(), untouched));
  accept(old, dispatch.handle, moe_.handle_bytes(), 0, 1);
  fill();
}

void Round::overwrite(const void* where, const void* data, std::size_t bytes) {
  std::memcpy(in(image_, where), data, bytes);
  memory_->write(image_);
}

void Round::follow(const Round& first) {
  dispatch.follows_handle = true;
  dispatch.expert_ids = nullptr;
  dispatch.token_count = nullptr;
  combine.handle = dispatch.handle = first.dispatch.handle;
}

void Round::accept(Bytes& found, const void* buffer, std::size_t entry_bytes, std::size_t first, std::size_t count) {
  if (buffer == nullptr) return;
  const std::byte* start = static_cast<const std::byte*>(buffer) + first * entry_bytes;
  std::memcpy(in(image_, start), in(found, start), count * entry_bytes);
}

void Round::accept_rows(Bytes& found, std::size_t first, std::size_t count) {
  const MoeWorkload& workload = case_.workload;
  const std::size_t choices = case_.layout == MoeLayout::by_token ? workload.options.top_k : 1;
  accept(found, dispatch.rows, workload.token_code_bytes(), first, count);
  accept(found, dispatch.row_scales, workload.token_scale_bytes(), first, count);
  accept(found, dispatch.row_weights, choices * 4, first, count);
  accept(found, dispatch.row_slots, choices * 4, first, count);
}

void Round::accept_summaries(Bytes& found) {
  accept(found, dispatch.counts, 4, 0, reference_.counts().size());
  accept(found, dispatch.offsets, 4, 0, reference_.counts().size());
  if (!dispatch.follows_handle) accept(found, dispatch.handle, moe_.handle_bytes(), 0, 1);
}

void Round::accept_tokens(Bytes& found, std::size_t count) {
  accept(found, combine.output, case_.workload.row_bytes(), 0, count);
  accept(found, combine.values, case_.workload.options.top_k * sizeof(float), 0, count);
}

void Round::expect_no_other_change(Bytes& found) {
  if (are_equal(found, image_)) return;
  const std::size_t at = std::ranges::mismatch(found, image_).in1 - found.begin();
  const Region& region = *(std::ranges::upper_bound(regions_, at, {}, &Region::first) - 1);
  ADD_FAILURE() << text("rank {} has a stray write of {:#x}, {} bytes after the start of {}\n{}", rank_.rank(),
                        static_cast<int>(found[at]), at - region.first, region.name, case_.describe());
  image_ = found;
}

void Round::check(Calls calls) {
  rank_.finish();
  Bytes found = memory_->read();
  const auto expect_none = [&](const char* call, const perf::MoeReference::Mistakes& mistakes) {
    if (mistakes.count == 0) return;
    ADD_FAILURE() << text("{} has {} wrong elements: {}\n{}", call, mistakes.count, mistakes.first, case_.describe());
  };
  if ((calls & dispatched) != 0) {
    expect_none("the dispatch",
                reference_.check_dispatch({in(found, dispatch.rows), in(found, dispatch.row_scales),
                                           in(found, dispatch.row_weights), in(found, dispatch.row_slots),
                                           in(found, dispatch.counts), in(found, dispatch.offsets)}));
    for (const perf::MoeReference::Row& row : reference_.rows()) accept_rows(found, row.index, 1);
    accept_summaries(found);
  }
  if ((calls & combined) != 0) {
    expect_none("the combine", reference_.check_combine(in(found, combine.output), in(found, combine.values)));
    accept_tokens(found, case_.workload.tokens[rank_.rank()]);
  }
  expect_no_other_change(found);
}

void Round::check_guards() {
  Bytes found = memory_->read();
  accept_rows(found, 0, dispatch.row_capacity);
  accept_summaries(found);
  accept_tokens(found, combine.tokens);
  expect_no_other_change(found);
}

void Round::run_and_check() {
  moe_.dispatch(dispatch);
  moe_.combine(combine);
  check(both);
}

void run_cases(Communicator& rank, std::vector<MoeCase> cases) {
  std::unique_ptr<Moe> moe;
  const MoeWorkload* last = nullptr;
  std::uint32_t seed = 0;
  for (MoeCase& each : cases) {
    MoeWorkload& workload = each.workload;
    workload.routing_seed = workload.data_seed = ++seed;
    SCOPED_TRACE(text("case {} of {}", seed, cases.size()));
    const bool is_new = last == nullptr || shape_of(last->options) != shape_of(workload.options) ||
                        (workload.table.empty() && !last->table.empty());
    if (is_new) moe = std::make_unique<Moe>(rank, workload.options);
    if (!workload.table.empty() && (is_new || workload.table != last->table)) moe->place(workload.table);
    EXPECT_EQ(moe->is_on_gpu(), rank.device() >= 0);
    EXPECT_EQ(moe->slots(), workload.slots());
    Round{rank, *moe, each}.run_and_check();
    last = &workload;
  }
}

void run_cases(const Job& job, const std::vector<MoeCase>& cases) {
  SCOPED_TRACE(text("hosts '{}'", job.hosts));
  job.run([&](Communicator& rank) { run_cases(rank, cases); });
}

std::vector<MoeCase> mixed_cases(int ranks, std::size_t tokens) {
  MoeWorkload workload = small_workload(ranks, tokens, Routing::uniform);
  workload.options.slots = 4;
  workload.options.top_k = 6;
  std::vector<MoeCase> cases{{.workload = workload, .alignment = 4}};
  workload.routing = Routing::ragged;
  workload.tokens = perf::uneven_tokens(ranks, tokens);
  workload.quantization = Quantization::float8_e4m3;
  cases.push_back(
      {.workload = workload, .layout = MoeLayout::batched, .has_token_count = true, .returns_values = true});
  workload.routing = Routing::skewed;
  workload.tokens.assign(ranks, tokens);
  workload.quantization = Quantization::mxfp4;
  workload.table = workload.shuffled_table(1);
  cases.push_back({.workload = workload, .layout = MoeLayout::by_token});
  return cases;
}

}  // namespace weft::test
