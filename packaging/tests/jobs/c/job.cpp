#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <herdgate.hpp>
#include <thread>

int main() {
    using namespace std::chrono_literals;
    herdgate::Config config;
    if (const char *url = std::getenv("REDIS_URL")) config.redis(url);
    herdgate::Cache cache(config.namespace_("shop").redis_timeout(30s));

    std::atomic<int> served{0}, fetches{0};
    auto load = [&] {
        fetches++;
        std::this_thread::sleep_for(50ms);
        return "Lamp";
    };
    std::thread callers[8];
    for (auto &caller : callers) {
        caller = std::thread([&] { served += cache.get_or_fetch("catalog", load).str() == "Lamp"; });
    }
    for (auto &caller : callers) caller.join();
    std::printf("served %d, fetched %d\n", served.load(), fetches.load());
}
