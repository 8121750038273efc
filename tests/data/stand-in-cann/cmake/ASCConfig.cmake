# A stand-in for CANN's ASC package: just enough for CMake to treat ASC as a language that bisheng compiles.
list(APPEND CMAKE_MODULE_PATH "${CMAKE_CURRENT_LIST_DIR}")
