# cmake -S examples -B build-examples -DCMAKE_PREFIX_PATH=$HOME/sherd && cmake --build build-examples
cmake_minimum_required(VERSION 3.12)
project(sherd_examples C Fortran)
find_package(Sherd 0.1 REQUIRED COMPONENTS fortran)

add_executable(fit fit.c)
target_link_libraries(fit Sherd::sherd)

add_executable(closure closure.f90)
target_link_libraries(closure Sherd::fortran)
