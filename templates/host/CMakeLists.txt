# Builds the model as a shared library. Use it on its own, or through add_subdirectory.
{%- if let Some(arch) = ascend_arch %}
# Source CANN's set_env.sh first, so that the ASC package is found.
cmake_minimum_required(VERSION 3.16)
set(CMAKE_ASC_ARCHITECTURES {{ arch }} CACHE STRING "The architecture that these kernels were written for")
find_package(ASC REQUIRED)
set(cann_version_file "$ENV{ASCEND_HOME_PATH}/{{ CANN_VERSION_FILE }}")
if(EXISTS "${cann_version_file}")
    file(STRINGS "${cann_version_file}" cann_version REGEX "^Version=")
    string(REGEX MATCH "[0-9]+[.][0-9]+" cann_version "${cann_version}")
    if(cann_version AND cann_version VERSION_LESS {{ OLDEST_CANN.0 }}.{{ OLDEST_CANN.1 }})
        message(FATAL_ERROR
            "CANN is ${cann_version}, but these kernels need {{ OLDEST_CANN.0 }}.{{ OLDEST_CANN.1 }} or later")
    endif()
endif()
project({{ prefix }}_model LANGUAGES ASC CXX)
{%- else %}
cmake_minimum_required(VERSION 3.18)
set(CMAKE_CUDA_ARCHITECTURES 90 CACHE STRING "The GPUs to build for")
project({{ prefix }}_model LANGUAGES CUDA)
{%- endif %}

add_library({{ prefix }}_model SHARED
{%- for source in sources %}
    {{ source }}
{%- endfor %}
)
target_include_directories({{ prefix }}_model PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
{%- if has_vendor %}
target_link_libraries({{ prefix }}_model PRIVATE ${CMAKE_DL_LIBS})
{%- endif %}
{%- if ascend_arch.is_some() %}
# The device compiler brings ACL's headers and libraries, so it builds the host code too.
set_source_files_properties(model.cpp{% if has_vendor %} vendor.cpp{% endif %} PROPERTIES LANGUAGE ASC)
# Flags for bisheng also come from the variable ASCFLAGS, or from -DCMAKE_ASC_FLAGS.
{%- if !bisheng_flags.is_empty() %}
target_compile_options({{ prefix }}_model PRIVATE "SHELL:{{ bisheng_flags|join(" ") }}")
{%- endif %}
{%- else %}
target_compile_features({{ prefix }}_model PRIVATE cuda_std_17)
{%- endif %}

