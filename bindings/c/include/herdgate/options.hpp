// Builders for herdgate_options and herdgate_config, which own their text.
#ifndef HERDGATE_OPTIONS_HPP
#define HERDGATE_OPTIONS_HPP

#include <functional>

#include "fetch.hpp"

namespace herdgate {

/// An option's text. NULL, as from `std::getenv`, is passed on for the cache to judge.
class Text {
public:
    Text(const char *text) : text_(text ? std::optional<std::string>(text) : std::nullopt) {}
    Text(std::string text) : text_(std::move(text)) {
        if (text_->find('\0') != std::string::npos) throw Error(HERDGATE_INVALID_OPTION, "an option has a NUL in it");
    }
    Text(std::string_view text) : Text(std::string(text)) {}

    const char *c_str() const noexcept { return text_ ? text_->c_str() : nullptr; }

private:
    std::optional<std::string> text_;
};

namespace detail {

template <class Self, class Struct, auto init> class Builder {
public:
    /// Sets an option by its name, as text: `set("ttl", "5m")`.
    Self &set(Text name, Text value) {
        settings_.emplace_back(std::move(name), std::move(value));
        return static_cast<Self &>(*this);
    }

protected:
    Builder() noexcept { init(&fields_, sizeof fields_); }

    template <class Field, class Given> Self &assign(Field Struct::*field, Given given) noexcept {
        fields_.*field = given;
        return static_cast<Self &>(*this);
    }

    /// The C struct, which points into `storage`.
    Struct fields(std::vector<herdgate_setting> &storage) const {
        for (const auto &[name, value] : settings_) storage.push_back({name.c_str(), value.c_str()});
        Struct all = fields_;
        all.settings = storage.data();
        all.setting_count = storage.size();
        return all;
    }

private:
    Struct fields_;
    std::vector<std::pair<Text, Text>> settings_;
};

} // namespace detail

/// A cache's defaults, or the options of a view.
class Options : public detail::Builder<Options, herdgate_options, herdgate_options_init> {
    using Fields = herdgate_options;

public:
    Options &ttl(Duration life) { return assign(&Fields::ttl_ms, life.count()); }
    Options &jitter(double fraction) { return assign(&Fields::jitter, fraction); }
    Options &beta(double eagerness) { return assign(&Fields::beta, eagerness); }
    Options &stale(Duration window) { return assign(&Fields::stale_ms, window.count()); }
    Options &stale_if_error(Duration window) { return assign(&Fields::stale_if_error_ms, window.count()); }
    Options &negative_ttl(Duration life) { return assign(&Fields::negative_ttl_ms, life.count()); }
    Options &timeout(Duration limit) { return assign(&Fields::timeout_ms, limit.count()); }
    Options &wait(Duration limit) { return assign(&Fields::wait_ms, limit.count()); }
    /// Fetchers may then outlive their calls, so they must capture by value.
    Options &background(bool allowed = true) { return assign(&Fields::background, allowed); }
    /// False frees an entry from the keys and lives of what its fetcher reads.
    Options &inherit(bool on) { return set("inherit", on ? "true" : "false"); }
    Options &codec(Text label) { return set("codec", std::move(label)); }
    Options &version(Text label) { return set("version", std::move(label)); }
    /// Which limit of `fleet_max_fetches` a fetch counts against.
    Options &origin(Text label) { return set("origin", std::move(label)); }
    /// The label under which calls are counted and can be paused.
    Options &name(Text label) { return set("name", std::move(label)); }
    Options &parent(const Fetch &fetch) { return assign(&Fields::parent, fetch.handle()); }
    Options &tags(const std::vector<std::string> &added) {
        tags_.insert(tags_.end(), added.begin(), added.end());
        return *this;
    }

