// The product catalogue. However many requests and workers want a product, one of them asks PostgreSQL.
#include <herdgate.hpp>
#include <iostream>

#include "database.hpp"
#include "workers.hpp"

using httplib::Request, httplib::Response;

static void respond(Response &response, const herdgate::Entry &entry) {
    if (entry) {
        response.set_content(entry.str(), "application/json");
    } else {
        response.status = 404;
    }
}

static void add_routes(httplib::Server &server, const herdgate::Cache &cache, Database &database) {
    server.Get("/products", [&](const Request &request, Response &response) {
        auto load = [&](herdgate::Fetch &fetch) {
            fetch.add_tag("products");
            return database.ask("SELECT json_agg(product) FROM slow_products() AS product");
        };
        respond(response, cache.get_or_fetch(request.target, load));
    });

    server.Get(R"(/products/([1-9]\d{0,8}))", [&](const Request &request, Response &response) {
        std::string id = request.matches[1];
        // No row gives std::nullopt, which is cached as "not found".
        auto load = [&](herdgate::Fetch &fetch) {
            fetch.add_tag("product:" + id);
            return database.ask("SELECT to_json(product) FROM slow_product($1) AS product", {id.c_str()});
        };
        respond(response, cache.get_or_fetch("product:" + id, load));
    });

    server.Put(R"(/products/([1-9]\d{0,8}))", [&](const Request &request, Response &response) {
        std::string id = request.matches[1];
        auto updated = database.ask("UPDATE products SET price = ($2::json ->> 'price')::integer "
                                    "WHERE id = $1 RETURNING id",
                                    {id.c_str(), request.body.c_str()});
        // Only now that the update is committed, or a fetch could store the old price again.
        if (updated) cache.invalidate_tags({"products", "product:" + id});
        response.status = updated ? 204 : 404;
    });

    server.Get("/health", [](const Request &, Response &) {});
}

static void report(const Request &, Response &response, std::exception_ptr thrown) {
    try {
        std::rethrow_exception(thrown);
    } catch (const std::invalid_argument &) {
        response.status = 400;
    } catch (const herdgate::Error &error) {
        std::cerr << error.what() << '\n';
        response.status = error.status() == HERDGATE_OVERLOADED ? 503 : 500;
    } catch (const std::exception &error) {
        std::cerr << error.what() << '\n';
        response.status = 500;
    }
}

int main() {
    return run_workers(std::stoi(setting("WORKERS")), [] {
        herdgate::Config config;
        config.redis(setting("REDIS_URL")).namespace_("catalogue");
        // However many workers there are, they send PostgreSQL at most 20 of the cached queries at once.
        config.set("fleet_max_fetches", "20").queue_timeout(std::chrono::seconds(2));
        herdgate::Cache cache(config, herdgate::Options().set("ttl", setting("TTL")).codec("json"));
        Database database(setting("DATABASE_URL"), std::stoi(setting("POOL")));

        httplib::Server server;
        server.set_default_headers({{"X-Worker", std::to_string(getpid())}});
        server.set_exception_handler(report);
        add_routes(server, cache, database);
        serve_until_signal(server, std::stoi(setting("PORT")));
    });
}
