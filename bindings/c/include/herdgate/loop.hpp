// Non-blocking calls, for an event loop.
#ifndef HERDGATE_LOOP_HPP
#define HERDGATE_LOOP_HPP

#include <deque>

#include "cache.hpp"

namespace herdgate {

/// What the blocking twin of a call would have returned or thrown. Valid during the completion.
template <class T> class Outcome {
public:
    explicit Outcome(const herdgate_outcome &outcome) noexcept : outcome_(outcome) {}
    Outcome(const Outcome &) = delete;
    Outcome &operator=(const Outcome &) = delete;

    herdgate_status status() const noexcept { return outcome_.status; }

    T get() const {
        if (outcome_.error) std::rethrow_exception(detail::exception_of(outcome_.error));
        if constexpr (std::is_same_v<T, bool>) {
            return outcome_.flag;
        } else if constexpr (std::is_same_v<T, int64_t>) {
            return outcome_.count;
        } else if constexpr (std::is_same_v<T, Entry>) {
            return entry(0);
        } else if constexpr (std::is_same_v<T, std::vector<Variant>>) {
            return detail::variants(outcome_.inspection);
        } else if constexpr (!std::is_void_v<T>) {
            T entries(outcome_.entry_count);
            for (size_t index = 0; index < entries.size(); index++) entries[index] = entry(index);
            return entries;
        }
    }

private:
    Entry entry(size_t index) const noexcept { return Entry(herdgate_entry_clone(outcome_.entries + index)); }

    const herdgate_outcome &outcome_;
};

/// Runs fetchers and completions on the thread that calls `run`. Each call takes a cache, the
/// arguments of its twin in `Cache`, and `done`, which gets a `const Outcome<T> &` exactly once.
/// The destructor completes the calls that remain as cancelled, and ignores what they throw.
class Loop {
public:
    Loop() : loop_(detail::call<herdgate_loop *>(herdgate_loop_new)) {}
    Loop(const Loop &) = delete;
    Loop &operator=(const Loop &) = delete;
    ~Loop() { herdgate_loop_free(loop_); }

    /// Readable when `run` has work.
    int fd() const noexcept { return herdgate_loop_fd(loop_); }

    /// Runs what is due, having waited up to `timeout_ms` (-1: without limit), and returns how many
    /// calls remain. It rethrows what completions threw, one exception each time.
    size_t run(int timeout_ms = 0) {
        size_t remaining = herdgate_loop_run(loop_, thrown_.empty() ? timeout_ms : 0);
        if (thrown_.empty()) return remaining;
        auto first = thrown_.front();
        thrown_.pop_front();
        std::rethrow_exception(first);
    }

    bool cancel(herdgate_call call) noexcept { return herdgate_loop_cancel(loop_, call); }

