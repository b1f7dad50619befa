// What a cache tells about itself: a key's variants, each name's figures, and pauses.
#ifndef HERDGATE_REPORTS_HPP
#define HERDGATE_REPORTS_HPP

#include <map>

#include "fetch.hpp"

namespace herdgate {

/// Counters and gauges by their names, which are valid for ever.
using Stats = std::map<std::string_view, uint64_t>;

/// What a key holds for one codec and version. `herdgate_variant` describes the fields.
struct Variant {
    std::string name, state, reason;
    Duration age, ttl;
    size_t size;
    std::vector<std::string> tags;
    bool in_memory, in_redis, leased;
};

struct Histogram {
    /// Upper bounds in rising order, each with how many took no longer.
    std::vector<std::pair<Duration, uint64_t>> buckets;
    uint64_t count;
    Duration sum;
};

/// The figures of the calls with one `name`.
struct NameStats {
    Stats stats;
    Histogram fetch_times, wait_times;
};

struct Pause {
    /// It has no value if all calls are paused.
    std::optional<std::string> name;
    Duration remaining;
};

namespace detail {

inline std::string text(herdgate_slice slice) { return {slice.data, slice.len}; }

inline Stats stats(const herdgate_stat *all, size_t count) {
    Stats named;
    for (auto at = all; at != all + count; at++)
        named.emplace(std::string_view(at->name.data, at->name.len), at->value);
    return named;
}

inline Histogram histogram(const herdgate_histogram &times) {
    using Seconds = std::chrono::duration<double>;
    Histogram copy{{}, times.count, Seconds(times.sum_seconds)};
    for (size_t index = 0; index < times.bucket_count; index++) {
        copy.buckets.emplace_back(Seconds(times.bounds_seconds[index]), times.buckets[index]);
    }
    return copy;
}

inline std::vector<Variant> variants(const herdgate_inspection *inspection) {
    std::vector<Variant> all;
    while (auto found = herdgate_inspection_get(inspection, all.size())) {
        std::vector<std::string> tags;
        for (size_t index = 0; index < found->tag_count; index++) tags.push_back(text(found->tags[index]));
        all.push_back({text(found->name), text(found->state), text(found->reason), Duration(found->age_ms),
                       Duration(found->ttl_ms), found->size, std::move(tags), found->in_memory, found->in_redis,
                       found->leased});
    }
    return all;
}

inline std::map<std::string, NameStats> figures(const herdgate_figures *list) {
    std::map<std::string, NameStats> all;
    for (size_t index = 0; auto found = herdgate_figures_get(list, index); index++) {
        all[text(found->name)] = {stats(found->stats, found->stat_count), histogram(found->fetch_times),
                                  histogram(found->wait_times)};
    }
    return all;
}

inline std::vector<Pause> pauses(const herdgate_pauses *list) {
    std::vector<Pause> all;
    while (auto found = herdgate_pauses_get(list, all.size())) {
        all.push_back({found->all ? std::nullopt : std::optional(text(found->name)), Duration(found->remaining_ms)});
    }
    return all;
}

/// Frees a C list at the end of the statement.
template <auto release, class List> std::unique_ptr<List, Freer<release>> owning(List *list) noexcept {
    return std::unique_ptr<List, Freer<release>>(list);
}

} // namespace detail
} // namespace herdgate

#endif
