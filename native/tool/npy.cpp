#include "npy.h"

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cstring>
#include <fstream>
#include <optional>
#include <sstream>

namespace {

constexpr std::string_view magic = "\x93NUMPY";
constexpr size_t most_axes = 64;  // numpy's own limit.

void require(bool holds, const std::string& otherwise) {
    if (!holds) throw std::runtime_error(otherwise);
}

// Reads the few Python literals that a header holds.
class Literals {
public:
    explicit Literals(std::string_view text) : rest(text) {}

    bool accept(std::string_view token) {
        skip_spaces();
        if (rest.substr(0, token.size()) != token) return false;
        rest.remove_prefix(token.size());
        return true;
    }

    void expect(std::string_view token) { require(accept(token), "its header is damaged"); }

    std::string text() {
        const char* quote = accept("\"") ? "\"" : "'";
        if (*quote == '\'') expect(quote);
        std::string found(rest.substr(0, rest.find(quote)));
        rest.remove_prefix(found.size());
        expect(quote);
        return found;
    }

    bool boolean() {
        if (accept("True")) return true;
        expect("False");
        return false;
    }

    std::vector<int64_t> sizes() {
        std::vector<int64_t> found;
        expect("(");
        while (!accept(")")) {
            int64_t size = 0;
            auto [end, error] = std::from_chars(rest.data(), rest.data() + rest.size(), size);
            require(error == std::errc() && size >= 0 && found.size() < most_axes, "its shape is damaged");
            found.push_back(size);
            rest.remove_prefix(end - rest.data());
            accept("L");  // Python 2 wrote it.
            accept(",");
        }
        return found;
    }

private:
    void skip_spaces() { rest.remove_prefix(std::min(rest.find_first_not_of(" \t\n"), rest.size())); }

    std::string_view rest;
};

struct Header {
    std::optional<std::string> descr;
    std::optional<bool> fortran_order;
    std::optional<std::vector<int64_t>> shape;
};

Header parse_header(std::string_view text) {
    Header header;
    Literals literals(text);
    literals.expect("{");
    while (!literals.accept("}")) {
        std::string key = literals.text();
        literals.expect(":");
        if (key == "descr") {
            require(!literals.accept("["), "it holds records. Save an array of plain numbers");
            header.descr = literals.text();
        } else if (key == "fortran_order") {
            header.fortran_order = literals.boolean();
        } else {
            require(key == "shape", "its header is damaged");
            header.shape = literals.sizes();
        }
        literals.accept(",");
    }
    require(header.descr && header.fortran_order && header.shape, "its header is incomplete");
    return header;
}

std::string code_of(const ElementType& type) { return type.kind + std::to_string(type.bytes); }

const ElementType& type_of(const std::string& descr) {
    for (const ElementType& type : element_types) {
        for (char order : {'<', '>', '|', '='}) {
            if (descr == order + code_of(type)) return type;
        }
    }
    throw std::runtime_error("its type '" + descr.substr(0, 20) + "' is no boolean, integer or float of up to 64 bits");
}

size_t byte_count(const std::vector<int64_t>& shape, size_t element_bytes) {
    if (std::count(shape.begin(), shape.end(), 0) > 0) return 0;
    size_t bytes = element_bytes;
    for (int64_t size : shape) require(!__builtin_mul_overflow(bytes, size, &bytes), "its shape is damaged");
    return bytes;
}

std::vector<char> row_major(std::string_view column_major, const std::vector<int64_t>& shape, size_t element_bytes) {
    std::vector<char> data(column_major.size());
    for (size_t from = 0; from < data.size() / element_bytes; ++from) {
        size_t to = 0;
        size_t rest = from;
        for (int64_t size : shape) {
            to = to * size + rest % size;
            rest /= size;
        }
        std::memcpy(&data[to * element_bytes], &column_major[from * element_bytes], element_bytes);
    }
    return data;
}

// Removes the first `count` bytes from `file`, and gives them.
std::string_view take(std::string_view& file, size_t count) {
    require(count <= file.size(), "it ends within its header");
    std::string_view taken = file.substr(0, count);
    file.remove_prefix(count);
    return taken;
}

}  // namespace

Array parse_npy(std::string_view file) {
    require(file.substr(0, magic.size()) == magic, "it is not a .npy file. Write it with numpy.save");
    take(file, magic.size());
    int version = static_cast<unsigned char>(take(file, 2)[0]);
    require(version >= 1 && version <= 3, "its format is version " + std::to_string(version) + ", and not 1 to 3");
    uint32_t header_bytes = 0;
    std::string_view length = take(file, version == 1 ? 2 : 4);
    std::memcpy(&header_bytes, length.data(), length.size());
    Header header = parse_header(take(file, header_bytes));

    const ElementType& type = type_of(*header.descr);
    Array array{type.dtype, *header.shape, {}};
    size_t bytes = byte_count(array.shape, type.bytes);
    require(file.size() == bytes, "it has " + std::to_string(file.size()) + " bytes of data, but the shape " +
                                      shape_text(array.shape) + " takes " + std::to_string(bytes));
    if (*header.fortran_order) {
        array.data = row_major(file, array.shape, type.bytes);
    } else {
        array.data.assign(file.begin(), file.end());
    }
    if (header.descr->front() == '>') {
        for (size_t at = 0; at < bytes; at += type.bytes) std::reverse(&array.data[at], &array.data[at] + type.bytes);
    }
    return array;
}

Array read_npy(const std::string& path) {
    try {
        std::ifstream file(path, std::ios::binary);
        if (!file) throw std::runtime_error(std::strerror(errno));
        std::ostringstream content;
        content << file.rdbuf();
        return parse_npy(content.str());
    } catch (const std::runtime_error& error) {
        throw std::runtime_error("cannot read " + path + ": " + error.what());
    }
}

void write_npy(const std::string& path, const Array& array) {
    std::string header = "{'descr': '<" + code_of(element_type(array.dtype)) +
                         "', 'fortran_order': False, 'shape': " + shape_text(array.shape) + "}";
    // The data starts at a multiple of 64, after the version, the header's length, the header and a newline.
    header.append(63 - (magic.size() + 4 + header.size()) % 64, ' ').push_back('\n');
    std::ofstream file(path, std::ios::binary);
    file << magic << '\1' << '\0' << static_cast<char>(header.size() % 256) << static_cast<char>(header.size() / 256);
    file << header << std::string_view(array.data.data(), array.data.size());
    file.close();
    if (!file) throw std::runtime_error("cannot write " + path + ": " + std::strerror(errno));
}
