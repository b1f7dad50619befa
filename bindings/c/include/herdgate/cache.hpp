// The cache, with its blocking calls.
#ifndef HERDGATE_CACHE_HPP
#define HERDGATE_CACHE_HPP

#include "options.hpp"
#include "reports.hpp"

namespace herdgate {

/// A handle that any number of threads may use. Copies and views share one cache, and the last of
/// them to be destroyed closes it.
class Cache {
public:
    explicit Cache(const Config &config = {}, const Options &defaults = {})
        : Cache(defaults.lend([&](auto *options) {
              return config.lend(
                  [&](auto *fields) { return detail::call<herdgate_cache *>(herdgate_cache_new, fields, options); });
          })) {}

    /// A view with `options` laid over this one's. Keep it if you use it often.
    Cache with(const Options &options) const {
        return Cache(options.lend(
            [&](auto *fields) { return detail::call<herdgate_cache *>(herdgate_cache_with, handle(), fields); }));
    }

    /// `fetcher` takes a `Fetch &` or nothing, and returns a string, an optional one or `std::nullopt`.
    template <class F> Entry get_or_fetch(std::string_view key, F &&fetcher) const {
        // Tried first, so that a hit does not copy the fetcher to the heap.
        Entry entry = try_hit(key);
        if (!entry.present()) {
            auto owned = detail::fetcher(std::forward<F>(fetcher));
            call<void>(herdgate_get_or_fetch, detail::slice(key), nullptr, owned, &entry.entry_);
        }
        return entry;
    }

    /// `fetcher` returns a map of the keys in `Fetch::keys` that it found, or sets each on its `Fetch`.
    template <class F> std::vector<Entry> get_or_fetch_many(const std::vector<Request> &wanted, F &&fetcher) const {
        detail::Requests requests(wanted);
        detail::Entries entries(wanted.size());
        auto owned = detail::fetcher(std::forward<F>(fetcher));
        call<void>(herdgate_get_or_fetch_many, requests.all.data(), wanted.size(), nullptr, owned, entries.data());
        return entries.take();
    }

    /// Fetches now, while all other callers keep the old value. A failure keeps it too.
    template <class F> Entry refresh(std::string_view key, F &&fetcher) const {
        auto owned = detail::fetcher(std::forward<F>(fetcher));
        return Entry(call<herdgate_entry>(herdgate_refresh, detail::slice(key), nullptr, owned));
    }

    /// Never blocks. Unless the entry is `present`, call `get_or_fetch`.
    Entry try_hit(std::string_view key) const noexcept {
        Entry hit;
        herdgate_try_hit(handle(), detail::slice(key), &hit.entry_);
        return hit;
    }

    Entry get(std::string_view key) const {
        return Entry(call<herdgate_entry>(herdgate_get, detail::slice(key), nullptr));
    }
    std::vector<Entry> get_many(const std::vector<std::string> &keys) const {
        detail::Entries entries(keys.size());
        call<void>(herdgate_get_many, detail::slices(keys).data(), keys.size(), nullptr, entries.data());
        return entries.take();
    }

    bool set(std::string_view key, Value value) const {
        return call<bool>(herdgate_set, detail::slice(key), value.slice(), nullptr);
    }
    bool set_many(const Items &items) const {
        return call<bool>(herdgate_set_many, detail::items(items).data(), items.size(), nullptr);
    }
    bool add(std::string_view key, Value value) const {
        return call<bool>(herdgate_add, detail::slice(key), value.slice(), nullptr);
    }
    int64_t incr(std::string_view key, int64_t delta = 1) const {
        return call<int64_t>(herdgate_incr, detail::slice(key), delta, nullptr);
    }
    bool touch(std::string_view key) const { return call<bool>(herdgate_touch, detail::slice(key), nullptr); }

    /// `delete` in the other languages.
    bool erase(std::string_view key) const { return call<bool>(herdgate_delete, detail::slice(key)); }
    bool erase_many(const std::vector<std::string> &keys) const {
        return call<bool>(herdgate_delete_many, detail::slices(keys).data(), keys.size());
    }
    bool invalidate_tags(const std::vector<std::string> &tags) const {
        return call<bool>(herdgate_invalidate_tags, detail::slices(tags).data(), tags.size());
    }
    bool clear() const { return call<bool>(herdgate_clear); }

    /// These two leave the old value to readers that have a stale window.
    bool expire(std::string_view key) const { return call<bool>(herdgate_expire, detail::slice(key)); }
    bool expire_tags(const std::vector<std::string> &tags) const {
        return call<bool>(herdgate_expire_tags, detail::slices(tags).data(), tags.size());
    }

    void flush() const { call<void>(herdgate_flush); }
    void close() const { call<void>(herdgate_close); }

    /// Sends the read-through calls with this name, or all for `nullptr`, to the origin in the whole fleet.
    void pause(const Text &name = nullptr, Duration duration = std::chrono::hours(1)) const {
        call<void>(herdgate_pause, name.c_str(), duration.count());
    }
    /// Ends the pause of one name, or else every pause.
    void resume(const Text &name = nullptr) const { call<void>(herdgate_resume, name.c_str()); }
    std::vector<Pause> pauses() const {
        return detail::pauses(detail::owning<herdgate_pauses_free>(herdgate_cache_pauses(handle())).get());
    }

    /// Describes each of the key's variants, and changes nothing.
    std::vector<Variant> inspect(std::string_view key) const {
        auto found = call<herdgate_inspection *>(herdgate_inspect, detail::slice(key));
        return detail::variants(detail::owning<herdgate_inspection_free>(found).get());
    }

    Stats stats() const {
        std::vector<herdgate_stat> all(herdgate_cache_stats(handle(), nullptr, 0));
        herdgate_cache_stats(handle(), all.data(), all.size());
        return detail::stats(all.data(), all.size());
    }
    std::map<std::string, NameStats> stats_by_name() const {
        return detail::figures(detail::owning<herdgate_figures_free>(herdgate_cache_stats_by_name(handle())).get());
    }
    herdgate_health health() const noexcept {
        herdgate_health now{};
        herdgate_cache_health(handle(), &now, sizeof now);
        return now;
    }

    /// For tests: ages the memory tier. Redis keeps its own time.
    void advance_clock(std::chrono::milliseconds by) const noexcept {
        if (by.count() > 0) herdgate_cache_advance_clock(handle(), static_cast<uint64_t>(by.count()));
    }

    const herdgate_cache *handle() const noexcept { return cache_.get(); }

private:
    explicit Cache(herdgate_cache *cache) : cache_(cache, herdgate_cache_free) {}

    template <class Output, class Function, class... Arguments>
    Output call(Function function, Arguments... arguments) const {
        return detail::call<Output>(function, handle(), arguments...);
    }

    std::shared_ptr<herdgate_cache> cache_;
};

} // namespace herdgate

#endif
