// Compiles a model through the C interface, as a graph compiler written in C++ would.
//
//   cargo build --release
//   c++ -std=c++17 -Iinclude examples/link_from_cpp.cpp -Ltarget/release -lascfuse -o link_from_cpp
//   LD_LIBRARY_PATH=target/release ./link_from_cpp model.onnx out '{"target": "ascend950"}'
#include <ascfuse.h>

#include <cstring>
#include <fstream>
#include <iostream>
#include <iterator>
#include <memory>
#include <vector>

int main(int argc, char **argv) {
    if (argc < 3) {
        std::cerr << "usage: " << argv[0] << " MODEL FOLDER [OPTIONS]\n";
        return 2;
    }
    std::ifstream file(argv[1], std::ios::binary);
    const std::vector<uint8_t> model(std::istreambuf_iterator<char>(file), {});

    const std::unique_ptr<ascfuse_result, decltype(&ascfuse_result_free)> result(
        ascfuse_compile(model.data(), model.size(), argc > 3 ? argv[3] : nullptr), ascfuse_result_free);
    if (ascfuse_result_status(result.get()) != ASCFUSE_RESULT_OK || ascfuse_result_write(result.get(), argv[2])) {
        std::cerr << argv[1] << ": " << ascfuse_result_message(result.get()) << '\n';
        return ascfuse_result_status(result.get());
    }
    std::cout << "ascfuse " << ascfuse_version() << " wrote:\n";
    for (size_t i = 0; i < ascfuse_result_file_count(result.get()); ++i) {
        const size_t bytes = std::strlen(ascfuse_result_file_text(result.get(), i));
        std::cout << "  " << ascfuse_result_file_name(result.get(), i) << ", " << bytes << " bytes\n";
    }
}
