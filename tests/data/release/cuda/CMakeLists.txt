# Builds the model as a shared library. Use it on its own, or through add_subdirectory.
cmake_minimum_required(VERSION 3.18)
set(CMAKE_CUDA_ARCHITECTURES 90 CACHE STRING "The GPUs to build for")
project(ascfuse_model LANGUAGES CUDA)

add_library(ascfuse_model SHARED
    k0_gather_sum_sqrt.cu
    k1_max_exp_sum.cu
    model.cu
)
target_include_directories(ascfuse_model PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_features(ascfuse_model PRIVATE cuda_std_17)
