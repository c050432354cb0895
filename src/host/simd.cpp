// Highway compiles this file once for each instruction set, and picks one when the program runs.

#include "host/simd.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "numeric/reduction.h"

#define HWY_DISABLED_TARGETS HWY_SSSE3
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "host/simd.cpp"
#include <hwy/foreach_target.h>

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include "host/simd_formats-inl.h"

HWY_BEFORE_NAMESPACE();
namespace weft::host::HWY_NAMESPACE {
namespace {

/// The bytes before `address` reaches the alignment that streaming stores need.
std::size_t bytes_to_line(const std::byte* address) { return -reinterpret_cast<std::uintptr_t>(address) % 64; }

template <typename Format>
void reduce_one_by_one(const Job& job, ReduceOp op, std::uint32_t ranks, std::size_t begin, std::size_t end) {
  typename Format::Bits bits{};
  for (std::size_t at = begin; at < end; at += sizeof bits) {
    typename Format::Wide sum{};
    std::uint32_t terms = 0;
    for (const Job::Source& source : job.sources) {
      std::memcpy(&bits, source.data + at, sizeof bits);
      const auto value = numeric::entering(op, Format::decode(bits), source.terms);
      sum = terms == 0 ? value : numeric::combine(op, sum, value);
      terms += source.terms;
    }
    bits = Format::encode(numeric::leaving(op, sum, terms, ranks));
    for (std::byte* destination : job.destinations) std::memcpy(destination + at, &bits, sizeof bits);
  }
}

template <ReduceOp op, typename V>
HWY_INLINE V combine(V a, V b) {
  if constexpr (op == ReduceOp::sum || op == ReduceOp::average) {
    return hn::Add(a, b);
  } else if constexpr (op == ReduceOp::product) {
    return hn::Mul(a, b);
  } else if constexpr (hwy::IsFloat<hn::TFromV<V>>()) {
    return hn::IfThenElse(hn::Or(op == ReduceOp::max ? hn::Gt(b, a) : hn::Lt(b, a), hn::IsNaN(b)), b, a);
  } else {
    return op == ReduceOp::max ? hn::Max(a, b) : hn::Min(a, b);
  }
}

/// Reduces whole vectors from `at` on, and returns where it stopped. `fixed_sources` is 0 for any number.
template <typename Format, ReduceOp op, std::size_t fixed_sources>
std::size_t reduce_vectors(const Job& job, std::uint32_t ranks, std::size_t at, std::size_t streamed) {
  using Lanes = VectorFormat<Format>;
  using Wide = typename Format::Wide;
  const hn::ScalableTag<Wide> d;
  // Locals, since a store of bytes could change anything in memory for all that the compiler knows.
  const std::size_t sources = fixed_sources > 0 ? fixed_sources : job.sources.size();
  const Job::Source first = job.sources[0];
  const Job::Source second = job.sources[1];
  const Job::Source* all = job.sources.data();
  const auto others = job.destinations.first(job.destinations.size() - 1);
  std::byte* last = job.destinations.back();
  const bool stream_others = streamed > others.size();
  std::uint32_t terms = 0;
  for (const Job::Source& source : job.sources) terms += source.terms;

  for (const std::size_t end = job.bytes; at + Lanes::bytes() <= end; at += Lanes::bytes()) {
    auto packed = Lanes::empty();
#pragma GCC unroll 4
    for (int part = 0; part < Lanes::parts; ++part) {
      auto sum = combine<op>(entering<Format, op>(first, at, part), entering<Format, op>(second, at, part));
      for (std::size_t i = 2; i < sources; ++i) sum = combine<op>(sum, entering<Format, op>(all[i], at, part));
      if constexpr (op == ReduceOp::average) {
        sum = hn::Div(sum, hn::Set(d, static_cast<Wide>(numeric::average_divisor(terms, ranks))));
      }
      packed = Lanes::pack(packed, sum, part);
    }
    for (std::byte* destination : others) Lanes::store(packed, destination + at, stream_others);
    Lanes::store(packed, last + at, streamed > 0);
  }
  return at;
}

template <typename Format, ReduceOp op>
void reduce(const Job& job, std::uint32_t ranks) {
  std::size_t done = 0;
  if constexpr (std::is_floating_point_v<typename Format::Wide> ||
                (op != ReduceOp::product && op != ReduceOp::average)) {
    if (job.bytes >= VectorFormat<Format>::bytes()) {
      const std::size_t head = bytes_to_line(job.destinations.back());
      const bool stream = job.streamed > 0 && head % sizeof(typename Format::Bits) == 0 && head < job.bytes;
      if (stream) reduce_one_by_one<Format>(job, op, ranks, 0, done = head);
      const bool all_alike =
          stream && std::ranges::all_of(job.destinations, [&](std::byte* to) { return bytes_to_line(to) == head; });
      const std::size_t streamed = all_alike ? job.streamed : stream ? 1 : 0;
      constexpr std::size_t commonest = op == ReduceOp::sum ? 2 : 0;
      done = job.sources.size() == commonest ? reduce_vectors<Format, op, commonest>(job, ranks, done, streamed)
                                             : reduce_vectors<Format, op, 0>(job, ranks, done, streamed);
      if (stream) hwy::FlushStream();
    }
  }
  reduce_one_by_one<Format>(job, op, ranks, done, job.bytes);
}

}  // namespace

Reducer find_reducer(DataType type, ReduceOp op) {
  Reducer found = nullptr;
  numeric::with_format(type, [&]<typename Format>(Format) {
    static constexpr std::array<Reducer, 5> by_op{reduce<Format, ReduceOp::sum>, reduce<Format, ReduceOp::product>,
                                                  reduce<Format, ReduceOp::max>, reduce<Format, ReduceOp::min>,
                                                  reduce<Format, ReduceOp::average>};
    found = by_op[static_cast<int>(op)];
  });
  return found;
}

/// Not memcpy, which turns to `rep movsb` from a few KiB on. On Zen 3 that is twenty times slower when the buffers
/// start at nearly the same offset in a page, as large allocations do.
void copy_vectors(const Job& job) {
  const hn::ScalableTag<std::uint32_t> d;
  const std::size_t step = hn::Lanes(d) * sizeof(std::uint32_t);
  const std::byte* from = job.sources[0].data;
  const std::size_t bytes = job.bytes;
  for (std::byte* const& destination : job.destinations) {
    std::byte* to = destination;
    if (to == from) continue;
    if (bytes < 512) {
      std::memcpy(to, from, bytes);
      continue;
    }
    std::size_t at = bytes_to_line(to);
    if (at > 0) std::memcpy(to, from, at);
    if (std::cmp_less(&job.destinations.back() - &destination, job.streamed)) {
#pragma GCC unroll 4
      for (; at + step <= bytes; at += step) store_vector(d, load_vector(d, from + at), to + at, true);
      hwy::FlushStream();
    } else {
#pragma GCC unroll 4
      for (; at + step <= bytes; at += step) store_vector(d, load_vector(d, from + at), to + at, false);
    }
    if (at < bytes) std::memcpy(to + at, from + at, bytes - at);
  }
}

}  // namespace weft::host::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace weft::host {

HWY_EXPORT(find_reducer);
HWY_EXPORT(copy_vectors);

Reducer reducer_for(DataType type, ReduceOp op) { return HWY_DYNAMIC_DISPATCH(find_reducer)(type, op); }

void copy(const Job& job) { HWY_DYNAMIC_DISPATCH(copy_vectors)(job); }

}  // namespace weft::host
#endif
