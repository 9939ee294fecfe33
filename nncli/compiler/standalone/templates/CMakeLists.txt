cmake_minimum_required(VERSION 3.13)
project(${name}_example C)

add_library(nncli_$name STATIC IMPORTED)
set_target_properties(nncli_$name PROPERTIES
  IMPORTED_LOCATION "$${CMAKE_CURRENT_SOURCE_DIR}/../lib$name.a"
  INTERFACE_INCLUDE_DIRECTORIES "$${CMAKE_CURRENT_SOURCE_DIR}/..")

add_executable(${name}_example main.c)
set_target_properties(${name}_example PROPERTIES C_STANDARD 99)
target_link_libraries(${name}_example PRIVATE nncli_$name)
