// What calls take and give: values, entries and errors.
#ifndef HERDGATE_VALUES_HPP
#define HERDGATE_VALUES_HPP

#include <climits>
#include <exception>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "../herdgate.h"

namespace herdgate {

/// An error of herdgate's own. A fetcher's exception is rethrown as itself instead.
class Error : public std::runtime_error {
public:
    Error(herdgate_status status, const std::string &message) : std::runtime_error(message), status_(status) {}
    herdgate_status status() const noexcept { return status_; }

private:
    herdgate_status status_;
};

/// Bytes to store, borrowed like a `string_view`. `std::nullopt` is "not found".
class Value {
public:
    Value(std::string_view bytes) noexcept : slice_{bytes.data(), bytes.size()} {}
    Value(const std::string &bytes) noexcept : Value(std::string_view(bytes)) {}
    Value(const char *text) noexcept : slice_(herdgate_str(text)) {}
    Value(std::nullopt_t) noexcept : slice_(herdgate_not_found()) {}
    template <class T> Value(const std::optional<T> &maybe) : Value(maybe ? Value(*maybe) : Value(std::nullopt)) {}

    herdgate_slice slice() const noexcept { return slice_; }

private:
    herdgate_slice slice_;
};

/// A value from the cache, a stored "not found" or a miss. Copies share the same read-only bytes.
class Entry {
public:
    Entry() noexcept = default;
    /// Takes over a C entry.
    explicit Entry(herdgate_entry entry) noexcept : entry_(entry) {}
    Entry(const Entry &other) noexcept : entry_(herdgate_entry_clone(&other.entry_)) {}
    Entry(Entry &&other) noexcept : entry_(std::exchange(other.entry_, {})) {}
    Entry &operator=(Entry other) noexcept {
        std::swap(entry_, other.entry_);
        return *this;
    }
    ~Entry() { herdgate_entry_free(&entry_); }

    /// There is a value.
    explicit operator bool() const noexcept { return entry_.found; }
    /// There is a value or a stored "not found".
    bool present() const noexcept { return entry_.present; }
    /// Valid while this entry or a copy lives. Empty if there is no value.
    std::string_view view() const & noexcept { return {entry_.data, entry_.len}; }
    // A temporary's view would dangle, unnoticed until the cache drops the value.
    std::string_view view() const && = delete; // Keep the entry in a variable, or call str().
    std::string str() const { return std::string(view()); }
    /// Lets a fetcher return the previous entry, or one that it read.
    operator Value() const noexcept { return entry_.found ? Value(view()) : Value(std::nullopt); }

private:
    friend class Cache;

    herdgate_entry entry_{};
};

/// One key of a batch, with tags that only its entry gets.
struct Request {
    Request(std::string name, std::vector<std::string> own = {}) : key(std::move(name)), tags(std::move(own)) {}
    Request(const char *name) : key(name) {}

    std::string key;
    std::vector<std::string> tags;
};

using Items = std::vector<std::pair<std::string, std::optional<std::string>>>;

namespace detail {

/// The code of a cause whose data is a `std::exception_ptr`.
constexpr int exception_code = INT_MIN;

template <auto release> struct Freer {
    template <class T> void operator()(T *handle) const noexcept { release(handle); }
};

template <class T> void destroy(void *data) noexcept { delete static_cast<T *>(data); }

/// The C struct for a callback that owns a copy of `function`.
template <class Callback, class Trampoline, class F> Callback own(Trampoline trampoline, F &&function) {
    using Owned = std::decay_t<F>;
    return {trampoline, new Owned(std::forward<F>(function)), destroy<Owned>};
}

inline std::exception_ptr exception_of(const herdgate_error *error) {
    if (herdgate_error_cause_code(error) == exception_code) {
        return *static_cast<std::exception_ptr *>(herdgate_error_cause_data(error));
    }
    return std::make_exception_ptr(Error(herdgate_error_status(error), herdgate_error_message(error)));
}

/// Calls a C function whose last two parameters are an output and the error, or only the error.
template <class Output, class Function, class... Arguments> Output call(Function function, Arguments... arguments) {
    if constexpr (std::is_void_v<Output>) {
        herdgate_error *error = nullptr;
        if (function(arguments..., &error) != HERDGATE_OK) {
            std::unique_ptr<herdgate_error, Freer<herdgate_error_free>> owned(error);
            std::rethrow_exception(exception_of(error));
        }
    } else {
        Output output{};
        call<void>(function, arguments..., &output);
        return output;
    }
}

inline herdgate_slice slice(std::string_view text) noexcept { return Value(text).slice(); }

inline std::vector<herdgate_slice> slices(const std::vector<std::string> &texts) {
    std::vector<herdgate_slice> all;
    all.reserve(texts.size());
    for (const auto &text : texts) all.push_back(slice(text));
    return all;
}

inline std::vector<herdgate_item> items(const Items &given) {
    std::vector<herdgate_item> all;
    all.reserve(given.size());
    for (const auto &[key, value] : given) all.push_back({slice(key), Value(value).slice()});
    return all;
}

struct Requests {
    explicit Requests(const std::vector<Request> &given) {
        for (const auto &request : given) {
            const auto &own = tags.emplace_back(slices(request.tags));
            all.push_back({slice(request.key), own.data(), own.size()});
        }
    }

    std::vector<std::vector<herdgate_slice>> tags;
    std::vector<herdgate_request> all;
};

/// Room for the results of a batch.
class Entries {
public:
    explicit Entries(size_t count) : raw_(count) { owned_.reserve(count); }
    herdgate_entry *data() noexcept { return raw_.data(); }
    std::vector<Entry> take() noexcept {
        for (auto entry : raw_) owned_.emplace_back(entry);
        return std::move(owned_);
    }

private:
    std::vector<herdgate_entry> raw_;
    std::vector<Entry> owned_;
};

} // namespace detail
} // namespace herdgate

#endif
