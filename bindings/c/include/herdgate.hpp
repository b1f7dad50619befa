// herdgate for C++17: owning types and lambdas over herdgate.h, whose comments give the details.
#ifndef HERDGATE_HPP
#define HERDGATE_HPP

#include "herdgate/cache.hpp"
#include "herdgate/loop.hpp"

#endif
