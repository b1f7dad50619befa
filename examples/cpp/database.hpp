// A pool of libpq connections.
#pragma once

#include <condition_variable>
#include <libpq-fe.h>
#include <memory>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

class Database {
public:
    Database(const std::string &url, int size) {
        while (size-- > 0) idle_.emplace_back(PQconnectdb(url.c_str()), PQfinish);
    }

    /// Runs one statement as a transaction, and returns its first value if it gave a row.
    /// Throws `std::invalid_argument` if PostgreSQL refuses the parameters.
    std::optional<std::string> ask(const char *sql, const std::vector<const char *> &parameters = {}) {
        Connection connection = borrow();
        if (PQstatus(connection.get()) != CONNECTION_OK) PQreset(connection.get());
        int count = static_cast<int>(parameters.size());
        Result result(PQexecParams(connection.get(), sql, count, nullptr, parameters.data(), nullptr, nullptr, 0),
                      PQclear);
        std::string problem = PQerrorMessage(connection.get());
        give_back(std::move(connection));

        if (blames_the_data(result)) throw std::invalid_argument(problem);
        if (PQresultStatus(result.get()) != PGRES_TUPLES_OK) throw std::runtime_error(problem);
        if (PQntuples(result.get()) == 0) return std::nullopt;
        return PQgetvalue(result.get(), 0, 0);
    }

private:
    using Connection = std::unique_ptr<PGconn, decltype(&PQfinish)>;
    using Result = std::unique_ptr<PGresult, decltype(&PQclear)>;

    Connection borrow() {
        std::unique_lock lock(mutex_);
        if (!returned_.wait_for(lock, std::chrono::seconds(2), [&] { return !idle_.empty(); })) {
            throw std::runtime_error("no database connection came free within 2 s");
        }
        Connection connection = std::move(idle_.back());
        idle_.pop_back();
        return connection;
    }

    void give_back(Connection connection) {
        std::lock_guard lock(mutex_);
        idle_.push_back(std::move(connection));
        returned_.notify_one();
    }

    /// SQLSTATE's class 22 is bad data, and 23 a broken constraint.
    static bool blames_the_data(const Result &result) {
        const char *state = PQresultErrorField(result.get(), PG_DIAG_SQLSTATE);
        return state && state[0] == '2' && (state[1] == '2' || state[1] == '3');
    }

    std::mutex mutex_;
    std::condition_variable returned_;
    std::vector<Connection> idle_; // Guarded by `mutex_`.
};