    /// Calls `use` with the C struct.
    template <class Use> auto lend(Use use) const {
        std::vector<herdgate_setting> settings;
        auto all = fields(settings);
        auto own_tags = detail::slices(tags_);
        all.tags = own_tags.data();
        all.tag_count = own_tags.size();
        return use(&all);
    }

private:
    std::vector<std::string> tags_;
};

/// A login for Redis. With an empty `username`, the URL's is used, or else Redis's default user.
struct Login {
    std::string username;
    std::string password;
};

/// The options of a whole cache.
class Config : public detail::Builder<Config, herdgate_config, herdgate_config_init> {
    using Fields = herdgate_config;

public:
    using Logger = std::function<void(herdgate_log_level, std::string_view)>;

    Config &redis(Text url) { return set("redis", std::move(url)); }
    Config &namespace_(Text name) { return set("namespace", std::move(name)); }
    Config &password_file(Text path) { return set("password_file", std::move(path)); }
    /// `get` may block, since it runs on a thread of herdgate's. The `what()` of its exception is logged.
    Config &credentials(std::function<Login()> get) {
        credentials_ = std::move(get);
        return *this;
    }
    /// The first secret signs; those given after it are still accepted on reads.
    Config &secret(Text added) {
        secrets_.push_back(std::move(added));
        return *this;
    }
    Config &max_memory(int64_t bytes) { return assign(&Fields::max_memory, bytes); }
    Config &memory_ttl(Duration life) { return assign(&Fields::memory_ttl_ms, life.count()); }
    Config &max_fetches(int64_t count) { return assign(&Fields::max_fetches, count); }
    Config &fleet_max_fetches(int64_t count) { return assign(&Fields::fleet_max_fetches, count); }
    /// Gives one origin a limit of its own. The other overload then limits only the origin "default".
    Config &fleet_max_fetches(Text origin, int64_t count) {
        origins_.emplace_back(std::move(origin), count);
        return *this;
    }
    Config &queue_timeout(Duration limit) { return assign(&Fields::queue_timeout_ms, limit.count()); }
    Config &redis_timeout(Duration limit) { return assign(&Fields::redis_timeout_ms, limit.count()); }
    Config &replica_lag(Duration lag) { return assign(&Fields::replica_lag_ms, lag.count()); }
    /// What it throws is ignored.
    Config &logger(Logger log) {
        logger_ = std::move(log);
        return *this;
    }

    /// Calls `use` with the C struct, which it must pass to `herdgate_cache_new`.
    template <class Use> auto lend(Use use) const {
        std::vector<herdgate_setting> settings;
        auto all = fields(settings);
        std::vector<const char *> secrets;
        for (const auto &text : secrets_) secrets.push_back(text.c_str());
        if (!secrets.empty()) {
            all.secret = secrets.front();
            all.fallback_secrets = secrets.data() + 1;
            all.fallback_secret_count = secrets.size() - 1;
        }
        std::vector<herdgate_origin_limit> limits;
        for (const auto &[origin, count] : origins_) limits.push_back({origin.c_str(), count});
        all.origin_limits = limits.data();
        all.origin_limit_count = limits.size();
        if (logger_) all.logger = detail::own<herdgate_logger>(write_line, logger_);
        if (credentials_) all.credentials = detail::own<herdgate_credentials>(get_login, credentials_);
        return use(&all);
    }

private:
    static void write_line(void *data, herdgate_log_level level, const char *message) noexcept {
        try {
            (*static_cast<Logger *>(data))(level, message);
        } catch (...) {
            // There is nowhere left to report it.
        }
    }

    static void get_login(void *data, herdgate_login *login) noexcept {
        try {
            auto given = (*static_cast<std::function<Login()> *>(data))();
            herdgate_login_set(login, Text(given.username).c_str(), Text(given.password).c_str());
        } catch (const std::exception &error) {
            herdgate_login_fail(login, error.what());
        } catch (...) {
            herdgate_login_fail(login, "it threw");
        }
    }

    std::function<Login()> credentials_;
    std::vector<std::pair<Text, int64_t>> origins_;
    std::vector<Text> secrets_;
    Logger logger_;
};

} // namespace herdgate

#endif
