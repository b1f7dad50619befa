// Fetchers: their argument, permits, and the boundary that their exceptions do not cross.
#ifndef HERDGATE_FETCH_HPP
#define HERDGATE_FETCH_HPP

#include <chrono>
#include <iterator>
#include <new>
#include <tuple>

#include "values.hpp"

namespace herdgate {

/// Any `std::chrono` duration converts to it.
using Duration = std::chrono::duration<double, std::milli>;

class Permit;

/// A fetcher's argument. A value or a setting that is refused fails the fetch, with its message.
class Fetch {
public:
    explicit Fetch(const herdgate_fetch *fetch) noexcept : fetch_(fetch) {}
    Fetch(const Fetch &) = delete;
    Fetch &operator=(const Fetch &) = delete;

    std::string_view key(size_t index = 0) const noexcept {
        auto wanted = herdgate_fetch_key(fetch_, index);
        return {wanted.data, wanted.len};
    }
    std::vector<std::string_view> keys() const {
        std::vector<std::string_view> all(herdgate_fetch_key_count(fetch_));
        for (size_t index = 0; index < all.size(); index++) all[index] = key(index);
        return all;
    }
    std::chrono::milliseconds remaining() const noexcept {
        return std::chrono::milliseconds(herdgate_fetch_remaining_ms(fetch_));
    }
    bool is_cancelled() const noexcept { return herdgate_fetch_is_cancelled(fetch_); }
    Entry previous() const noexcept { return Entry(herdgate_fetch_previous(fetch_)); }

    void set_value(Value value) noexcept { herdgate_fetch_set_value(fetch_, value.slice()); }
    void set_value(std::string_view key, Value value) noexcept {
        herdgate_fetch_set_value_for(fetch_, detail::slice(key), value.slice());
    }
    void set_ttl(Duration life) noexcept { herdgate_fetch_set_ttl(fetch_, life.count()); }
    void set_stale(Duration window) noexcept { herdgate_fetch_set_stale(fetch_, window.count()); }
    void set_stale_if_error(Duration window) noexcept { herdgate_fetch_set_stale_if_error(fetch_, window.count()); }
    void add_tag(std::string_view tag) noexcept { herdgate_fetch_add_tag(fetch_, detail::slice(tag)); }
    void make_private() noexcept { herdgate_fetch_make_private(fetch_); }
    /// Call it before throwing an exception that is the origin's answer, which no stale value may hide.
    void make_failure_final() noexcept { herdgate_fetch_make_failure_final(fetch_); }

    /// The same as throwing the exception from the fetcher.
    void fail(std::exception_ptr exception) noexcept {
        auto *kept = exception ? new (std::nothrow) std::exception_ptr(exception) : nullptr;
        if (!kept) return herdgate_fetch_fail(fetch_, nullptr, {});
        herdgate_cause cause{detail::exception_code, kept, detail::destroy<std::exception_ptr>};
        try {
            std::rethrow_exception(exception);
        } catch (const std::exception &known) {
            herdgate_fetch_fail(fetch_, known.what(), cause);
        } catch (...) {
            herdgate_fetch_fail(fetch_, nullptr, cause);
        }
    }

    /// Lets the fetch go on after the fetcher returns.
    Permit defer();
    /// `on_cancel()` runs if the call is cancelled or times out first. What it throws is ignored.
    template <class F> Permit defer(F &&on_cancel);

    const herdgate_fetch *handle() const noexcept { return fetch_; }

private:
    const herdgate_fetch *fetch_;
};

/// The duty to end a deferred fetch, on any thread. Destroying it first gives the fetch up.
class Permit {
public:
    /// Takes over a C permit.
    explicit Permit(herdgate_permit *permit) noexcept : permit_(permit) {}

    /// Valid until the permit ends.
    Fetch fetch() const noexcept { return Fetch(herdgate_permit_fetch(permit_.get())); }
    /// Ends the fetch with what was set on it.
    void complete() noexcept { herdgate_permit_complete(permit_.release()); }
    void complete(Value value) noexcept {
        fetch().set_value(value);
        complete();
    }
    void fail(std::exception_ptr exception) noexcept {
        fetch().fail(std::move(exception));
        complete();
    }

private:
    std::unique_ptr<herdgate_permit, detail::Freer<herdgate_permit_free>> permit_;
};

inline Permit Fetch::defer() { return Permit(herdgate_fetch_defer(fetch_, {})); }

template <class F> Permit Fetch::defer(F &&on_cancel) {
    auto cancel = [](void *data) noexcept {
        try {
            (*static_cast<std::decay_t<F> *>(data))();
        } catch (...) {
            // The call has its outcome already, so there is nobody to tell.
        }
    };
    return Permit(herdgate_fetch_defer(fetch_, detail::own<herdgate_canceller>(cancel, std::forward<F>(on_cancel))));
}

namespace detail {

template <class T, class = void> inline constexpr bool is_batch = false;
template <class T>
inline constexpr bool is_batch<T, std::void_t<decltype(std::get<1>(*std::begin(std::declval<T &>())))>> = true;

template <class F> decltype(auto) ask_origin(F &function, [[maybe_unused]] Fetch &fetch) {
    if constexpr (std::is_invocable_v<F &, Fetch &>) {
        return function(fetch);
    } else if constexpr (std::is_invocable_v<F &>) {
        return function();
    } else {
        static_assert(std::is_invocable_v<F &>, "a fetcher takes a herdgate::Fetch & or nothing: capture the rest");
    }
}

/// A fetcher takes a `Fetch &` or nothing. It returns a `Value`, a range of keys and values for a
/// batch, or nothing if it sets its result or defers.
template <class F> herdgate_fetcher fetcher(F &&given) {
    auto run = [](void *data, const herdgate_fetch *handle) noexcept {
        auto &function = *static_cast<std::decay_t<F> *>(data);
        Fetch fetch(handle);
        using Returned = decltype(ask_origin(function, fetch));
        try {
            if constexpr (std::is_void_v<Returned>) {
                ask_origin(function, fetch);
            } else if constexpr (std::is_convertible_v<Returned, Value>) {
                fetch.set_value(ask_origin(function, fetch));
            } else if constexpr (is_batch<Returned>) {
                for (const auto &[key, value] : ask_origin(function, fetch)) fetch.set_value(key, value);
            } else {
                static_assert(is_batch<Returned>, "herdgate stores bytes: serialise the result, and return a "
                                                  "std::string, an optional one, or for a batch a map of them");
            }
        } catch (...) {
            fetch.fail(std::current_exception());
        }
    };
    return own<herdgate_fetcher>(run, std::forward<F>(given));
}

} // namespace detail
} // namespace herdgate

#endif