    template <class F, class Done>
    herdgate_call get_or_fetch(const Cache &cache, std::string_view key, F fetcher, Done done) {
        return begin<Entry>(herdgate_get_or_fetch_async, cache, done, detail::slice(key), nullptr, Fetcher(fetcher));
    }
    template <class F, class Done>
    herdgate_call get_or_fetch_many(const Cache &cache, const std::vector<Request> &wanted, F fetcher, Done done) {
        detail::Requests requests(wanted);
        return begin<std::vector<Entry>>(herdgate_get_or_fetch_many_async, cache, done, requests.all.data(),
                                         wanted.size(), nullptr, Fetcher(fetcher));
    }
    template <class F, class Done>
    herdgate_call refresh(const Cache &cache, std::string_view key, F fetcher, Done done) {
        return begin<Entry>(herdgate_refresh_async, cache, done, detail::slice(key), nullptr, Fetcher(fetcher));
    }
    template <class Done> herdgate_call get(const Cache &cache, std::string_view key, Done done) {
        return begin<Entry>(herdgate_get_async, cache, done, detail::slice(key), nullptr);
    }
    template <class Done> herdgate_call get_many(const Cache &cache, const std::vector<std::string> &keys, Done done) {
        auto all = detail::slices(keys);
        return begin<std::vector<Entry>>(herdgate_get_many_async, cache, done, all.data(), all.size(), nullptr);
    }
    template <class Done> herdgate_call set(const Cache &cache, std::string_view key, Value value, Done done) {
        return begin<bool>(herdgate_set_async, cache, done, detail::slice(key), value.slice(), nullptr);
    }
    template <class Done> herdgate_call set_many(const Cache &cache, const Items &items, Done done) {
        return begin<bool>(herdgate_set_many_async, cache, done, detail::items(items).data(), items.size(), nullptr);
    }
    template <class Done> herdgate_call add(const Cache &cache, std::string_view key, Value value, Done done) {
        return begin<bool>(herdgate_add_async, cache, done, detail::slice(key), value.slice(), nullptr);
    }
    template <class Done> herdgate_call incr(const Cache &cache, std::string_view key, int64_t delta, Done done) {
        return begin<int64_t>(herdgate_incr_async, cache, done, detail::slice(key), delta, nullptr);
    }
    template <class Done> herdgate_call touch(const Cache &cache, std::string_view key, Done done) {
        return begin<bool>(herdgate_touch_async, cache, done, detail::slice(key), nullptr);
    }
    template <class Done> herdgate_call erase(const Cache &cache, std::string_view key, Done done) {
        return begin<bool>(herdgate_delete_async, cache, done, detail::slice(key));
    }
    template <class Done>
    herdgate_call erase_many(const Cache &cache, const std::vector<std::string> &keys, Done done) {
        return begin<bool>(herdgate_delete_many_async, cache, done, detail::slices(keys).data(), keys.size());
    }
    template <class Done>
    herdgate_call invalidate_tags(const Cache &cache, const std::vector<std::string> &tags, Done done) {
        return begin<bool>(herdgate_invalidate_tags_async, cache, done, detail::slices(tags).data(), tags.size());
    }
    template <class Done> herdgate_call expire(const Cache &cache, std::string_view key, Done done) {
        return begin<bool>(herdgate_expire_async, cache, done, detail::slice(key));
    }
    template <class Done>
    herdgate_call expire_tags(const Cache &cache, const std::vector<std::string> &tags, Done done) {
        return begin<bool>(herdgate_expire_tags_async, cache, done, detail::slices(tags).data(), tags.size());
    }
    template <class Done> herdgate_call clear(const Cache &cache, Done done) {
        return begin<bool>(herdgate_clear_async, cache, done);
    }
    template <class Done> herdgate_call inspect(const Cache &cache, std::string_view key, Done done) {
        return begin<std::vector<Variant>>(herdgate_inspect_async, cache, done, detail::slice(key));
    }
    template <class Done> herdgate_call pause(const Cache &cache, const Text &name, Duration duration, Done done) {
        return begin<void>(herdgate_pause_async, cache, done, name.c_str(), duration.count());
    }
    template <class Done> herdgate_call resume(const Cache &cache, const Text &name, Done done) {
        return begin<void>(herdgate_resume_async, cache, done, name.c_str());
    }
    template <class Done> herdgate_call flush(const Cache &cache, Done done) {
        return begin<void>(herdgate_flush_async, cache, done);
    }
    template <class Done> herdgate_call close(const Cache &cache, Done done) {
        return begin<void>(herdgate_close_async, cache, done);
    }

    const herdgate_loop *handle() const noexcept { return loop_; }

private:
    /// Frees the fetcher if making the completion throws before the C call takes it over.
    class Fetcher {
    public:
        template <class F> explicit Fetcher(F &function) : raw_(detail::fetcher(std::move(function))) {}
        Fetcher(const Fetcher &) = delete;
        ~Fetcher() {
            if (raw_.destroy) raw_.destroy(raw_.user_data);
        }
        operator herdgate_fetcher() noexcept { return std::exchange(raw_, {}); }

    private:
        herdgate_fetcher raw_;
    };

    template <class T, class Function, class Done, class... Arguments>
    herdgate_call begin(Function function, const Cache &cache, Done &done, Arguments &&...arguments) {
        auto guarded = [this, kept = std::move(done)](const herdgate_outcome &raw) mutable {
            try {
                const Outcome<T> outcome(raw);
                kept(outcome);
            } catch (...) {
                thrown_.push_back(std::current_exception());
            }
        };
        using Guarded = decltype(guarded);
        auto complete = [](void *data, const herdgate_outcome *raw) noexcept { (*static_cast<Guarded *>(data))(*raw); };
        auto completion = detail::own<herdgate_completion>(complete, std::move(guarded));
        return function(loop_, cache.handle(), arguments..., completion);
    }

    std::deque<std::exception_ptr> thrown_;
    herdgate_loop *loop_;
};

} // namespace herdgate

#endif
