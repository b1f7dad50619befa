#include <cstdio>
#include <herdgate.hpp>

int main() {
    auto entry = herdgate::Cache().get_or_fetch("key", [] { return "fetched"; });
    std::printf("%s %s\n", entry.str().c_str(), herdgate_version());
}
