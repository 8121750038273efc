# Builds the model as a shared library. Use it on its own, or through add_subdirectory.
# Source CANN's set_env.sh first, so that the ASC package is found.
cmake_minimum_required(VERSION 3.16)
set(CMAKE_ASC_ARCHITECTURES dav-2201 CACHE STRING "The architecture that these kernels were written for")
find_package(ASC REQUIRED)
project(ascfuse_model LANGUAGES ASC CXX)

add_library(ascfuse_model SHARED
    k0_gather_sum_sqrt.asc
    k1_max_exp_sum.asc
    model.cpp
)
target_include_directories(ascfuse_model PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
# The device compiler brings ACL's headers and libraries, so it builds the host code too.
set_source_files_properties(model.cpp PROPERTIES LANGUAGE ASC)
