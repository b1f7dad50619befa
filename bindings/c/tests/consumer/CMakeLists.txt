cmake_minimum_required(VERSION 3.16)
project(consumer C CXX)

find_package(herdgate 99 QUIET)
if(herdgate_FOUND)
  message(FATAL_ERROR "a version that does not exist was found")
endif()
find_package(herdgate ${WANTED} REQUIRED)

add_executable(shared main.cpp)
target_link_libraries(shared PRIVATE herdgate::herdgate)

add_executable(static main.c)
target_link_libraries(static PRIVATE herdgate::static)
