// herdgate for C++17: owning types and lambdas over herdgate.h, whose comments give the details.
#ifndef HERDGATE_HPP
#define HERDGATE_HPP

#if __cplusplus < 201703L && (!defined(_MSVC_LANG) || _MSVC_LANG < 201703L)
#error "herdgate.hpp needs C++17: compile with -std=c++17 or later, or include herdgate.h instead"
#else
#include "herdgate/cache.hpp"
#include "herdgate/loop.hpp"
#endif

#endif
