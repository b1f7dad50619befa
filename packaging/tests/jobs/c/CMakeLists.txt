cmake_minimum_required(VERSION 3.16)
project(job CXX)

find_package(herdgate 99 QUIET)
if(herdgate_FOUND)
  message(FATAL_ERROR "a version that does not exist was found")
endif()
find_package(herdgate ${WANTED} REQUIRED)
find_package(Threads REQUIRED)

# A generator expression keeps Visual Studio from adding a folder for the configuration.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "$<1:${CMAKE_BINARY_DIR}>")

add_library(job OBJECT job.cpp)
target_link_libraries(job PRIVATE herdgate::herdgate)

add_executable(shared $<TARGET_OBJECTS:job>)
target_link_libraries(shared PRIVATE herdgate::herdgate Threads::Threads)

add_executable(static $<TARGET_OBJECTS:job>)
target_link_libraries(static PRIVATE herdgate::static)
